"""Draws of a Gaussian process at new inputs, given its draws at the sites."""

from contextlib import suppress

import numpy as np
from scipy.linalg import solve_triangular
from scipy.spatial import KDTree

from bayesfda.arrays import Array, balanced_cells
from bayesfda.blocks import BlockDraws
from bayesfda.fields.covariance import NUGGET
from bayesfda.fields.priors import ProcessPrior
from bayesfda.runtime import for_each

GLOBAL_SITES = 1500  # with more sites than this, each new point uses those around it
JOINT_POINTS = 600
MAX_VALUES = 500_000_000


class Kriging:
    """The process at `points`, or its derivative of the given `orders` in each input.

    A derivative is a central difference over a hundredth of a length-scale. The last row of the
    draws' `scales` is the variance of white noise in the values at the sites.
    """

    def __init__(self, prior: ProcessPrior, points: Array, orders: tuple[int, ...]) -> None:
        self.covariance, self.sites = prior.covariance, prior.sites
        self.points, self.orders = points, orders

    def __call__(self, draws: BlockDraws) -> Array:
        count = draws.coefficients.shape[1]
        if len(self.points) * count > MAX_VALUES:
            raise ValueError(
                f"{count:,} draws at {len(self.points):,} new inputs are more than the limit of "
                f"{MAX_VALUES:,} numbers. Predict a part at a time."
            )
        settings, label = np.unique(draws.scales.T, axis=0, return_inverse=True)
        members = np.split(np.argsort(label, kind="stable"), np.cumsum(np.bincount(label))[:-1])
        is_global = len(self.sites) <= GLOBAL_SITES
        # Local kriging barely depends on the parameters, so a few settings stand for them all.
        bundles = np.array_split(
            np.arange(len(settings)), len(settings) if is_global else min(len(settings), 4)
        )
        patches = self._patches(np.median(settings, axis=0)[:-1], is_global)
        result, noise = np.empty((2, len(self.points), count))
        wanted = np.zeros((len(bundles), len(self.points)))

        def work(task: int) -> None:
            bundle, rng = bundles[task], np.random.default_rng([draws.seed, task])
            setting, columns = (
                settings[bundle[bundle.size // 2]],
                np.concatenate([members[i] for i in bundle]),
            )
            for sites, parts in patches:
                known = self.sites[sites]
                white = NUGGET + setting[-1] / self.covariance.diagonal(known, setting[:-1]).mean()
                root = self.covariance.root(known, setting[:-1], white)
                values = draws.coefficients[np.ix_(sites, columns)]
                whitened = solve_triangular(root, values, lower=True, check_finite=False)
                for part in parts:
                    loadings, residual = self._condition(part, known, root, setting[:-1])
                    standard = np.hstack(
                        [_paired_noise(rng, part.size, members[i].size) for i in bundle]
                    )
                    result[np.ix_(part, columns)] = loadings.T @ whitened
                    noise[np.ix_(part, columns)] = residual @ standard
                    wanted[task, part] = (residual**2).sum(axis=1) * columns.size

        for_each(work, range(len(bundles)), "Kriging")
        # With exactly its variance, a point's noise leaves its sd the same in any company.
        noise *= np.sqrt(
            wanted.sum(axis=0) / np.maximum(np.einsum("ij,ij->i", noise, noise), 1e-300)
        )[:, None]
        result += noise
        return result

    def _patches(self, values: Array, is_global: bool) -> list[tuple[Array, list[Array]]]:
        """Sites to condition on, each with the parts of the points that are drawn jointly."""
        lengths = self.covariance.lengths(values, self.sites)
        sites, points = self.sites / lengths, self.points / lengths

        def parts(rows: Array) -> list[Array]:
            return [rows[cell] for cell in balanced_cells(points[rows], JOINT_POINTS)]

        if is_global:
            return [(np.arange(len(sites)), parts(np.arange(len(points))))]
        cells, cell_of = balanced_cells(sites, 64), np.empty(len(sites), dtype=int)
        for number, cell in enumerate(cells):
            cell_of[cell] = number
        # Ever sparser samples of the sites supply what lies further off.
        shuffled = np.random.default_rng(0).permutation(len(sites))
        samples = [shuffled[: len(sites) // 4**i] for i in range(10) if len(sites) // 4**i >= 30]
        trees = [KDTree(sites[sample]) for sample in samples]
        home = cell_of[samples[0][trees[0].query(points)[1]]]
        patches = []
        for number in np.unique(home):
            own = sites[cells[number]]
            near = [samples[0][trees[0].query(own, 20)[1].ravel()]]
            near += [
                s[tree.query(own.mean(axis=0), 30)[1]]
                for s, tree in zip(samples[1:], trees[1:], strict=True)
            ]
            patches.append((np.unique(np.concatenate(near)), parts(np.flatnonzero(home == number))))
        return patches

    def _condition(
        self, part: Array, known: Array, root: Array, values: Array
    ) -> tuple[Array, Array]:
        """The points' loadings on the whitened sites, and a root of their remaining covariance."""
        stencil = [(1.0, self.points[part])]
        for column in np.repeat(np.arange(len(self.orders)), self.orders):
            size = 0.01 * self.covariance.lengths(values, self.sites)[column]
            step = np.eye(len(self.orders))[column] * size / 2
            stencil = [(sign * w / size, x + sign * step) for w, x in stencil for sign in (-1, 1)]
        cross = sum(w * self.covariance(known, x, values) for w, x in stencil)
        prior = np.asarray(
            sum(v * w * self.covariance(x, y, values) for v, x in stencil for w, y in stencil)
        )
        loadings = solve_triangular(root, cross, lower=True, check_finite=False)
        remaining = prior - loadings.T @ loadings
        variances = np.maximum(remaining.diagonal(), 0)
        for share in (1e-10, 1e-7, 1e-4, 1e-1):
            np.fill_diagonal(remaining, variances + share * prior.diagonal() + 1e-300)
            with suppress(np.linalg.LinAlgError):
                residual = np.linalg.cholesky(remaining)
                return loadings, residual * np.sqrt(variances / remaining.diagonal())[:, None]
        return loadings, np.diag(np.sqrt(variances))


def _paired_noise(rng: np.random.Generator, rows: int, count: int) -> Array:
    """Standard normal noise that sums to zero, and is the same within each pair of draws.

    The engine's draws come in opposite pairs, so this noise is exactly uncorrelated with them.
    """
    noise = rng.standard_normal((rows, (count + 1) // 2))
    if (pairs := noise.shape[1]) > 1:
        noise = (noise - noise.mean(axis=1, keepdims=True)) * np.sqrt(pairs / (pairs - 1))
    return np.repeat(noise, 2, axis=1)[:, :count]
