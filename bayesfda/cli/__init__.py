"""The bayesfda command. A subcommand imports what it needs when it runs, so --help is instant."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence

from bayesfda import __version__
from bayesfda.cli import demo, fit, predict, study
from bayesfda.cli.options import as_flags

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
    except (OSError, ValueError, MemoryError) as error:
        print(f"bayesfda: error: {as_flags(str(error) or 'out of memory')}", file=sys.stderr)
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bayesfda", description="Bayesian functional data analysis."
    )
    parser.add_argument("--version", action="version", version=f"bayesfda {__version__}")
    parser.set_defaults(run=lambda _: parser.print_help())
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for module in (demo, fit, predict, study):
        module.add_command(commands)
    return parser


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"bayesfda: warning: {as_flags(str(message))}", file=sys.stderr)
