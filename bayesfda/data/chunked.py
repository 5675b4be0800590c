"""Curves that Dask holds in chunks of rows, beside scalars that are in memory."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from bayesfda.arrays import Array
from bayesfda.data.curves import Curves, Samples
from bayesfda.data.frame import Factor, Frame
from bayesfda.data.numbers import check_not_infinite

SAMPLE_VALUES = 20_000_000  # of the curves, that are brought into memory


def chunked_curves(data: Any, names: Iterable[str], response: str) -> dict[str, xr.DataArray]:
    """Those of `names` that are Dask arrays of curves, with their rows first."""
    if not isinstance(data, xr.Dataset) or response not in data or data[response].ndim != 1:
        return {}
    (rows,), found = data[response].dims, (data[name] for name in names if name in data)
    lazy = (array for array in found if array.chunks and array.ndim == 2 and rows in array.dims)
    return {
        str(a.name): a.transpose(rows, ...) for a in lazy if set(a.dims) - {rows} <= set(a.coords)
    }


@dataclass(frozen=True, eq=False)
class Chunked:
    """`scalars` has the rows that are used; `positions` are theirs among the arrays' rows."""

    scalars: Frame
    arrays: Mapping[str, xr.DataArray]
    positions: Array
    reach: Array  # by row: for each array, its lowest value and minus its highest

    @classmethod
    def read(
        cls, data: xr.Dataset, names: list[str], arrays: Mapping[str, xr.DataArray]
    ) -> "Chunked":
        """In one pass. Where a curve has no readings, its placeholder among the scalars is NaN."""
        import dask
        import dask.array as da

        first = next(iter(arrays.values()))
        arrays = {
            n: a.chunk({a.dims[0]: first.chunksizes[a.dims[0]], a.dims[1]: -1})
            for n, a in arrays.items()
        }
        others = [name for name in names if name not in arrays]
        lazy = [
            (
                da.where(a.isnull().data, np.inf, a.data).min(1),
                da.where(a.isnull().data, -np.inf, a.data).max(1),
            )
            for a in arrays.values()
        ]
        loaded, ranges = dask.compute(data[others], lazy)
        for name, (low, high) in zip(arrays, ranges, strict=True):
            check_not_infinite(np.where(low <= high, np.maximum(-low, high), 0), repr(name))
        frame = Frame.read(loaded, others)
        seen = {
            name: np.where(low <= high, 0.0, np.nan)
            for name, (low, high) in zip(arrays, ranges, strict=True)
        }
        frame = replace(frame, columns=frame.columns | seen)
        reach = np.column_stack([ends for low, high in ranges for ends in (low, -high)])
        return cls(frame, arrays, np.arange(len(frame)), reach)

    def keeping(self, rows: Array) -> "Chunked":
        return Chunked(self.scalars.take(rows), self.arrays, self.positions[rows], self.reach[rows])

    def load(self, rows: Array) -> Frame:
        import dask

        (values,) = dask.compute([a.data[self.positions[rows]] for a in self.arrays.values()])
        return _joined(self.scalars.take(rows), self._grids, values, slice(None))

    @property
    def _grids(self) -> dict[str, Array]:
        return {name: array[array.dims[1]].values for name, array in self.arrays.items()}

    @property
    def most_rows(self) -> int:
        return max(SAMPLE_VALUES // sum(array.shape[1] for array in self.arrays.values()), 100)

    def sample(self) -> Frame:
        """Scattered rows, with the extreme curves and a row of each level of each factor."""
        count = len(self.scalars)
        edges = np.linspace(0, count, min(count, self.most_rows) + 1).round().astype(int)
        rows = [
            np.random.default_rng(0).integers(edges[:-1], edges[1:]),  # a stride could alias
            self.reach.argmin(axis=0),
        ]
        factors = (
            c
            for c in self.scalars.columns.values()
            if isinstance(c, Factor) and len(c.levels) < 1000
        )
        rows += [np.unique(factor.codes, return_index=True)[1] for factor in factors]
        return self.load(np.unique(np.concatenate(rows)))

    def summed(self, work: Callable[..., tuple[Array, ...]], *by_row: Array) -> tuple[Array, ...]:
        """The sums over the chunks of ``work(frame, *by_row)``, each on that chunk's rows."""
        import dask

        blocks = [array.data.to_delayed().ravel() for array in self.arrays.values()]
        starts = np.cumsum([0, *next(iter(self.arrays.values())).data.chunks[0]])
        edges, tasks = np.searchsorted(self.positions, starts), []
        for index in np.flatnonzero(np.diff(edges)):
            rows = slice(edges[index], edges[index + 1])
            task = _Task(
                work,
                self.scalars.take(rows),
                self._grids,
                self.positions[rows] - starts[index],
                [v[rows] for v in by_row],
            )
            tasks.append(dask.delayed(task, pure=False)([own[index] for own in blocks]))
        while len(tasks) > 1:
            tasks = [dask.delayed(_added)(tasks[i : i + 8]) for i in range(0, len(tasks), 8)]
        return tasks[0].compute()


class _Task:
    """Not a dataclass, which Dask would take apart in search of other tasks."""

    def __init__(self, work: Callable[..., Any], *given: Any) -> None:
        self.work, self.given = work, given

    def __call__(self, values: list[Array]) -> tuple[Array, ...]:
        scalars, grids, rows, by_row = self.given
        return self.work(_joined(scalars, grids, values, rows), *by_row)


def _added(parts: list[tuple[Array, ...]]) -> tuple[Array, ...]:
    return tuple(np.sum(values, axis=0) for values in zip(*parts, strict=True))


def _joined(scalars: Frame, grids: Mapping[str, Array], values: list[Array], rows: Any) -> Frame:
    pairs = zip(grids.items(), values, strict=True)
    curves: dict[str, Samples] = {
        name: Curves(own[rows], grid).samples for (name, grid), own in pairs
    }
    return replace(scalars, columns=scalars.columns | curves)
