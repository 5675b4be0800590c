"""bayesfda predict"""

import argparse
import sys
from pathlib import Path
from typing import Any

from bayesfda.cli import options as flags
from bayesfda.cli.fit import FIT
from bayesfda.cli.process import print_any_text, without_collection


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "predict",
        help="predict from a saved fit, as CSV",
        description="Print the mean, sd, lower and upper end of each prediction as CSV. A file "
        "that is laid out like the fitted one needs none of its options again.",
        epilog="Example: bayesfda predict results new-scans.csv > predictions.csv",
        usage="%(prog)s FIT FILE [options]",
    )
    parser.add_argument(
        "fit", type=Path, metavar="FIT", help=f"a saved fit, or a folder with {FIT}"
    )
    parser.add_argument("file", metavar="FILE", help="CSV, TSV, Excel, Parquet or netCDF")
    parser.add_argument(
        "--kind",
        choices=("mean", "link", "predictive"),
        default="mean",
        help="the mean response (default), the predictor, or a new response with its noise",
    )
    parser.add_argument("--prob", **flags.BANDS["prob"])
    parser.add_argument(
        "--simultaneous", action="store_true", help="bands that hold all predictions at once"
    )
    parser.add_argument("--seed", type=flags.whole, metavar="N", help="for --kind predictive")
    flags.add_flags(parser, "the file (needed only where it leaves a doubt)", flags.FILE)
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> None:
    with without_collection():
        from bayesfda.files.reading import read_file
        from bayesfda.files.settings import Needs, Settings
        from bayesfda.files.writing import band_table, write_csv
        from bayesfda.loading import load
        from bayesfda.posterior.posterior import Posterior

    path = options.fit.expanduser()
    post = load(path / FIT if path.is_dir() else path)
    if not isinstance(post, Posterior):
        raise ValueError(f"{options.fit} holds a {type(post).__name__}, and not a fitted formula.")
    roles = post.outcome.needed(predictive=options.kind == "predictive")
    needs = Needs.of(post.formula).to_predict(post.frame, roles)
    usual = Settings.stored(post.idata.attrs)
    reading = read_file(options.file, needs, flags.file_settings(options), usual)
    band = post.predict(
        reading.data,
        kind=options.kind,
        simultaneous=options.simultaneous,
        seed=options.seed,
        **flags.chosen(options, flags.BANDS),
    )
    print_any_text("utf-8")  # like the other tables, whatever the locale
    write_csv(band_table(band, reading.rows.name), sys.stdout)
