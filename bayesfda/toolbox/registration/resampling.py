"""Applying warps to curves."""

from collections.abc import Callable

import numba
import numpy as np

from bayesfda.arrays import Array
from bayesfda.data.curves import Curves, Samples

INVERSION_POINTS = 201


def aligned_curves(curves: Curves, warps: Callable[[Array], Array]) -> Curves:
    """Curves on a grid are read at h(t). Sparse and ragged ones have their readings moved."""
    samples = None
    if not curves.is_ragged and not curves.is_sparse:
        samples = Samples(_read_at(warps(curves.grid), curves.grid, curves.values), curves.grid)
    if samples is None or not samples.counts.all():  # a warp can step over a lone reading
        samples = _moved(curves, warps)
    return Curves.from_samples(samples, curves.ids, curves.matching)


def _moved(curves: Curves, warps: Callable[[Array], Array]) -> Samples:
    rows, columns, values = curves.observations()
    nodes, starts = (
        np.linspace(*curves.domain, INVERSION_POINTS),
        np.append(0, curves.counts.cumsum()),
    )
    times = zip(np.split(curves.grid[columns], starts[1:-1]), warps(nodes), strict=True)
    # Only a shift leaves readings beyond the warp's range, and its slope is 1.
    moved = np.concatenate([np.interp(t, h, nodes) + (t - t.clip(h[0], h[-1])) for t, h in times])
    grid, columns = np.unique(np.append(moved, curves.domain), return_inverse=True)
    return Samples(values, grid, columns[: len(rows)], starts)


@numba.njit(cache=True, nogil=True)
def _read_at(times: Array, grid: Array, values: Array) -> Array:
    """Linear interpolation, level past the ends. Beside a gap, the nearest grid point stands in."""
    result = np.empty(times.shape)
    for i in range(len(times)):
        k = 0
        for j in range(times.shape[1]):
            while k < len(grid) - 2 and grid[k + 1] <= times[i, j]:
                k += 1
            share = min(max((times[i, j] - grid[k]) / (grid[k + 1] - grid[k]), 0.0), 1.0)
            value = (1 - share) * values[i, k] + share * values[i, k + 1]
            result[i, j] = values[i, k + (share > 0.5)] if np.isnan(value) else value
    return result
