"""One cell: its text, and the forms in which people type numbers, dates and missing values."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesfda.data.numbers import level_name

MISSING = frozenset([
    "", "na", "n/a", "n.a.", "n.a", "nan", "-nan", "<na>", "nat", "null", "\\n", "missing", ".",
    "..", "?", "--", "---", "\N{EN DASH}", "\N{EM DASH}", "#n/a", "#na", "#div/0!", "#value!",
    "#num!", "#ref!", "#name?", "#null!",
])  # fmt: skip
# Among labels, these are levels.
MISSING_NUMBER = frozenset(["none", "nil", "unknown", "nd", "n.d.", "n/d", "*"])

MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
CLOCK = r"\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?"
YEAR_LAST = r"(\d{1,2})([-/.])(\d{1,2})[-/.](?:\d{4}|\d\d)"
DATE = (
    rf"(?:\d{{4}}[-/.]\d{{1,2}}[-/.]\d{{1,2}}|\d{{4}}-(?:0[1-9]|1[0-2])|{YEAR_LAST}"
    rf"|\d{{1,2}}(?:st|nd|rd|th|\.)?[- ]?{MONTH}[-, ]*(?:\d{{4}}|\d\d)"
    rf"|{MONTH}[- ](?:\d{{1,2}}(?:st|nd|rd|th)?,? )?\d{{4}})"
    rf"(?:[t ]{CLOCK} ?(?:z|utc|[-+]\d\d:?\d\d)?)?"
)
TIME = rf"{DATE}|{CLOCK}"
_NUMBERS = {
    mark: re.compile(
        rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group} '\u2019]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:[eE][-+]?\d+)?"
    )
    for mark, group in (".,", ",.")
}


def fold(name: object) -> str:
    """A name without its letter case, accents and spacing.

    >>> fold(" Âge  Years"), fold("age_years")
    ('age years', 'age years')
    """
    letters = unicodedata.normalize("NFKD", str(name)).casefold()
    bare = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return re.sub(r"[\s_.-]+", " ", bare).strip()


def text_of(cell: Any) -> str:
    """A cell as text, with one spelling for each accent and no stray space."""
    if isinstance(cell, bytes):
        cell = cell.decode("utf-8")
    if isinstance(cell, str):
        return " ".join(unicodedata.normalize("NFC", cell).strip("\0\ufeff\u200b").split())
    return "" if pd.isna(cell) is True else level_name(cell)


def texts_of(rows: Iterable[Sequence[Any]]) -> list[list[str]]:
    return [list(map(text_of, row)) for row in rows]


def number_of(text: str, mark: str) -> float:
    """The number, given its decimal mark, or NaN.

    >>> number_of("1.234,5", ","), number_of("(2.5)", "."), number_of("1,5", ".")
    (1234.5, -2.5, nan)
    """
    if not text.isascii():
        text = re.sub("[\u2212\u2013]", "-", unicodedata.normalize("NFKC", text))
    if text.endswith(("-", ")")):  # as accountants write negative numbers
        text = re.sub(r"^\((.*)\)$|^(.*)-$", r"-\1\2", text)
    if not _NUMBERS[mark].fullmatch(text):
        return np.nan
    return float(re.sub(rf"[^-+\deE{mark}]", "", text).replace(mark, "."))


def is_number(text: str) -> bool:
    return not all(np.isnan(number_of(text, mark)) for mark in _NUMBERS)


def decimal_mark(texts: Iterable[str]) -> str | None:
    """The mark of nearly all the numbers that can be read in one way only."""
    votes = dict.fromkeys(_NUMBERS, 0)
    for text in texts:
        bare = text.strip("()-\u2212")
        if len(fitting := [m for m, form in _NUMBERS.items() if form.fullmatch(bare)]) == 1:
            votes[fitting[0]] += 1
    return next((m for m, count in votes.items() if count > 0.9 * sum(votes.values())), None)
