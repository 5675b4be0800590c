"""A model's variables, as columns of one length."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesfda.arrays import Array, Rows
from bayesfda.data.curves import Curves, Samples
from bayesfda.data.graph import Graph
from bayesfda.data.numbers import as_numbers, check_not_infinite, level_name
from bayesfda.data.sources import find_graph, find_variables
from bayesfda.messages import listed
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


TRUTHS = {"false": 0, "true": 1, "no": 0, "yes": 1}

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
        found, index = find_variables(data, names)
        if not len(index):
            raise ValueError("data has no rows.")
        columns = {name: _as_column(found[name], name) for name in names}
        return cls(
            columns,
            np.array(index.to_flat_index()),
            {name: find_graph(data, name) for name in graphs},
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
            levels = [TRUTHS.get(level.lower(), level) for level in column.levels]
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
