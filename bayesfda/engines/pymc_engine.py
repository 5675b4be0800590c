"""The PyMC engine: building the model, fitting it, and reading draws of it back."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from bayesfda.arrays import Array
from bayesfda.engines import pymc_model
from bayesfda.engines.advi import sample_advi
from bayesfda.engines.fields import pymc_model as pymc_fields
from bayesfda.engines.fields.peak import Peak
from bayesfda.engines.fields.sample import FieldSample
from bayesfda.engines.mode import Mode
from bayesfda.engines.nuts import STATISTICS, sample_model
from bayesfda.engines.options import Options
from bayesfda.engines.pymc_model import COEFFICIENTS, OWN_LIKELIHOOD, WHITENED, Predictors
from bayesfda.engines.sample import Sample
from bayesfda.fit import Fit


@dataclass(frozen=True, eq=False)
class PymcEngine:
    """`peak` is the fit with the fields, if there are any, and `mode` the one without."""

    mode: Mode
    peak: Peak | None
    priors: Mapping[str, Any]
    response_name: str

    def __post_init__(self) -> None:
        others = self.peak.layout.names if self.peak else []
        pymc_model.check_priors(self.mode.problem, self.priors, others)

    def add_predictors(self, with_family: bool) -> Predictors:
        predictors = pymc_model.add_predictors(self.mode, self.priors, with_family)
        return (
            pymc_fields.add_fields(self.peak, self.priors, predictors) if self.peak else predictors
        )

    def model(self) -> Any:
        with pm.Model() as model:
            pymc_model.add_likelihood(
                self.mode.problem, self.add_predictors(True), self.response_name
            )
        return model

    def sample(self, options: Options, rng: np.random.Generator) -> Sample | FieldSample:
        model, names = self.model(), [COEFFICIENTS, *self.mode.problem.hyperparameter_names]
        names += pymc_fields.variable_names(self.peak) if self.peak else []
        if options.method == "advi":
            target = _Target(model, names, self.mode.problem.group_count)
            points, diagnostics = sample_advi(target, options, rng)
            return self._read(target.variables(points), options.chains, diagnostics=diagnostics)
        import nutpie

        draws, statistics = sample_model(
            nutpie.compile_pymc_model(model, var_names=names), options, 500, 0.9, rng
        )
        return self._read(draws, options.chains, statistics=statistics)

    def _read(self, draws: Mapping[Any, Any], chains: int, **extras: Any) -> Sample | FieldSample:
        """From the model's variables by name. Under the user's likelihood, sigma stays put."""
        mode, problem = self.mode, self.mode.problem
        unknowns = np.reshape(
            np.asarray(draws[COEFFICIENTS]), (-1, problem.size + problem.group_count)
        )
        hyperparameters = np.tile(mode.hyperparameters, (len(unknowns), 1))
        count = problem.free.size if OWN_LIKELIHOOD in draws else None
        for i, name in enumerate(problem.hyperparameter_names[:count]):
            hyperparameters[:, i] = np.log(np.ravel(draws[name]))
        sample = Sample(mode, hyperparameters, unknowns, chains, **extras)
        return pymc_fields.with_fields(sample, draws, self.peak) if self.peak else sample

    def fit_from(self, idata: Any, seed: int) -> Fit:
        """From the user's own sampling of `model`, or of a model with `add_predictors` in it."""
        posterior = idata["posterior"].to_dataset() if "posterior" in idata else xr.Dataset()
        size = self.mode.problem.size + self.mode.problem.group_count
        if COEFFICIENTS not in posterior or posterior[COEFFICIENTS].shape[2:] != (size,):
            raise ValueError(
                f"idata has no {COEFFICIENTS!r} of size {size}. Pass the draws of this model's "
                "to_pymc(), or of a PyMC model that called its predictor()."
            )
        found = idata["sample_stats"].to_dataset() if "sample_stats" in idata else {}
        statistics = {name: found[name].values for name in STATISTICS.values() if name in found}
        sample = self._read(posterior, posterior.sizes["chain"], statistics=statistics)
        fit = sample.to_fit("nuts" if "diverging" in statistics else "pymc", seed)
        if OWN_LIKELIHOOD not in posterior:
            return fit
        own = posterior.drop_vars(OWN_LIKELIHOOD)
        scalars = {str(name): v.values.ravel() for name, v in own.items() if v.ndim == 2}
        return replace(fit, scalars=scalars, has_likelihood=False)


class _Target:
    """The model's log density over its unconstrained variables, as ADVI needs it."""

    is_cheap = False

    def __init__(self, model: Any, names: list[str], groups: int) -> None:
        self.names, start = names, model.initial_point()
        # Scalars first, then the coefficients with the groups last in them, then any fields.
        inputs = sorted(model.value_vars, key=lambda variable: variable.ndim)
        outputs = [model.logp(), pm.pytensorf.gradient(model.logp(), inputs)]
        variables = model.replace_rvs_by_values([model[name] for name in names])
        outputs, joined = pm.pytensorf.join_nonshared_inputs(start, [*outputs, *variables], inputs)
        self.function = pm.pytensorf.compile([joined], outputs)
        self.centre = np.concatenate([np.ravel(start[variable.name]) for variable in inputs])
        self.size, self.hyper_size = self.centre.size, sum(not v.ndim for v in inputs)
        self.joint_size = self.hyper_size + start[WHITENED].size - groups

    def __call__(self, points: Array) -> tuple[Array, Array]:
        logp, gradients = zip(*(self.function(self.centre + x)[:2] for x in points), strict=True)
        return np.array(logp), np.array(gradients)

    def variables(self, points: Array) -> dict[str, Array]:
        columns = zip(*(self.function(self.centre + x)[2:] for x in points), strict=True)
        return {name: np.array(column) for name, column in zip(self.names, columns, strict=True)}
