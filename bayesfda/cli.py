"""The bayesfda command. A subcommand imports what it needs when it runs, so --help is instant."""

import argparse
import gc
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from bayesfda import __version__

INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    try:
        options = _parser().parse_args(argv)
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            options.run(options)
        sys.stdout.flush()
    except SystemExit as stop:  # argparse, after help, the version or a usage error
        return int(stop.code or 0)
    except KeyboardInterrupt:
        print("\nbayesfda: interrupted", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:  # the reader has left, and Python must not flush to it on exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        print(f"bayesfda: error: {error}", file=sys.stderr)
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bayesfda", description="Bayesian functional data analysis."
    )
    parser.add_argument("--version", action="version", version=f"bayesfda {__version__}")
    parser.set_defaults(run=lambda _: parser.print_help())
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")

    demo = commands.add_parser(
        "demo",
        help="fit a simulated surface and draw it beside the truth",
        description="Fit the functional generalized additive model to 67 simulated curves, test "
        "it on 33 more, and write bayesfda-demo.png. Nothing is downloaded.",
    )
    demo.add_argument(
        "--out", type=Path, default=Path(), metavar="DIR", help="the figure's folder (default: .)"
    )
    demo.add_argument(
        "--seed", type=_seed, default=1, metavar="N", help="for the data and the fit (default: 1)"
    )
    demo.set_defaults(run=_demo)
    return parser


def _demo(options: argparse.Namespace) -> None:
    path = _writable(options.out, "bayesfda-demo.png")
    with _without_collection():
        from bayesfda import demo

        demo.run(path, options.seed)


@contextmanager
def _without_collection() -> Iterator[None]:
    """Spare a short job the garbage collector's passes over all it imports, then and on exit."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_enabled:
            gc.enable()


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 0")
    return int(text)


def _writable(folder: Path, name: str) -> Path:
    """A path for output, tried before any work is done. The folder is made if it is missing."""
    path = Path(os.path.expanduser(folder), name)
    try:
        if not os.path.lexists(path.parent):
            path.parent.mkdir(parents=True)
        existed = os.path.lexists(path)
        path.open("ab").close()
        if not existed:
            path.unlink()
    except OSError as error:
        raise OSError(
            f"cannot write {path}: {error.strerror}. Choose another folder with --out."
        ) from error
    return path


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"bayesfda: warning: {message}", file=sys.stderr)
