"""What each curve may be, given its own readings."""

import zlib
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy.special import ndtri

from bayesfda.arrays import Array, Rows
from bayesfda.components.expansion import Expansion
from bayesfda.data.curves import Curves


@dataclass(frozen=True, eq=False)
class LatentCurves:
    """On `grid`, or their derivatives there. Draw 0 of `expansion` is its mode."""

    name: str
    curves: Curves
    expansion: Expansion
    grid: Array
    deriv: int = 0

    def __len__(self) -> int:
        return len(self.curves)

    def _scores(self, rows: Rows, fit: Expansion) -> tuple[Array, Array]:
        curves = self.curves[rows]
        mean = np.empty((len(curves), len(fit), fit.rank))
        root = np.empty((*mean.shape, fit.rank))
        for batch in fit.batches(curves):
            scores = fit.scores(batch)
            mean[batch.rows], root[batch.rows] = scores.mean.swapaxes(1, 2), scores.root[:, None]
        return mean, root

    @cached_property
    def _on_grid(self) -> tuple[Array, Array]:
        fit = self.expansion
        B = fit.basis(self.grid, self.deriv).T
        return fit.mean @ B + (0 if self.deriv else fit.level), fit.functions @ B

    @cached_property
    def _at_mode(self) -> tuple[Array, Array]:
        mean, root = self._scores(slice(None), self.expansion.take(slice(1)))
        return mean[:, 0], root[:, 0]

    def normal(self, rows: Rows) -> tuple[Array, Array]:
        """The mean (rows, points), and functions (rows, rank, points) with N(0, 1) scores."""
        (mean, root), (centre, functions) = self._at_mode, self._on_grid
        return centre[0] + mean[rows] @ functions[0], root[rows].mT @ functions[0]

    def marginals(self, rows: Rows) -> tuple[Array, Array]:
        """The mean and sd at each point."""
        mean, functions = self.normal(rows)
        return mean, np.sqrt(np.einsum("imt,imt->it", functions, functions))

    def varied_marginals(self, rows: Rows) -> tuple[Array, Array]:
        """`marginals` under each other draw of the expansion: shape (rows, draws, points)."""
        mean, root = self._scores(rows, self.expansion.take(slice(1, None)))
        centre, functions = (part[1:] for part in self._on_grid)
        draws, rank = functions.shape[:2]
        spread = root.transpose(1, 0, 3, 2).reshape(draws, -1, rank) @ functions
        spread = spread.reshape(draws, len(mean), rank, -1)
        means = (mean.swapaxes(0, 1) @ functions).swapaxes(0, 1) + centre
        return means, np.sqrt(np.einsum("simt,simt->ist", spread, spread))

    @cached_property
    def _keys(self) -> Array:
        """A number for each curve that depends on its name and readings alone."""
        rows, _, values = self.curves.observations()
        bits = values.astype(np.float32).view(np.uint32)
        keys = np.bincount(rows, bits, len(self)).astype(np.uint64) + zlib.crc32(self.name.encode())
        return ((keys * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(20)).astype(np.int64)

    def samples(self, rows: Rows, count: int) -> Array:
        """Evenly spread draws of each curve, shape (rows, count, points), for a power of 2.

        Each curve takes the nodes in its own order and with its own signs.
        """
        (mean, functions), keys = self.normal(rows), self._keys[rows, None]
        rank = functions.shape[1]
        functions *= (1 - 2 * (keys >> (12 + np.arange(rank)) & 1))[..., None]
        order = (keys + (2 * (keys >> 32) + 1) * np.arange(count)) % count
        values = normal_nodes(count, rank)[order] @ functions
        values += mean[:, None]
        return values


@cache
def normal_nodes(count: int, size: int) -> Array:
    """Scrambled Sobol points, shuffled, with exactly a standard normal's mean and covariance."""
    from scipy.stats.qmc import Sobol

    rng = np.random.default_rng(0)
    nodes = rng.permutation(ndtri(Sobol(size, rng=rng).random(count)))
    if count < 2 * size:
        return nodes
    left, _, right = np.linalg.svd(nodes - nodes.mean(axis=0), full_matrices=False)
    return np.sqrt(count) * left @ right
