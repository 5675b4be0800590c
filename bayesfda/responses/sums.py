"""A response's readings in batches, and their cross-products with the columns X and a basis B."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesfda.arrays import Array
from bayesfda.data.curves import Curves
from bayesfda.responses.axis import Axis, Functions
from bayesfda.responses.block import VaryingBlock
from bayesfda.runtime import chunks, in_parallel

BATCH_CELLS = 1_500_000


class Batch(NamedTuple):
    """Curves as (patterns of times, curves in each), either (1, n) or (n, 1)."""

    rows: Array
    columns: Array  # (patterns, points): positions in the grid
    readings: Array  # (patterns, curves, points): positions among all readings; -1 pads


class Part(NamedTuple):
    """For a batch, or for a few rows that stand for it. `members` curves share each pattern."""

    gram: Array  # (patterns, size, size): B'WB
    cross: Array  # (patterns, curves, size, columns): B'W[X y]
    members: int
    rows: Array | None = None


class Sums(NamedTuple):
    square: Array  # [X y]'W[X y], over all the curves
    parts: list[Part]
    rest: Array | None = None  # (size, any): more of B'Wy for the first pattern, where X is zero

    def of_residuals(self, theta: Array, draws: Array) -> "Sums":
        """For the residual from `theta`, and a square root of what its `draws` add to that."""
        mix = np.vstack([-theta, (draws - theta) / np.sqrt(len(draws))])
        mix = np.column_stack([mix, np.eye(len(mix), 1)]).T
        parts = [part._replace(cross=part.cross @ mix) for part in self.parts]
        if self.rest is not None:
            parts.append(Part(parts[0].gram, self.rest[None, None], 0))
        return Sums(mix.T @ self.square @ mix, parts)


@dataclass(frozen=True, eq=False)
class Readings:
    """`y` and `weights` run over the readings of `curves`. Without weights, all are 1.

    Cross-products are of y and X over the axis's unit. `excess` is left out of y'Wy.
    """

    curves: Curves
    axis: Axis
    y: Array
    weights: Array | None = None
    excess: float = 0.0

    @cached_property
    def complete(self) -> Array:
        """The rows that share one pattern."""
        shared = self.weights is None and not self.curves.is_ragged
        return np.flatnonzero(shared & (self.curves.counts == self.curves.grid.size))

    @property
    def mean_weight(self) -> float:
        return 1.0 if self.weights is None else float(self.weights.mean())

    @cached_property
    def _starts(self) -> Array:
        return np.cumsum(self.curves.counts) - self.curves.counts

    @cached_property
    def _columns(self) -> Array:
        return self.curves.observations()[1]

    def batches(self, width: int, with_complete: bool = True) -> Iterator[Batch]:
        counts, points = self.curves.counts, np.arange(self.curves.grid.size)
        for part in chunks(
            self.complete.size * with_complete, BATCH_CELLS // (width * points.size)
        ):
            rows = self.complete[None, part]
            yield Batch(rows, points[None], self._starts[rows, None] + points)
        others = np.setdiff1d(np.arange(counts.size), self.complete)
        others = others[np.argsort(-counts[others], kind="stable")]
        while others.size:
            points = np.arange(counts[others[0]])
            rows, others = np.split(others, [max(BATCH_CELLS // (width * max(points.size, 20)), 1)])
            readings = np.where(points < counts[rows, None], self._starts[rows, None] + points, -1)
            yield Batch(rows[:, None], self._columns[readings], readings[:, None])

    def table(self, functions: Functions, batch: Batch) -> Array:
        """The functions at a batch's times: shape (patterns, points, size)."""
        used, positions = np.unique(batch.columns, return_inverse=True)
        return functions(self.curves.grid[used])[positions.reshape(batch.columns.shape)]

    def roots(self, batch: Batch) -> Array:
        """Of each reading's weight, and 0 in the padding: shape (patterns, points)."""
        readings = batch.readings[:, 0]
        return (readings >= 0) * (1.0 if self.weights is None else np.sqrt(self.weights[readings]))

    def cells(
        self, blocks: Sequence[VaryingBlock], batch: Batch, loadings: list[Array] | None = None
    ) -> Array:
        """[X y] over the unit, unweighted: shape (patterns, curves, points, columns).

        With `loadings` for each block, y is left for the caller to fill.
        """
        t, patterns = self.curves.grid[batch.columns], len(batch.rows)
        own = loadings or [block.loadings(batch.rows.ravel(), t) for block in blocks]
        shape = patterns, len(own[0]) // patterns, t.shape[1]
        cells, start = np.empty((*shape, sum(block.prior.size for block in blocks) + 1)), 0
        for block, values in zip(blocks, own, strict=True):
            functions = self.table(block.functions, batch) / self.axis.unit(t)[..., None]
            values = values.reshape(*shape[:2], *values.shape[1:])
            cells[..., start : start + block.prior.size] = block.cells(values, functions[:, None])
            start += block.prior.size
        if loadings is None:
            cells[..., -1] = self.y[batch.readings] / self.axis.unit(t)[:, None]
        return cells

    def part(self, cells: Array, basis: Functions, batch: Batch) -> Part:
        """This weighs `cells`, in place."""
        roots = self.roots(batch)[..., None]
        B = self.table(basis, batch) * roots
        if (roots != 1).any():
            cells *= roots[:, None]
        return Part(B.mT @ B, B.mT[:, None] @ cells, batch.rows.shape[1], batch.rows)

    def sums(self, blocks: Sequence[VaryingBlock], basis: Functions, by_curve: bool) -> Sums:
        """Unless they are needed `by_curve`, complete curves are compressed to a few rows."""
        width = sum(block.prior.size for block in blocks) + 1
        compress = not by_curve and self.complete.size > 0 and not any(b.moves for b in blocks)

        def work(batch: Batch) -> tuple[Array, Part]:
            cells = self.cells(blocks, batch)
            part, flat = self.part(cells, basis, batch), cells.reshape(-1, width)
            return flat.T @ flat, part

        sums = self._compressed(blocks, basis) if compress else Sums(np.zeros((width, width)), [])
        for square, part in in_parallel(work, list(self.batches(width, not compress)), "Design"):
            sums.square[:] += square
            sums.parts.append(part)
        sums.square[-1, -1] -= self.excess
        return sums

    @cached_property
    def _matrix(self) -> Array:
        """The complete curves, over the unit."""
        size = self.curves.grid.size
        y = self.y.reshape(-1, size) if self.complete.size == len(self.curves) else None
        y = self.y[self._starts[self.complete, None] + np.arange(size)] if y is None else y
        return y / self.axis.unit(self.curves.grid)

    @cached_property
    def _scatters(self) -> dict[int, tuple[Array, float]]:
        return {}

    def _compressed(self, blocks: Sequence[VaryingBlock], basis: Functions) -> Sums:
        """With loadings Z = QR, the rows are R and Q'y; what is left of y needs no columns."""
        grid, Y = self.curves.grid, self._matrix
        loadings = [block.loadings(self.complete, grid[None])[:, 0] for block in blocks]
        Z, B = np.hstack(loadings), basis(grid)
        sizes = np.linalg.norm(Z, axis=0).clip(1e-300)
        Q, singular, directions = np.linalg.svd(Z / sizes, full_matrices=False)
        kept = singular > 1e-10 * singular[0]
        R, y = (singular[:, None] * directions * sizes)[kept, None], Q[:, kept].T @ Y
        points = np.arange(grid.size)
        batch = Batch(self.complete[None], points[None], points[None, None])
        cells = self.cells(blocks, batch, np.split(R, np.cumsum([b.width for b in blocks])[:-1], 2))
        cells[0, ..., -1] = y
        flat = cells.reshape(-1, cells.shape[-1])
        if basis.size not in self._scatters:
            projected = Y @ B
            self._scatters[basis.size] = projected.T @ projected, float(np.einsum("it,it", Y, Y))
        square, (scatter, total) = flat.T @ flat, self._scatters[basis.size]
        square[-1, -1] = total
        variances, vectors = np.linalg.eigh(scatter - (y @ B).T @ (y @ B))
        part = self.part(cells, basis, batch)._replace(rows=None)
        return Sums(square, [part], vectors * np.sqrt(np.maximum(variances, 0)))
