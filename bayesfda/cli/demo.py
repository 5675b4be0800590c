"""bayesfda demo"""

import argparse
from pathlib import Path
from typing import Any

from bayesfda.cli.options import whole
from bayesfda.cli.process import without_collection, writable


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "demo",
        help="fit a simulated surface and draw it beside the truth",
        description="Fit the functional generalized additive model to 67 simulated curves, test "
        "it on 33 more, and write bayesfda-demo.png. Nothing is downloaded.",
    )
    parser.add_argument(
        "--out", type=Path, default=Path(), metavar="DIR", help="the figure's folder (default: .)"
    )
    parser.add_argument(
        "--seed", type=whole, default=1, metavar="N", help="for the data and the fit (default: 1)"
    )
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> None:
    path = writable(options.out, "bayesfda-demo.png")
    with without_collection():
        from bayesfda import demo

        demo.run(path, options.seed)
