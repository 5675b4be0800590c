"""Excel workbooks."""

import warnings
import zipfile
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from bayesfda.files.cells import fold, texts_of
from bayesfda.files.header import HEAD_ROWS, Header, find_header, first_of_body
from bayesfda.files.limits import MAX_BYTES, MAX_SHEET_CELLS, check_limit, check_shape
from bayesfda.files.settings import Needs, Settings
from bayesfda.files.table import Table, empty_rows, trimmed
from bayesfda.files.values import Values
from bayesfda.messages import listed


def open_excel(path: Path, needs: Needs, given: Settings, usual: Settings) -> Table:
    with zipfile.ZipFile(path) as archive:
        check_limit(sum(part.file_size for part in archive.infolist()), MAX_BYTES, "bytes inside")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions
        with pd.ExcelFile(path, engine="openpyxl") as book:
            heads = {name: _sheet_rows(book, name, HEAD_ROWS) for name in book.sheet_names}
            sheet = _choose_sheet(heads, needs, given, usual)
            rows = _sheet_rows(book, sheet)
    head = texts_of(heads[sheet])
    position = find_header(head, needs.names)[0]
    first = first_of_body(head, position)
    width = max(map(len, rows[position:]))
    padded = [row + [None] * (width - len(row)) for row in rows[first:]]
    cells = pd.DataFrame(padded, columns=range(width), dtype=object)
    cells.index = pd.RangeIndex(len(cells), name="row") + first + 1
    header = Header.of(head[position], width)
    values = Values.of(heads[sheet][first:], given, usual)
    cells = trimmed(cells, empty_rows(cells), header)
    return Table(header, cells.mask(cells.isin(values.gaps)).infer_objects(), values, sheet)


def _sheet_rows(book: pd.ExcelFile, name: str, most: int | None = None) -> list[list[Any]]:
    """Row by row, as one stray cell far away would make `read_excel` fill all that lies between."""
    sheet, rows, width = book.book[name], list[list[Any]](), 0
    sheet.reset_dimensions()
    for cells in islice(sheet.iter_rows(values_only=True), most):
        row = list(cells)
        while row and row[-1] is None:
            row.pop()
        rows.append(row)
        if row:
            check_shape(len(rows), width := max(width, len(row)), MAX_SHEET_CELLS)
    while rows and not rows[-1]:
        rows.pop()
    return rows


def _choose_sheet(
    heads: dict[str, list[list[Any]]], needs: Needs, given: Settings, usual: Settings
) -> str:
    if given.sheet is not None:
        if named := [name for name in heads if fold(name) == fold(given.sheet)]:
            return named[0]
        raise ValueError(f"It has no sheet {given.sheet!r}. Its sheets are {listed(heads)}.")
    scores = {}
    for name, rows in heads.items():
        if any(map(any, head := texts_of(rows))):
            position, count = find_header(head, needs.names)
            scores[name] = count, sum(map(bool, head[position])) > 1 and len(head) > position + 1
    if not scores:
        raise ValueError("It is empty.")
    best = [name for name, score in scores.items() if score == max(scores.values())]
    if usual.sheet in best:
        return usual.sheet
    if len(best) > 1:
        raise ValueError(f"The sheets {listed(map(repr, best))} all fit. Choose one with sheet=.")
    return best[0]
