"""Finding variables in a table, an xarray Dataset or a mapping, and matching their rows."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesfda.data.curves import Curves, wide_columns
from bayesfda.data.foreign import as_native
from bayesfda.data.graph import Graph
from bayesfda.data.numbers import as_numbers
from bayesfda.messages import listed, suggestion


def find_variables(data: Any, names: list[str]) -> tuple[dict[str, Any], pd.Index]:
    """The variables in one order, and the labels of their rows."""
    data = as_native(data)
    if isinstance(data, pd.Series):  # one row of a table
        data = data.to_frame().T.infer_objects()
    if isinstance(data, pd.DataFrame):
        return {name: _from_table(data, name) for name in names}, data.index
    if not isinstance(data, Mapping):
        raise TypeError(
            f"data is a {type(data).__name__}. Pass a DataFrame, an xarray Dataset, or a mapping "
            f"with the keys {listed(names)}."
        )
    lookup = _from_dataset if isinstance(data, xr.Dataset) else _from_mapping
    series = (value.index for value in data.values() if isinstance(value, pd.Series))
    return _match_rows({name: lookup(data, name) for name in names or data}, next(series, None))


def _not_found(name: str, known: Iterable[Any]) -> ValueError:
    known = list(known)
    return ValueError(
        f"The data have no variable {name!r}, and no curve in columns {name}_1, {name}_2, ..."
        f"{suggestion(name, known)} They hold {listed(known, most=12)}."
    )


def find_graph(data: Any, name: str) -> Graph:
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
    value = as_native(data[name])
    if isinstance(value, xr.DataArray) and value.ndim == 2:
        value = value.transpose(..., "t") if "t" in value.dims else value
        rows, along = value.dims
        if along not in value.coords:
            raise ValueError(f"{name!r} needs a coordinate on {along!r} that gives t.")
        return Curves(value.values, value[along].values, value.indexes.get(rows))
    if isinstance(value, xr.DataArray) and value.ndim == 1 and value.dims[0] in value.indexes:
        return value.to_series()
    if isinstance(value, Curves | pd.Series | pd.api.extensions.ExtensionArray):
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


def as_curves(value: Any, name: str = "X") -> Curves:
    """Curves, or a DataArray of them, in which every curve has a reading."""
    value = as_native(value)
    if isinstance(value, xr.DataArray) and value.ndim == 2:
        value = _from_mapping({name: value}, name)
    if not isinstance(value, Curves):
        raise TypeError(
            f"{name} is a {type(value).__name__}, but curves are needed. Make them with "
            "bf.Curves(values, grid), bf.Curves.from_wide or bf.Curves.from_long."
        )
    if not len(value):
        raise ValueError(f"{name} holds no curves.")
    if not value.counts.all():
        raise ValueError(
            f"Curve {listed(value.ids[value.counts == 0])} of {name} has no readings. Drop such "
            f"curves with {name}[{name}.counts > 0]."
        )
    return value
