"""From a file to the variables of a model."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesfda.data.curves import Curves
from bayesfda.data.numbers import as_numbers
from bayesfda.files.cells import text_of
from bayesfda.files.formats import open_table
from bayesfda.files.header import Header, Wide
from bayesfda.files.layout import find_layout, share_varying
from bayesfda.files.settings import Needs, Settings
from bayesfda.files.table import Table
from bayesfda.files.values import numbered_dates
from bayesfda.messages import DataWarning, listed, suggestion, warn

UNNAMED_CURVE = "X"
LEAST_COLUMNS = 3  # with no formula to say so, x_1 and x_2 are not a curve

type File = str | os.PathLike[str]


@dataclass(frozen=True)
class Reading:
    data: dict[str, Any]
    rows: pd.Index
    settings: Settings  # those given, and what the file showed


def read(
    path: File,
    formula: str | None = None,
    *,
    variables: Iterable[str] = (),
    layout: str | None = None,
    id: str | None = None,
    t: str | None = None,
    graph: File | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    missing: Iterable[str] = (),
) -> dict[str, Any]:
    """Read a CSV, TSV, Excel, Parquet or netCDF file as data for `Model`: Series and Curves.

    With a `formula`, only its variables and the other `variables` (weights, an offset) are read,
    and are named as it spells them. `layout` is "wide" (one row a curve) or "long" (one row a
    reading, with the columns `id` and `t`). `graph` is a file of neighbours, for `car`. `dates` is
    "dmy" or "mdy", and `missing` adds marks for missing values. Text is UTF-8 unless `encoding`
    is given; the rest is worked out from the file. docs/command-line.md has the rules.
    """
    marks = (missing,) if isinstance(missing, str) else tuple(map(str, missing))
    others = [variables] if isinstance(variables, str) else variables
    given = Settings(layout, id, t, sheet, encoding, sep, decimal, dates, marks)
    needs = Needs() if formula is None else Needs.of(formula, others)
    return read_file(path, needs, given, graph=graph).data


def read_file(
    path: File,
    needs: Needs,
    given: Settings,
    usual: Settings | None = None,
    graph: File | None = None,
) -> Reading:
    """`usual` is how an earlier file was read, and counts only where this one leaves a doubt."""
    usual = usual or Settings()
    given = replace(given, missing=(*given.missing, *usual.missing))
    if needs.graphs and graph is None:
        raise ValueError(f"Name a file of neighbours for {needs.graphs[0]!r} with graph=.")
    with _opened(path) as file:
        reading = _variables(open_table(file, needs, given, usual), needs, given, usual)
    if graph is not None:
        with _opened(graph) as file:
            plain = Settings(encoding=given.encoding)
            neighbours = _graph(open_table(file, Needs(), plain, plain))
        reading.data.update(dict.fromkeys(needs.graphs or ("graph",), neighbours))
    return reading


@contextmanager
def _opened(path: File) -> Iterator[Path]:
    """The file, which every error about it then names."""
    file = Path(path).expanduser()
    if not file.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    try:
        yield file
    except ValueError as error:
        raise ValueError(f"Cannot read {path}. {error}") from None


def _variables(table: Table, needs: Needs, given: Settings, usual: Settings) -> Reading:
    header, values = table.header, table.values
    sources = _sources(table, needs)
    plain = {name: source for name, source in sources.items() if isinstance(source, int)}
    layout = find_layout(table, plain if needs.names else {}, needs, given, usual)
    ids = None if layout.id is None else values.read(table.written(layout.id), as_labels=True)
    if ids is None:
        rows = pd.RangeIndex(1, len(table.cells) + 1, name="row")
    else:
        rows = pd.Index(np.asarray(ids.dropna().unique() if layout.is_long else ids), name=ids.name)
    times = None if layout.t is None else _measured(table, table.column(layout.t))

    def variable(name: str, source: int | Wide) -> pd.Series | Curves:
        if isinstance(source, Wide):
            if layout.is_long:
                raise ValueError(f"{name!r} has one row a curve, so the layout cannot be long.")
            return _wide_curves(table, name, source, rows)
        column = table.column(source, name)
        if source == layout.id and ids is not None and name not in needs.levels:
            column = ids.rename(name)
        elif name in needs.curves:
            column = _measured(table, column)
        else:
            if column.dtype == object:  # pandas types a long column a part at a time
                column = table.written(source).rename(name)
            column = values.read(column, name in needs.labels, needs.levels.get(name, ()))
            column = _like_fitted(column, usual)
        if layout.is_long and ids is not None:
            return _by_id(column, ids, times, rows, needs)
        return column.set_axis(rows)

    makers = {name: partial(variable, name, source) for name, source in sources.items()}
    if needs.names:
        data = {name: make() for name, make in makers.items()}
    else:
        data = _readable({n: make for n, make in makers.items() if sources[n] != layout.t})
    settings = replace(
        given,
        layout="long" if layout.is_long else "wide",
        id=None if layout.id is None else header.names[layout.id],
        t=None if layout.t is None else header.names[layout.t],
        sheet=table.sheet,
        sep=table.sep,
        decimal=given.decimal or values.decimal,
        dates=given.dates or values.dates,
        dated=tuple(n for n, v in data.items() if isinstance(v, pd.Series) and v.dtype.kind == "M"),
    )
    return Reading(data, rows, settings)


def _like_fitted(column: pd.Series, usual: Settings) -> pd.Series:
    """Dates where the fitted file had dates, since numbers would count from another day."""
    if usual.dated is None or column.dtype.kind not in "iufM" or column.isna().all():
        return column
    was_dated = column.name in usual.dated
    if was_dated and column.dtype.kind != "M":
        column = numbered_dates(column)
    if was_dated != (column.dtype.kind == "M"):
        had, has = ("dates", "numbers") if was_dated else ("numbers", "dates")
        raise ValueError(
            f"{column.name!r} holds {has}, but held {had} in the fitted file. Write it the same "
            "way in both."
        )
    return column


def _readable(makers: dict[str, Callable[[], Any]]) -> dict[str, Any]:
    """With no formula, a column that cannot be read may well not be needed."""
    data = {}
    for name, make in makers.items():
        try:
            data[name] = make()
        except ValueError as error:
            warn(f"{name!r} is left out. {error}", DataWarning)
    return data


def _sources(table: Table, needs: Needs) -> dict[str, int | Wide]:
    """Each variable's column, or columns."""
    header = table.header
    if not needs.names:
        wides = [w for w in header.wides if w.is_plain and len(w.times) >= LEAST_COLUMNS]
        taken = {position for wide in wides for position in wide.times}
        single = {n: i for i, n in enumerate(header.names) if n and i not in taken}
        for name in single:
            header.column(name)  # refuses a name that stands twice
        return {**single, **{wide.name or UNNAMED_CURVE: wide for wide in reversed(wides)}}
    sources: dict[str, int | Wide] = {}
    unnamed = header.wide("")
    for name in needs.names:
        column = header.column(name)
        wide = header.wide(name) if column is None or name in needs.curves else None
        if wide is None and column is None and unnamed and name not in needs.scalars:
            absent = [other for other in needs.curves if not header.has(other)]
            if not absent or name == absent[0]:
                wide, unnamed = unnamed, None
        if (source := wide or column) is None:
            raise ValueError(
                f"It has no column {name!r}, and no curve in columns {name}_1, {name}_2, ..."
                f"{suggestion(name, [*header.names, *(wide.name for wide in header.wides)])} "
                f"Its columns are {header.described()}."
            )
        sources[name] = source
    _check_whole(header, sources)
    return sources


def _check_whole(header: Header, sources: dict[str, int | Wide]) -> None:
    """A curve must not silently lose the columns that are spelt another way."""
    used = {i for s in sources.values() for i in (s.times if isinstance(s, Wide) else [s])}
    for name, wide in sources.items():
        if isinstance(wide, Wide) and (lost := [i for i in header.strays(wide) if i not in used]):
            raise ValueError(
                f"The columns {listed(repr(header.names[i]) for i in lost)} look like points of "
                f"{name!r}, but are not written like {header.names[next(iter(wide.times))]!r}. "
                f"Name all its points one way, as in {name}_-1, {name}_0.5, or rename the others."
            )


def _measured(table: Table, column: pd.Series) -> pd.Series:
    """A column that must hold numbers or dates."""
    values = table.values.read(column)
    if values.dtype.kind == "O" and pd.api.types.infer_dtype(values) != "boolean":
        place = values.first_valid_index()
        raise ValueError(
            f"{column.name!r} has {values[place]!r} in {values.index.name} {place}, but must hold "
            "numbers, or dates such as 2024-01-31."
        )
    return pd.Series(as_numbers(values, str(column.name)), values.index, name=column.name)


def _wide_curves(table: Table, name: str, wide: Wide, rows: pd.Index) -> Curves:
    places = pd.Index(np.array(list(wide.times)) + 1, name="column")
    written = pd.Series(list(wide.times.values()), places, name=f"t of {name}")
    # In a heading, a code for a missing value is a t like any other.
    if written.str.fullmatch(r"[-+]?\d+([.,]\d+)?([eE][-+]?\d+)?").all():
        grid = written.str.replace(",", ".").astype(float)
        whole = written.str.replace(r"(?<=\d)[.,](?=\d{3}$)", "", regex=True)
        if whole.str.isdecimal().all() and _is_ordered(whole.astype(float)) > _is_ordered(grid):
            grid = whole.astype(float)  # 998, 999, 1,000
    else:
        grid = _measured(table, written)
    if (twice := grid.duplicated(keep=False)).any():
        names = listed(repr(table.header.names[place - 1]) for place in places[twice])
        raise ValueError(f"The columns {names} repeat a t. Rename or drop all but one of each.")
    matrix = np.empty((len(rows), len(grid)))
    for index, position in enumerate(wide.times):
        matrix[:, index] = _measured(table, table.column(position))
    return Curves(matrix, grid, rows)


def _is_ordered(grid: pd.Series) -> bool:
    return bool(grid.is_monotonic_increasing or grid.is_monotonic_decreasing)


def _by_id(
    column: pd.Series, ids: pd.Series, times: pd.Series | None, rows: pd.Index, needs: Needs
) -> pd.Series | Curves:
    """A long table's column, as curves if it changes within most ids, or else as scalars."""
    name = str(column.name)
    _check_placed(column, ids)
    share = 1.0 if name in needs.curves else share_varying(column, ids)
    # Many curves of counts or of yes and no never change.
    least = 0.1 if name in needs.responses and not needs.curves else 0.5
    if (
        times is not None
        and share > least
        and name not in needs.scalars
        and column.dtype.kind != "O"
    ):
        _check_placed(column, times)
        if (first := column.first_valid_index()) is None:
            raise ValueError(f"{name!r} has no values.")
        # Rows that only hold other variables must not widen this one's domain.
        own = times.where(column.notna(), times[first])
        long = pd.DataFrame({"id": ids.to_numpy(), "t": own, "value": column}).dropna(subset="id")
        curves = Curves.from_long(long)
        return curves[curves.ids.get_indexer(rows)]
    groups = column.groupby(ids.to_numpy())
    if share:
        odd = column.notna() & (column != groups.transform("first"))
        place = odd.idxmax()
        seen = listed(map(repr, map(text_of, column[ids == ids[place]].dropna().unique())), most=3)
        raise ValueError(
            f"{name!r} must have one value for each {ids.name!r}, but {ids[place]} has {seen} "
            f"({column.index.name} {place}). Correct it, name another column with id=, or, if it "
            f"is a curve, write lf({name})."
        )
    return groups.first().reindex(rows)


def _check_placed(column: pd.Series, key: pd.Series) -> None:
    if (lost := column.notna() & key.isna()).any():
        raise ValueError(
            f"{column.name!r} has a value but no {key.name!r} in {key.index.name} "
            f"{listed(key.index[lost])}. Fill it in, or drop the row."
        )


def _graph(table: Table) -> Any:
    """Pairs of neighbours in two columns, or an adjacency matrix with the regions as its header."""
    count, width = table.cells.shape
    if width == 2:
        ends = pd.concat([table.written(0), table.written(1)])
        names = table.header.names
        if ends.map(text_of).isin(names).any():  # the first pair was taken for a header
            ends = pd.Series([names[0], *ends[:count], names[1], *ends[count:]], name="graph")
        ends = table.values.read(ends, as_labels=True)
        return ends.to_numpy(dtype=object).reshape(2, -1).T.tolist()
    if width not in (count, count + 1):
        raise ValueError("A graph has two columns of neighbours, or is a square matrix.")
    regions = table.header.names[-count:]
    matrix = np.column_stack([_measured(table, table.column(i)) for i in range(width)[-count:]])
    rows = regions if width == count else list(map(text_of, table.written(0)))
    return pd.DataFrame(matrix, rows, regions)
