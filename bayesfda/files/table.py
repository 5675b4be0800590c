"""A file's table, cut out of the titles, notes and totals around it."""

from dataclasses import dataclass

import pandas as pd

from bayesfda.files.header import Header
from bayesfda.files.values import Values, fold, is_number, text_of
from bayesfda.messages import DataWarning, listed, warn

MAX_FOOTER = 20
TOTALS = ("total", "totals", "grand total", "sum", "mean", "average", "summe", "gesamt")


@dataclass(frozen=True)
class Table:
    """Cells as the file has them. Columns go by position, and rows by their number in the file."""

    header: Header
    cells: pd.DataFrame
    values: Values
    sheet: str | None = None
    sep: str | None = None
    id: str | None = None  # the column that the format itself marks as the rows' labels

    def column(self, position: int, name: str | None = None) -> pd.Series:
        return self.cells[position].rename(name or self.header.names[position])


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


def trimmed(cells: pd.DataFrame, empty: pd.Index) -> pd.DataFrame:
    """The rows under a header, without the `empty` ones and those that close the table."""
    cells = cells.drop(empty) if len(empty) else cells
    end = len(cells)
    while end > max(len(cells) - MAX_FOOTER, 1) and _closes(cells, end - 1):
        end -= 1
    if end < len(cells):
        place = f"{cells.index.name} {listed(cells.index[end:])}"
        warn(f"The totals or notes in {place} are left out.", DataWarning)
    return cells.iloc[:end]


def _closes(cells: pd.DataFrame, row: int) -> bool:
    filled = {i: text for i, cell in cells.iloc[row].items() if (text := text_of(cell))}
    if not filled:
        return False
    text = next(iter(filled.values()))
    is_note = cells.shape[1] > 2 and len(filled) == 1 and not is_number(text)
    if is_note and (" " in text or not text[0].isalnum()):
        return True
    return any(
        fold(text).rstrip(":") in TOTALS and (cells[i] == cells[i].iloc[row]).sum() == 1
        for i, text in filled.items()
    )
