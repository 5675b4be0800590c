"""Expansion: draws of a mean, of eigenfunctions with their variances, and of the noise."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayesfda.arrays import Array, Rows
from bayesfda.bases import Basis
from bayesfda.components.noise import NoiseProfile
from bayesfda.components.projection import Projection, project
from bayesfda.data.curves import Curves
from bayesfda.messages import ExtrapolationWarning, warn
from bayesfda.native import kernel
from bayesfda.stored import Stored

EXPLAINED = 0.99


class Scores(NamedTuple):
    """Given a curve's readings and one draw, its scores are ``mean + root @ standard normal``."""

    mean: Array  # (patterns, draws, curves, components)
    root: Array  # (patterns, draws, components, components)


@dataclass(frozen=True, eq=False)
class Expansion(Stored):
    """x(t) = level + B(t) (mean + functions' scores), seen with `noise` (an sd).

    In each draw the functions are orthonormal in L2, and their variances decrease.
    """

    basis: Basis
    level: float
    mean: Array  # (draws, size)
    functions: Array  # (draws, components, size)
    variances: Array  # (draws, components)
    noise: Array  # (draws,)
    profile: NoiseProfile | None = None

    @classmethod
    def of_loadings(
        cls, basis: Basis, level: float, mean: Array, loadings: Array, noise: Array,
        reference: Array | None = None, profile: NoiseProfile | None = None,
    ) -> "Expansion":  # fmt: skip
        """From functions (draws, components, size) whose scores are standard normal.

        Signs follow the functions `reference`; by default, each one's largest value is positive.
        """
        inner = basis.inner_products * (basis.high - basis.low)
        variances, vectors = np.linalg.eigh(loadings @ inner @ loadings.mT)
        variances = np.maximum(variances[:, ::-1], 1e-14 * variances[:, -1:])
        functions = vectors[:, :, ::-1].mT @ loadings / np.sqrt(variances)[..., None]
        if reference is None:
            values = functions[0] @ basis(np.linspace(basis.low, basis.high, 101)).T
            reference = functions[0] * np.sign(values.max(axis=1) + values.min(axis=1))[:, None]
        flipped = np.einsum("smk,mk->sm", functions, reference @ inner) < 0
        functions[flipped] *= -1
        return cls(basis, level, mean, functions, variances, noise, profile)

    def __len__(self) -> int:
        return len(self.noise)

    @property
    def rank(self) -> int:
        return self.functions.shape[1]

    @property
    def main_components(self) -> int:
        """How many explain nearly all the variance."""
        variances = self.variances.mean(axis=0)
        return int(np.searchsorted(np.cumsum(variances), EXPLAINED * variances.sum())) + 1

    def take(self, draws: Rows) -> "Expansion":
        return replace(
            self, mean=self.mean[draws], functions=self.functions[draws],
            variances=self.variances[draws], noise=self.noise[draws],
        )  # fmt: skip

    def thinned(self, most: int) -> "Expansion":
        return self.take(np.linspace(0, len(self) - 1, min(most, len(self))).round().astype(int))

    def leading(self, count: int) -> "Expansion":
        return replace(
            self, functions=self.functions[:, :count], variances=self.variances[:, :count]
        )

    def within_domain(self, curves: Curves, name: str = "new") -> Curves:
        """Check that other curves were read where these were."""
        low, high = self.basis.low, self.basis.high
        start, end = curves.domain
        if self.basis.kind.periodic or (
            start >= low - 0.05 * (high - low) and end <= high + 0.05 * (high - low)
        ):
            return curves
        spans = f"The curves were fitted on t in [{low:g}, {high:g}], but {name} is given on "
        spans += f"[{start:g}, {end:g}]."
        if min(high, end) - max(low, start) < 0.5 * (end - start) or start > high or end < low:
            raise ValueError(f"{spans} Give t in the units and over the domain that were fitted.")
        warn(f"{spans} The functions are continued as straight lines.", ExtrapolationWarning)
        return curves

    def covariance(self, s: Array, t: Array) -> Array:
        """Shape (s, t, draws)."""
        left, right = (self.functions @ self.basis(times).T for times in (s, t))
        return ((left * self.variances[..., None]).mT @ right).transpose(1, 2, 0)

    def batches(self, curves: Curves) -> Iterator[Projection]:
        return project(curves, self.basis, self.level, self.profile)

    def scores(self, batch: Projection) -> Scores:
        """For one of `batches`."""
        sds = np.sqrt(self.variances)
        X = np.concatenate([self.functions * sds[..., None], self.mean[:, None]], axis=1)
        X /= self.noise[:, None, None]
        patterns, draws, rank = len(batch.rows), len(self), self.rank
        if patterns < 4 * self.basis.size:
            inner = (X.reshape(-1, X.shape[-1]) @ batch.gram).reshape(patterns, *X.shape)
            inner = inner[:, :, :rank] @ X.mT
        else:
            first, second = self.basis.overlaps
            raw = X @ self.basis.rotation.T
            products = raw[:, :rank, None, first] * raw[:, None, :, second]
            products += raw[:, :rank, None, second] * raw[:, None, :, first] * (first != second)
            inner = batch.bands @ products.reshape(-1, first.size).T
            inner = inner.reshape(patterns, draws, rank, rank + 1)
        loadings = (X[:, :rank] / self.noise[:, None, None]).reshape(-1, X.shape[-1])
        linear = batch.linear.reshape(-1, X.shape[-1]) @ loadings.T
        linear = linear.reshape(patterns, -1, draws, rank).transpose(0, 2, 1, 3)
        root = np.zeros((patterns, draws, rank, rank))
        _inverse_roots(inner.reshape(-1, rank, rank + 1), root.reshape(-1, rank, rank))
        scaled = root * sds[:, :, None]
        return Scores((linear - inner[:, :, None, :, rank]) @ root @ scaled.mT, scaled)

    def coefficients(self, scores: Scores) -> tuple[Array, Array]:
        """Each curve's coefficients in each draw (patterns, curves, draws, size), and what their
        covariance has besides the spread of those (patterns, size, size)."""
        rank = scores.mean.shape[-1]
        means = scores.mean @ self.functions[:, :rank] + self.mean[:, None]
        roots = (scores.root.mT @ self.functions[:, :rank]).reshape(len(means), -1, means.shape[-1])
        return means.transpose(0, 2, 1, 3), roots.mT @ roots / len(self)


@kernel
def _inverse_roots(inner: Array, roots: Array) -> None:
    """Upper triangular R with R R' = (I + Q)^-1, for each square Q at the start of `inner`."""
    size = roots.shape[1]
    lower = np.zeros((size, size))
    for s in range(len(inner)):
        R = roots[s]
        for j in range(size):
            for k in range(j + 1):
                total = inner[s, j, k] + (1.0 if j == k else 0.0)
                for i in range(k):
                    total -= lower[j, i] * lower[k, i]
                if k < j:
                    lower[j, k] = total * R[k, k]
                else:
                    R[j, j] = 1 / np.sqrt(max(total, 1.0))
            for k in range(j):
                total = 0.0
                for i in range(k, j):
                    total -= lower[j, i] * R[k, i]
                R[k, j] = total * R[j, j]
