"""A column of cells as numbers, dates, booleans or labels."""

import datetime
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from numbers import Real
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from bayesfda.arrays import Array
from bayesfda.files.cells import (
    CLOCK,
    DATE,
    MISSING,
    MISSING_NUMBER,
    MONTH,
    YEAR_LAST,
    decimal_mark,
    fold,
    is_number,
    number_of,
    text_of,
)
from bayesfda.files.settings import Settings
from bayesfda.messages import DataWarning, listed, warn

SAMPLE_CELLS = 5000
_IS_DATE, _IS_CLOCK = re.compile(DATE, re.IGNORECASE), re.compile(CLOCK, re.IGNORECASE)
_WITH_UNIT = re.compile(r"(?:[<>≤≥~≈$€£¥]=? ?)?[-+]?\d[\d.,]*(?: ?([^\d\s+]\D{0,7}\d?))?")
_NEARLY_DATE = re.compile(
    rf"\d{{1,2}}\.?[- ][^\W\d]{{3,9}}\.?[- ]\d{{4}}|{MONTH}[- ]\d\d", re.IGNORECASE
)
_GENOTYPE = re.compile(r"(?:([a-z])/?\1 ?)+", re.IGNORECASE)
_WHOLE = re.compile(r"-?(?:0|[1-9]\d{0,14})(?:[.,]0)?")
YEARS_AHEAD = 10  # a year of two digits is at most this far in the future


@dataclass(frozen=True)
class _Distinct:
    """The distinct cells of a column, none missing. Each is read once, however often it stands."""

    column: pd.Series
    codes: Array  # each row's cell; -1 if missing
    cells: Array
    texts: Array

    def without(self, dropped: Array) -> "_Distinct":
        positions = np.append(np.where(dropped, -1, np.cumsum(~dropped) - 1), -1)
        kept = ~dropped
        return _Distinct(self.column, positions[self.codes], self.cells[kept], self.texts[kept])

    def among(self, words: Iterable[str]) -> Array:
        return pd.Index([text.lower() for text in self.texts], dtype=object).isin(words)

    def matching(self, pattern: re.Pattern[str]) -> Array:
        return np.array([bool(pattern.fullmatch(text)) for text in self.texts], dtype=bool)

    @property
    def counts(self) -> Array:
        return np.bincount(self.codes + 1, minlength=len(self.cells) + 1)[1:]

    def mostly(self, chosen: Array) -> bool:
        return bool(max(chosen.mean(), np.average(chosen, weights=self.counts)) >= 0.5)

    def spread(self, values: Any) -> pd.Series:
        """From a value for each distinct cell to one for each row."""
        rows = pd.Series(values).reindex(self.codes)
        return rows.set_axis(self.column.index).rename(self.column.name)

    def refuse(self, chosen: Array, reason: str) -> NoReturn:
        first = int(np.argmax(chosen))
        place = f"{self.column.index.name} {self.column.index[np.argmax(self.codes == first)]}"
        raise ValueError(f"{self.column.name!r} has {self.texts[first]!r} in {place}, {reason}")


@dataclass
class Values:
    """Reads the columns of one file. `decimal` and `dates` settle cells that could be either."""

    given: Settings
    decimal: str | None = None
    dates: str | None = None
    missing: frozenset[str] = field(init=False)

    def __post_init__(self) -> None:
        self.missing = MISSING | {text_of(word).lower() for word in self.given.missing}

    @classmethod
    def of(
        cls, rows: Iterable[Sequence[Any]], given: Settings, usual: Settings, sep: str | None = None
    ) -> "Values":
        """If no cell of `rows` shows the decimal mark, it is a point, barring signs of commas."""
        texts = (text_of(cell) for row in rows for cell in row if isinstance(cell, str))
        typed = list(islice(texts, SAMPLE_CELLS))
        mark = given.decimal or decimal_mark(typed) or (usual.decimal if sep == usual.sep else None)
        if not mark and sep != ";" and not any("," in text and is_number(text) for text in typed):
            mark = "."
        return cls(given, mark, usual.dates)

    @property
    def gaps(self) -> list[str]:
        """Spellings of `missing`, so that pandas reads numbers with gaps as numbers."""
        return [f(word) for word in self.missing for f in (str.lower, str.upper, str.title)] + [
            "NaN"
        ]

    def read(
        self, column: pd.Series, as_labels: bool = False, levels: tuple[str, ...] = ()
    ) -> pd.Series:
        """The column's values. With `as_labels` or known `levels`, any text is a level."""
        if column.dtype.kind in "iuf":
            return self._finished(column)
        if column.dtype.kind in "bMm":
            return column
        found = self._distinct(column)
        if not found.cells.size:
            return found.spread(np.zeros(0))
        if found.among(("true", "false")).all():
            return found.spread(found.among(("true",)))
        if as_labels or levels or isinstance(column.dtype, pd.CategoricalDtype):
            return self._levels(found, levels)
        measured = found.without(found.among(MISSING_NUMBER))
        values = self._measurements(measured) if measured.cells.size else None
        return _merged(found) if values is None else self._finished(measured.spread(values))

    def _distinct(self, column: pd.Series) -> _Distinct:
        try:
            codes, cells = pd.factorize(column.to_numpy(dtype=object))
        except TypeError:
            raise ValueError(
                f"{column.name!r} holds lists. Give each reading its own row or its own column."
            ) from None
        found = _Distinct(column, codes, cells, np.array(list(map(text_of, cells)), dtype=object))
        is_sign = found.among(("+",)).any()
        return found.without(found.among(self.missing if is_sign else self.missing | {"-"}))

    def _finished(self, column: pd.Series) -> pd.Series:
        """Numbers, less the codes for missing values, and as dates if that is what they are."""
        if column.dtype.kind not in "iuf":
            return column
        if codes := [number_of(word, self.decimal or ".") for word in self.given.missing]:
            column = column.mask(column.isin(codes))
        if (infinite := np.isinf(column.to_numpy(dtype=float, na_value=np.nan))).any():
            raise ValueError(
                f"{column.name!r} is infinite in {column.index.name} "
                f"{listed(column.index[infinite])}. Correct it, or leave the cell empty."
            )
        if re.search(r"(?<!to )\b(date|datum)\b", fold(column.name)):
            return numbered_dates(column)
        return column

    def _measurements(self, found: _Distinct) -> Any:
        """Numbers, dates or times of day; None if the cells are labels."""
        numbers = self._numbers(found)
        if not (unread := np.isnan(numbers)).any():
            return numbers
        if (dates := found.matching(_IS_DATE)).all():
            return self._dates(found)
        if (clocks := found.matching(_IS_CLOCK)).all():
            return pd.to_timedelta(list(map(_since_midnight, found.texts)))
        if all(isinstance(cell, datetime.timedelta) for cell in found.cells):
            return pd.to_timedelta(found.cells)
        name = found.column.name
        way_out = (
            f"Correct it, name it with missing= if it marks a gap, or write factor({name}) if the "
            "column holds labels."
        )
        if found.mostly(nearly := found.matching(_NEARLY_DATE) & ~dates):
            found.refuse(nearly, f"which is not a date like 2024-01-31 or 31 Jan 2024. {way_out}")
        if self.given.decimal and (other_mark := unread & list(map(is_number, found.texts))).any():
            found.refuse(other_mark, f'which does not fit decimal="{self.given.decimal}".')
        for kind, chosen in {"numbers": ~unread, "dates": dates, "times": clocks}.items():
            if found.mostly(chosen):
                found.refuse(~chosen, f"among {kind}. {way_out}")
        matches = [_WITH_UNIT.fullmatch(text) for text in found.texts]
        units = {match[1] for match in matches if match} - {None}
        if found.mostly(np.array([bool(match) for match in matches])) and len(units) <= 2:
            found.refuse(unread, f"which is a number with a unit or a sign on it. {way_out}")
        return None

    def _numbers(self, found: _Distinct) -> Array:
        def read_with(mark: str) -> Array:
            pairs = zip(found.cells, found.texts, strict=True)
            return np.array([c if _is_real(c) else number_of(t, mark) for c, t in pairs], float)

        if self.given.decimal:
            return read_with(self.given.decimal)
        point, comma = read_with("."), read_with(",")
        if (open_to_both := np.abs(point - comma) > 0).any():
            typed = (t for c, t in zip(found.cells, found.texts, strict=True) if not _is_real(c))
            mark = decimal_mark(typed) or self.decimal
            if mark is None:
                found.refuse(
                    open_to_both,
                    "and nothing shows whether that mark is for decimals or for thousands. Give "
                    'the decimal mark with decimal="." or decimal=",".',
                )
            if mark == ",":
                point, comma = comma, point
        return np.where(np.isnan(point), comma, point)

    def _dates(self, found: _Distinct) -> pd.DatetimeIndex:
        texts = [text.upper() for text in found.texts]
        matches = [re.match(YEAR_LAST, text) for text in texts]
        order = self._date_order(found, matches)
        for index, match in enumerate(matches):
            if match:  # written out, since pandas swaps a day and a month that do not fit
                day, month = (match[1], match[3])[:: 1 if order == "dmy" else -1]
                year = int(match[0][match.end(3) + 1 :])
                year += 0 if year > 99 else 2000
                texts[index] = f"{year}-{month:0>2}-{day:0>2}{texts[index][match.end() :]}"
                if int(month) > 12:
                    texts[index] = ""
        dates = pd.to_datetime(texts, format="mixed", utc=True, errors="coerce")
        if dates.hasnans:
            as_read = f" in the order {order}" if order else ""
            found.refuse(dates.isna(), f"which is not a date{as_read}. Write dates as 2024-01-31.")
        is_short = ~found.matching(re.compile(r".*(?<![+\d.])\d{4}.*|.*\.\d{4}\b.*"))
        is_past = is_short & (dates.year > datetime.date.today().year + YEARS_AHEAD)
        return dates.where(~is_past, dates - pd.DateOffset(years=100)).tz_convert(None)

    def _date_order(self, found: _Distinct, matches: list[re.Match[str] | None]) -> str | None:
        pairs = np.array([(int(m[1]), int(m[3])) if m else (0, 0) for m in matches])
        if self.given.dates or not pairs.any():
            return self.given.dates
        first, second = (pairs > 12).sum(axis=0)
        if first or second:
            self.dates = "dmy" if first >= second else "mdy"
        elif not self.dates and all(match[2] == "." for match in matches if match):
            return "dmy"
        elif not self.dates and (open_to_both := pairs[:, 0] != pairs[:, 1]).any():
            found.refuse(
                open_to_both,
                "and no date shows whether the day or the month comes first. Say which with "
                'dates="dmy" or dates="mdy".',
            )
        return self.dates or "dmy"

    def _levels(self, found: _Distinct, known: tuple[str, ...]) -> pd.Series:
        """Labels that are kept apart however alike, and are numbers only if that loses nothing."""
        mark = self.given.decimal or decimal_mark(found.texts) or self.decimal or "."
        numbers = np.array([number_of(text, mark) for text in found.texts])
        if known:
            return found.spread(_as_known(found, numbers, known))
        if isinstance(kind := found.column.dtype, pd.CategoricalDtype):
            order = dict.fromkeys(map(text_of, kind.categories))
            return found.spread(pd.Categorical(found.texts, list(order)))
        if found.matching(_WHOLE).all():
            return found.spread([int(re.split("[.,]", text)[0]) for text in found.texts])
        if not np.isnan(numbers).any():
            plain = (text.replace(mark, ".").removesuffix(".0") for text in found.texts)
            if list(plain) == list(map(text_of, numbers)):
                return found.spread(numbers)
            order = dict.fromkeys(found.texts[np.argsort(numbers, kind="stable")])
            return found.spread(pd.Categorical(found.texts, list(order)))
        if alike := _alike(found):
            warn(f"{found.column.name!r} has {_pairs(alike)}, which are kept apart.", DataWarning)
        return found.spread(found.texts)


def numbered_dates(column: pd.Series) -> pd.Series:
    """Dates, if the numbers are a spreadsheet's days from 1949 to 2105, or are like 20240131."""
    if column.isna().all():
        return column
    if column.dropna().between(18_000, 75_000).all():
        return pd.to_datetime(column, unit="D", origin="1899-12-30")
    compact = pd.to_datetime(column.map(text_of), format="%Y%m%d", errors="coerce")
    return compact if column.min() > 1e7 and compact.count() == column.count() else column


def _since_midnight(clock: str) -> str:
    if clock[-1].isalpha():
        return pd.Timestamp(clock).time().isoformat()
    return clock if clock.count(":") == 2 else f"{clock}:00"


def _as_known(found: _Distinct, numbers: Array, known: tuple[str, ...]) -> list[str]:
    """Each label as a fit spells it. A new one stays as it is, for the model to name."""
    spelt = {_likeness(level): level for level in known} | {level: level for level in known}
    # A spreadsheet that opens 007 or 0.50 saves 7 or 0.5.
    values = pd.Series(known, [number_of(level.replace(",", "."), ".") for level in known])
    by_value = values[~values.index.duplicated(keep=False) & values.index.notna()].to_dict()
    return [
        spelt.get(text)
        or spelt.get(_likeness(text))
        or (by_value.get(number) if len(text.removesuffix(".0")) <= len(text_of(number)) else None)
        or text
        for text, number in zip(found.texts, numbers, strict=True)
    ]


def _is_real(cell: Any) -> bool:
    return isinstance(cell, Real) and not isinstance(cell, bool)


def _likeness(label: str) -> str:
    if _GENOTYPE.fullmatch(label):  # in AA, Aa and aa, the case is the meaning
        return label
    return unicodedata.normalize("NFKC", label).casefold().rstrip(".")


def _alike(found: _Distinct) -> dict[str, str]:
    """Each label that is another but for its case or a full stop, with the commoner spelling."""
    counts = pd.Series(found.counts).groupby(found.texts, sort=False).sum()
    usual: dict[str, str] = {}
    for text in counts.sort_values(ascending=False, kind="stable").index:
        usual.setdefault(_likeness(text), text)
    if len(usual) == 1:  # nothing else would be left to tell apart
        return {}
    return {text: usual[_likeness(text)] for text in counts.index if usual[_likeness(text)] != text}


def _pairs(alike: dict[str, str]) -> str:
    return listed((f"{rare!r} beside {usual!r}" for rare, usual in alike.items()), most=3)


def _merged(found: _Distinct) -> pd.Series:
    if alike := _alike(found):
        name = found.column.name
        warn(
            f"{name!r} has {_pairs(alike)}, which are read as the same level. To keep them apart, "
            f"write factor({name}).",
            DataWarning,
        )
    return found.spread([alike.get(text, text) for text in found.texts])
