"""Whether a table is wide or long, and which of its columns are the id and t."""

import re
from dataclasses import dataclass

import pandas as pd

from bayesfda.files.cells import TIME, is_number, text_of
from bayesfda.files.settings import Needs, Settings
from bayesfda.files.table import Table
from bayesfda.messages import DataWarning, listed, suggestion, warn

T_WORDS = (
    "t", "time", "times", "timestamp", "timepoint", "date", "datetime", "datum", "second",
    "seconds", "minute", "minutes", "hour", "hours", "day", "days", "week", "weeks", "month",
    "months", "year", "years", "visit", "wavelength", "wavenumber", "frequency", "position",
    "depth", "argvals",
)  # fmt: skip
LEAST_READINGS = 4  # for each id, before a table that nothing marks as long is taken to be


@dataclass(frozen=True)
class Layout:
    is_long: bool
    id: int | None
    t: int | None = None


def _is_named_t(table: Table, position: int) -> bool:
    return table.header.folded[position].partition(" ")[0] in T_WORDS


def share_varying(column: pd.Series, ids: pd.Series) -> float:
    """Among the ids with several values, the share whose values differ."""
    counts = column.groupby(ids.to_numpy()).agg(["count", "nunique"])
    return float((counts["nunique"] > 1).sum() / max((counts["count"] > 1).sum(), 1))


def find_layout(
    table: Table, plain: dict[str, int], needs: Needs, given: Settings, usual: Settings
) -> Layout:
    """`plain` has the wanted variables that are single columns."""
    id, t = (_named(table, getattr(given, key), getattr(usual, key), key) for key in ("id", "t"))
    if id is None and table.id:
        id = table.header.column(table.id)
    stacked = [name for name in needs.curves if name in plain]
    has_wide = len(plain) < len(needs.names)
    if given.layout == "wide" or (has_wide and not stacked and given.layout != "long"):
        return Layout(False, _row_labels(table, id))
    if stacked or given.layout == "long" or given.t:
        id = _infer_id(table, plain, needs) if id is None else id
        if t is None and (stacked or needs.responses or not needs.names):
            t = _infer_t(table, id, plain)
        return Layout(True, id, t)
    if usual.layout:
        return Layout(usual.layout == "long" and id is not None, _row_labels(table, id))
    return _unmarked(table, id, plain, needs)


def _named(table: Table, given: str | None, usual: str | None, key: str) -> int | None:
    position = table.header.column(given or usual or "") if given or usual else None
    if given and position is None and not (key == "t" and table.header.wides):
        raise ValueError(
            f"It has no column {given!r}, named by {key}=.{suggestion(given, table.header.names)} "
            f"Its columns are {table.header.described()}."
        )
    return position


def _row_labels(table: Table, id: int | None) -> int | None:
    if id is not None:
        return id
    named = sorted(table.header.ids, key=lambda i: table.header.folded[i] != "id")
    return next((i for i in named if table.cells[i].notna().all()), None)


def _unmarked(table: Table, id: int | None, plain: dict[str, int], needs: Needs) -> Layout:
    """A table of single columns is long if it has an id and a t of which the formula is silent."""
    cells, names, used = table.cells, table.header.names, set(plain.values())
    wide = Layout(False, _row_labels(table, id))
    if not needs.names and any(found.is_plain for found in table.header.wides):
        return wide
    clocks = [i for i in cells if _is_named_t(table, i) and i not in used]
    ids = table.header.ids if id is None else [id]
    ids = [i for i in ids if 2 <= cells[i].nunique() < cells[i].count()]
    if not used.intersection(ids) and needs.responses:
        for owner in ids or _owners(table, clocks, used):
            is_repeated = cells[owner].nunique() <= len(cells) / 2 and cells[owner].notna().all()
            if is_repeated and not any(share_varying(cells[i], cells[owner]) for i in used):
                warn(
                    f"The rows of each {names[owner]!r} repeat the same values, so they count "
                    'once. To count each row, use layout="wide".',
                    DataWarning,
                )
                return Layout(True, owner)
    if not ids:
        return wide
    id = max(ids, key=lambda i: cells[i].nunique())
    times = [i for i in cells if _is_named_t(table, i) and share_varying(cells[i], cells[id]) > 0.5]
    if not times or used & {id, *times}:
        return wide
    varying = {name for name, i in plain.items() if share_varying(cells[i], cells[id]) > 0.5}
    could_be_curves = varying <= set(needs.responses) or varying <= set(needs.either)
    is_long = could_be_curves and cells[id].nunique() <= len(cells) / LEAST_READINGS
    t = _infer_t(table, id, plain) if is_long else None
    if needs.names:
        warn(
            f"Each row is taken on its own, though {names[id]!r} repeats. Add re({names[id]}), or "
            'use layout="long" for one curve an id, or layout="wide" if the rows are independent.'
            if t is None
            else f"The rows are read as one curve for each {names[id]!r}, over {names[t]!r}. To "
            'take each row on its own, use layout="wide".',
            DataWarning,
        )
    return Layout(True, id, t) if is_long else wide


def _owners(table: Table, clocks: list[int], used: set[int]) -> list[int]:
    """Columns that are not named like an id, but tell the rows apart together with a t."""
    cells = table.cells
    shared = [t for t in clocks if 2 <= cells[t].nunique() <= len(cells) / 2]
    pool = [] if table.header.wides else [i for i in cells if i not in {*used, *clocks}]
    return [i for i in pool if any(not cells.duplicated([i, t]).any() for t in shared)]


def _infer_id(table: Table, plain: dict[str, int], needs: Needs) -> int:
    """The one column named like an id, or else the finest that keeps the scalars constant."""
    cells, header = table.cells, table.header
    measured = {i for name, i in plain.items() if name not in needs.labels}
    pool = [i for i in cells if i not in measured and 0 < cells[i].nunique() < len(cells)]
    named = [i for i in header.ids if i in pool]
    if len(named) == 1:
        return named[0]
    pool = named or [i for i in pool if header.names[i] and not _is_named_t(table, i)]
    for scalars in ([*needs.responses, *needs.scalars], needs.scalars):
        columns = [cells[plain[name]] for name in scalars if name in plain]
        fitting = [i for i in pool if not any(share_varying(c, cells[i]) > 0.1 for c in columns)]
        if fitting and (columns or named):
            return max(fitting, key=lambda i: (cells[i].nunique(), cells[i].dtype.kind != "f"))
    raise ValueError(
        "A curve in a single column has one row a reading, but nothing shows which column tells "
        "the curves apart. Name it with id=, or give each curve one row, in columns like X_1, X_2. "
        f"The columns are {header.described()}."
    )


def _infer_t(table: Table, id: int, plain: dict[str, int]) -> int:
    """The one column that changes within an id and is named, or else behaves, like a t."""
    cells, header = table.cells, table.header
    pool = [i for i in cells if header.names[i] and i != id and i not in plain.values()]
    changing = [i for i in pool if share_varying(cells[i], cells[id]) > 0.5]
    found = (
        [i for i in pool if header.folded[i] == "t"]
        or [i for i in changing if _is_named_t(table, i)]
        or [i for i in changing if _runs_like_t(cells[i], cells[id])]
    )
    if len(found) == 1:
        return found[0]
    choice = listed(header.names[i] for i in found) or header.described()
    raise ValueError(
        "It has one row a reading, and nothing shows which column is t, the place along a curve. "
        f"Name it with t=, from among {choice}."
    )


def _runs_like_t(column: pd.Series, ids: pd.Series) -> bool:
    """Dates, or numbers that are distinct within an id and either shared by ids or in order."""
    seen = pd.DataFrame({"id": ids, "t": column}).dropna()
    first = text_of(seen["t"].iloc[0])
    if re.fullmatch(TIME, first, re.IGNORECASE):
        return True
    if not is_number(first) or seen.duplicated().mean() > 0.1:
        return False
    if seen["t"].nunique() <= len(seen) / 2:
        return True
    numbers = pd.to_numeric(seen["t"], errors="coerce")
    return bool(numbers.groupby(seen["id"]).is_monotonic_increasing.all())
