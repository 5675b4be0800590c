"""bayesfda fit"""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bayesfda.cli import options as flags
from bayesfda.cli.process import print_any_text, publishing, without_collection, writable

if TYPE_CHECKING:
    from bayesfda.files.reading import Reading

FIT, REPORT = "fit.nc", "report.html"
TABLES = ("summary.csv", "effects.csv", "fitted.csv")


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "fit",
        help="fit a model to a file, and write a report",
        description=f"Fit a model, and write {FIT}, {REPORT}, {', '.join(TABLES)}. Earlier files "
        "of those names are moved to a subfolder.",
        epilog='Example: bayesfda fit "pasat ~ af(cca) + s(age) + sex" scans.csv --out results',
        usage="%(prog)s FORMULA FILE [--out DIR] [options]",
    )
    parser.add_argument("formula", metavar="FORMULA", help='such as "y ~ lf(X) + s(age) + sex"')
    parser.add_argument("file", metavar="FILE", help="CSV, TSV, Excel, Parquet or netCDF")
    parser.add_argument(
        "--out", type=Path, default=Path("bayesfda-fit"), metavar="DIR", help="default: %(default)s"
    )
    flags.add_flags(parser, "the model", flags.MODEL | flags.GRAPH)
    flags.add_flags(parser, "the fit", flags.FITTING | flags.BANDS)
    flags.add_flags(parser, "the file (needed only where it leaves a doubt)", flags.FILE)
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> None:
    with without_collection():
        from bayesfda.files.reading import read_file
        from bayesfda.files.settings import Needs
        from bayesfda.files.writing import band_table, effects_table, write_csv
        from bayesfda.model import Model
        from bayesfda.report import write_report

    print_any_text()
    needs = Needs.of(options.formula, flags.chosen(options, flags.ROLES).values())
    reading = read_file(options.file, needs, flags.file_settings(options), graph=options.graph)
    model = Model(options.formula, reading.data, **flags.chosen(options, flags.MODEL))
    folder = writable(options.out, FIT).parent
    print(_described(options.file, reading), flush=True)
    post, bands = (
        model.fit(**flags.chosen(options, flags.FITTING)),
        flags.chosen(options, flags.BANDS),
    )
    reading.settings.store(post.idata.attrs)
    summary = post.summary(**bands)
    print(flags.as_flags(f"\n{summary!r}\n"), flush=True)
    with publishing(folder, (FIT, REPORT, *TABLES)) as drafts:
        post.save(drafts / FIT)
        tables = (
            summary.rename_axis("parameter").reset_index(),
            effects_table({term.label: post.effect(term.label, **bands) for term in post.terms}),
            band_table(post.predict(**bands), reading.rows.name),
        )
        for name, table in zip(TABLES, tables, strict=True):
            write_csv(table, drafts / name)
    write_report(post, folder / REPORT, **bands)
    print(f"Wrote {FIT}, {', '.join(TABLES)} and {folder / REPORT}")


def _described(path: str, reading: "Reading") -> str:
    """How the file was read, so that a wrong guess shows."""
    from bayesfda.data.curves import Curves

    found = reading.settings
    how = [f"{key} {value!r}" for key in ("sheet", "id", "t") if (value := getattr(found, key))]
    lines = [f"Read {path}: {', '.join([str(found.layout), *how])}"]
    for name, value in reading.data.items():
        if isinstance(value, Curves):
            lines.append(f"  {name}: {repr(value).strip('<>')}")
        elif hasattr(value, "dtype"):
            kind = {"O": f"labels, {value.nunique()} distinct", "b": "booleans", "M": "dates"}
            lines.append(f"  {name}: {value.count()} {kind.get(value.dtype.kind, 'numbers')}")
    return "\n".join(lines)
