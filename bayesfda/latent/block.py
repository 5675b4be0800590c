"""LatentBlock: columns that are integrals over curves which are themselves unknown."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayesfda.arrays import Array, Rows
from bayesfda.blocks import Block, BlockDraws, DenseBlock, DiagonalPrior
from bayesfda.latent.curves import LatentCurves
from bayesfda.runtime import chunks

POOL = 256  # draws of each curve in a prediction
SPREAD_POOL = 128  # and in the covariance of its columns
MOST_FACTORS = 24
MIXTURE_STEPS = 12
LEAST_VARIANCE = 0.01
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(7)


@dataclass(frozen=True, eq=False)
class LatentBlock(Block):
    """Row i is ``factor[i] * integrals(curve) - centre``, for the curve at ``source[i]``.

    `integrals` is a sum over the points of a curve, so its mean needs only their marginals.
    """

    term: str
    prior: DiagonalPrior
    latent: LatentCurves
    integrals: Callable[[Array], Array]
    is_linear: bool
    centre: Array
    source: Array
    factor: Array
    shift: Array | float = 0.0
    level: str = ""

    def of_curves(self, values: Array, rows: Rows) -> Array:
        """The columns for curves of shape (rows, ..., points)."""
        columns = self.integrals(values.reshape(-1, values.shape[-1]))
        columns -= self.centre
        columns = columns.reshape(len(values), -1, columns.shape[-1])
        if (self.factor != 1).any():
            columns *= self.factor[rows, None, None]
        return columns.reshape(*values.shape[:-1], -1)

    def columns(self, rows: Rows) -> Array:
        """Their mean, given each curve's readings."""
        mean, sd = self.latent.marginals(self.source[rows])
        if self.is_linear:
            return self.of_curves(mean, rows)
        values = mean[:, None] + sd[:, None] * _NODES[:, None]
        return _WEIGHTS / _WEIGHTS.sum() @ self.of_curves(values, rows)

    def averaged(self) -> DenseBlock:
        return DenseBlock(self.term, self.prior, self.columns, level=self.level)

    def samples(self, rows: Rows, count: int) -> Array:
        return self.of_curves(self.latent.samples(self.source[rows], count), rows)

    def apply(self, draws: BlockDraws, rows: Rows) -> Array:
        """Each draw of the coefficients meets a draw of each curve. A lone draw meets the mean."""
        count = draws.coefficients.shape[1] // draws.predictors
        if count == 1:
            return super().apply(draws, rows)
        padded = np.zeros((self.prior.size, draws.predictors, count + -count % POOL))
        padded[..., :count] = draws.coefficients.reshape(-1, draws.predictors, count)
        by_node = padded.reshape(self.prior.size, -1, POOL).transpose(2, 0, 1).copy()
        values = (self.samples(rows, POOL).swapaxes(0, 1) @ by_node).transpose(1, 2, 0)
        values = values.reshape(len(values), draws.predictors, -1)[..., :count]
        return values.reshape(len(values), -1)

    def take(self, rows: Array) -> Block:
        return replace(self, source=self.source[rows], factor=self.factor[rows])

    def times(self, factor: Array, level: str) -> Block:
        centre = self.centre - self.shift
        return replace(self, factor=self.factor * factor, level=level, centre=centre, shift=0.0)

    @property
    def factors_needed(self) -> int:
        rank = self.latent.expansion.rank
        return min(rank if self.is_linear else 3 * rank + 2, self.prior.size)


class Spread(NamedTuple):
    """The blocks' sum over the curves' uncertainty: its mean plus e' factors theta.

    e has mean 0 and covariance I. `shapes` describes it as a mixture of normals: for each
    component, a weight, a relative change in the variance along e[0], and a mean.
    """

    factors: Array  # (rows, factors, columns)
    shapes: Array  # (components, 2 + factors, rows), with no components if e is normal


def find_spread(blocks: Sequence[LatentBlock], rows: slice, probes: Array, skewed: bool) -> Spread:
    """It is exact for theta among the rows of `probes`, and close for others like them."""
    factors = np.empty((rows.stop - rows.start, *probes.shape), np.float32)
    nodes = np.empty((len(factors), len(probes), SPREAD_POOL))
    probes = probes / np.linalg.norm(probes, axis=1, keepdims=True).clip(1e-300)
    for part in chunks(len(factors), 16):
        own = slice(rows.start + part.start, rows.start + part.stop)
        columns = np.concatenate([block.samples(own, SPREAD_POOL) for block in blocks], axis=2)
        columns -= columns.mean(axis=1, keepdims=True)
        seen = probes @ columns.mT
        inner = seen @ seen.mT / SPREAD_POOL
        np.einsum("ijj->ij", inner)[:] += 1e-9 * np.einsum("ijj->ij", inner) + 1e-300
        nodes[part] = np.linalg.inv(np.linalg.cholesky(inner)) @ seen
        factors[part] = nodes[part] @ columns / SPREAD_POOL
    if skewed and not all(block.is_linear for block in blocks):
        return Spread(factors, _mixture(nodes))
    return Spread(factors, np.zeros((0, 2 + len(probes), len(factors))))


def _mixture(nodes: Array) -> Array:
    """By EM on the first coordinate. The mixture keeps the nodes' mean and covariance."""
    first = nodes[:, :1].astype(np.float32)
    start = np.quantile(first, [0.1, 0.5, 0.9], axis=2).transpose(1, 0, 2)
    means: Array = start.astype(np.float32)
    weights, variances = np.ones_like(means), np.full_like(means, 0.3)
    for _ in range(MIXTURE_STEPS):
        widths = variances + LEAST_VARIANCE
        shares = np.exp((first - means) ** 2 / (-2 * widths)) * (weights / np.sqrt(widths)) + 1e-20
        shares /= shares.sum(axis=1, keepdims=True) * SPREAD_POOL
        weights = shares.sum(axis=2, keepdims=True)
        means = shares @ first.mT / weights
        variances = np.maximum(shares @ (first**2).mT / weights - means**2, 0)
    typical = (weights * variances).sum(axis=1, keepdims=True) + 1e-6
    parts = weights, (variances / typical - 1) / typical, shares @ nodes.mT / weights
    return np.concatenate(parts, axis=2).transpose(1, 2, 0)


def choose_probes(blocks: Sequence[LatentBlock], draws: Array, predictors: int) -> Array:
    """From rough draws (columns, predictors, draws): their means, and departures from those."""
    needed = {block.latent.name: 0 for block in blocks}
    for block in blocks:
        needed[block.latent.name] = max(needed[block.latent.name], block.factors_needed)
    count = min(max(min(sum(needed.values()), MOST_FACTORS), predictors), len(draws))
    means = draws.mean(axis=2, keepdims=True)
    others = (draws - means).transpose(2, 1, 0).reshape(-1, len(draws))
    return np.vstack([means[..., 0].T, others[:: max(len(others) // count, 1)]])[:count]
