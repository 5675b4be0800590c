"""Routes: ways to put a covariance on its sites into a Form, exactly or nearly."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.spatial import KDTree

from bayesfda.arrays import Array
from bayesfda.fields.algebra import Form, Kronecker, Projected
from bayesfda.fields.covariance import NUGGET, Covariance
from bayesfda.runtime import chunks, for_each

EXACT_SITES = 500  # up to here the exact route is the default
MAX_EXACT_SITES = 4000
MAX_EMPTY_COST = 2e10  # of a grid's empty cells: their number squared, times all the cells
PIVOT_SITES = 2000
MAX_LOADINGS = 30_000_000
LOCAL_NUGGET = 1e-8


class Route(NamedTuple):
    description: str
    form: Callable[[Array], Form]  # from the parameters' values
    is_exact: bool = True


def check_exact_size(sites: Array) -> None:
    if len(sites) > MAX_EXACT_SITES:
        raise ValueError(
            f"This Gaussian process needs the exact route, for {len(sites):,} distinct inputs; the "
            f"limit is {MAX_EXACT_SITES:,}. The scalable route serves one gp term, in any family "
            "but categorical."
        )


def exact_route(covariance: Covariance, sites: Array) -> Route:
    check_exact_size(sites)
    zeros = np.zeros(len(sites))
    return Route("exact", lambda values: Projected(covariance.root(sites, values), zeros))


def kronecker_route(covariance: Covariance, sites: Array) -> Route | None:
    """For a separable kernel whose sites nearly fill a grid."""
    if (group := covariance.split(sites.shape[1])) is None:
        return None
    in_group = np.isin(np.arange(sites.shape[1]), group)
    # Each margin keeps the other inputs at those of the first site.
    (first, row), (second, column) = (
        np.unique(np.where(mask, sites, sites[0]), axis=0, return_inverse=True)
        for mask in (in_group, ~in_group)
    )
    cells, empty = len(first) * len(second), len(first) * len(second) - len(sites)
    too_large = max(len(first), len(second)) > MAX_EXACT_SITES or empty**2 * cells > MAX_EMPTY_COST
    if empty > len(sites) / 2 or too_large:
        return None

    def form(values: Array) -> Form:
        variance = covariance.diagonal(sites[:1], values)[0]
        margins = covariance(first, first, values), covariance(second, second, values) / variance
        return Kronecker(*margins, row * len(second) + column, NUGGET * variance)

    return Route(
        f"Kronecker, on a {len(first)} x {len(second)} grid with {empty} empty cells", form
    )


def _pivots(
    covariance: Covariance, sites: Array, values: Array, tolerance: float, most: int
) -> Array:
    """Inducing points, the most needed first, that leave variances under `tolerance`."""
    some = np.random.default_rng(0).permutation(len(sites))[: min(PIVOT_SITES, 4 * most)]
    some = np.unique([*some, *sites.argmin(axis=0)[:4], *sites.argmax(axis=0)[:4]])
    matrix = covariance(sites[some], sites[some], values)
    tolerance = max(tolerance, 10 * NUGGET * matrix.diagonal().mean())
    _, pivots, rank, _ = linalg.lapack.dpstrf(matrix.T, tol=tolerance, overwrite_a=True)
    return sites[some[pivots[: max(rank, 1)] - 1]]


def _projection(covariance: Covariance, sites: Array, knots: Array) -> Route:
    def form(values: Array) -> Form:
        root, loadings = covariance.root(knots, values), np.empty((len(sites), len(knots)))
        for rows in chunks(len(sites), 200_000 // len(knots)):
            cross = covariance(sites[rows], knots, values).T
            loadings[rows] = linalg.solve_triangular(root, cross, lower=True, check_finite=False).T
        left = covariance.diagonal(sites, values) - np.einsum("ij,ij->i", loadings, loadings)
        return Projected(loadings, np.maximum(left, 0))

    return Route(f"scalable, through {len(knots)} inducing points", form, is_exact=False)


def thinned(points: Array, step: float) -> Array:
    """The position of one point in each occupied cube of side `step`: the most central."""
    cubes, offsets = np.divmod(points / step, 1)
    order = np.lexsort((((offsets - 0.5) ** 2).sum(axis=1), *cubes.T))
    return order[np.append(True, np.diff(cubes[order], axis=0).any(axis=1))]


class NeighbourRoute:
    """Vecchia's approximation on knots, which are sites about `step` length-scales apart.

    Each knot depends on its nearest earlier knots, and each other site on its nearest knots. Knots
    are ordered along the longest axis, so their precision is banded.
    """

    def __init__(
        self, covariance: Covariance, sites: Array, values: Array, step: float, neighbours: int
    ) -> None:
        self.covariance, self.sites = covariance, sites
        self.scaled = sites / covariance.lengths(values, sites)
        knots = thinned(self.scaled, step)
        axes = np.argsort(np.ptp(self.scaled, axis=0))
        self.knots = knots[np.lexsort(self.scaled[knots][:, axes].T)]
        self.neighbours, self.tree = neighbours, KDTree(self.scaled[self.knots])
        self.others = np.setdiff1d(np.arange(len(sites)), knots, assume_unique=True)
        self.nearby = min(max(neighbours // 3, 2 * sites.shape[1] + 2), len(knots))

    def _nearest_knots(self, rows: Array, count: int) -> Array:
        return self.tree.query(self.scaled[rows], np.arange(1, count + 1))[1]

    def lost_information(self, values: Array, information: Array) -> float:
        """For each knot, the information that the sites hold on what the knots leave out."""
        some = self.others[:: 1 + self.others.size // 2000]
        if not some.size:
            return 0.0
        left = self._regress(some, self._nearest_knots(some, self.nearby), values)[1]
        return float((information[some] * left).mean() * self.others.size / self.knots.size)

    def _earlier_knots(self) -> Array:
        """Each knot's nearest predecessors; -1 where it has too few."""
        size, count = self.knots.size, min(self.neighbours, self.knots.size)
        found = self._nearest_knots(self.knots, min(3 * count, size))
        found[found >= np.arange(size)[:, None]] = -1
        earlier = np.take_along_axis(found, np.argsort(found < 0, axis=1, kind="stable"), 1)[
            :, :count
        ]
        points = self.tree.data
        for knot in np.flatnonzero(
            (earlier >= 0).sum(axis=1) < np.minimum(np.arange(size), count / 2)
        ):
            nearest = np.argsort(((points[:knot] - points[knot]) ** 2).sum(axis=1))[:count]
            earlier[knot, : nearest.size] = nearest
        return earlier

    def _regress(self, targets: Array, parents: Array, values: Array) -> tuple[Array, Array]:
        """The weights of each target site on its parent knots, and the variance that is left."""
        weights, left = np.empty(parents.shape), np.empty(len(targets))
        variance, unit = (
            self.covariance.diagonal(self.sites[:1], values)[0],
            np.eye(parents.shape[1]),
        )

        def work(rows: slice) -> None:
            near, real = self.sites[self.knots[parents[rows]]], parents[rows] >= 0
            among = self.covariance(near, near, values)
            cross = self.covariance(near, self.sites[targets[rows], None], values) * real[..., None]
            if not real.all():
                among = np.where(real[:, :, None] & real[:, None, :], among, unit)
            weights[rows] = np.linalg.solve(among + LOCAL_NUGGET * variance * unit, cross)[..., 0]
            left[rows] = variance - (weights[rows] * cross[..., 0]).sum(axis=1)

        for_each(work, chunks(len(targets), 60_000 // unit.size), "Neighbours")
        return weights, np.maximum(left, 0) + LOCAL_NUGGET * variance

    def route(self) -> Route:
        size, own = self.knots.size, np.arange(self.knots.size)
        earlier, nearest = self._earlier_knots(), self._nearest_knots(self.others, self.nearby)

        def matrix(rows: Array, parents: Array, weights: Array, height: int) -> sparse.csr_array:
            real = parents >= 0
            places = (np.broadcast_to(rows[:, None], parents.shape)[real], parents[real])
            return sparse.csr_array((weights[real], places), (height, size))

        at_knots = matrix(self.knots, own[:, None], np.ones((size, 1)), len(self.sites))

        def form(values: Array) -> Form:
            weights, variances = self._regress(self.knots, earlier, values)
            root = (sparse.eye_array(size) - matrix(own, earlier, weights, size)) / np.sqrt(
                variances
            )[:, None]
            residual = np.zeros(len(self.sites))
            weights, residual[self.others] = self._regress(self.others, nearest, values)
            loadings = at_knots + matrix(self.others, nearest, weights, len(self.sites))
            root = root.tocsr()
            return Projected(loadings, residual, root.T @ root, -np.log(variances).sum())

        description = f"scalable, through {size} knots with {earlier.shape[1]} neighbours each"
        return Route(description, form, is_exact=False)


def scalable_route(
    covariance: Covariance, sites: Array, values: Array, information: Array, level: int
) -> Route:
    """A route that suits these values. Each `level`, from -1 up, is finer than the last."""
    inputs, tolerance = sites.shape[1], 4.0 ** (1 - level)
    is_local = inputs <= 3 and all(factor.is_local for factor in covariance.factors)
    most = (
        min(150 * inputs + 50 * level, len(sites) // 2)
        if is_local
        else min(PIVOT_SITES, len(sites)) // 3
    )
    knots = _pivots(covariance, sites, values, tolerance / information.sum(), most)
    if len(knots) <= min(most, MAX_LOADINGS // len(sites)):
        return _projection(covariance, sites, knots)
    if not is_local and level >= 0 and len(sites) <= MAX_EXACT_SITES:
        return exact_route(covariance, sites)
    if not is_local:
        size = min(round(200 * 1.5**level), MAX_LOADINGS // len(sites))
        return _projection(covariance, sites, _pivots(covariance, sites, values, 0.0, size)[:size])
    neighbours = round((4 if inputs == 1 else 10) * 1.5**level) + 2 * (level > 0)
    step = 0.5
    while True:
        candidate = NeighbourRoute(covariance, sites, values, step, neighbours)
        if candidate.lost_information(values, information) <= 0.02 * tolerance or step < 1e-7:
            return candidate.route()
        step /= 1.5 ** (2 / inputs) if inputs < 3 else 1.3
