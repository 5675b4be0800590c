"""Coverage of the default 95% bands for every kind of model, as a Markdown table.

    python benchmarks/coverage_table.py [KIND ...] [--replicates 100] [--budget S] [--targets]

Kinds are the names in bf.simulate.KINDS, and may hold wildcards: 'curve-*'. Each kind and method
has a checkpoint in --folder, so a run resumes, and a later one may add replicates. Checkpoints do
not notice edits to the package: after changing a model, use --fresh for the kinds it affects.

A cell has the coverage of the true means on held-out rows, and the lowest among the other targets.
Bold is under the goal (93%; 90% for ADVI's average), and "!" is under it by two Monte Carlo errors.
By chance alone many cells are bold at few replicates, and the lowest of several runs low.
"""

import argparse
import fnmatch
import sys
import tempfile
import time
import warnings
from pathlib import Path

from joblib import cpu_count

import bayesfda as bf

GOALS = {"coverage": {"nuts": 0.93, "advi": 0.90}, "simultaneous": {"nuts": 0.93, "advi": 0.93}}
WARM_UP = 2
FEWEST = 10


def study(kind, method, options):
    """With a budget, a few replicates show how many it allows."""
    path = options.folder / f"{kind}-{method}.sqlite"
    if options.fresh:
        for old in options.folder.glob(f"{path.name}*"):
            old.unlink()

    def run(count):
        where = {"workers": options.workers, "checkpoint": path, "progress": False}
        return bf.study.run(kind, method, count, seed=options.seed, **where)

    if not options.budget or options.replicates <= FEWEST:
        return run(options.replicates)
    cost = path.with_name(f"{path.name}.seconds")  # kept, as a resumed pilot takes no time
    if not cost.exists():
        pilot = run(WARM_UP)
        if not pilot["fits"].any():
            return pilot
        started = time.perf_counter()
        fit = run(FEWEST)["seconds"].item()
        each = (time.perf_counter() - started) * options.workers / (FEWEST - WARM_UP)
        cost.write_text(str(max(each, fit)))
    affordable = int(options.budget / float(cost.read_text()))
    return run(min(options.replicates, max(affordable, FEWEST)))


def cell(row, measure, method):
    value, error, goal = row[measure], row[f"{measure}_se"], GOALS[measure][method]
    text = f"{100 * value:.1f} ± {100 * error:.1f}"
    return text if value >= goal else f"**{text}**" + " !" * bool(value + 2 * error < goal)


def lines(kind, method, result, every_target):
    rows = bf.study.table(result).droplevel([0, 1])
    first = rows.iloc[0]
    end = [f"{first.seconds:.2g}", *(f"{first[n]:.0f}" for n in ("fits", "failed", "warned"))]
    if not first.fits:
        yield [kind, method.upper(), *["-"] * (3 if every_target else 4), *end]
    elif every_target:
        for target, row in rows.iterrows():
            yield [kind, method.upper(), target, *(cell(row, m, method) for m in GOALS), *end]
    else:
        main = "test" if "test" in rows.index else rows.index[0]
        others = rows.drop(main) if len(rows) > 1 else rows
        cells = [cell(rows.loc[main], measure, method) for measure in GOALS]
        for measure in GOALS:
            worst = others[measure].idxmin()
            cells.append(f"{cell(rows.loc[worst], measure, method)} (`{worst}`)")
        yield [kind, method.upper(), *cells, *end]


def main(options):
    patterns = options.kinds or ["*"]
    if unknown := [p for p in patterns if not fnmatch.filter(bf.simulate.KINDS, p)]:
        sys.exit(f"No kind matches {unknown}. The kinds are {', '.join(bf.simulate.KINDS)}.")
    kinds = [k for k in bf.simulate.KINDS if any(fnmatch.fnmatch(k, p) for p in patterns)]
    options.folder.mkdir(parents=True, exist_ok=True)
    middle = ["Average, %", "Simultaneous, %"]
    middle = (
        ["Target", *middle]
        if options.targets
        else [*middle, "Lowest average", "Lowest simultaneous"]
    )
    header = ["Kind", "Method", *middle, "Seconds a fit", "Fits", "Failed", "Warned"]
    for words in (header, ["---"] * len(header)):
        print(f"| {' | '.join(words)} |")
    for kind in kinds:
        for method in options.methods:
            try:
                result = study(kind, method, options)
            except ValueError as error:
                print(f"{kind}, {method}: {error}", file=sys.stderr)
                continue
            for words in lines(kind, method, result, options.targets):
                print(f"| {' | '.join(words)} |", flush=True)
            if failure := result["first_failure"].item():
                print(f"{kind}, {method}: {failure}", file=sys.stderr)


if __name__ == "__main__":
    warnings.simplefilter("ignore", bf.ConvergenceWarning)
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("kinds", nargs="*", metavar="KIND")
    add("--methods", nargs="+", default=["nuts", "advi"], choices=["nuts", "advi"])
    add("--replicates", type=int, default=100, help="the most for each kind and method")
    add("--budget", type=float, help="CPU seconds for each kind and method; at least 10 fits run")
    add("--targets", action="store_true", help="a row for every target")
    add("--fresh", action="store_true", help="delete these kinds' checkpoints first")
    add("--folder", type=Path, default=Path(tempfile.gettempdir(), "bayesfda-coverage"))
    add("--workers", type=int, default=cpu_count())
    add("--seed", type=int, default=0)
    main(parser.parse_args())
