"""Names for the kinds of array that the package passes around."""

from collections.abc import Iterable
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_GRID = 100_000_000

type Array = NDArray[Any]
type Rows = slice | Array


def trapezoid_weights(grid: Array) -> Array:
    """Weights w such that ``w @ f(grid)`` is the trapezoid rule over an increasing grid."""
    half_steps = np.diff(grid) / 2
    return np.append(half_steps, 0) + np.append(0, half_steps)


def count_cells(shape: Iterable[int]) -> int:
    """The size of a grid, which is refused if it is past the limit."""
    if (cells := prod(shape)) > MAX_GRID:
        raise ValueError(f"The grid has {cells:,} points; the limit is {MAX_GRID:,}.")
    return cells


def mesh(axes: list[Array]) -> Array:
    """Every combination of the axes' values, one a row, with the last axis changing fastest."""
    count_cells(map(len, axes))
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))


def balanced_cells(points: Array, most: int, rows: Array | None = None) -> list[Array]:
    """The rows, halved along their widest axis until no cell has over `most`. Cuts are even."""
    rows = np.arange(len(points)) if rows is None else rows
    if rows.size <= max(most, 3) or not points.shape[1]:
        return [np.sort(rows)]
    order = rows[np.argsort(points[rows, points[rows].std(axis=0).argmax()], kind="stable")]
    cut = rows.size // 4 * 2
    return balanced_cells(points, most, order[:cut]) + balanced_cells(points, most, order[cut:])
