"""Curves: a sample of functions, each seen at finitely many points."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesfda.arrays import Array
from bayesfda.data.numbers import as_numbers, as_pandas, check_not_infinite
from bayesfda.messages import listed, suggestion
from bayesfda.stored import Stored

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

SPARSE_POINTS = 20
FEW_GAPS = 0.25
EVEN_STEPS = 101
MAX_CELLS = 2_000_000_000
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


@dataclass(frozen=True, eq=False)
class Samples(Stored):
    """The observations: a matrix over `grid`, or, for ragged curves, flat and curve by curve."""

    values: Array
    grid: Array
    columns: Array | None = None  # ragged: each value's position in the grid
    starts: Array | None = None  # ragged: where each curve begins, and the last ends

    def __post_init__(self) -> None:
        self.values.flags.writeable = self.grid.flags.writeable = False

    @cached_property
    def counts(self) -> Array:
        if self.starts is not None:
            return np.diff(self.starts)
        counts = np.full(len(self.values), self.grid.size)
        gappy = np.isnan(self.values.sum(axis=1))
        counts[gappy] -= np.isnan(self.values[gappy]).sum(axis=1)
        return counts

    def take(self, rows: slice | Array) -> "Samples":
        if self.starts is None or self.columns is None:
            return Samples(self.values[rows], self.grid)
        counts = self.counts[rows]
        starts = np.append(0, np.cumsum(counts))
        kept = np.repeat(self.starts[:-1][rows] - starts[:-1], counts) + np.arange(starts[-1])
        return Samples(self.values[kept], self.grid, self.columns[kept], starts)


class Curves:
    """Curves that are dense, gappy or ragged. They hold their own copy, and are never modified.

    `values` has one row a curve and one column for each point of `grid`; NaN means not observed.
    The domain spans the grid, unobserved columns included.

    >>> X = Curves([[1, 2, 3], [2, float("nan"), 6]], grid=[0, 0.5, 1])
    >>> len(X), X.domain
    (2, (0.0, 1.0))
    """

    samples: Samples
    ids: pd.Index
    # How rows are matched to other variables: by "position", by "label" where those have
    # labels too, or only ever by "id".
    matching: str

    def __init__(self, values: Any, grid: Any, ids: Any = None) -> None:
        matrix, points = np.atleast_2d(as_numbers(values, "values")), as_numbers(grid, "grid")
        if matrix.ndim != 2 or points.ndim != 1 or matrix.shape[1] != points.size:
            raise ValueError(
                f"values has shape {matrix.shape}, but grid has shape {points.shape}. Expected "
                "one row a curve and one column a grid point. If your curves are columns, pass "
                "values.T; if each has its own times, use Curves.from_long."
            )
        if not points.size or not np.isfinite(points).all():
            raise ValueError("grid must hold a finite t for every column of values.")
        check_not_infinite(matrix, "values")
        if (np.diff(points) <= 0).any():
            order = np.argsort(points)
            matrix, points = matrix[:, order], points[order]
            if (repeated := points[1:][np.diff(points) == 0]).size:
                raise ValueError(
                    f"grid holds t = {repeated[0]:g} more than once. Give each column its own t, "
                    "or use Curves.from_long for repeated readings."
                )
        if ids is None and isinstance(values, pd.DataFrame):
            ids = values.index
        self.samples = Samples(matrix, points)
        self.ids = pd.RangeIndex(len(matrix)) if ids is None else pd.Index(ids)
        self.matching = "position" if ids is None else "label"
        if len(self.ids) != len(matrix):
            raise ValueError(f"There are {len(self.ids)} ids for {len(matrix)} curves.")

    @classmethod
    def from_samples(cls, samples: Samples, ids: pd.Index, matching: str = "label") -> "Curves":
        curves = cls.__new__(cls)
        curves.samples, curves.ids, curves.matching = samples, ids, matching
        return curves

    @classmethod
    def from_wide(cls, table: pd.DataFrame, prefix: str) -> "Curves":
        """Curves from the columns ``prefix_1``, ``prefix_2.5``, ...: the suffix is t."""
        table = as_pandas(table)
        found = wide_columns(table.columns, prefix)
        if not found:
            raise ValueError(
                f"No column is named like {prefix}_1 or {prefix}_2.5. The columns are "
                f"{listed(table.columns)}."
            )
        return cls(table.iloc[:, list(found)], list(found.values()))

    @classmethod
    def from_long(
        cls, table: pd.DataFrame, id: str = "id", t: str = "t", value: str = "value"
    ) -> "Curves":
        """Curves from one row an observation, sorted by id. Repeated readings are all kept."""
        table = as_pandas(table)
        for name in (id, t, value):
            if name not in table:
                raise ValueError(
                    f"The table has no column {name!r}.{suggestion(name, table.columns)} Name "
                    f"three of {listed(table.columns)} with id=, t= and value=."
                )
        times, values = as_numbers(table[t], t), as_numbers(table[value], value)
        check_not_infinite(values, value)
        rows, ids = pd.factorize(np.asarray(table[id]), sort=True)
        seen, placed = ~np.isnan(values), (rows >= 0) & np.isfinite(times)
        if (seen & ~placed).any() or not placed.any():
            raise ValueError(
                f"Every value needs an id and a finite t. {id!r} or {t!r} is missing in the rows "
                f"{listed(table.index[~placed]) or 'of this empty table'}: complete or drop them."
            )
        grid = np.unique(times[placed])
        order = np.flatnonzero(seen)[np.lexsort((times[seen], rows[seen]))]
        rows, columns, values = rows[order], np.searchsorted(grid, times[order]), values[order]
        repeats = ((np.diff(rows) == 0) & (np.diff(columns) == 0)).any()
        if not repeats and len(ids) * grid.size <= 2 * values.size:
            matrix = np.full((len(ids), grid.size), np.nan)
            matrix[rows, columns] = values
            samples = Samples(matrix, grid)
        else:
            samples = Samples(values, grid, columns, np.searchsorted(rows, np.arange(len(ids) + 1)))
        return cls.from_samples(samples, pd.Index(ids, name=id), "id")

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: Any) -> "Curves":
        """The curves at some positions, a slice or a mask."""
        if not isinstance(rows, slice):
            rows = np.atleast_1d(rows)
            if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "biu"):
                raise IndexError(
                    "Index curves by positions, a slice or a mask, such as X.ids == 7."
                )
            rows = np.arange(len(self))[rows if rows.size else slice(0)]
        return Curves.from_samples(self.samples.take(rows), self.ids[rows], self.matching)

    def __repr__(self) -> str:
        low, high = self.domain
        kind = "sparse" if self.is_sparse else "dense"
        return f"<{len(self)} {kind} curves on [{low:g}, {high:g}], {self.counts.sum()} values>"

    @property
    def grid(self) -> Array:
        """Every t, increasing."""
        return self.samples.grid

    @property
    def domain(self) -> tuple[float, float]:
        return float(self.grid[0]), float(self.grid[-1])

    @property
    def is_ragged(self) -> bool:
        return self.samples.starts is not None

    @property
    def counts(self) -> Array:
        """The number of observations of each curve."""
        return self.samples.counts

    @property
    def shares_grid(self) -> bool:
        """Whether the curves are seen at the same points, a few gaps aside."""
        if (self.counts == self.grid.size).all():
            return True
        points_used = np.unique(self.observations()[1]).size
        return bool(np.median(self.counts) >= (1 - FEW_GAPS) * points_used)

    @property
    def is_sparse(self) -> bool:
        """Whether the curves share no grid, and the median one has fewer than 20 points."""
        return bool(len(self) and np.median(self.counts) < SPARSE_POINTS and not self.shares_grid)

    @property
    def default_times(self) -> Array:
        """Where fitted curves are reported: the grid, or even steps if each curve has its own."""
        if self.grid.size <= EVEN_STEPS or not self.is_ragged or self.shares_grid:
            return self.grid
        return np.linspace(*self.domain, EVEN_STEPS)

    def observations(self) -> tuple[Array, Array, Array]:
        """The row, the position in the grid and the value of each observation, in that order."""
        if self.samples.columns is not None:
            rows = np.repeat(np.arange(len(self)), self.counts)
            return rows, self.samples.columns, self.samples.values
        rows, columns = np.nonzero(~np.isnan(self.samples.values))
        return rows, columns, self.samples.values[rows, columns]

    def check_distinct_times(self) -> None:
        if not self.is_ragged:
            return
        rows, columns, _ = self.observations()
        if (repeats := np.flatnonzero((np.diff(rows) == 0) & (np.diff(columns) == 0))).size:
            raise ValueError(
                f"Curve {self.ids[rows[repeats[0]]]} has more than one reading at "
                f"t = {self.grid[columns[repeats[0]]]:g}. Check that the id tells the curves "
                'apart, or average the readings: table.groupby(["id", "t"], as_index=False).mean().'
            )

    @property
    def values(self) -> Array:
        """The matrix of curves by grid points, with NaN where a curve was not observed."""
        if not self.is_ragged:
            return self.samples.values
        self.check_distinct_times()
        self._check_cells(len(self))
        rows, columns, values = self.observations()
        matrix = np.full((len(self), self.grid.size), np.nan)
        matrix[rows, columns] = values
        return matrix

    def _check_cells(self, rows: int) -> None:
        if rows * self.grid.size > MAX_CELLS:
            raise ValueError(
                f"These curves have {self.grid.size} distinct times, which needs a matrix of over "
                f"{MAX_CELLS:,} cells. Round the times, or work with to_long()."
            )

    def to_long(self) -> pd.DataFrame:
        rows, columns, values = self.observations()
        return pd.DataFrame({"id": self.ids[rows], "t": self.grid[columns], "value": values})

    def to_xarray(self) -> xr.DataArray:
        return xr.DataArray(self.values, coords=[("curve", self.ids.to_numpy()), ("t", self.grid)])

    def mean(self) -> xr.DataArray:
        """The mean of the readings at each t, unsmoothed."""
        if self.is_ragged:
            _, columns, values = self.observations()
            means = pd.Series(values).groupby(columns).mean().reindex(range(self.grid.size))
        else:
            means = pd.DataFrame(self.values, copy=False).mean()
        return xr.DataArray(means.to_numpy(), coords=[("t", self.grid)])

    def cov(self) -> xr.DataArray:
        """The sample covariance over (s, t), from the curves seen at both. It divides by n - 1."""
        self._check_cells(self.grid.size)
        matrix = pd.DataFrame(self.values, copy=False).cov().to_numpy()
        return xr.DataArray(matrix, coords=[("s", self.grid), ("t", self.grid)])

    def plot(self, ax: "Axes | None" = None, most: int = 200) -> "Figure":
        """Draw the curves, or `most` of them evenly chosen."""
        from bayesfda.plots.curves import plot_curves

        shown = self[:: -(-len(self) // most) or 1]
        rows, columns, values = shown.observations()
        breaks = np.diff(rows) > 0
        if self.shares_grid:  # a gap is left open
            breaks |= np.diff(columns) > 1
        strokes = np.append(0, np.cumsum(breaks))[: rows.size]
        return plot_curves(strokes, self.grid[columns], values, self.is_sparse, len(shown), ax)


def wide_columns(columns: pd.Index, prefix: str) -> dict[int, float]:
    """The position and t of each column named ``prefix_t``."""
    pattern = re.compile(f"{re.escape(prefix)}_({_NUMBER})")
    matches = {position: pattern.fullmatch(str(name)) for position, name in enumerate(columns)}
    return {position: float(match[1]) for position, match in matches.items() if match}
