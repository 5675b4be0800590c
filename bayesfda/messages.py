"""Warnings, and the checks and phrases that error messages share."""

import difflib
import os
import warnings
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any


class BayesfdaWarning(UserWarning):
    """The base of this package's warnings."""


class ConvergenceWarning(BayesfdaWarning):
    """A fit failed one of its checks."""


class DataWarning(BayesfdaWarning):
    """Rows were left out, or could not be predicted."""


class ExtrapolationWarning(BayesfdaWarning):
    """A value lies outside the range that the model was fitted on."""


class AmbiguityWarning(BayesfdaWarning):
    """The data barely tell two parts of a result apart."""


def warn(message: str, category: type[BayesfdaWarning]) -> None:
    """Warn, pointing at the caller's line and not at ours."""
    warnings.warn(message, category, skip_file_prefixes=(os.path.dirname(__file__) + os.sep,))


def listed(items: Iterable[Any], most: int = 8) -> str:
    """A short listing for a message.

    >>> listed(range(5), most=3)
    '0, 1, 2 and 2 more'
    """
    items = list(items)
    shown = ", ".join(str(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most} more"


def suggestion(word: str, known: Iterable[Any]) -> str:
    close = difflib.get_close_matches(word, [str(name) for name in known], n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if not any(
        value is choice or (isinstance(value, str) and value == choice) for choice in choices
    ):
        options = listed(map(repr, choices), most=20)
        raise ValueError(f"{name} is {value!r}, but must be one of {options}.")


def check_whole(name: str, value: Any, least: int, most: int | None = None) -> int:
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not whole or value < least or (most is not None and value > most):
        expected = f"of at least {least}" if most is None else f"from {least} to {most}"
        raise ValueError(f"{name} is {value!r}, but must be a whole number {expected}.")
    return int(value)


def check_between(name: str, value: Any, low: float, high: float = float("inf")) -> float:
    """Check that ``low < value < high``."""
    if isinstance(value, bool) or not isinstance(value, Real) or not low < float(value) < high:
        expected = f"above {low:g}" if high == float("inf") else f"between {low:g} and {high:g}"
        raise ValueError(f"{name} is {value!r}, but must be a number {expected}.")
    return float(value)
