"""A Dirichlet-process mixture of normals for scores that are measured with error.

It is fitted by conjugate variational updates, with the scores integrated out.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import betaln, digamma, entr, multigammaln, softmax

from bayesfda.arrays import Array
from bayesfda.stored import Stored
from bayesfda.toolbox.evidence import Evidence

RIDGE = 0.3  # curves' worth of the total covariance that a pooled covariance starts from
EXTRA_DF = 3  # of the Wishart prior that ties separate covariances, beyond their dimension
FLOOR = 1e-4  # keeps copies of one curve from making a cluster with no spread
TOLERANCE = 0.02  # nats
MEAN_VARIANCE = 2.0  # of a cluster's mean a priori, over that of the scores
LEAST_MEMBERS = 0.5


@dataclass(frozen=True, eq=False)
class Mixture(Stored):
    """The variational posterior. `scatter` and `df` have one entry if the covariance is shared."""

    sizes: Array  # (clusters,): expected members, the largest first
    means: Array  # (clusters, scores)
    mean_covariances: Array
    scatter: Array  # with df, the inverse Wishart of the covariances
    df: Array
    typical: Array | None  # the centre of the prior of separate covariances
    concentration: float

    @property
    def count(self) -> int:
        return len(self.sizes)

    @property
    def is_shared(self) -> bool:
        return self.typical is None

    @cached_property
    def covariances(self) -> Array:
        return self.scatter / self.df[:, None, None]

    @cached_property
    def _digammas(self) -> Array:
        return digamma((self.df[:, None] - np.arange(self.means.shape[1])) / 2).sum(axis=1)

    def log_densities(self, view: "_View") -> Array:
        """The expected log density of each curve in each cluster: (clusters, curves)."""
        wobble = np.einsum("kpij,kij->kp", view.precisions, self.mean_covariances)
        shortfall = self._digammas - self.means.shape[1] * np.log(self.df / 2)
        return view.log_densities + (shortfall[:, None] - wobble) / 2

    def membership(self, evidence: Evidence) -> Array:
        """The chance of each cluster for some curves: (clusters, curves)."""
        return self._chances(self.log_densities(_View(evidence, self.covariances, self.means)))

    def _chances(self, log_densities: Array) -> Array:
        own, later = _sticks(self.sizes, self.concentration)
        passed = digamma(later) - digamma(own + later)
        log_weights = digamma(own) - digamma(own + later) + np.cumsum(passed) - passed
        return softmax(log_densities + log_weights[:, None], axis=0)

    def divergence(self) -> float:
        """Of the means and covariances from their priors, up to a constant for each kind."""
        size, df = self.means.shape[1], self.df
        relative = self.mean_covariances / MEAN_VARIANCE
        means = np.einsum("kii->", relative) + (self.means**2).sum() / MEAN_VARIANCE
        means -= self.means.size + np.linalg.slogdet(relative)[1].sum()
        prior, prior_df = _wishart_prior(self.typical, size)
        spreads = prior_df * (np.linalg.slogdet(self.scatter)[1] - np.linalg.slogdet(prior)[1])
        spreads += df * (np.einsum("kij,ij->k", np.linalg.inv(self.scatter), prior) - size)
        spreads += (df - prior_df) * self._digammas - 2 * multigammaln(df / 2, size)
        if not self.is_shared:
            spreads += 2 * multigammaln(prior_df / 2, size)
        return float(means + spreads.sum()) / 2


def _wishart_prior(typical: Array | None, size: int) -> tuple[Array, float]:
    """A shared covariance has all but Jeffreys' prior, which rewards no split by its scale."""
    if typical is None:
        return RIDGE * np.eye(size), RIDGE
    return (size + EXTRA_DF) * typical, size + EXTRA_DF


def _sticks(sizes: Array, concentration: float) -> tuple[Array, Array]:
    """The beta posterior of each break of the stick."""
    return 1 + sizes, concentration + np.maximum(sizes.sum() - np.cumsum(sizes), 0)


class _View:
    """The curves' evidence, with their scores integrated out under each cluster's covariance."""

    def __init__(self, evidence: Evidence, covariances: Array, means: Array | None = None) -> None:
        loadings, values, errors = evidence.measurements
        total = loadings @ covariances[:, None] @ loadings.mT
        total += errors[..., None] * np.eye(values.shape[1])
        factor = np.linalg.cholesky(total)
        whiten = np.linalg.inv(factor)
        self._loadings, self._values = whiten @ loadings, _times(whiten, values[None])
        self._log_det = np.log(np.diagonal(factor, axis1=2, axis2=3)).sum(axis=2)
        self.precisions = self._loadings.mT @ self._loadings  # (covariances, patterns, ...)
        self.linear = _times(self._loadings.mT, self._values)
        if means is not None:
            self.centre(means)

    def centre(self, means: Array) -> None:
        white = self._values - _times(self._loadings, means[:, None])
        self.log_densities = -self._log_det - np.einsum("knd,knd->kn", white, white) / 2
        self.slopes = _times(self._loadings.mT, white)  # of the log density, in the mean

    def summed(self, matrices: Array, membership: Array) -> Array:
        """The sum over each cluster's members of a matrix for each pattern."""
        if matrices.shape[1] == 1:
            return membership.sum(axis=1)[:, None, None] * matrices[:, 0]
        flat = membership[:, None] @ matrices.reshape(*matrices.shape[:2], -1)
        return flat.reshape(-1, *matrices.shape[2:])


def _times(matrices: Array, vectors: Array) -> Array:
    """(clusters, patterns, d, d) by (clusters, curves, d). Any leading axis may be 1."""
    if matrices.shape[1] == 1:
        return vectors @ matrices[:, 0].mT
    return np.einsum("...ij,...j->...i", matrices, vectors)


@dataclass(frozen=True, eq=False)
class Candidate:
    """A mixture, the chances (clusters, curves) that it gives, and its log evidence bound."""

    mixture: Mixture
    membership: Array
    bound: float
    settled: bool


def refine(
    evidence: Evidence, membership: Array, shared: bool, concentration: float, steps: int,
    start: Mixture | None = None,
) -> Candidate:  # fmt: skip
    """Coordinate ascent. Without a `start`, the first covariances take the scores as exact."""
    size, bound, settled = evidence.size, -np.inf, False
    identity = np.eye(size)

    def wishart(scatter: Array, sizes: Array, typical: Array | None) -> tuple[Array, Array]:
        if shared:
            scatter, sizes = scatter.sum(axis=0, keepdims=True), sizes.sum(keepdims=True)
        prior, prior_df = _wishart_prior(typical, size)
        return (scatter + scatter.mT) / 2 + prior, prior_df + sizes

    sizes = membership.sum(axis=1)
    if start is None:
        gaps = evidence.means - (membership @ evidence.means / sizes[:, None])[:, None]
        unknown = sizes[:, None, None] * evidence.covariances.mean(axis=0)
        scatter = (gaps.mT * membership[:, None]) @ gaps + unknown / 2
        typical = None if shared else (scatter.sum(axis=0) + RIDGE * identity) / sizes.sum()
        scatter, df = wishart(scatter, sizes, typical)
    else:
        scatter, df, typical = start.scatter, start.df, start.typical
    for _ in range(steps):
        sizes = membership.sum(axis=1)
        kept = np.argsort(-sizes)[: (sizes > LEAST_MEMBERS).sum()]
        membership = membership[kept] + 1e-300
        membership /= membership.sum(axis=0)
        if not shared:
            scatter, df = scatter[kept], df[kept]
        sizes, covariances = membership.sum(axis=1), scatter / df[:, None, None]
        view = _View(evidence, covariances)
        spreads = np.linalg.inv(identity / MEAN_VARIANCE + view.summed(view.precisions, membership))
        means = (membership[:, None] @ view.linear @ spreads)[:, 0]
        mixture = Mixture(sizes, means, spreads, scatter, df, typical, concentration)
        view.centre(means)
        densities = mixture.log_densities(view)
        membership = mixture._chances(densities)
        sizes = membership.sum(axis=1)
        sticks = betaln(*_sticks(sizes, concentration)) - betaln(1, concentration)
        value = (membership * densities + entr(membership)).sum() + sticks.sum()
        bound, last = float(value) - mixture.divergence(), bound
        if settled := abs(bound - last) < TOLERANCE:
            break
        excess = (view.slopes.mT * membership[:, None]) @ view.slopes
        wobble = view.precisions @ spreads[:, None] @ view.precisions
        excess += view.summed(wobble - view.precisions, membership)
        scatter = sizes[:, None, None] * covariances + covariances @ excess @ covariances
        if not shared:
            typical = np.linalg.inv(np.linalg.inv(covariances).mean(axis=0)) + FLOOR * identity
        scatter, df = wishart(scatter, sizes, typical)
    return Candidate(mixture, membership, bound, settled)


def draw_clusters(
    found: Candidate, evidence: Evidence, count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The means (draws, clusters, scores) and the weights (draws, clusters).

    The variational posterior is too sure, as it takes the memberships to be known. These draws
    use the curvature with the memberships summed out, and Student's tails for the covariance.
    """
    mixture, membership = found.mixture, found.membership
    clusters, size = mixture.means.shape
    view, sizes = _View(evidence, mixture.covariances, mixture.means), membership.sum(axis=1)
    # Each cluster has a mean and a log weight. The weights are gamma variables, normalised.
    slopes = np.concatenate([view.slopes, np.ones((clusters, len(evidence), 1))], axis=2)
    weighted = slopes * membership[..., None]
    flat = weighted.transpose(1, 0, 2).reshape(len(evidence), -1)
    known, missing = np.zeros((2, clusters, size + 1, clusters, size + 1))
    own = np.arange(clusters)
    known[own, :size, own, :size] = np.linalg.inv(mixture.mean_covariances)
    known[own, size, own, size] = sizes
    missing[own, :, own] = weighted.mT @ slopes
    whiten = np.linalg.inv(np.linalg.cholesky(known.reshape(flat.shape[1], -1)))
    lost = whiten @ (missing.reshape(whiten.shape) - flat.T @ flat) @ whiten.T
    shares, directions = np.linalg.eigh(lost)
    root = whiten.T @ directions / np.sqrt(1 - np.minimum(shares, 0.95))
    noise = (rng.standard_normal((count, len(root))) @ root.T).reshape(count, clusters, -1)
    df = mixture.df - size + 1
    tails = np.sqrt(mixture.df / rng.chisquare(df, (count, df.size)))
    weights = softmax(np.log(sizes) + noise[..., size], axis=1)
    return mixture.means + tails[..., None] * noise[..., :size], weights
