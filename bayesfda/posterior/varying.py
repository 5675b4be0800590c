"""The Posterior of a response that runs along an axis: t, or the names of several responses."""

import itertools
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesfda.arrays import Array
from bayesfda.blocks import Block, DenseBlock
from bayesfda.data.frame import Frame
from bayesfda.fit import Fit
from bayesfda.likelihood import Likelihood
from bayesfda.messages import check_choice, listed
from bayesfda.outcome import Outcome
from bayesfda.posterior.bands import Quantity
from bayesfda.posterior.posterior import Posterior
from bayesfda.posterior.varying_anova import explained_share, level_loadings, stretches_apart
from bayesfda.posterior.varying_likelihood import log_densities
from bayesfda.posterior.varying_rows import VaryingFit
from bayesfda.responses.block import VaryingBlock
from bayesfda.responses.outcome import VaryingOutcome
from bayesfda.runtime import chunks, job
from bayesfda.terms.base import Term
from bayesfda.terms.varying import INTERCEPT, RandomCurves

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TESTED_ROWS = 250  # with 40 points each, they set the directions that a test looks in
SIMULATED_VALUES = 20_000_000  # in `sample_predictive`, which thins its draws to keep within it
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(15)


def posterior_of(
    formula: str, outcome: Outcome, terms: tuple[Term, ...], frame: Frame, fit: Fit
) -> Posterior:
    kind = VaryingPosterior if isinstance(outcome, VaryingOutcome) else Posterior
    return kind(formula, outcome, terms, frame, fit)


class VaryingPosterior(Posterior):
    """Its Bands have a last axis, `t` or `response`, whose points `at` chooses."""

    outcome: VaryingOutcome

    @cached_property
    def _fit(self) -> VaryingFit:
        return VaryingFit(self._predictor, self.outcome.axis)

    def _points(self, at: Any) -> tuple[Array, dict[str, Array]]:
        axis = self.outcome.axis
        at = at if isinstance(at, Mapping) else {} if at is None else {axis.name: at}
        if not set(at) <= {axis.name}:
            raise ValueError(
                f"at has the keys {listed(map(repr, at))}, but only {axis.name!r} can be chosen."
            )
        points, labels = axis.chosen(at)
        return points, {axis.name: labels}

    def _along(
        self,
        first: dict[str, Array],
        last: dict[str, Array],
        compute: Callable[[slice], Array],
        **more: Any,
    ) -> Quantity:
        axes = {
            f"{name}_" if name in last else name: values for name, values in first.items()
        } | last
        return Quantity(
            axes, len(next(iter(axes.values()))), compute, self.fit.chains, self.fit.count, **more
        )

    def _link(self, data: Any, at: Any, predictive: bool, seed: int | None = None) -> Quantity:
        """The predictor, or new responses. Incomplete rows get NaN."""
        fit, family = self._fit, self.family
        frame = self._read(data, self.outcome.needed(predictive))
        (whole, lacking), (t, last) = self._completed(frame), self._points(at)
        given = self.outcome.given(whole)
        if frame is not self.frame:
            fit.check_estimable(whole, t)
        # The residual curves already hold what is unknown of any latent predictor curves.
        eta, eta_moments = fit.on(whole, t, given.offset, with_latent=not predictive)
        blanks = np.where(lacking, np.nan, 0.0)[:, None]

        def compute(rows: slice) -> Array:
            values = eta(rows)
            if predictive:
                rng = np.random.default_rng([self.fit.seed if seed is None else seed, rows.start])
                values += fit.residual_basis(t) @ fit.new_curves(0, rng, len(values))
                if family.conjugate:
                    values += fit.noise(t) * rng.standard_normal(values.shape)
                else:
                    own = given.take(np.repeat(np.arange(rows.start, rows.stop), t.size))
                    flat = values.reshape(1, -1, self.fit.count)
                    values = family.sample(flat, self.fit.psi, own, rng).reshape(values.shape)
            return values + blanks[rows, None] if lacking.any() else values

        added = (
            fit.variances(t).mean(axis=1) + (fit.noise(t) ** 2).mean(axis=1) if predictive else 0
        )

        def moments(rows: slice) -> tuple[Array, Array]:
            assert eta_moments is not None
            mean, variance = eta_moments(rows)
            return mean + blanks[rows], np.sqrt(variance + added) + blanks[rows]

        is_normal = eta_moments and "t" in last and (family.conjugate or not predictive)
        support = (family.support[0], np.inf) if predictive else (-np.inf, np.inf)
        return self._along(
            {"obs": frame.index},
            last,
            compute,
            support=support,
            reaches_ends=True,
            moments=moments if is_normal else None,
        )

    def _as_mean(self, band: xr.Dataset) -> xr.Dataset:
        """From a Band of the predictor, that of the response's mean over residual curves."""
        if self.family.conjugate:
            return band
        sds = np.sqrt(self._fit.variances(band["t"].values).mean(axis=1))
        weights = _WEIGHTS / _WEIGHTS.sum()

        def mean(eta: Array) -> Array:
            nodes = zip(_NODES, weights, strict=True)
            return np.asarray(
                sum(w * self.family.mean((eta + z * sds)[None], self.fit.psi) for z, w in nodes)
            )

        values = np.array([mean(band["mean"].values + z * band["sd"].values) for z in _NODES[2:-2]])
        centre = np.average(values, 0, weights[2:-2])
        found = {
            "mean": centre,
            "sd": np.sqrt(np.average((values - centre) ** 2, 0, weights[2:-2])),
        }
        found |= {str(name): mean(band[name].values) for name in band.keys() - found.keys()}
        return band.copy(data=found)

    def predict(
        self,
        data: Any = None,
        kind: str = "mean",
        prob: float = 0.95,
        simultaneous: bool = False,
        draws: bool = False,
        seed: int | None = None,
        latent: bool | None = None,
        at: Any = None,
    ) -> xr.Dataset:
        """A Band over `obs` and the response's axis. "predictive" adds residuals and noise."""
        check_choice("kind", kind, ("mean", "link", "predictive"))
        post = self._as_exact(latent)
        with job(progress=None):
            band = post._link(data, at, kind == "predictive", seed).band(prob, simultaneous, draws)
        return self._as_mean(band) if kind == "mean" else band

    def _of_loadings(
        self,
        first: dict[str, Array],
        at: Any,
        loadings: Callable[[list[VaryingBlock], Array], Array],
        deriv: int = 0,
    ) -> Quantity:
        """The predictor at the loadings (rows, points or 1, loadings) that a function gives."""
        fit, (t, last) = self._fit, self._points(at)
        blocks = fit.blocks_on(self.frame.take(slice(2)))
        values = fit.draws(loadings(blocks, t), fit.maps(blocks, t, deriv))
        values += 0 if deriv else fit.axis.level(t)[:, None]
        return self._along(first, last, lambda rows: (values if first else values[0])[rows].copy())

    def effect(
        self,
        label: str,
        at: Any = None,
        deriv: Mapping[str, int] | int | None = None,
        prob: float = 0.95,
        simultaneous: bool = False,
        draws: bool = False,
    ) -> xr.Dataset:
        """A Band of one term, or of "Intercept", over its own axes and the response's."""
        term, fit = self._predictor.term(label), self._fit
        at, orders = self._predictor.checked_options(term, at, deriv)
        order = orders.get(fit.axis.name, 0)
        if isinstance(term, RandomCurves):
            t, last = self._points({k: at[k] for k in at.keys() & {fit.axis.name}})
            codes, B = term.chosen(at, orders), fit.residual_basis(t, order)
            levels = {term.factor_axis: np.array(term.levels)[codes]}
            quantity = self._along(
                levels, last, lambda rows: B @ fit.group_curves(codes[rows], codes[:0])
            )
        elif term.label == INTERCEPT:

            def uncentred(blocks: list[VaryingBlock], t: Array) -> Array:
                if order and any(b.drift and b.width > 1 for b in blocks):
                    raise ValueError(
                        "Beside a historical effect, the intercept has no derivative. Take "
                        "differences of its draws instead."
                    )
                own = [1.0 * (b.term == INTERCEPT) - b.shift_at(t) for b in blocks]
                return np.hstack(own)[None]

            quantity = self._of_loadings({}, at, uncentred, order)
        else:
            return super().effect(label, at, orders, prob, simultaneous, draws)
        return quantity.band(prob, simultaneous, draws)

    def _levels(self, label: str) -> tuple[str, tuple[str, ...]]:
        term = self._predictor.term(label)
        if (
            len(term.variables) != 1
            or not self.frame.is_factor(term.variables[0])
            or isinstance(term, RandomCurves)
        ):
            raise ValueError(
                f"{term.label} is not a factor. Name one, such as the groups to compare."
            )
        return term.variables[0].column, self.frame.factor(term.variables[0]).used_levels()

    def _means(self, label: str, at: Any) -> Quantity:
        column, levels = self._levels(label)
        return self._of_loadings(
            {column: np.array(levels)},
            at,
            lambda _, t: level_loadings(self._fit, self.frame, column, levels, t),
        )

    def means(self, label: str, at: Any = None, **band: Any) -> xr.Dataset:
        """A Band of each level's mean curve, with the other predictors averaged over the rows."""
        return self._as_mean(self._means(label, at).band(**band))

    def differences(self, label: str, at: Any = None, prob: float = 0.95) -> pd.DataFrame:
        """The stretches where two levels' `means` differ: `first` is above `second` from `start`
        to `end`. One simultaneous band holds every pair at every t, with probability `prob`."""
        return stretches_apart(self._means(label, at), prob)

    def r_squared(self, at: Any = None, **band: Any) -> xr.Dataset:
        """A Band of the share of the variance at each point that the terms explain, on the scale
        of the predictor. Groups' curves and, if the family is Gaussian, noise are unexplained."""
        t, last = self._points(at)

        def compute(rows: slice) -> Array:
            return explained_share(self._fit, self.frame, t[rows], self.family.conjugate)

        return self._along({}, last, compute, support=(0, 1)).band(**band)

    def covariance(self, label: str | None = None, at: Any = None, **band: Any) -> xr.Dataset:
        """A Band of the residual curves' covariance without the noise, or of the groups' curves if
        `label` is a random effect. Its axes are `s` and `t`, or `response_` and `response`."""
        fit, level = self._fit, int(label is not None)
        if label is not None and self._predictor.term(label) is not fit.random:
            raise ValueError(
                f"{label} has no covariance of its own. Name the largest re() term, or none."
            )
        grid = fit.axis.grid
        t, last = self._points(
            np.linspace(grid[0], grid[-1], 41) if at is None and fit.axis.name == "t" else at
        )
        roots = fit.residual_basis(t) @ fit.roots[level]
        turns, (name, labels) = np.arange(self.fit.count) % len(roots), next(iter(last.items()))
        first = {"s" if name == "t" else name: labels}
        return self._along(
            first, last, lambda r: (roots[:, r] @ roots.mT).transpose(1, 2, 0)[..., turns]
        ).band(**band)

    @property
    def edf(self) -> pd.Series:
        edf, fit = super().edf, self._fit
        if fit.random and (information := fit.residuals.information) is not None:
            edf[fit.random.label] = (information * fit.covariance.posterior(information, 1)).sum()
        return edf

    def _tested(self, term: Term) -> tuple[list[Block], int, float | None]:
        if isinstance(term, RandomCurves) or term.label == INTERCEPT:
            raise ValueError(
                f"{term.label} has no test. Compare fits by loo(), or see its effect()."
            )
        frame, grid = self.frame, self.outcome.axis.grid
        if len(frame) > TESTED_ROWS:
            frame = frame.take(np.random.default_rng(0).choice(len(frame), TESTED_ROWS, False))
        t = grid[np.unique(np.linspace(0, grid.size - 1, 40).round().astype(int))]
        blocks: list[Block] = []
        for block in term.blocks(term.read(frame)):
            assert isinstance(block, VaryingBlock)
            cells = block.cells(block.loadings(np.arange(len(frame)), t[None]), block.functions(t))
            blocks.append(
                DenseBlock(block.term, block.prior, cells.reshape(-1, block.prior.size).__getitem__)
            )
        return blocks, len(frame) * t.size, min(self._fit.covariance.spare[: len(self._fit.roots)])

    def _arranged(self, values: Array, leading: tuple[str, ...] = ()) -> xr.DataArray:
        """Values for each training reading, along the last axis: over `obs` and the response's
        axis where the curves share a grid, and else over `reading`."""
        curves, axis = self.outcome.curves(self.frame), self.outcome.axis
        rows, columns, _ = curves.observations()
        if curves.is_ragged:
            coords = {
                "obs": ("reading", self._unique_rows[rows]),
                "t": ("reading", curves.grid[columns]),
            }
            return xr.DataArray(values, coords, (*leading, "reading"))
        matrix = np.full((*values.shape[:-1], len(curves), curves.grid.size), np.nan)
        matrix[..., rows, columns] = values
        return xr.DataArray(
            matrix,
            {"obs": self._unique_rows, axis.name: axis.chosen({})[1]},
            (*leading, "obs", axis.name),
        )

    def _observed(self) -> xr.DataArray:
        return self._arranged(self.outcome.curves(self.frame).observations()[2])

    def _thinned(self, most: int) -> "VaryingPosterior":
        fit = self.fit.thinned(most)
        return VaryingPosterior(self.formula, self.outcome, self.terms, self.frame, fit)

    def _at_readings(self, values: Callable[[Frame, Any], Array], count: int) -> Array:
        """``values(rows, at)``, of shape (rows, points, count), at each training reading."""
        curves, found = self.outcome.curves(self.frame), []
        step = 30 if curves.is_ragged else 2_000_000 // (count * curves.grid.size)
        for part in chunks(len(curves), step):
            rows, columns, _ = curves[part].observations()
            used, positions = np.unique(columns, return_inverse=True)
            at = curves.grid[used] if self.outcome.axis.name == "t" else None
            found.append(values(self.frame.take(part), at)[rows, positions])
        return np.concatenate(found)

    def residuals(self) -> xr.Dataset:
        """Each training reading's `fitted` predictor, and its `deviance` residual: for Gaussian
        curves, the departure from that over its sd."""
        response, psi = self.outcome.read(self.frame), self.fit.psi.mean(axis=1)
        few = self._thinned(200)
        eta = self._at_readings(
            lambda rows, at: few.predict(rows, "link", at=at)["mean"].values[..., None], 1
        ).T
        if self.family.conjugate:
            curves, fit = self.outcome.curves(self.frame), self._fit
            variance = (
                fit.variances(curves.grid).mean(axis=1)
                + fit.covariance.noise * fit.axis.unit(curves.grid) ** 2
            )
            deviance = (response.y - eta[0]) / np.sqrt(variance)[curves.observations()[1]]
        else:
            deviance = Likelihood(self.family, response).signed_deviances(eta, psi)
        return xr.Dataset({"fitted": self._arranged(eta[0]), "deviance": self._arranged(deviance)})

    def _log_densities(self, frame: Frame) -> Callable[[slice], Array]:
        with job(progress=None):
            return log_densities(self._fit, self.outcome, frame, frame is self.frame).__getitem__

    def sample_predictive(self, seed: int | None = None) -> xr.DataTree:
        """Add new responses at the training readings to `idata`. Large data get fewer draws."""
        few = self._thinned(SIMULATED_VALUES // int(self.outcome.curves(self.frame).counts.sum()))
        fit, seeds = few.fit, itertools.count(self.fit.seed if seed is None else seed)
        values = self._at_readings(
            lambda rows, at: few._link(rows, at, True, next(seeds)).compute(slice(0, len(rows))),
            fit.count,
        )
        name = "prior_predictive" if self.method == "prior" else "posterior_predictive"
        drawn = self._arranged(values.T.reshape(fit.chains, -1, len(values)), ("chain", "draw"))
        self.idata[name] = drawn.to_dataset(name=self._response_key)
        return self.idata

    def reconstruct(self, *_: Any, **__: Any) -> xr.Dataset:
        raise ValueError("With this response, predictor curves are not refitted. Use bf.fpca.")

    def plot(
        self, label: str | None = None, prob: float = 0.95, simultaneous: bool = False
    ) -> "Figure":
        """A figure of every term, R-squared and the residuals' covariance, or of one term."""
        from bayesfda.plots.posterior import plot_posterior
        from bayesfda.plots.varying import residual_panels

        is_curve, more = self.outcome.axis.name == "t", []
        if label is not None:
            terms: tuple[Term, ...] = (self._predictor.term(label),)
        else:
            terms = self.terms if is_curve else self.terms[1:] or self.terms
            if is_curve and self.method != "prior":
                more = residual_panels(self.r_squared(prob=prob), self.covariance(prob=prob))
        # Separate responses have their own units, and so their own panels.
        apart = None if is_curve else self.outcome.axis.name
        return plot_posterior(self, terms, prob, simultaneous, False, more, apart)
