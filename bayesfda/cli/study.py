"""``bayesfda study``. It imports what it needs when it runs, so --help is instant."""

import argparse
import math
import runpy
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bayesfda.cli.process import writable

STEM = "bayesfda-study"
CONNECT_SECONDS = 10


def add_command(commands: Any) -> None:
    """Add the command to argparse's subparsers."""
    parser = commands.add_parser(
        "study",
        help="measure coverage, error and power by simulation",
        description="Fit each method to many simulated data sets, print how its bands and tests "
        f"did, and write {STEM}.nc, .csv and .png. Run it again to resume from {STEM}.sqlite.",
        epilog="example: bayesfda study fgam --method nuts --method 'y ~ lf(X)' --replicates 200",
    )
    add = parser.add_argument
    add(
        "scenarios", nargs="*", default=["fgam"], metavar="SCENARIO",
        help="names from --list (default: fgam), or one Python file, which is run and must set "
        "`scenarios` and may set `methods`, as bf.study.run takes them",
    )  # fmt: skip
    add("--list", action="store_true", help="print the scenarios' names, and stop")
    add(
        "--method", action="append", metavar="M",
        help="nuts (the default), advi, reml, gcv or a formula; repeat it to compare",
    )  # fmt: skip
    add("--replicates", type=int, default=100, metavar="N", help="for each scenario (default: 100)")
    add("--seed", type=int, default=0, metavar="N", help="for data and fits (default: 0)")
    add("--prob", type=float, default=0.95, metavar="P", help="of the bands (default: 0.95)")
    add("--out", type=Path, default=Path(), metavar="DIR", help="the files' folder (default: .)")
    where = parser.add_mutually_exclusive_group().add_argument
    where("--workers", type=int, metavar="N", help="local processes (default: one a core)")
    where("--scheduler", metavar="ADDRESS", help="run on this Dask scheduler's workers")
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> None:
    import bayesfda as bf

    if options.list:
        print(*bf.simulate.KINDS, sep="\n")
        return
    scenarios, methods = _design(options.scenarios, options.method)
    suffixes = ("nc", "csv", "png", "sqlite")
    *paths, checkpoint = (writable(options.out, f"{STEM}.{suffix}") for suffix in suffixes)
    with _client(options.scheduler) as client:
        result = bf.study.run(
            scenarios, methods, options.replicates, seed=options.seed, prob=options.prob,
            workers=options.workers, client=client, checkpoint=checkpoint,
        )  # fmt: skip
    result.to_netcdf(paths[0], engine="h5netcdf")
    (rows := bf.study.table(result)).to_csv(paths[1])
    bf.study.plot(result).savefig(paths[2], dpi=130)
    for part in (rows, bf.study.rejections(result)):
        if len(part):
            print(_text(part), end="\n\n")
    for (scenario, method), row in bf.study.problems(result).iterrows():
        for count, first in (("failed", "first_failure"), ("warned", "first_warning")):
            if row[count]:
                print(f"{scenario}, {method}: {row[count]} {count}. {row[first]}")
    print("Wrote", ", ".join(map(str, paths)))
    if not result["fits"].any():
        raise ValueError("No fit gave a result.")


def _text(table: Any) -> str:
    """With each Monte Carlo error in brackets after its measure."""
    for name in [name for name in table if f"{name}_se" in table]:
        pairs = zip(table[name], table[f"{name}_se"], strict=True)
        cells = ["-" if math.isnan(value) else f"{value:.3g} ({se:.2g})" for value, se in pairs]
        table = table.drop(columns=f"{name}_se").assign(**{name: cells})
    return table.to_string()


def _design(names: list[str], methods: list[str] | None) -> tuple[Any, Any]:
    if not any(name.endswith(".py") for name in names):
        return names, methods
    if len(names) > 1:
        raise ValueError("Give one Python file, or names of scenarios, but not both.")
    if not (path := Path(names[0])).is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    sys.path.insert(0, str(path.parent.absolute()))  # as for a script, so it finds its neighbours
    found = runpy.run_path(str(path))
    if "scenarios" not in found:
        raise ValueError(f'{path} must set `scenarios`, such as {{"mine": my_generator}}.')
    return found["scenarios"], methods or found.get("methods")


@contextmanager
def _client(address: str | None) -> Iterator[Any]:
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise ValueError('--scheduler needs Dask: pip install "bayesfda[dask]".') from None
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise OSError(
            f"No Dask scheduler answers at {address}: {error}. Start one with `dask scheduler`."
        ) from None
    with client:
        yield client
