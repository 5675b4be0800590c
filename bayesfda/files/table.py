"""A file's table, cut out of the titles, notes and totals around it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesfda.arrays import Array
from bayesfda.files.cells import fold, is_number, text_of
from bayesfda.files.header import Header
from bayesfda.files.values import Values
from bayesfda.messages import DataWarning, listed, warn

MAX_FOOTER = 20
MOST_SUMMED = 20  # columns that are added up, to tell totals from data
TOTALS = ("total", "totals", "grand total", "sum", "mean", "average", "summe", "gesamt")
STATISTICS = (
    "median", "sd", "std", "stdev", "std dev", "sem", "se", "min", "max", "minimum", "maximum",
    "n", "count",
)  # fmt: skip


@dataclass(frozen=True)
class Table:
    """Cells as the file has them. Columns go by position, and rows by their number in the file."""

    header: Header
    cells: pd.DataFrame
    values: Values
    sheet: str | None = None
    sep: str | None = None
    id: str | None = None  # the column that the format itself marks as the rows' labels
    as_text: Callable[[int], pd.Series] | None = None  # reads a column again, as it is written

    def column(self, position: int, name: str | None = None) -> pd.Series:
        return self.cells[position].rename(name or self.header.names[position])

    def written(self, position: int) -> pd.Series:
        """The column before any 007 in it became 7."""
        column = self.column(position)
        if self.as_text is None or isinstance(column.dtype, pd.StringDtype):
            return column
        return self.as_text(position).loc[column.index].rename(column.name)


def empty_rows(cells: pd.DataFrame) -> pd.Index:
    blank = cells.index
    for position in cells:
        column = cells[position].loc[blank]
        is_blank = column.isna()
        if column.dtype.kind == "O":
            is_blank |= column.astype(str).str.isspace()
        if (blank := blank[is_blank.to_numpy()]).empty:
            break
    return blank


def trimmed(cells: pd.DataFrame, empty: pd.Index, header: Header) -> pd.DataFrame:
    """The rows under a header, without the `empty` ones and those that close the table."""
    cells = cells.drop(empty) if len(empty) else cells
    end = len(cells)
    for row in reversed(range(max(len(cells) - MAX_FOOTER, 1), len(cells))):
        filled = {i: text for i, cell in cells.iloc[row].items() if (text := text_of(cell))}
        if not filled:
            break
        first = next(iter(filled))
        position = next((i for i, text in filled.items() if not is_number(text)), first)
        text, column = filled[position], cells[position]
        word = fold(text).rstrip(":")
        if word in TOTALS + STATISTICS and (column == column.iloc[row]).sum() == 1:
            # "average" may be a level, and "SD" a state: neither closes the table by itself.
            is_label = position in header.ids or is_number(text_of(column.iloc[0]))
            agree = _adds_up(cells, row, ["sum", "mean"], 0.01)
            adds_up = agree.sum() >= max(agree.size / 2, 1 if position == first else 2)
            if word in TOTALS and (is_label or adds_up):
                end = row
        elif cells.shape[1] > 2 and len(filled) == 1 and _is_note(text):
            end = row if end == row + 1 else end
        else:
            if first > 0 and (agree := _adds_up(cells, row, ["sum"], 1e-9)).size > 1:
                end = row if agree.all() else end
            break
    if end < len(cells):
        place = f"{cells.index.name} {listed(cells.index[end:])}"
        warn(f"The totals or notes in {place} are left out.", DataWarning)
    return cells.iloc[:end]


def _is_note(text: str) -> bool:
    return not is_number(text) and (" " in text or not text[0].isalnum())


def _adds_up(cells: pd.DataFrame, row: int, kinds: list[str], tolerance: float) -> Array:
    """For each of the row's numbers but zeros, whether it sums up three or more rows above it."""
    own = pd.to_numeric(cells.iloc[row].map(text_of), errors="coerce").dropna()
    own = own[own != 0].head(MOST_SUMMED)
    if row < 3 or own.empty:
        return np.zeros(0, dtype=bool)
    above = cells[own.index].iloc[:row].apply(pd.to_numeric, errors="coerce").astype(float)
    return np.isclose(above.agg(kinds), own, rtol=tolerance, atol=0).any(axis=0)
