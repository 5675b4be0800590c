"""Draws of the template and of each curve's warp and gain: sampled, or normal about the mode."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesfda.arrays import Array
from bayesfda.stored import Stored
from bayesfda.toolbox.registration.mode import State


@dataclass(frozen=True, eq=False)
class SampledEffects(Stored):
    templates: Array  # (draws, coefficients)
    values: Array  # (curves, draws, effects)

    def effects(self, rows: slice) -> Array:
        return self.values[rows].astype(float)


@dataclass(frozen=True, eq=False)
class NormalEffects(Stored):
    """Laplace's approximation. Its draws are made on demand, and are the same each time.

    The template is ``theta + theta_root z``. Given z, a curve's effects have the mean
    ``centres - couplings z`` and the covariance ``roots roots'``.
    """

    theta: Array
    theta_root: Array
    centres: Array
    couplings: Array
    roots: Array
    count: int
    seed: int

    @classmethod
    def at(cls, mode: State, count: int, seed: int) -> "NormalEffects":
        curved = slice(mode.model.curved)
        theta_root = np.linalg.inv(np.linalg.cholesky(mode.theta_precision + anchor(mode))).T
        couplings = mode.couplings[:, curved] @ theta_root
        roots = np.linalg.cholesky(mode.covariances[:, curved, curved])
        return cls(mode.theta, theta_root, mode.effects[:, curved], couplings, roots, count, seed)

    def _normals(self, stream: int, size: int) -> Array:
        """Opposite pairs, so that the draws' mean is the mode."""
        rng = np.random.default_rng([self.seed, stream])
        half = rng.standard_normal((-(-self.count // 2), size))
        return np.vstack([half, -half])[: self.count]

    @cached_property
    def _shared(self) -> Array:
        return self._normals(0, len(self.theta))

    @cached_property
    def templates(self) -> Array:
        return self.theta + self._shared @ self.theta_root.T

    def effects(self, rows: slice) -> Array:
        size = self.centres.shape[1]
        own = np.stack([self._normals(1 + i, size) for i in range(len(self.centres))[rows]])
        means = self.centres[rows, None] - self._shared @ self.couplings[rows].swapaxes(1, 2)
        return means + own @ self.roots[rows].swapaxes(1, 2)


def anchor(mode: State) -> Array:
    """A precision that keeps the template from drifting along with every warp or gain at once.

    The likelihood is blind to that drift, whose curved ridge would slow any sampler. The draws are
    centred afterwards, which puts back the uncertainty of the mean warp and gain.
    """
    curved = slice(mode.model.curved)
    drift = mode.couplings[:, curved].sum(axis=0)
    return drift.T @ np.linalg.solve(mode.covariances[:, curved, curved].sum(axis=0), drift)
