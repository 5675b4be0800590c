"""fpca: functional principal components, classical or fully Bayesian."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayesfda.arrays import Array
from bayesfda.bases import Basis, BasisKind
from bayesfda.components.expansion import Expansion, Scores
from bayesfda.components.pace import fit_pace, pace_basis
from bayesfda.components.pilot import check_identified, default_basis, find_pilot
from bayesfda.data.curves import Curves
from bayesfda.data.sources import as_curves
from bayesfda.engines.options import Options
from bayesfda.fit import Run
from bayesfda.messages import AmbiguityWarning, check_choice, check_whole, listed, warn
from bayesfda.posterior.diagnostics import checked
from bayesfda.runtime import chunks, job
from bayesfda.terms.spline import span_of
from bayesfda.toolbox.result import Result, Seed, labels_of
from bayesfda.toolbox.sampling import normal_draws, sample

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_COMPONENTS = 30
MAX_SIZE = 200
PACE_DRAWS = 101
TIED = 0.2  # the sd, in radians, of the turn between two components
COVARIANCE_POINTS = 51


@dataclass(frozen=True, eq=False)
class PrincipalComponents(Result):
    """What `fpca` returns. It reports `n_components`, and reconstructs curves from `used`.

    Every Band's method takes `prob`, `simultaneous` and `draws` by keyword.
    """

    expansion: Expansion
    n_components: int
    used: int

    def notes(self) -> list[str]:
        fit, variances = self.expansion, self.expansion.variances.mean(axis=0)
        share = variances[: self.n_components].sum() / variances.sum()
        title = (
            f"Principal components of {len(self.ids)} curves: {self.n_components} reported, with "
            f"{share:.1%} of the variance; {fit.rank} fitted, on {fit.basis.size} functions."
        )
        pairs = listed(f"{j} and {j + 1}" for j in self.ties)
        tied = (
            f"The eigenvalues of components {pairs} are nearly tied, so the data fix the span of "
            "each pair far better than its two functions. Interpret each pair together."
        )
        return [title, *(fit.profile.notes() if fit.profile else []), *([tied] if pairs else [])]

    @cached_property
    def ties(self) -> tuple[int, ...]:
        """The reported components, numbered from 1, that are hard to tell from the next."""
        basis, functions = self.expansion.basis, self.expansion.functions[:, : self.n_components]
        inner = basis.inner_products * (basis.high - basis.low)
        turns = np.einsum("smk,mk->sm", functions[:, :-1], functions[0, 1:] @ inner)
        return tuple((1 + np.flatnonzero(turns.std(axis=0) > TIED)).tolist())

    @property
    def _components(self) -> Array:
        return np.arange(1, self.n_components + 1)

    def _band(
        self, axes: dict[str, Array], compute: Callable[[slice], Array], band: Any
    ) -> xr.Dataset:
        def estimate(rows: slice) -> tuple[Array, Array]:
            values = compute(rows)
            return values[..., 0], values.std(axis=-1, ddof=1)

        is_classical = self.method == "pace"
        return self._quantity(axes, compute, estimate if is_classical else None).band(**band)

    def _basis_at(self, at: Any, deriv: int) -> tuple[Array, Array]:
        basis = self.expansion.basis
        times = self._times(at, basis.kind.periodic)
        return times, basis(times, check_whole("deriv", deriv, 0, 7))

    def mean(self, at: Any = None, deriv: int = 0, **band: Any) -> xr.Dataset:
        """A Band over `t` of the mean function."""
        (times, B), fit = self._basis_at(at, deriv), self.expansion
        level = 0 if deriv else fit.level
        return self._band({"t": times}, lambda rows: B[rows] @ fit.mean.T + level, band)

    def eigenfunctions(self, at: Any = None, deriv: int = 0, **band: Any) -> xr.Dataset:
        """A Band over `component` and `t`. In each draw they are orthonormal in L2."""
        (times, B), functions = self._basis_at(at, deriv), self.expansion.functions
        axes = {"component": self._components, "t": times}
        return self._band(axes, lambda rows: B @ functions[:, rows].transpose(1, 2, 0), band)

    def cov(self, at: Any = None, **band: Any) -> xr.Dataset:
        """A Band over `s` and `t` of the covariance function, without the noise."""
        at = np.linspace(*self.data.domain, COVARIANCE_POINTS) if at is None else at
        times, fit = self._basis_at(at, 0)[0], self.expansion
        return self._band({"s": times, "t": times}, lambda r: fit.covariance(times[r], times), band)

    def _by_component(self, values: Array, band: Any) -> xr.Dataset:
        found = self._band({"component": self._components}, lambda r: values.T[r].copy(), band)
        return found.assign(lower=found["lower"].clip(0))

    def eigenvalues(self, **band: Any) -> xr.Dataset:
        """A Band over `component` of the scores' variances."""
        return self._by_component(self.expansion.variances, band)

    def explained(self, **band: Any) -> xr.Dataset:
        """A Band over `component` of each one's share, from 0 to 1, of the variance less noise."""
        variances = self.expansion.variances
        found = self._by_component(variances / variances.sum(axis=1, keepdims=True), band)
        return found.assign(upper=found["upper"].clip(max=1))

    def noise(self, at: Any = None, **band: Any) -> xr.Dataset:
        """A Band of the noise's sd: its root mean square, or, with `at`, over `t`."""
        fit = self.expansion
        if at is None:
            return self._band({}, lambda _: fit.noise[None].copy(), band)
        times = self._basis_at(at, 0)[0]
        sizes = np.sqrt(fit.profile(times)) if fit.profile else np.ones(times.size)
        return self._band({"t": times}, lambda rows: sizes[rows, None] * fit.noise, band)

    def _curves(self, new: Any) -> Curves:
        return self.data if new is None else self.expansion.within_domain(as_curves(new, "new"))

    def _scores(self, curves: Curves, fit: Expansion, count: int) -> Iterator[tuple[Array, Scores]]:
        """Rows of `curves`, and their first `count` scores."""
        for part in chunks(len(curves), 1_000_000 // (len(fit) * fit.basis.size)):
            for batch in fit.batches(curves[part]):
                mean, root = fit.scores(batch)
                yield part.start + batch.rows, Scores(mean[..., :count], root[..., :count, :])

    @cached_property
    def _few(self) -> Expansion:
        """The draws that curves' moments average over. With more curves, they matter less."""
        return self.expansion.thinned(int(np.clip(100_000 // len(self.ids), 24, 500)))

    def _score_draws(self, curves: Curves, rows: slice, count: int) -> Array:
        fit = self.expansion
        values = normal_draws(self.run.seed, rows, (len(fit), fit.rank))
        for own, (mean, root) in self._scores(curves[rows], fit, count):
            noise = root[:, None] @ values[own][..., None]
            values[own, :, :count] = mean.transpose(0, 2, 1, 3) + noise[..., 0]
        return values[..., :count]

    def scores(self, new: Curves | None = None, **band: Any) -> xr.Dataset:
        """A Band over `curve` and `component`, for the fitted curves or for `new` ones."""
        curves, count, few = self._curves(new), self.n_components, self._few

        def moments(rows: slice) -> tuple[Array, Array]:
            means, sds = np.empty((2, rows.stop - rows.start, count))
            for own, (mean, root) in self._scores(curves[rows], few, count):
                means[own] = centre = mean[:, 0] if self.method == "pace" else mean.mean(axis=1)
                mean = mean - centre[:, None]
                variance = np.einsum("gscm,gscm->gcm", mean, mean)
                variance += np.einsum("gsmk,gsmk->gm", root, root)[:, None]
                sds[own] = np.sqrt(variance / len(few))
            return means, sds

        def compute(rows: slice) -> Array:
            return self._score_draws(curves, rows, count).mT.copy()

        axes = {"curve": labels_of(curves), "component": self._components}
        return self._quantity(axes, compute, moments).band(**band)

    def reconstruct(
        self, new: Curves | None = None, at: Any = None, deriv: int = 0, **band: Any
    ) -> xr.Dataset:
        """A Band over `curve` and `t` of the fitted curves, or `new` ones, without their noise."""
        curves, (times, B), fit = self._curves(new), self._basis_at(at, deriv), self.expansion
        level, few = 0 if deriv else fit.level, self._few

        def moments(rows: slice) -> tuple[Array, Array]:
            means, sds = np.empty((2, rows.stop - rows.start, times.size))
            for own, scores in self._scores(curves[rows], few, self.used):
                values, covariance = few.coefficients(scores)
                centre = values[:, :, 0] if self.method == "pace" else values.mean(axis=2)
                values = values - centre[:, :, None]
                covariance = covariance[:, None] + values.mT @ values / len(few)
                means[own] = centre @ B.T + level
                spread = (covariance.reshape(-1, B.shape[1]) @ B.T).reshape(*own.shape, *B.T.shape)
                sds[own] = np.sqrt(np.maximum(np.einsum("gckt,kt->gct", spread, B.T.copy()), 0))
            return means, sds

        def compute(rows: slice) -> Array:
            scores = self._score_draws(curves, rows, self.used).transpose(1, 0, 2)
            values = scores @ fit.functions[:, : self.used] + fit.mean[:, None]
            return B @ values.transpose(1, 2, 0) + level

        axes = {"curve": labels_of(curves), "t": times}
        return self._quantity(axes, compute, moments).band(**band)

    def plot(self, most: int = 4) -> "Figure":
        """The scree, the scores, and `most` eigenfunctions, each also as the mean plus and minus
        2 sqrt(eigenvalue) times it."""
        from bayesfda.plots.components import plot_components

        times, step = np.linspace(*self.data.domain, 201), -(-len(self.ids) // 2000)
        shown = slice(check_whole("most", most, 1))
        functions = self.eigenfunctions(times).isel(component=shown)
        parts = self.mean(times), functions, self.eigenvalues(), self.explained()
        return plot_components(*parts, self.scores(self.data[::step]))


def fpca(
    X: Curves,
    n_components: int | None = None,
    method: str = "nuts",
    seed: Seed = None,
    *,
    basis: str = "bspline",
    k: int | None = None,
    period: float | None = None,
    draws: int = 1000,
    chains: int = 4,
    tune: int | None = None,
    target_accept: float | None = None,
    progress: bool | None = None,
) -> PrincipalComponents:
    """Fit y_i(t) = mean(t) + sum_j score_ij phi_j(t) + noise, to dense or sparse curves.

    "nuts" and "advi" give the posterior of the mean, the eigenfunctions and their variances.
    "pace" smooths the sample covariance. By default the components reported explain 99% of the
    variance, and the likelihood chooses how many are fitted and the basis size `k`.

    >>> import bayesfda as bf
    >>> rng, t = np.random.default_rng(0), np.linspace(0, 1, 40)
    >>> y = rng.normal(size=(80, 2)) @ [2 * np.sin(np.pi * t), np.cos(np.pi * t)]
    >>> bf.fpca(bf.Curves(rng.normal(y, 0.1), t), seed=1).n_components
    2
    """
    check_choice("method", method, ("nuts", "advi", "pace"))
    for name, value in (("tune", tune), ("target_accept", target_accept)):
        if value is not None and method != "nuts":
            raise ValueError(f"{name}= belongs to method='nuts', not {method!r}.")
    curves, rng, kind = as_curves(X), np.random.default_rng(seed), BasisKind(basis)
    check_identified(curves)
    span = span_of("t", *curves.domain, kind, period)
    most = min(MAX_COMPONENTS, len(curves) - 1, curves.grid.size)
    least = 1 if n_components is None else check_whole("n_components", n_components, 1, most)
    if k is None:
        functions = (pace_basis if method == "pace" else default_basis)(curves, kind, span, least)
    else:
        largest = 40 if method == "pace" and not curves.shares_grid else MAX_SIZE
        size = check_whole("k", k, max(least + 2, 4), largest)
        functions = Basis.build("t", *span, kind, (size,))
    with job(progress=progress):
        if method == "pace":
            expansion = fit_pace(curves, functions, least, PACE_DRAWS)
            run = Run(method, 1, PACE_DRAWS, int(rng.integers(2**32)))
        else:
            options = Options(method, draws, chains, tune, target_accept)
            options.check_storage(MAX_COMPONENTS * MAX_SIZE)
            pilot = find_pilot(curves, functions, least)
            density = pilot.whitened()
            points, run = sample(density, options, rng)
            expansion = pilot.expansion(density.parameters(points)[1])
    count = n_components or expansion.main_components
    names = [f"eigenvalue[{j + 1}]" for j in range(count)]
    scalars = {"sigma": expansion.noise, **dict(zip(names, expansion.variances.T, strict=False))}
    middle = expansion.basis(np.linspace(*curves.domain, 5)[1::2])
    watched = (*(middle @ expansion.mean.T), *(middle @ expansion.functions[:, 0].T) ** 2)
    run = checked(replace(run, scalars=scalars, watched=watched))
    used = n_components or expansion.rank
    result = PrincipalComponents(run, curves.samples, labels_of(curves), expansion, count, used)
    if result.ties:
        warn(result.notes()[-1], AmbiguityWarning)
    return result
