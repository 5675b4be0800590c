"""Posterior: everything that can be asked of a fit."""

import html
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesfda.arrays import Array
from bayesfda.blocks import Block
from bayesfda.data.frame import Frame
from bayesfda.families import Response
from bayesfda.fit import Fit
from bayesfda.likelihood import Likelihood
from bayesfda.messages import DataWarning, check_choice, warn
from bayesfda.outcome import Outcome
from bayesfda.posterior import hypotheses, storage
from bayesfda.posterior.bands import Quantity
from bayesfda.posterior.latent import LatentRows
from bayesfda.posterior.predictor import Predictor
from bayesfda.posterior.summary import Summary, arviz_groups, summarise
from bayesfda.runtime import chunks
from bayesfda.terms.base import Term, along_t, chosen_points

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Posterior:
    """A fitted model, whatever the method.

    A *Band* is an xarray Dataset with `mean`, `sd`, `lower` and `upper`. Each call that returns one
    takes `prob`, `simultaneous` (hold the whole function with that probability) and `draws`.
    """

    def __init__(
        self, formula: str, outcome: Outcome, terms: tuple[Term, ...], frame: Frame, fit: Fit
    ) -> None:
        self.formula, self.outcome, self.terms, self.frame, self.fit = (
            formula,
            outcome,
            terms,
            frame,
            fit,
        )
        self.family, self.method = outcome.family, fit.method
        self._predictor = Predictor(terms, fit, self.family.classes[1:])

    def __repr__(self) -> str:
        return f"Posterior of {self.formula}\n{self.summary()!r}"

    def _repr_html_(self) -> str:
        title = f"<b>Posterior</b> of <code>{html.escape(self.formula)}</code>"
        return title + self.summary()._repr_html_()

    @property
    def rows(self) -> int:
        """How many rows were fitted. If Dask held their curves, `frame` may be a sample of them."""
        return self.fit.rows or len(self.frame)

    @cached_property
    def idata(self) -> xr.DataTree:
        """For ArviZ: the scalar parameters, the sampler's statistics and the response."""
        data = self._observed().to_dataset(name=self._response_key)
        return xr.DataTree.from_dict({**arviz_groups(self.fit), "observed_data": data})

    def _observed(self) -> xr.DataArray:
        return xr.DataArray(self.outcome.read(self.frame).y, {"obs": self._unique_rows})

    @property
    def _response_key(self) -> str:
        name = self.outcome.name.replace("/", "_")
        return f"{name}_" if name in ("obs", "chain", "draw", "t", "reading") else name

    @property
    def _unique_rows(self) -> Array:
        """Row labels for ArviZ, which needs them to be unique."""
        index = self.frame.index
        return index if pd.Index(index).is_unique else np.arange(len(index))

    @property
    def diagnostics(self) -> dict[str, Any]:
        """The fit's checks: `problems`, and `r_hat`, `ess` and `divergences`, or `pareto_k`."""
        return {key: value for key, value in self.fit.diagnostics.items() if key != "by_parameter"}

    @property
    def edf(self) -> pd.Series:
        """Each term's effective degrees of freedom, averaged over its smoothness."""
        edf = {
            term.label: sum(fit.edf for fit in self._predictor.fits(term)) for term in self.terms
        }
        return pd.Series(edf, name="edf", dtype=float)

    def summary(self, prob: float = 0.95) -> Summary:
        """The scalar parameters. Notes on the data, the bases and the checks print below them."""
        notes = [f"{self.rows} rows, {self.family.name} family, {self.family.link} link."]
        notes += [*self.family.notes(), *self.fit.notes]
        notes += [note for term in self.terms for note in term.notes()]
        if smooth := [f"{t.label} {self.edf[t.label]:.1f}" for t in self.terms if not t.is_linear]:
            notes.append(f"Effective degrees of freedom: {', '.join(smooth)}.")
        return summarise(self.fit, prob, notes)

    def _read(self, data: Any, extra: list[str], terms: tuple[Term, ...] = ()) -> Frame:
        if data is None and self.rows > len(self.frame):
            raise ValueError(
                f"The fit holds only {len(self.frame):,} of its {self.rows:,} rows, since Dask "
                "held the curves. Pass the rows that you want as data."
            )
        if data is None:
            return self.frame
        names = [variable.column for term in terms or self.terms for variable in term.variables]
        return Frame.read(data, [*names, *extra])

    def _completed(self, frame: Frame) -> tuple[Frame, Array]:
        """The frame with a complete row in place of each incomplete one, and a mask of those."""
        lacking, missing = (
            (np.zeros(len(frame), bool), "") if frame is self.frame else frame.incomplete()
        )
        if not missing:
            return frame, lacking
        if lacking.all():
            raise ValueError(f"{missing} There is nothing to predict from.")
        warn(f"{missing} Their results are NaN.", DataWarning)
        return frame.take(np.where(lacking, np.argmin(lacking), np.arange(len(frame)))), lacking

    def _as_exact(self, latent: bool | None) -> Self:
        check_choice("latent", latent, (None, False))
        if latent is None:
            return self
        terms = tuple(term.as_exact() for term in self.terms)
        return type(self)(self.formula, self.outcome, terms, self.frame, self.fit)

    def _over_rows(
        self,
        frame: Frame,
        values: Callable[[Array, Response, slice], Array],
        axes: dict[str, Array],
        support: tuple[float, float] = (-np.inf, np.inf),
    ) -> Quantity:
        """``values(eta, given, rows)`` for each row of the frame. Incomplete rows get NaN."""
        whole, lacking = self._completed(frame)
        given = self.outcome.given(whole)
        eta = self._predictor.on(whole, given.offset, is_new=frame is not self.frame)

        def compute(rows: slice) -> Array:
            result = values(eta(rows), given.take(rows), rows)
            if whole is not frame:
                result = result.astype(float)
                result[lacking[rows]] = np.nan
            return result

        axes = {"obs": frame.index, **axes}
        return Quantity(axes, len(frame), compute, self.fit.chains, self.fit.count, support)

    def _check_has_likelihood(self) -> None:
        if not self.fit.has_likelihood:
            raise ValueError(
                "This fit has your own likelihood. Use pm.sample_posterior_predictive and "
                "pm.compute_log_likelihood on your model."
            )

    def _simulated(self, data: Any, seed: int | None, as_indicators: bool) -> Quantity:
        self._check_has_likelihood()
        family, number = self.family, self.fit.seed if seed is None else seed
        classes = np.array(family.classes if as_indicators else ())

        def values(eta: Array, given: Response, rows: slice) -> Array:
            rng = np.random.default_rng([number, rows.start])
            drawn = family.sample(eta, self.fit.psi, given, rng)
            return (
                1 * (drawn[:, None] == np.arange(classes.size)[:, None]) if classes.size else drawn
            )

        frame = self._read(data, self.outcome.needed(predictive=True))
        low, high = family.support
        support = (low, np.inf if "trials" in self.outcome.roles else high)
        axes = {"class": classes} if classes.size else {}
        return replace(self._over_rows(frame, values, axes, support), reaches_ends=True)

    def predict(
        self,
        data: Any = None,
        kind: str = "mean",
        prob: float = 0.95,
        simultaneous: bool = False,
        draws: bool = False,
        seed: int | None = None,
        latent: bool | None = None,
    ) -> xr.Dataset:
        """A Band over `obs` (and `class`), for `data` or for the training rows.

        `kind` is "mean", "link" (the predictor) or "predictive" (a new response, drawn by `seed`).
        Latent curves are inferred from their readings alone; `latent=False` takes them as exact.
        """
        check_choice("kind", kind, ("mean", "link", "predictive"))
        if (exact := self._as_exact(latent)) is not self:
            return exact.predict(data, kind, prob, simultaneous, draws, seed)
        if kind == "predictive":
            return self._simulated(data, seed, as_indicators=True).band(prob, simultaneous, draws)
        family, frame = self.family, self._read(data, self.outcome.needed(predictive=False))
        classes = np.array(family.classes[kind == "link" :])
        axes = {"class": classes} if classes.size else {}
        if kind == "link":
            quantity = self._over_rows(frame, lambda eta, *_: eta.transpose(1, 0, 2), axes)
        else:
            quantity = self._over_rows(
                frame, lambda eta, *_: family.mean(eta, self.fit.psi), axes, family.mean_range
            )
        return quantity.band(prob, simultaneous, draws)

    def survival(
        self,
        data: Any = None,
        at: Any = None,
        prob: float = 0.95,
        simultaneous: bool = False,
        draws: bool = False,
    ) -> xr.Dataset:
        """For lifetimes, a Band over `obs` and `t` of the chance of living past t."""
        times = chosen_points("t", 0, self.outcome.read(self.frame).y.max(), along_t(at), 51)
        survival = self.family.survival_function(self.fit.psi, times)
        frame = self._read(data, self.outcome.needed(predictive=False))
        quantity = self._over_rows(frame, lambda eta, *_: survival(eta), {"t": times}, (0, 1))
        return quantity.band(prob, simultaneous, draws)

    def reconstruct(
        self,
        data: Any = None,
        at: Any = None,
        curve: str | None = None,
        prob: float = 0.95,
        simultaneous: bool = False,
        draws: bool = False,
    ) -> xr.Dataset:
        """A Band over `obs` and `t` of a latent predictor `curve`, without its noise.

        The training curves are informed by their responses too. Those in `data` are not, so it
        needs only the variables of the latent terms.
        """
        terms = tuple(term for term in self.terms if data is None or term.is_latent) or self.terms
        frame, predictor = self._read(data, [], terms), replace(self._predictor, terms=terms)
        if missing := frame.incomplete()[1]:
            raise ValueError(f"{missing} Drop those rows.")
        response = self.outcome.read(frame) if data is None and self.fit.has_likelihood else None
        offset = np.zeros(len(frame)) if response is None else response.offset
        latent = LatentRows(predictor, self.family, frame, offset)
        times = partial(chosen_points, "t", at=along_t(at), count=51)
        return latent.curves(curve, times, response).band(prob, simultaneous, draws)

    def effect(
        self,
        label: str,
        at: Any = None,
        deriv: Mapping[str, int] | int | None = None,
        prob: float = 0.95,
        simultaneous: bool = False,
        draws: bool = False,
    ) -> xr.Dataset:
        """A Band of one term, or of its derivative, over the term's own axes."""
        predictor = self._predictor
        quantity = predictor.quantity(*predictor.effect(predictor.term(label), at, deriv))
        return quantity.band(prob, simultaneous, draws)

    def contrast(
        self,
        label: str,
        first: Any,
        second: Any,
        at: Mapping[str, Any] | None = None,
        deriv: Mapping[str, int] | None = None,
        prob: float = 0.95,
        simultaneous: bool = False,
        draws: bool = False,
    ) -> xr.Dataset:
        """A Band of a term at the level `first` of its factor, less the term at `second`.

        For ``s(w, by=g)`` it includes the main effect of g: it is the whole gap between the groups.
        """
        term = self._predictor.term(label)
        quantity = self._predictor.contrast(term, first, second, at or {}, deriv or {})
        return quantity.band(prob, simultaneous, draws)

    def test(self, label: str, null: str = "zero") -> hypotheses.TestResult:
        """Test that a term is "zero", or "linear" in its variable (for `af`, in x)."""
        check_choice("null", null, ("zero", "linear"))
        term = self._predictor.term(label)
        (blocks, rows, spare), fits = self._tested(term), self._predictor.fits(term)
        size = sum(block.prior.size for block in blocks)
        tested = term.curved() if null == "linear" else np.ones(size, dtype=bool)
        if (ratios := np.concatenate([fit.likelihood_ratios for fit in fits])).size:
            result = hypotheses.variance_test(ratios)
        else:
            parts = zip(blocks, fits, np.split(tested, len(blocks)), strict=True)
            draws = np.vstack([hypotheses.informed_directions(*part, rows) for part in parts])
            result = hypotheses.wald_test(draws, spare)
        return hypotheses.TestResult(term.label, null, *result)

    def _tested(self, term: Term) -> tuple[list[Block], int, float | None]:
        """The term's blocks on the training data, their rows, and any residual df."""
        rows = len(self.frame)
        spare = self.rows - 1 - self.edf.sum() if self.family.dispersions else None
        return term.blocks(term.read(self.frame)), rows, spare

    def residuals(self) -> xr.Dataset:
        """Each training row's `fitted` predictor and its scaled `deviance` residual."""
        self._check_has_likelihood()
        if self.family.classes:
            raise ValueError("Classes have no signed residuals. Use sample_predictive().")
        response, psi = self.outcome.read(self.frame), self.fit.psi.mean(axis=1)
        mean = replace(self._predictor, fit=self.fit.mean()).on(self.frame, response.offset)
        eta = np.hstack([mean(rows)[..., 0] for rows in chunks(len(self.frame), 4096)])
        deviance = Likelihood(self.family, response).signed_deviances(eta, psi)
        if any(term.is_latent for term in self.terms):
            latent = LatentRows(self._predictor, self.family, self.frame, response.offset)
            deviance /= latent.inflation(response, eta, psi)
        variables = {"fitted": ("obs", eta[0]), "deviance": ("obs", deviance)}
        return xr.Dataset(variables, {"obs": self.frame.index})

    def log_likelihood(self, data: Any = None) -> xr.DataArray:
        """Each row's log density under each draw, for `data` or for the training rows."""
        self._check_has_likelihood()
        variables = [*self.outcome.responses, *self.outcome.roles.values()]
        frame = self._read(data, [variable.column for variable in variables])
        if missing := frame.incomplete()[1]:
            raise ValueError(f"{missing} Drop those rows.")
        compute = self._log_densities(frame)
        return Quantity(
            {"obs": frame.index}, len(frame), compute, self.fit.chains, self.fit.count
        ).draws()

    def _log_densities(self, frame: Frame) -> Callable[[slice], Array]:
        response = self.outcome.read(frame)
        if any(term.is_latent for term in self.terms):
            return LatentRows(self._predictor, self.family, frame, response.offset).log_likelihood(
                response
            )

        def values(eta: Array, _: Response, rows: slice) -> Array:
            likelihood = Likelihood(self.family, response.take(rows))
            return likelihood.of_draws(eta.transpose(2, 0, 1), self.fit.psi.T).logp.T

        return self._over_rows(frame, values, {}).compute

    def _add_group(self, name: str, values: xr.DataArray) -> None:
        self.idata[name] = values.assign_coords(obs=self._unique_rows).to_dataset(
            name=self._response_key
        )

    def loo(self, **options: Any) -> Any:
        """Add `log_likelihood` to `idata`, and return ``az.loo``'s result.

        Where its Pareto k is high, use `Model.kfold`.
        """
        import arviz as az

        if "log_likelihood" not in self.idata:
            self._add_group("log_likelihood", self.log_likelihood())
        if "r_hat" not in self.fit.diagnostics:
            options.setdefault("reff", 1.0)
        return az.loo(self.idata, **{"pointwise": True, **options})

    def sample_predictive(self, seed: int | None = None) -> xr.DataTree:
        """Add `posterior_predictive` to `idata`, for ArviZ's predictive checks, and return it."""
        name = "prior_predictive" if self.method == "prior" else "posterior_predictive"
        self._add_group(name, self._simulated(None, seed, as_indicators=False).draws())
        return self.idata

    def plot(
        self, label: str | None = None, prob: float = 0.95, simultaneous: bool = False
    ) -> "Figure":
        """A figure of every term and the residuals, or of one term."""
        from bayesfda.plots.posterior import plot_posterior

        terms = self.terms if label is None else (self._predictor.term(label),)
        residuals = label is None and not self.family.classes
        return plot_posterior(self, terms, prob, simultaneous, residuals)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page: the model, its effects and its checks."""
        from bayesfda.report import write_report

        write_report(self, path)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one netCDF file. It holds the training data too."""
        storage.write(
            path, (self.formula, self.outcome, self.terms, self.frame, self.fit), self.idata
        )
