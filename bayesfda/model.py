"""Model: a formula, its data and a family, ready to be fitted."""

import html
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayesfda.engines.fast import sample_fast
from bayesfda.engines.fields.draw import sample_field_prior, sample_fields
from bayesfda.engines.fields.layout import Layout
from bayesfda.engines.fields.peak import Peak, find_peak
from bayesfda.engines.fields.sample import FieldSample
from bayesfda.engines.joint import joint_mode
from bayesfda.engines.mode import Mode
from bayesfda.engines.options import Options
from bayesfda.engines.prior import sample_prior
from bayesfda.engines.problem import WIDE_SD
from bayesfda.engines.sample import Sample
from bayesfda.fields.block import FieldBlock
from bayesfda.fit import Fit
from bayesfda.kfold import cross_validate
from bayesfda.messages import check_choice, check_whole
from bayesfda.posterior.diagnostics import checked
from bayesfda.posterior.posterior import Posterior
from bayesfda.posterior.varying import posterior_of
from bayesfda.responses.outcome import VaryingOutcome
from bayesfda.runtime import job
from bayesfda.terms.base import Term
from bayesfda.training.chunked import IN_MEMORY, ChunkedTrainer
from bayesfda.training.search import Trainer
from bayesfda.training.specification import fixed_priors, specify

if TYPE_CHECKING:
    from bayesfda.engines.pymc_engine import PymcEngine

type Seed = int | np.random.Generator | None


class Model:
    """A regression on curves, smooths, factors and random effects.

    `data` is a DataFrame (a curve is found by its prefix), an xarray Dataset, or a mapping from
    names to arrays, Series and Curves. `offset`, `weights`, `trials` and `event` name variables.
    `priors` maps names in the summary to PyMC distributions. Rows with missing values are left out.
    With curves on the left of ``~`` every term varies over t, which `period` makes cyclic.
    `scale` and `centre` fix every prior, and the basis sizes, before the response is seen.

    >>> import bayesfda as bf
    >>> study = bf.simulate.fgam(100, seed=1)
    >>> post = bf.Model("y ~ af(X)", study.data).fit(seed=1)
    >>> dict(post.effect("af(X)").sizes)
    {'x': 51, 't': 51}
    """

    def __init__(
        self,
        formula: str,
        data: Any,
        family: str = "gaussian",
        link: str | None = None,
        offset: str | None = None,
        weights: str | None = None,
        trials: str | None = None,
        event: str | None = None,
        priors: Mapping[str, Any] | None = None,
        period: float | None = None,
        scale: float | None = None,
        centre: float | None = None,
    ) -> None:
        self.formula, self.priors = formula, dict(priors or {})
        roles = {"offset": offset, "weights": weights, "trials": trials, "event": event}
        self._arguments: dict[str, Any] = {
            **roles,
            "period": period,
            "scale": scale,
            "centre": centre,
        }
        fixed = fixed_priors(centre, scale)
        self._given = specify(formula, data, family, link, roles, period, fixed, not self.priors)
        self._outcome, self._terms, self._frame = (
            self._given.outcome,
            self._given.terms,
            self._given.frame,
        )
        if self.priors:
            self._pymc()  # checks their names

    def __repr__(self) -> str:
        return f"<Model {self.formula!r}: {self._outcome.family.name}, {self._given.rows} rows>"

    def _repr_html_(self) -> str:
        family, terms = self._outcome.family, ", ".join(term.label for term in self._terms)
        facts = f"{self._given.rows:,} rows, {family.name} family, {family.link} link. "
        facts += f"Terms: {terms or 'none'}."
        return f"<b>Model</b> <code>{html.escape(self.formula)}</code><p>{html.escape(facts)}</p>"

    def _check_in_memory(self) -> None:
        if isinstance(self._trainer, ChunkedTrainer):
            raise ValueError(IN_MEMORY)

    @cached_property
    def _trainer(self) -> Trainer:
        return self._given.trainer()

    @cached_property
    def _searched(self) -> tuple[tuple[Term, ...], Mode]:
        with job(progress=None):
            return self._trainer.search(self._terms)

    @cached_property
    def _joint(self) -> Mode:
        """The fit with the scores of any latent curves integrated out."""
        with job(progress=None):
            return joint_mode(self._searched[1])

    @cached_property
    def _peak(self) -> Peak | None:
        """The fit with the fields, if the model has any."""
        terms, mode = self._searched
        fields = [block for block in self._trainer.blocks(terms) if isinstance(block, FieldBlock)]
        with job(progress=None):
            return find_peak(Layout(mode, fields)) if fields else None

    @property
    def _has_latent(self) -> bool:
        return any(term.is_latent for term in self._terms)

    def _pymc(self) -> "PymcEngine":
        from bayesfda.engines.pymc_engine import PymcEngine

        self._check_in_memory()
        mode = self._searched[1] if self._peak else self._joint
        return PymcEngine(mode, self._peak, self.priors, self._outcome.name)

    def _posterior(self, fit: Fit) -> Posterior:
        terms, mode = self._searched
        fit = replace(fit, notes=(*self._given.notes, *fit.notes), priors=tuple(self.priors))
        fit = self._trainer.finished(fit, mode)
        return posterior_of(self.formula, self._outcome, terms, self._frame, checked(fit))

    def fit(
        self,
        method: str = "nuts",
        draws: int = 1000,
        chains: int = 4,
        seed: Seed = None,
        progress: bool | None = None,
        tune: int | None = None,
        cores: int | None = None,
        target_accept: float | None = None,
        engine: str = "auto",
        *,
        approximation: str | None = None,
        max_steps: int | None = None,
        gamma: float | None = None,
        bands: str = "bayesian",
        replicates: int = 400,
    ) -> Posterior:
        """Fit by "nuts", "advi", "reml" or "gcv". docs/inference.md describes the options.

        By default progress is shown once a fit has taken two seconds. `engine` is "fast" or
        "pymc"; "auto" is the fast one, unless the model has `priors`.
        """
        options = Options(
            method, draws, chains, tune, target_accept, approximation, max_steps, gamma, bands,
            replicates,
        )  # fmt: skip
        use_pymc, rng = self._needs_pymc(engine, options), np.random.default_rng(seed)
        if bands == "bootstrap":
            self._check_in_memory()
        later = int(rng.spawn(1)[0].integers(2**32))
        if isinstance(self._outcome, VaryingOutcome) and (method == "gcv" or bands != "bayesian"):
            raise ValueError(
                'With this response, use "nuts", "advi" or "reml", and Bayesian bands.'
            )
        if bands != "bayesian" and any(term.field_axes for term in self._terms):
            raise ValueError('With gp or car, bands must be "bayesian".')
        with job(cores if cores is None else check_whole("cores", cores, 1), progress):
            terms, mode = self._searched
            if options.is_empirical and len(mode.problem.design.grouped) > 1:
                mode = self._trainer.mode(terms, dense_groups=np.inf)
            options.check_storage(mode.problem.size + mode.problem.group_count)
            if use_pymc:
                sample = self._pymc().sample(options, rng)
            elif self._peak:
                sample = sample_fields(self._peak, options, rng)
            else:
                mode = self._joint if mode is self._searched[1] else joint_mode(mode)
                sample = sample_fast(mode, options, rng, partial(self._trainer.density, seed=later))
            fit = sample.to_fit(method, later)
        if bands != "bayesian":
            fit = replace(fit, notes=(*fit.notes, f"Bands are from the {bands}."))
        return self._posterior(fit)

    def _needs_pymc(self, engine: str, options: Options) -> bool:
        check_choice("engine", engine, ("auto", "fast", "pymc"))
        if self.priors and engine == "fast":
            raise ValueError('The fast engine cannot take priors=. Use engine="auto".')
        if self._has_latent and (options.method == "gcv" or options.bands != "bayesian"):
            raise ValueError(
                'With latent curves, use method="nuts", "advi" or "reml", and Bayesian bands; or '
                "plug the curves in with latent=False."
            )
        beside_field = self._has_latent and any(term.field_axes for term in self._terms)
        if beside_field and (engine == "fast" or options.is_empirical):
            raise ValueError('Latent curves beside gp or car need "nuts" or "advi", in PyMC.')
        use_pymc = engine == "pymc" or bool(self.priors) or beside_field
        if use_pymc and (options.is_empirical or options.bands != "bayesian"):
            raise ValueError(
                'With priors= or engine="pymc", use method="nuts" or "advi", and Bayesian bands.'
            )
        return use_pymc

    def to_pymc(self) -> Any:
        """The model as a plain ``pm.Model``."""
        return self._pymc().model()

    def predictor(self) -> Any:
        """Inside ``with pm.Model():``, add the terms and return their sum for each row.

        The likelihood is then yours to write. This model's family only sets the scale of the
        priors, the basis sizes and the sampler's coordinates, so choose the nearest one.
        """
        if isinstance(self._outcome, VaryingOutcome):
            raise ValueError("Your own likelihood needs a single scalar response.")
        eta = self._pymc().add_predictors(with_family=False).eta
        return eta.T if self._outcome.family.classes else eta[0]

    def posterior(self, idata: xr.DataTree, seed: Seed = None) -> Posterior:
        """A Posterior from your own draws of `to_pymc`, or of a model that holds `predictor`."""
        number = int(np.random.default_rng(seed).integers(2**32))
        return self._posterior(self._pymc().fit_from(idata, number))

    def sample_prior(self, draws: int = 1000, seed: Seed = None) -> Posterior:
        """Draws from the prior, with all the methods of a fit."""
        mode, rng = self._searched[1], np.random.default_rng(seed)
        Options(draws=draws, chains=1).check_storage(mode.problem.size + mode.problem.group_count)
        with job(progress=None):
            sample: Sample | FieldSample
            if self._peak:
                sample = sample_field_prior(self._peak, self.priors, draws, rng)
            else:
                sample = sample_prior(mode, self.priors, draws, rng)
            fit = sample.to_fit("prior", int(rng.integers(2**32)))
        note = f"Flat priors are replaced by normals {WIDE_SD:g} times as wide as a large effect."
        return self._posterior(
            replace(fit, notes=() if self._outcome.family.centre is not None else (note,))
        )

    def prior_predictive(self, draws: int = 1000, seed: Seed = None) -> xr.Dataset:
        """A Band, with its draws, of the responses that the prior expects for the training rows."""
        return self.sample_prior(draws, seed).predict(kind="predictive", draws=True)

    def kfold(self, folds: Any = 10, seed: Seed = None, **fit_options: Any) -> Any:
        """K-fold cross-validation, as a result that ``az.compare`` takes.

        `folds` is a number of random folds, or a label for each row that is used.
        """
        self._check_in_memory()
        rng = np.random.default_rng(seed)

        def fit_to(rows: Any) -> Posterior:
            family, frame = self._outcome.family, self._frame.take(rows)
            model = Model(
                self.formula, frame, family.name, family.link, priors=self.priors, **self._arguments
            )
            return model.fit(seed=rng, **fit_options)

        return cross_validate(fit_to, self._frame, folds, rng)
