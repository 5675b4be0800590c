"""Opening each format as a Table. Sizes are checked before anything large is allocated."""

import csv
import io
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from bayesfda.data.curves import Curves
from bayesfda.data.sources import find_variables
from bayesfda.files.header import Header, find_header, is_units
from bayesfda.files.layout import id_columns
from bayesfda.files.settings import Needs, Settings
from bayesfda.files.table import Table, empty_rows, trimmed
from bayesfda.files.values import Values, decimal_mark, fold, is_number, text_of
from bayesfda.messages import DataWarning, listed, warn

MAX_BYTES = 4_000_000_000
MAX_CELLS = 250_000_000
MAX_SHEET_CELLS = 50_000_000
MAX_COLUMNS = 100_000
HEAD_ROWS = 100  # the header is among these
HEAD_CHARACTERS = 8_000_000
SAMPLE_CELLS = 5000
SEPARATORS = "\t;|,"  # of two that fit alike, the earlier is the less likely to stand in a cell
OTHER_FORMATS = (
    ".xls", ".xlsb", ".ods", ".numbers", ".gz", ".bz2", ".xz", ".zip", ".rds", ".rda", ".rdata",
    ".mat", ".sav", ".dta", ".sas7bdat", ".json", ".feather", ".pkl", ".npy", ".npz", ".pdf",
)  # fmt: skip


def open_table(path: Path, needs: Needs, given: Settings, usual: Settings) -> Table:
    """`usual` is how an earlier file was read, and counts only where this one leaves a doubt."""
    suffix = path.suffix.lower()
    if suffix in OTHER_FORMATS:
        raise ValueError(f"{suffix} files are not read. Save it as CSV, .xlsx, Parquet or netCDF.")
    _check_limit(path.stat().st_size, MAX_BYTES, "bytes")
    if not path.stat().st_size:
        raise ValueError("It is empty.")
    table = _OPENERS.get(suffix, _text)(path, needs, given, usual)
    if table.cells.empty:
        raise ValueError(f"It has no rows of data under the header {table.header.described()}.")
    return table


def _check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise ValueError(
            f"It has {count:,} {what}, and the limit is {limit:,}. Keep only the rows and columns "
            "that the model needs."
        )


def _check_shape(rows: int, columns: int, most: int | None = None) -> None:
    _check_limit(columns, MAX_COLUMNS, "columns")
    _check_limit(rows * columns, most or MAX_CELLS, "cells")


def _texts(rows: Sequence[Sequence[Any]]) -> list[list[str]]:
    return [list(map(text_of, row)) for row in rows]


def _first_of_body(head: list[list[str]], header: int) -> int:
    below = [index for index in range(header + 1, len(head)) if any(head[index])]
    if below and is_units(head[below[0]], [head[index] for index in below[1:]]):
        units = listed(map(repr, filter(None, head[below[0]])), most=3)
        warn(f"The row of units under the header ({units}) is left out.", DataWarning)
        return below[0] + 1
    return header + 1


def _values(
    rows: Iterable[Sequence[Any]], given: Settings, usual: Settings, sep: str | None = None
) -> Values:
    """If nothing shows the decimal mark, it is a point, unless there are signs of commas."""
    texts = (text_of(cell) for row in rows for cell in row if isinstance(cell, str))
    typed = list(islice(texts, SAMPLE_CELLS))
    mark = given.decimal or decimal_mark(typed) or (usual.decimal if sep == usual.sep else None)
    if not mark and sep != ";" and not any("," in text and is_number(text) for text in typed):
        mark = "."
    return Values(given, mark, usual.dates)


def _text(path: Path, needs: Needs, given: Settings, usual: Settings) -> Table:
    encoding = given.encoding or usual.encoding or "utf-8"
    try:
        with path.open(encoding=encoding) as file:
            lines = sum(part.count("\n") for part in iter(lambda: file.read(1 << 22), ""))
            file.seek(0)
            return _delimited(file, lines, needs, given, usual)
    except UnicodeError:
        raise ValueError(
            f'It is not {encoding} text. Name its encoding, such as encoding="cp1252" or '
            'encoding="utf-16", or save it as "CSV UTF-8".'
        ) from None
    except (csv.Error, pd.errors.ParserError) as error:
        reason = str(error).rpartition("C error: ")[2].strip()
        raise ValueError(
            f"Its rows do not line up: {reason}. Put quotes around a cell that holds the "
            "separator, close every quote, or name the separator with sep=."
        ) from None
    except LookupError as error:
        if isinstance(error, KeyError | IndexError):
            raise
        raise ValueError(f"{encoding!r} is not an encoding. Try cp1252 or utf-16.") from None


def _delimited(
    file: io.TextIOBase, lines: int, needs: Needs, given: Settings, usual: Settings
) -> Table:
    start = file.read(HEAD_CHARACTERS).lstrip("\ufeff")
    if "\0\0" in start or start.count("\0") > len(start) / 4:
        raise UnicodeError
    first_lines = start.replace("\0", "").split("\n", HEAD_ROWS)[:HEAD_ROWS]

    def split(sep: str) -> list[tuple[list[str], int]]:
        """Each row, and the line on which it ends."""
        reader = csv.reader(
            (f"{line}\n" for line in first_lines), delimiter=sep, skipinitialspace=True
        )
        return [(row, reader.line_num) for row in reader]

    def fit(sep: str) -> int:
        try:
            widths = Counter(len(row) for row, _ in split(sep) if len(row) > 1)
        except csv.Error:  # under the wrong separator, a long line is one enormous cell
            return 0
        return max(widths.values(), default=0)

    sep = given.sep or max(SEPARATORS + (usual.sep or ""), key=fit)
    if not given.sep and (not fit(sep) or first_lines[0].strip() in needs.names):
        sep = " " if len(needs.names) > 1 or needs.curves else ";"  # or there is one column
    rows, ends = zip(*split(sep), strict=True)
    _check_shape(lines, max(map(len, rows)))
    head = _texts(rows)
    position = find_header(head, needs.names)[0]
    first = _first_of_body(head, position)
    names, body = head[position], [row for row in head[first:] if any(row)]
    if sep != "," and body and all(len(row) == len(names) + 1 and row[-1] for row in body):
        names = ["", *names]  # R's write.table gives its row names no heading
    for row, line in zip(head[first:], ends[first:], strict=True):
        if any(row[len(names) :]):
            raise csv.Error(f"Expected {len(names)} fields in line {line}, saw {len(row)}")
    width = max(map(len, [names, *head[first:]]))
    header = Header((*names, *[""] * (width - len(names))))

    values = _values(body, given, usual, sep)
    labels = [i for name in (*needs.labels, *needs.levels) for i in header.matches(name)]
    labels += [*id_columns(header), *header.matches(given.id or usual.id or "")]
    kinds = dict.fromkeys(labels, str) if values.decimal else str

    def parse(**options: Any) -> pd.DataFrame:
        file.seek(0)
        for _ in range(ends[first - 1]):
            file.readline()
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", pd.errors.DtypeWarning)
                cells = pd.read_csv(
                    file, sep=sep, header=None, names=range(width), index_col=False,
                    keep_default_na=False, skip_blank_lines=False, skipinitialspace=True, **options,
                )  # fmt: skip
        except pd.errors.ParserError as error:  # pandas counts from the first row it was given
            shifted = re.sub(r"(?<=line )\d+", lambda m: str(int(m[0]) + first), str(error))
            raise csv.Error(shifted) from None
        return cells.set_axis(pd.RangeIndex(len(cells), name="line") + ends[first - 1] + 1)

    cells = parse(dtype=kinds, decimal=values.decimal or ".", na_values=values.gaps)
    if len(empty := empty_rows(cells)) and len(empty) < len(cells):
        # A row of nothing but NA keeps its place.
        empty = empty.intersection(empty_rows(parse(dtype=str, usecols=[0], na_values=[""])))
    cells, last = trimmed(cells, empty), max(i for i, name in enumerate(names) if name)
    _check_ends(file, set(cells.index[cells[last].isna()]), sep, last)
    return Table(header, cells, values, sep=sep)


def _check_ends(file: io.TextIOBase, lines: set[int], sep: str, least: int) -> None:
    """pandas pads a short row, whose cells may have slipped into the wrong columns."""
    file.seek(0)
    numbered = enumerate(islice(file, max(lines, default=0)), 1)
    short = [
        n for n, line in numbered if n in lines and line.count(sep) < least and '"' not in line
    ]
    if short:
        warn(
            f"There are fewer cells than columns in line {listed(short)}. The last columns are "
            "read as missing there: check that no separator was lost.",
            DataWarning,
        )


def _excel(path: Path, needs: Needs, given: Settings, usual: Settings) -> Table:
    with zipfile.ZipFile(path) as archive:
        _check_limit(sum(part.file_size for part in archive.infolist()), MAX_BYTES, "bytes inside")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions
        with pd.ExcelFile(path, engine="openpyxl") as book:
            heads = {name: _sheet_rows(book, name, HEAD_ROWS) for name in book.sheet_names}
            sheet = _choose_sheet(heads, needs, given, usual)
            rows = _sheet_rows(book, sheet)
    head = _texts(heads[sheet])
    position = find_header(head, needs.names)[0]
    first = _first_of_body(head, position)
    cells = pd.DataFrame(rows[position:], dtype=object).iloc[first - position :]
    cells.index = pd.RangeIndex(len(cells), name="row") + first + 1
    header = Header((*head[position], *[""] * (cells.shape[1] - len(head[position]))))
    values = _values(heads[sheet][first:], given, usual)
    cells = trimmed(cells, empty_rows(cells))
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
            _check_shape(len(rows), width := max(width, len(row)), MAX_SHEET_CELLS)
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
        if any(map(any, head := _texts(rows))):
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


def _typed(frame: pd.DataFrame, given: Settings, usual: Settings, id: str | None = None) -> Table:
    """A table whose format gives it a header."""
    header = Header(tuple(map(text_of, frame.columns)))
    cells = frame.set_axis(range(frame.shape[1]), axis=1)
    cells.index = pd.RangeIndex(1, len(cells) + 1, name="row")
    values = _values(cells.head(HEAD_ROWS).to_numpy(dtype=object), given, usual)
    return Table(header, cells, values, id=id)


def _parquet(path: Path, needs: Needs, given: Settings, usual: Settings) -> Table:
    from pyarrow import parquet

    found = parquet.read_metadata(path)
    _check_shape(found.num_rows, found.num_columns)
    unpacked = sum(found.row_group(i).total_byte_size for i in range(found.num_row_groups))
    _check_limit(unpacked, MAX_BYTES, "bytes inside")
    frame = pd.read_parquet(path)
    named = [name for name in frame.index.names if name is not None and name not in frame]
    return _typed(frame.reset_index(named) if named else frame, given, usual)


def _netcdf(path: Path, needs: Needs, given: Settings, usual: Settings) -> Table:
    """Variables over two dimensions become the columns of a wide table."""
    with path.open("rb") as file:
        engine = "scipy" if file.read(3) == b"CDF" else "h5netcdf"
    with xr.open_dataset(path, engine=engine, create_default_indexes=False) as opened:
        if "bayesfda_format" in opened.attrs:
            raise ValueError("It is a saved fit, and not data.")
        header = Header(tuple(map(str, opened.variables)))
        wanted = [header.names[i] for name in needs.names for i in header.matches(name)]
        if absent := [name for name in needs.names if not header.has(name)]:
            raise ValueError(f"It has no variable {absent[0]!r}. It has {header.described()}.")
        names = wanted or [str(name) for name, v in opened.data_vars.items() if v.ndim in (1, 2)]
        if deep := [name for name in names if opened[name].ndim > 2]:
            raise ValueError(
                f"{deep[0]!r} has the dimensions {listed(opened[deep[0]].dims)}, but a curve has "
                "two. Select or stack the others."
            )
        kept = [n for n, v in opened.variables.items() if v.ndim == 1 or n in names]
        _check_limit(sum(opened[name].size for name in kept), MAX_CELLS, "cells")
        dataset = xr.Dataset({name: opened[name].variable.load() for name in kept})
    curves = [name for name in names if dataset[name].ndim == 2]
    if curves and given.t in dataset.dims and "t" not in dataset.variables:
        dataset = dataset.rename({given.t: "t"})
    wide, sizes = [], dataset.sizes
    along = {dim for name in names if dataset[name].ndim == 1 for dim in dataset[name].dims}
    for name in curves:
        found: Curves = find_variables(dataset, [name])[0][name]
        _check_shape(len(found), found.grid.size)
        wide.append(pd.DataFrame(found.values, columns=[f"{name}_{t}" for t in found.grid]))
        fitting = [dim for dim in dataset[name].dims if sizes[dim] == len(found) and dim != "t"]
        own = [dim for dim in fitting if found.ids.equals(dataset.indexes.get(dim))]
        along |= set(along.intersection(fitting) or (own or fitting)[:1])
    if len(along) != 1:
        raise ValueError(
            f"The variables {listed(names)} must share one dimension of rows, but lie along "
            f"{listed(along) or 'none'}. Give a formula that names only those that do."
        )
    dim = along.pop()
    scalars = {name: v.values for name, v in dataset.variables.items() if v.dims == (dim,)}
    frame = pd.concat([pd.DataFrame(scalars), *wide], axis=1)
    return _typed(frame, given, usual, str(dim) if curves and dim in scalars else None)


type Opener = Callable[[Path, Needs, Settings, Settings], Table]


def _checked(opener: Opener, kind: str) -> Opener:
    """An opener that turns its library's many ways of failing on a bad file into one message."""

    def opened(path: Path, needs: Needs, given: Settings, usual: Settings) -> Table:
        try:
            return opener(path, needs, given, usual)
        except PermissionError:
            raise
        except (OSError, KeyError, SyntaxError, EOFError, zipfile.BadZipFile) as error:
            raise ValueError(f"It is not {kind} file, or is damaged: {error}") from None

    return opened


_OPENERS: dict[str, Opener] = {
    **dict.fromkeys((".xlsx", ".xlsm"), _checked(_excel, "an Excel")),
    **dict.fromkeys((".parquet", ".pq"), _checked(_parquet, "a Parquet")),
    **dict.fromkeys((".nc", ".nc4", ".cdf", ".netcdf"), _checked(_netcdf, "a netCDF")),
}
