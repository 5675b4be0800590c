"""Each curve's sufficient statistics on a basis B: B'B, B'y and y'y."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numba
import numpy as np

from bayesfda.arrays import Array
from bayesfda.bases import Basis
from bayesfda.components.noise import NoiseProfile
from bayesfda.data.curves import Curves
from bayesfda.runtime import chunks

BATCH_VALUES = 2_000_000


@dataclass(frozen=True, eq=False)
class Projection:
    """A batch of curves, as (patterns of times, curves that are seen at each).

    Complete curves make one pattern, and any other curve has its own. So a batch has the shape
    (1, n) or (n, 1), and matrix products serve both alike.
    """

    basis: Basis
    rows: Array  # (patterns, curves): their positions among all the curves
    counts: Array  # (patterns,): readings a curve
    bands: Array  # (patterns, pairs): B'B for the basis's unrotated `overlaps`
    linear: Array  # (patterns, curves, size): B'y
    squares: Array  # (patterns, curves): y'y

    @cached_property
    def gram(self) -> Array:
        """B'B: shape (patterns, size, size)."""
        (first, second), rotation = self.basis.overlaps, self.basis.rotation
        raw = np.zeros((len(self.bands), len(rotation), len(rotation)))
        raw[:, first, second] = raw[:, second, first] = self.bands
        return rotation.T @ raw @ rotation

    @property
    def repeats(self) -> int:
        """The number of curves in each pattern."""
        return self.rows.shape[1]

    @property
    def readings(self) -> int:
        return int(self.counts.sum()) * self.repeats

    def less(self, coefficients: Array) -> "Projection":
        """For the curves less one function, or less one for each of them."""
        fitted = coefficients if coefficients.ndim == 3 else coefficients[None, None]
        pulled = fitted @ self.gram
        squares = self.squares + np.einsum("...k,...k", pulled, fitted)
        squares -= 2 * np.einsum("...k,...k", self.linear, fitted)
        result = replace(self, linear=self.linear - pulled, squares=squares)
        vars(result)["gram"] = self.gram
        return result


def project(
    curves: Curves,
    basis: Basis,
    level: float = 0.0,
    profile: NoiseProfile | None = None,
    weights: Array | None = None,
) -> Iterator[Projection]:
    """The curves less `level`, in batches.

    Readings are weighted by the inverse of the noise's `profile`, or each by its own `weights`.
    """
    size, alone = basis.size, np.arange(len(curves))
    by_time = 1 / profile(curves.grid) if profile else np.ones(curves.grid.size)
    if not curves.is_ragged and weights is None:
        complete = curves.counts == curves.grid.size
        if complete.any():
            yield _project_complete(curves, alone[complete], basis, level, by_time)
        alone = alone[~complete]
    if not alone.size:
        return
    ends = np.cumsum(curves.counts)
    heaviest = size * max(size, int(curves.counts.mean()))
    for part in chunks(alone.size, BATCH_VALUES // heaviest):
        rows = alone[part]
        own, columns, values = curves[rows].observations()
        used, columns = np.unique(columns, return_inverse=True)
        last = ends[rows[-1]]
        scaled = (
            by_time[used][columns] if weights is None else weights[last - own.size : last].copy()
        )
        bands = np.zeros((rows.size, basis.overlaps[0].size))
        linear = np.zeros((rows.size, len(basis.rotation)))
        table, values = np.ascontiguousarray(basis.unrotated(curves.grid[used])), values - level
        starts = np.searchsorted(basis.overlaps[0], np.arange(len(basis.rotation) + 1))
        _accumulate(table, starts, own.copy(), columns, values, scaled, bands, linear)
        squares = np.bincount(own, scaled * values**2, rows.size)
        linear = (linear @ basis.rotation)[:, None]
        yield Projection(basis, rows[:, None], curves.counts[rows], bands, linear, squares[:, None])


def _project_complete(
    curves: Curves, rows: Array, basis: Basis, level: float, weights: Array
) -> Projection:
    roots, is_weighted = np.sqrt(weights), (weights != 1).any()
    raw = basis.unrotated(curves.grid) * roots[:, None]
    table = raw @ basis.rotation
    linear, squares = np.empty((rows.size, basis.size)), np.empty(rows.size)
    for part in chunks(rows.size, 50_000 // curves.grid.size + 8):
        values = curves.values[part if rows.size == len(curves) else rows[part]] - level
        if is_weighted:
            values *= roots
        linear[part], squares[part] = values @ table, np.einsum("it,it->i", values, values)
    bands, counts = (raw.T @ raw)[basis.overlaps], np.array([curves.grid.size])
    return Projection(basis, rows[None], counts, bands[None], linear[None], squares[None])


@numba.njit(cache=True, nogil=True)
def _accumulate(
    table: Array, starts: Array, rows: Array, columns: Array, values: Array, weights: Array,
    bands: Array, linear: Array,
) -> None:  # fmt: skip
    for reading in range(len(rows)):
        functions, row = table[columns[reading]], rows[reading]
        for k in range(len(functions)):
            if functions[k]:
                weighted = weights[reading] * functions[k]
                linear[row, k] += weighted * values[reading]
                for pair in range(starts[k], starts[k + 1]):
                    bands[row, pair] += weighted * functions[k + pair - starts[k]]


def level_and_unit(curves: Curves) -> tuple[float, float]:
    """The mean and sd of the readings, or of an even sample of them."""
    values = curves.samples.values
    values = values[:: 1 + values.size // 200_000]
    level, unit = float(np.nanmean(values)), float(np.nanstd(values))
    if curves.grid.size < 2:
        raise ValueError("The curves have a single t. They need at least two.")
    return level, unit or abs(level) or 1.0


def diagonalise(gram: Array, roughness: Array) -> tuple[Array, Array, Array]:
    """V, h and p, such that V' gram V = diag(h) and V' diag(roughness) V = diag(p).

    The directions come smoothest first. `gram` may be singular, and may be a stack.
    """
    rough = roughness[roughness > 0]
    typical = np.trace(gram, axis1=-2, axis2=-1)[..., None] / roughness.size
    balance = typical / (rough[rough.size // 4] if rough.size else 1.0)
    penalty = balance * roughness
    whiten = np.linalg.inv(np.linalg.cholesky(gram + penalty[..., None] * np.eye(roughness.size)))
    share, vectors = np.linalg.eigh((whiten * penalty[..., None, :]) @ whiten.mT)
    share = np.clip(share, 1e-15, 1)
    share[..., : roughness.size - rough.size] = 0
    return whiten.mT @ vectors, 1 - share, share / balance
