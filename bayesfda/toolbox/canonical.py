"""Canonical correlation of two sets of curves."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayesfda.arrays import Array
from bayesfda.data.curves import Curves, Samples
from bayesfda.data.sources import as_curves, find_variables
from bayesfda.engines.options import Options
from bayesfda.fit import Run
from bayesfda.messages import check_choice, check_whole
from bayesfda.posterior.bands import Quantity
from bayesfda.posterior.diagnostics import MAX_R_HAT, MIN_ESS_A_CHAIN, checked, mixing
from bayesfda.runtime import job
from bayesfda.toolbox.evidence import Evidence, Reduction
from bayesfda.toolbox.pairs import sample_pairs
from bayesfda.toolbox.result import Result, Seed, labels_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SIDES = ("x", "y")
MAX_COMPONENTS = 8
LEAST_RELIABILITY = 0.4
THINNING = (1, 3, 10)  # each is tried if the one before mixed too slowly
SHARED_THINNING = (2, 8, 30)  # where all curves are seen alike, and a sweep costs next to nothing


@dataclass(frozen=True)
class Independence:
    """`p` is small when the sets are correlated. `statistic` is the sample's first correlation."""

    statistic: float
    p: float
    permutations: int

    def __str__(self) -> str:
        return f"X and Y are independent: p = {self.p:.3g} ({self.permutations} permutations)"


@dataclass(frozen=True, eq=False)
class Canonical(Result):
    """Pairs are numbered from 1. `side` is ``"x"`` for the first set and ``"y"`` for the second."""

    y_samples: Samples
    reductions: tuple[Reduction, Reduction]
    values: Array  # (draws, pairs): the correlations
    directions: tuple[Array, Array]  # (draws, pairs, scores): a variate's weights on the scores
    covariances: tuple[Array, Array]  # (draws, pairs, scores): its covariances with them

    @property
    def n_components(self) -> tuple[int, int]:
        return self.reductions[0].size, self.reductions[1].size

    @property
    def probability(self) -> float:
        """That the sets are correlated at all. A priori it is one half."""
        return float((self.values[:, 0] > 0).mean())

    @property
    def _pairs(self) -> Array:
        return 1 + np.arange(self.values.shape[1])

    def _side(self, side: str) -> tuple[int, "Canonical"]:
        """The set's position, and this result with that set as its data."""
        check_choice("side", side, SIDES)
        return (0, self) if side == "x" else (1, replace(self, samples=self.y_samples))

    def curves(self, side: str = "x") -> Curves:
        """One set's curves, in the order in which they were matched."""
        return self._side(side)[1].data

    def correlations(
        self, prob: float = 0.95, simultaneous: bool = False, draws: bool = False
    ) -> xr.Dataset:
        """A Band over `pair`. Its variable `probability` is the chance that each is above zero."""
        quantity = self._quantity({"pair": self._pairs}, lambda rows: self.values.T[rows].copy())
        band = replace(quantity, support=(0, 1)).band(prob, simultaneous, draws)
        return band.assign(probability=("pair", (self.values > 0).mean(axis=0)))

    def weights(
        self, side: str = "x", at: Any = None, prob: float = 0.95, simultaneous: bool = False,
        draws: bool = False,
    ) -> xr.Dataset:  # fmt: skip
        """The functions whose integrals with a centred curve are its variates, over `pair`, `t`."""
        return self._functions(side, at, self.directions, -1).band(prob, simultaneous, draws)

    def patterns(
        self, side: str = "x", at: Any = None, prob: float = 0.95, simultaneous: bool = False,
        draws: bool = False,
    ) -> xr.Dataset:  # fmt: skip
        """How the curves change as a variate rises by 1: a Band over `pair` and `t`.

        These are better determined than the weights, which lean on the weakest components.
        """
        return self._functions(side, at, self.covariances, 1).band(prob, simultaneous, draws)

    def _functions(self, side: str, at: Any, vectors: tuple[Array, Array], power: int) -> Quantity:
        index, own = self._side(side)
        reduction, t = self.reductions[index], own._times(at)
        weights = reduction.coefficients(vectors[index] * reduction.sds**power)
        values = reduction.centre.basis(t)
        return self._quantity({"pair": self._pairs, "t": t}, lambda rows: values @ weights[rows])

    def variates(
        self, side: str = "x", new: Any = None, prob: float = 0.95, simultaneous: bool = False,
        draws: bool = False,
    ) -> xr.Dataset:  # fmt: skip
        """A Band over `curve` and `pair`, from a curve's own readings. Each has variance 1."""
        index, own = self._side(side)
        reduction, directions = self.reductions[index], self.directions[index]
        curves = own.data if new is None else reduction.centre.within_domain(as_curves(new, "new"))
        evidence = reduction.evidence(curves)
        roots = np.linalg.cholesky(evidence.covariances)
        roots = np.broadcast_to(roots, (len(curves), *roots.shape[1:]))

        def compute(rows: slice) -> Array:
            rng = np.random.default_rng([self.run.seed, index, rows.start])
            noise = rng.standard_normal((*evidence.means[rows].shape, self.run.count))
            scores = evidence.means[rows, :, None] + roots[rows] @ noise
            return np.einsum("nds,skd->nks", scores, directions)

        quantity = self._quantity({"curve": labels_of(curves), "pair": self._pairs}, compute)
        return quantity.band(prob, simultaneous, draws)

    def test(self, permutations: int = 999) -> Independence:
        """Test independence, by pairing the curves at random."""
        check_whole("permutations", permutations, 19, 1_000_000)
        rng = np.random.default_rng(self.run.seed)
        with job():
            x, y = (
                _orthonormal(reduction.evidence(self.curves(side)))
                for side, reduction in zip(SIDES, self.reductions, strict=True)
            )
            products = [x.T @ y, *(x.T @ y[rng.permutation(len(y))] for _ in range(permutations))]
            largest = np.linalg.svd(products, compute_uv=False)[:, 0]
        return Independence(float(largest[0]), float((largest >= largest[0]).mean()), permutations)

    def notes(self) -> list[str]:
        return [
            f"Canonical correlations of {len(self.ids)} pairs of curves.",
            "Components used: {} of X and {} of Y.".format(*self.n_components),
            f"The probability of any correlation is {self.probability:.3f}.",
        ]

    def plot(self) -> "Figure":
        """The correlations, the weights of the pairs that are clearly real, and the variates."""
        from bayesfda.plots.canonical import plot_canonical

        return plot_canonical(self)


def _orthonormal(evidence: Evidence) -> Array:
    """Scores of well-read curves spread more. That is evened out, as it may hold in both sets."""
    spread = evidence.size - np.einsum("pii->p", evidence.covariances)
    scores = evidence.means / np.sqrt(np.maximum(spread, 1e-12))[:, None]
    return np.linalg.qr(scores - scores.mean(axis=0))[0]


def _decompose(covariances: Array, size: int, pairs: int) -> tuple[Array, list[Array], list[Array]]:
    """The correlations, and for each set the weights and the covariances with the variates."""
    x, y = (np.linalg.cholesky(covariances[:, s, s]) for s in (slice(size), slice(size, None)))
    white = np.linalg.solve(x, np.linalg.solve(y, covariances[:, size:, :size]).mT)
    left, values, right = np.linalg.svd(white, full_matrices=False)
    vectors = [left.mT[:, :pairs], right[:, :pairs]]
    # Signs follow the axis that the draws of a pair lie along, with its largest entry positive.
    both = np.concatenate(vectors, axis=2).transpose(1, 0, 2)
    axes = np.linalg.eigh(both.mT @ both)[1][..., -1]
    axes *= np.sign(axes[:, :size].max(axis=1) + axes[:, :size].min(axis=1))[:, None]
    signs = np.where(both @ axes[..., None] < 0, -1, 1).transpose(1, 0, 2)
    sides = [(signs * v, root) for v, root in zip(vectors, (x, y), strict=True)]
    directions = [v @ np.linalg.inv(root) for v, root in sides]
    return values[:, :pairs], directions, [v @ root.mT for v, root in sides]


def cca(
    X: Any, Y: Any, *, n_pairs: int = 3, n_components: int | tuple[int, int] | None = None,
    draws: int = 1000, chains: int = 4, seed: Seed = None,
) -> Canonical:  # fmt: skip
    r"""Find weight functions u, v that make :math:`\int u X` and :math:`\int v Y` most correlated.

    Each set is reduced to principal component scores, which are only as certain as the readings
    make them. The link between them has at most `n_pairs` pairs. Its prior lets each be exactly
    zero and learns how far to favour the leading components, which takes out the upward bias of
    sample canonical correlations. `n_components` is the most to use of each set, or of (X, Y).

    >>> import bayesfda as bf
    >>> t, rng = np.linspace(0, 1, 30), np.random.default_rng(0)
    >>> a, b = rng.multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], 200).T
    >>> X, Y = (bf.Curves(rng.normal(v, 0.1), t) for v in (np.outer(a, t), np.outer(b, t**2)))
    >>> print(f"{cca(X, Y, seed=0).correlations()['mean'][0]:.1f}")
    0.9
    """
    found, _ = find_variables({"X": as_curves(X), "Y": as_curves(Y, "Y")}, ["X", "Y"])
    if len(found["Y"]) != len(Y):
        find_variables({"Y": as_curves(Y), "X": as_curves(X)}, ["Y", "X"])  # names the spare ids
    options, rng = Options(draws=draws, chains=chains), np.random.default_rng(seed)
    wanted = n_components if isinstance(n_components, tuple | list) else (n_components,) * 2
    if len(wanted) != 2:
        raise ValueError(f"n_components is {n_components!r}. Give one number, or one for each set.")
    check_whole("n_pairs", n_pairs, 1)
    options.check_storage(4 * MAX_COMPONENTS**2)
    with job(progress=None):
        x, y = (
            Reduction.learn(curves, name, size, MAX_COMPONENTS, LEAST_RELIABILITY)
            for (name, curves), size in zip(found.items(), wanted, strict=True)
        )
        sets, pairs = (x.evidence(found["X"]), y.evidence(found["Y"])), min(n_pairs, x.size, y.size)
        is_cheap = all(len(evidence.covariances) == 1 for evidence in sets)
        for thin in SHARED_THINNING if is_cheap else THINNING:
            joint, counts = sample_pairs(
                sets, (x.sds**2, y.sds**2), pairs, chains, draws, thin, rng
            )
            values, directions, covariances = _decompose(joint, x.size, pairs)
            values *= np.arange(pairs) < counts[:, None]
            r_hat, ess = np.transpose([mixing(row, chains) for row in values.T])
            if not ((r_hat > MAX_R_HAT) | (ess < MIN_ESS_A_CHAIN * chains)).any():
                break
    scalars = {f"correlation[{pair}]": row for pair, row in enumerate(values.T, 1)}
    statistics = {"pairs": counts.reshape(chains, -1)}
    run = checked(
        Run("gibbs", chains, options.count, int(rng.integers(2**63)), scalars, statistics)
    )
    return Canonical(
        run, found["X"].samples, labels_of(found["X"]), found["Y"].samples, (x, y), values,
        (directions[0], directions[1]), (covariances[0], covariances[1]),
    )  # fmt: skip
