"""smooth: each curve's posterior under a roughness penalty."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayesfda.arrays import Array
from bayesfda.bases import Basis, BasisKind
from bayesfda.components.pilot import learn_expansion
from bayesfda.components.roughness import (
    NOISE_SCALE,
    POOLED_CURVES,
    Smoother,
    search_smoother,
    tau_unit,
)
from bayesfda.components.whitening import Part, Whitened
from bayesfda.data.curves import Curves
from bayesfda.data.sources import as_curves
from bayesfda.engines.options import Options
from bayesfda.fit import Run
from bayesfda.messages import check_choice, check_whole
from bayesfda.posterior.bands import Quantity
from bayesfda.posterior.diagnostics import checked
from bayesfda.runtime import job
from bayesfda.terms.spline import sizes_to_try, span_of
from bayesfda.toolbox.fpca import PrincipalComponents, fpca
from bayesfda.toolbox.hierarchy import MOST_FUNCTIONS, Hierarchy, sample_hierarchy
from bayesfda.toolbox.result import Result, Seed, labels_of
from bayesfda.toolbox.sampling import normal_draws, sample
from bayesfda.toolbox.serial import SerialSmoother, with_serial_noise

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LADDER = (20, 40, 80, 160, 320, 640)
ORDERS = (2, 3, 4)
FEW_POINTS = 12  # a curve with fewer cannot tell its own roughness from noise
SHARING_CURVES = 10  # with fewer, principal components absorb the noise
# Short curves have every variance sampled if they are few, or if they have their own times and
# few readings beyond each one's first. The last bounds the cost.
FEW_CURVES, FEW_REPEATS, FEW_READINGS = 20, 200, 800
MIXED_DRAWS = 64  # of the smoothness, over which a band's moments are averaged


@dataclass(frozen=True, eq=False)
class SmoothCurves(Result):
    """What `smooth` returns."""

    smoother: Smoother
    hierarchy: Hierarchy | None = None

    def notes(self) -> list[str]:
        basis = self.smoother.basis
        kind = basis.kind
        functions = f"{kind.basis} functions"
        functions += "" if kind.basis == "fourier" else f" of degree {kind.degree}"
        penalty = "harmonic acceleration" if kind.penalty == "harmonic" else f"order {kind.order}"
        period = f", period {basis.high - basis.low:g}" if kind.periodic else ""
        return [
            f"{len(self.ids)} curve{'s' * (len(self.ids) > 1)} smoothed by {basis.size} "
            f"{functions}{period}; penalty: {penalty}.",
            *self.smoother.notes(),
        ]

    def curves(
        self,
        at: Any = None,
        deriv: int = 0,
        prob: float = 0.95,
        simultaneous: bool = False,
        draws: bool = False,
    ) -> xr.Dataset:
        """A Band over `curve` and `t` of the curves without noise, or of a derivative."""
        fit, times = self.smoother, self._times(at, self.smoother.basis.kind.periodic)
        B, level = fit.basis(times, check_whole("deriv", deriv, 0, 7)), 0 if deriv else fit.level
        axes = {"curve": self.ids, "t": times}
        if (hierarchy := self.hierarchy) is None:
            quantity = self._given_spreads(axes, B, B @ fit.mean + level)
        else:
            drawn = partial(hierarchy.coefficients, fit, self.data, self.run.seed)
            quantity = self._quantity(axes, lambda rows: B @ drawn(rows).mT + level)
        return quantity.band(prob, simultaneous, draws)

    def _given_spreads(self, axes: dict[str, Array], B: Array, mean: Array) -> Quantity:
        """The curves, where only tau and sigma vary between draws."""
        fit = self.smoother
        sigmas = self.run.scalars["sigma"]
        lams = (sigmas / self.run.scalars["tau"]) ** 2 * tau_unit(fit.basis)
        # Each group of draws with a like smoothness counts as its middle one.
        count = min(MIXED_DRAWS, lams.size)
        order, edges = np.argsort(lams), np.arange(count + 1) * lams.size // count
        typical, shares = lams[order[(edges[:-1] + edges[1:]) // 2]], np.diff(edges) / lams.size
        variances = np.add.reduceat(sigmas[order] ** 2, edges[:-1]) / lams.size
        standard = np.log(typical) - shares @ np.log(typical)
        standard /= np.sqrt(shares @ standard**2) + 1e-9
        weights = np.array([shares, shares * standard, variances, shares * typical])

        def moments(rows: slice) -> tuple[Array, Array]:
            means, sds = np.empty((2, rows.stop - rows.start, len(B)))
            for found in fit.batches(self.data[rows]):
                gains, functions = found.gains(typical[:, None, None]), found.V.mT @ B.T
                gain, drift, spread, pull = np.tensordot(weights, gains, 1)
                # The part of the mean's error that a curve's own readings do not correct.
                shared = (found.V.mT * fit.ridge) @ fit.mean_root * gain[..., None]
                shared += (found.V.mT * fit.basis.roughness) @ fit.mean_root * pull[..., None]
                common = ((shared.mT @ functions) ** 2).sum(axis=1, keepdims=True)
                common += spread[:, None] @ functions**2
                means[found.batch.rows] = (found.scores * gain[:, None]) @ functions + mean
                moved = (found.scores * drift[:, None]) @ functions
                sds[found.batch.rows] = np.sqrt(moved * moved + common)
            return means, sds

        def compute(rows: slice) -> Array:
            rng = np.random.default_rng(self.run.seed)
            shift = rng.standard_normal((lams.size, fit.mean_root.shape[1])) @ fit.mean_root.T
            values = normal_draws(self.run.seed, rows, (lams.size, fit.basis.size))
            for found in fit.batches(self.data[rows]):
                gains = found.gains(lams[:, None, None]).transpose(1, 0, 2)[:, None]
                scores = found.scores[:, :, None] - (shift @ found.batch.gram @ found.V)[:, None]
                noise = values[found.batch.rows] * sigmas[:, None] * np.sqrt(gains)
                values[found.batch.rows] = (scores * gains + noise) @ found.V.mT[:, None] + shift
            return B @ values.mT + mean[:, None]

        # A few curves leave sigma and tau loose, and their posterior far from normal.
        is_loose = fit.curves < POOLED_CURVES and not isinstance(fit, SerialSmoother)
        is_normal = self.method == "reml" or not is_loose
        return self._quantity(axes, compute, moments if is_normal else None)

    @cached_property
    def _population(self) -> PrincipalComponents:
        basis = self.smoother.basis
        period = basis.high - basis.low if basis.kind.periodic else None
        method = "nuts" if self.method == "nuts" else "advi"
        options: dict[str, Any] = {"basis": basis.kind.basis, "period": period}
        if isinstance(self.smoother, SerialSmoother):  # a larger basis would follow the noise
            options["k"] = basis.size
        return fpca(self.data, 1, method, seed=self.run.seed, **options)

    def mean(self, at: Any = None, deriv: int = 0, **band: Any) -> xr.Dataset:
        """A Band over `t` of the population's mean function. It fits `fpca`, once."""
        return self._population.mean(at, deriv, **band)

    def cov(self, at: Any = None, **band: Any) -> xr.Dataset:
        """A Band over `s` and `t` of the population's covariance function, without the noise."""
        return self._population.cov(at, **band)

    def plot(self, kind: str = "curves", most: int = 6) -> "Figure":
        """`most` of the "curves" with velocity and acceleration, or the "mean" and covariance."""
        from bayesfda.plots.components import plot_moments, plot_smooth

        check_choice("kind", kind, ("curves", "mean"))
        if kind == "mean":
            return plot_moments(self.data, self.mean(), self.cov())
        rows = np.linspace(0, len(self.ids) - 1, min(check_whole("most", most, 1), len(self.ids)))
        shown = self.data[rows.round().astype(int)]
        some = replace(self, samples=shown.samples, ids=labels_of(shown))
        times, degree = np.linspace(*self.data.domain, 401), self.smoother.basis.kind.degree
        return plot_smooth(shown, [some.curves(times, d) for d in range(min(degree, 2) + 1)])


def _bases(
    curves: Curves, basis: str, k: int | None, degree: int, order: int | None,
    penalty: str | None, period: float | None, every_order: bool,
) -> list[Basis]:  # fmt: skip
    """One for each order of penalty that is worth trying."""
    penalty = penalty or ("harmonic" if basis == "fourier" and order is None else "difference")
    if (longest := int(curves.counts.max())) < 2:
        raise ValueError(
            "Every curve of X has one reading, so nothing tells the curves from their noise. Check "
            'that the id joins each curve\'s readings, or fit their mean by "value ~ s(t)".'
        )
    if order is None and penalty != "harmonic":
        most = check_whole("degree", degree, 1, 7)
        if len(curves) < SHARING_CURVES and not every_order:  # leave readings to show the noise
            most = min(most, max(longest // 2 - 1, 2))
        orders = [own for own in ORDERS if own <= most] or [1]
    else:
        orders = [2 if order is None else order]
    bases = []
    for own in orders:
        kind = BasisKind(basis, degree, penalty, own)
        sizes = sizes_to_try(k, kind, LADDER, curves.grid.size)
        bases.append(Basis.build("t", *span_of("t", *curves.domain, kind, period), kind, sizes))
    free = int((bases[0].roughness == 0).sum())
    if longest <= free and len(curves) < POOLED_CURVES:
        raise ValueError(
            f"The longest curve of X has {longest} readings, which leaves none to show the noise. "
            f"Smoothing needs a curve with {free + 1}, or {POOLED_CURVES} curves to pool."
        )
    return bases


def _says_little(curves: Curves) -> bool:
    """Whether the curves share a mean, yet fix none of the variances well."""
    count, readings = len(curves), int(curves.counts.sum())
    if count < POOLED_CURVES or np.median(curves.counts) >= FEW_POINTS or readings > FEW_READINGS:
        return False
    return count <= FEW_CURVES or (readings - count <= FEW_REPEATS and not curves.shares_grid)


def _shared_noise(curves: Curves) -> Array | None:
    """For short curves, draws of the noise's sd: what their principal components leave over."""
    if np.median(curves.counts) >= FEW_POINTS or (curves.counts > 1).sum() < SHARING_CURVES:
        return None
    return learn_expansion(curves[:: 1 + len(curves) // 2000]).noise


def smooth(
    X: Curves,
    basis: str = "bspline",
    method: str = "nuts",
    seed: Seed = None,
    *,
    k: int | None = None,
    degree: int = 5,
    order: int | None = None,
    penalty: str | None = None,
    period: float | None = None,
    draws: int = 1000,
    chains: int = 4,
    target_accept: float | None = None,
    progress: bool | None = None,
) -> SmoothCurves:
    """Smooth each curve: y_i(t) = mean(t) + f_i(t) + noise, with a roughness penalty on each f_i.

    The curves share one smoothness `tau` and one noise sd `sigma`, which are sampled ("nuts",
    "advi") or estimated ("reml"). `basis` is "bspline", "cyclic" or "fourier". The size `k` and
    the penalty's `order` are chosen by marginal likelihood; for "fourier" the penalty is the
    harmonic acceleration unless an order is given. On long curves, noise that lasts for a few
    readings is recognised, and is smoothed away too.

    >>> import bayesfda as bf
    >>> t = np.linspace(0, 10, 200)
    >>> y = np.random.default_rng(0).normal(np.sin(t), 0.01)
    >>> velocity = bf.smooth(bf.Curves(y, t), seed=1).curves(at=[np.pi], deriv=1)
    >>> round(velocity["mean"].item(), 1)
    -1.0
    """
    check_choice("method", method, ("nuts", "advi", "reml"))
    curves, rng = as_curves(X), np.random.default_rng(seed)
    options = Options(method, draws, chains, target_accept=target_accept)
    build = partial(_bases, curves, basis, k, degree, order, penalty, period)
    bases = build(every_order=False)
    with job(progress=progress):
        first = (
            search_smoother(curves, bases) if method != "reml" and _says_little(curves) else None
        )
        if first and first.basis.size <= MOST_FUNCTIONS:
            fit, drawn, run = sample_hierarchy(first, curves, build(every_order=True), options, rng)
            return SmoothCurves(checked(run), curves.samples, labels_of(curves), fit, drawn)
        shared = _shared_noise(curves)
        noise = None if shared is None else float(np.median(shared)) ** 2
        fit = with_serial_noise(search_smoother(curves, bases, noise=noise, spare=4), curves, bases)
        if POOLED_CURVES <= fit.curves < len(curves):
            fit = fit.with_mean(fit.batches(curves))[0]
        spectrum = fit.spectrum(fit.batches(curves))
        spectrum = spectrum if noise is None else spectrum.given(noise)
        lam, variance, _ = spectrum.best()
        scale = np.log([np.sqrt(tau_unit(fit.basis)), 1.0])
        logs = np.tile(0.5 * np.log([variance / lam, variance]), (options.count, 1))
        run = Run(method, chains, options.count, int(rng.integers(2**32)))
        if method != "reml":
            likelihood = spectrum.likelihood(np.log([fit.unit, NOISE_SCALE * fit.unit]) - scale)
            density = Whitened(likelihood, [Part(2)], logs[0], np.zeros(0), np.full(2, 1e-3))
            density.move_to_mode()
            density.is_cheap = True
            points, run = sample(density, options, rng)
            logs = density.parameters(points)[1]
    if shared is not None and method != "reml":  # noise cannot exceed the readings' own spread
        errors = np.log(shared).std() * rng.standard_normal(len(logs))
        logs[:, 1] = np.minimum(logs[:, 1] + errors, np.log(fit.unit))
    run.scalars.update(zip(("tau", "sigma"), np.exp(logs + scale).T, strict=True))
    fit = replace(fit, lam=lam, variance=variance)
    return SmoothCurves(checked(run), curves.samples, labels_of(curves), fit)
