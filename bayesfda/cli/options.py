"""The options that commands share. Each flag is named after its argument in Python."""

import argparse
import re
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bayesfda.files.settings import Settings

type Flags = dict[str, dict[str, Any]]


def whole(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 0")
    return int(text)


def probability(text: str) -> float:
    if not 0 < float(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not between 0 and 1")
    return float(text)


def _separator(text: str) -> str:
    return {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)


def _flag(metavar: str | None, help: str, **more: Any) -> dict[str, Any]:
    return {"metavar": metavar, "help": help, **more}


FILE: Flags = {
    "id": _flag("COLUMN", "tells the curves of a long file apart"),
    "t": _flag("COLUMN", "the place along a curve, in a long file"),
    "layout": _flag(None, "one row a curve, or one row a reading", choices=("wide", "long")),
    "sheet": _flag("NAME", "of an Excel file"),
    "encoding": _flag("NAME", "of a text file, such as cp1252 or utf-16 (default: utf-8)"),
    "sep": _flag("CHARACTER", "between cells; also tab or space", type=_separator),
    "decimal": _flag("MARK", "the decimal mark: . or ,", choices=(".", ",")),
    "dates": _flag(None, "the order in dates such as 01/02/2024", choices=("dmy", "mdy")),
    "missing": _flag("TEXT", "another mark for a missing value; may be repeated", action="append"),
}
ROLES: Flags = {
    "offset": _flag("COLUMN", 'added to the predictor, such as "log(exposure)"'),
    "weights": _flag("COLUMN", "precisions if gaussian, and otherwise frequencies"),
    "trials": _flag("COLUMN", "for the binomial family"),
    "event": _flag("COLUMN", "for the cox family: 1 if seen, 0 if censored"),
}
MODEL: Flags = {
    "family": _flag(
        "NAME",
        "gaussian (default), student_t, bernoulli, binomial, poisson, negative_binomial, gamma, "
        "beta, categorical or cox",
    ),
    "link": _flag("NAME", "logit (default), probit or cloglog, where the mean is a probability"),
    **ROLES,
}
GRAPH: Flags = {"graph": _flag("FILE", "for car(): pairs of neighbours, or an adjacency matrix")}
FITTING: Flags = {
    "method": _flag(None, "default: nuts", choices=("nuts", "advi", "reml", "gcv")),
    "seed": _flag("N", "makes the fit repeatable", type=whole),
    "draws": _flag("N", "in each chain (default: 1000)", type=whole),
    "chains": _flag("N", "default: 4", type=whole),
    "tune": _flag("N", "warm-up steps of nuts", type=whole),
    "target_accept": _flag("P", "of nuts; raise it if there are divergences", type=probability),
    "cores": _flag("N", "default: all", type=whole),
    "engine": _flag(None, "default: auto", choices=("auto", "fast", "pymc")),
    "approximation": _flag(None, "of advi", choices=("fullrank", "meanfield")),
    "max_steps": _flag("N", "of advi", type=whole),
    "gamma": _flag("X", "of gcv; above 1 gives smoother fits", type=float),
    "bands": _flag(None, "default: bayesian", choices=("bayesian", "sandwich", "bootstrap")),
    "replicates": _flag("N", "of the bootstrap (default: 400)", type=whole),
}
BANDS: Flags = {
    "prob": _flag("P", "the probability of the bands (default: 0.95)", type=probability)
}
_ARGUMENT = re.compile(
    rf"(?<![\w'(`])({'|'.join(FILE | MODEL | GRAPH | FITTING)})=(?:\"([\w.,-]+)\"|'([^']+)')?(?!\w)"
)


def _spelt(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def add_flags(parser: argparse.ArgumentParser, title: str, flags: Flags) -> None:
    group = parser.add_argument_group(title)
    for name, settings in flags.items():
        group.add_argument(_spelt(name), **settings)


def chosen(options: argparse.Namespace, flags: Flags) -> dict[str, Any]:
    """The flags that were given, as keyword arguments."""
    return {name: value for name in flags if (value := getattr(options, name)) is not None}


def file_settings(options: argparse.Namespace) -> "Settings":
    from bayesfda.files.settings import Settings

    given = chosen(options, FILE)
    return Settings(missing=tuple(given.pop("missing", ())), **given)


def as_flags(message: str) -> str:
    """A message for Python's users, with its arguments written as flags.

    >>> as_flags('Use family="binomial" with trials=.')
    'Use --family binomial with --trials.'
    """

    def flag(match: re.Match[str]) -> str:
        value = match[2] or match[3] or ""
        return f"{_spelt(match[1])} {repr(value) if value in ('.', ',') else value}".strip()

    return _ARGUMENT.sub(flag, message)
