"""A model's variables, found in the user's data and matched row by row."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesfda.arrays import Array, Rows
from bayesfda.data.curves import Curves, Samples, wide_columns
from bayesfda.data.graph import Graph
from bayesfda.data.numbers import as_numbers, check_not_infinite, level_name
from bayesfda.messages import listed, suggestion
from bayesfda.stored import Stored

FUNCTIONS = {
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "sqrt": np.sqrt,
    "exp": np.exp,
}
FACTOR_FUNCTIONS = ("factor", "C")


@dataclass(frozen=True)
class Variable(Stored):
    """A column of the data, or one of a few fixed functions of it."""

    column: str
    function: str | None = None

    def __str__(self) -> str:
        return f"{self.function}({self.column})" if self.function else self.column


@dataclass(frozen=True, eq=False)
class Factor(Stored):
    """Labels, as positions in `levels`; -1 is missing."""

    codes: Array
    levels: tuple[str, ...]

    @classmethod
    def of(cls, values: Any) -> "Factor":
        coded = pd.Categorical(values).remove_unused_categories()
        positions, levels = pd.factorize(np.array([level_name(v) for v in coded.categories]))
        return cls(np.append(positions, -1)[coded.codes], tuple(levels.tolist()))

    def coded_as(self, levels: tuple[str, ...]) -> Array:
        """Positions in another list of levels; -1 where a label is not in it."""
        return np.append(pd.Index(levels).get_indexer(self.levels), -1)[self.codes]

    def used_levels(self) -> tuple[str, ...]:
        return tuple(self.levels[code] for code in np.unique(self.codes) if code >= 0)


type Column = Array | Factor | Samples


@dataclass(frozen=True, eq=False)
class Frame(Stored):
    """Named columns of one length, with a label for each row."""

    columns: dict[str, Column]
    index: Array
    graphs: dict[str, Graph] = field(default_factory=dict)

    @classmethod
    def read(cls, data: Any, names: Iterable[str], graphs: Iterable[str] = ()) -> "Frame":
        """Find `names` in a DataFrame, an xarray Dataset or a mapping, and `graphs` beside them."""
        names = list(dict.fromkeys(names))
        if isinstance(data, Frame):
            return replace(data, columns={name: data.columns[name] for name in names})
        if isinstance(data, pd.Series):  # one row of a table
            data = data.to_frame().T.infer_objects()
        if isinstance(data, pd.DataFrame):
            found = {name: _from_table(data, name) for name in names}
            index = data.index
        elif isinstance(data, Mapping):
            lookup = _from_dataset if isinstance(data, xr.Dataset) else _from_mapping
            found = {name: lookup(data, name) for name in names or data}
            series = (value.index for value in data.values() if isinstance(value, pd.Series))
            found, index = _match_rows(found, next(series, None))
        else:
            raise TypeError(
                f"data is a {type(data).__name__}. Pass a DataFrame, an xarray Dataset, or a "
                f"mapping with the keys {listed(names)}."
            )
        if not len(index):
            raise ValueError("data has no rows.")
        columns = {name: _as_column(found[name], name) for name in names}
        return cls(
            columns, np.array(index.to_flat_index()), {name: _graph(data, name) for name in graphs}
        )

    def __len__(self) -> int:
        return len(self.index)

    def take(self, rows: Rows) -> "Frame":
        def part(column: Column) -> Column:
            if isinstance(column, Factor):
                return Factor(column.codes[rows], column.levels)
            return column.take(rows) if isinstance(column, Samples) else column[rows]

        return Frame(
            {name: part(c) for name, c in self.columns.items()}, self.index[rows], self.graphs
        )

    def incomplete(self) -> tuple[Array, str]:
        """A mask of the rows that lack a value or a whole curve, and a sentence on them if any."""
        masks = {}
        for name, column in self.columns.items():
            if isinstance(column, Samples):
                masks[name] = column.counts == 0
            else:
                masks[name] = column.codes < 0 if isinstance(column, Factor) else pd.isna(column)
        lacking = np.any([np.zeros(len(self), dtype=bool), *masks.values()], axis=0)
        causes = listed(f"{name} in {mask.sum()}" for name, mask in masks.items() if mask.any())
        return lacking, causes and f"{lacking.sum()} of {len(self)} rows miss values: {causes}."

    def is_curves(self, variable: Variable) -> bool:
        return isinstance(self.columns[variable.column], Samples)

    def is_factor(self, variable: Variable) -> bool:
        column = self.columns[variable.column]
        if variable.function is not None:
            return variable.function in FACTOR_FUNCTIONS
        return isinstance(column, Factor) or (
            isinstance(column, np.ndarray) and column.dtype == bool
        )

    def curves(self, variable: Variable) -> Curves:
        column = self.columns[variable.column]
        if not isinstance(column, Samples):
            raise ValueError(
                f"{variable.column!r} holds one value a row, but curves are needed. Pass "
                f"bf.Curves, or columns named {variable.column}_1, {variable.column}_2, ..."
            )
        if variable.function is not None:
            values = _transformed(column.values, variable)
            column = Samples(values, column.grid, column.columns, column.starts)
        return Curves.from_samples(column, pd.Index(self.index, copy=False))

    def _scalars(self, variable: Variable) -> Array | Factor:
        column = self.columns[variable.column]
        if isinstance(column, Samples):
            raise ValueError(
                f"{variable.column!r} holds curves, but one value a row is needed. As a "
                f"predictor, write lf({variable.column}) or af({variable.column})."
            )
        return column

    def numbers(self, variable: Variable) -> Array:
        column = self._scalars(variable)
        if isinstance(column, Factor):
            levels = [{"False": 0, "True": 1}.get(level, level) for level in column.levels]
            column = as_numbers(np.array([*levels, None], object), variable.column)[column.codes]
        values = column.astype(float, copy=False)
        return values if variable.function is None else _transformed(values, variable)

    def factor(self, variable: Variable) -> Factor:
        plain = variable.function in (None, *FACTOR_FUNCTIONS)
        column = self._scalars(variable) if plain else self.numbers(variable)
        return column if isinstance(column, Factor) else Factor.of(column)

    def codes(self, variable: Variable, levels: tuple[str, ...]) -> Array:
        """Each row's position in `levels`, the levels that were seen in training."""
        factor = self.factor(variable)
        codes = factor.coded_as(levels)
        if (codes < 0).any():
            unseen = Factor(factor.codes[codes < 0], factor.levels).used_levels()
            raise ValueError(
                f"{variable.column!r} has the level {listed(map(repr, unseen))}, which the model "
                f"has not seen. Its levels are {listed(map(repr, levels), most=20)}."
            )
        return codes


def _transformed(values: Array, variable: Variable) -> Array:
    if variable.function not in FUNCTIONS:
        raise ValueError(f"{variable} is a factor, but numbers are needed here.")
    with np.errstate(all="ignore"):
        result = FUNCTIONS[variable.function](values)
    if (bad := ~np.isfinite(result) & ~np.isnan(values)).any():
        raise ValueError(
            f"{variable} is not finite where {variable.column} is {listed(values[bad], most=3)}. "
            "Drop those rows, or choose another function."
        )
    return result


def _not_found(name: str, known: Iterable[Any]) -> ValueError:
    known = list(known)
    return ValueError(
        f"The data have no variable {name!r}, and no curve in columns {name}_1, {name}_2, ..."
        f"{suggestion(name, known)} They hold {listed(known, most=12)}."
    )


def _graph(data: Any, name: str) -> Graph:
    for holder in (getattr(data, "attrs", {}), data if isinstance(data, Mapping) else {}):
        if name in holder:
            value = holder[name]
            return Graph.of(value.to_pandas() if isinstance(value, xr.DataArray) else value, name)
    raise ValueError(
        f"The data have no graph {name!r}. Pass {{**table, {name!r}: graph}} as the data, or set "
        f"table.attrs[{name!r}]."
    )


def _from_table(table: pd.DataFrame, name: str) -> pd.Series | Curves:
    if name in table.columns:
        if isinstance(table[name], pd.DataFrame):
            raise ValueError(f"More than one column is named {name!r}. Rename or drop the others.")
        return table[name]
    if wide_columns(table.columns, name):
        return Curves.from_wide(table, name)
    raise _not_found(name, table.columns)


def _from_dataset(dataset: Any, name: str) -> Any:
    if name not in dataset:
        raise _not_found(name, dataset.variables)
    array = dataset[name]
    if array.ndim == 2 and "t" not in array.dims:
        # Curves run along the dimension that has numbers and no scalar variable.
        row_dims = {v.dims[0] for v in dataset.data_vars.values() if v.ndim == 1}
        row_dims |= {dim for dim in array.dims if array[dim].dtype.kind in "OUST"}
        if array.dims[1] in row_dims and array.dims[0] not in row_dims:
            array = array.T
    return _from_mapping({name: array}, name)


def _from_mapping(data: Any, name: str) -> Any:
    if name not in data:
        if found := wide_columns(pd.Index(list(data)), name):
            keys = list(data)
            return Curves.from_wide(pd.DataFrame({keys[i]: data[keys[i]] for i in found}), name)
        raise _not_found(name, data)
    value = data[name]
    if isinstance(value, xr.DataArray) and value.ndim == 2:
        value = value.transpose(..., "t") if "t" in value.dims else value
        rows, along = value.dims
        if along not in value.coords:
            raise ValueError(f"{name!r} needs a coordinate on {along!r} that gives t.")
        return Curves(value.values, value[along].values, value.indexes.get(rows))
    if isinstance(value, xr.DataArray) and value.ndim == 1 and value.dims[0] in value.indexes:
        return value.to_series()
    if isinstance(value, Curves | pd.Series | pd.Categorical):
        return value
    if np.ndim(value) > 1:
        raise ValueError(
            f"{name!r} has shape {np.shape(value)}. Pass one value a row, or, if these are "
            "curves, bf.Curves(values, grid)."
        )
    if np.ma.isMaskedArray(value):
        return as_numbers(value, name)
    return pd.Series(value).array if isinstance(value, list | tuple) else np.atleast_1d(value)


def _labels(value: Any) -> pd.Index | None:
    if isinstance(value, Curves):
        return None if value.matching == "position" else value.ids
    return value.index if isinstance(value, pd.Series) else None


def _match_rows(found: dict[str, Any], order: pd.Index | None) -> tuple[dict[str, Any], pd.Index]:
    """Put the variables in one order: by label where they have labels, else by position.

    Labelled rows follow `order`, the index of the data's first Series, if it has the same labels.
    """
    if not found:
        raise ValueError("data is empty.")
    labels = {name: index for name, value in found.items() if (index := _labels(value)) is not None}
    bare = [name for name in found if name not in labels]
    keyed = [name for name, v in found.items() if isinstance(v, Curves) and v.matching == "id"]
    if keyed and bare:
        raise ValueError(
            f"{keyed[0]!r} came from a long table, so it is matched by id, but {bare[0]!r} has "
            f"no ids. Pass a Series indexed by id, such as table.groupby(id)[{bare[0]!r}].first()."
        )
    first = next((name for name in labels if name not in keyed), next(iter(labels or found)))
    index = labels.get(first, getattr(found[first], "ids", pd.RangeIndex(len(found[first]))))
    same_rows = order is not None and order.is_unique and len(order) == len(index)
    if not bare and order is not None and same_rows and order.isin(index).all():
        index = order
    for name in bare:
        if len(found[name]) != len(index):
            raise ValueError(
                f"{name!r} has {len(found[name])} rows, but {first!r} has {len(index)}. Every "
                "variable needs one entry for each row."
            )
    matched = dict(found)
    for name, own in labels.items():
        if own.equals(index):
            continue
        if bare or not own.is_unique:
            raise ValueError(
                f"{name!r} and {first!r} are indexed differently, so their rows cannot be matched. "
                "Index every variable by one unique id, or pass plain arrays in one order."
            )
        positions = own.get_indexer(index)
        if (positions < 0).any():
            raise ValueError(
                f"Rows are matched by id, and {name!r} lacks the id {listed(index[positions < 0])} "
                f"of {first!r}. Its ids are {listed(own)}. Index both by the same ids."
            )
        value = found[name]
        matched[name] = value[positions] if isinstance(value, Curves) else value.iloc[positions]
    return matched, index


def _as_column(value: Any, name: str) -> Column:
    if isinstance(value, Curves):
        return value.samples
    series = pd.Series(value)
    kind = pd.api.types.infer_dtype(series)
    if kind == "boolean" and not series.hasnans:
        return series.to_numpy(dtype=bool, copy=True)
    if kind == "integer" and not series.hasnans and series.dtype.kind in "iu":
        return np.array(series.to_numpy())  # long ids would lose digits as floats
    if kind in ("string", "categorical", "boolean", "mixed", "mixed-integer", "bytes"):
        return Factor.of(series)
    numbers = as_numbers(series, name)
    check_not_infinite(numbers, name)
    return numbers
