"""Fitting the PyMC model, and reading draws of it back."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from bayesfda.arrays import Array
from bayesfda.engines.advi import sample_advi
from bayesfda.engines.mode import Mode
from bayesfda.engines.nuts import STATISTICS, sample_model
from bayesfda.engines.options import Options
from bayesfda.engines.pymc_model import COEFFICIENTS, OWN_LIKELIHOOD, WHITENED
from bayesfda.engines.sample import Sample
from bayesfda.fit import Fit


def sample_pymc(model: Any, mode: Mode, options: Options, rng: np.random.Generator) -> Sample:
    if options.method == "advi":
        target = _PymcTarget(model, mode)
        points, diagnostics = sample_advi(target, options, rng)
        sample = sample_from(target.variables(points), mode, options.chains)
        return replace(sample, diagnostics=diagnostics)
    import nutpie

    compiled = nutpie.compile_pymc_model(model, var_names=_names(mode))
    draws, statistics = sample_model(compiled, options, 500, 0.9, rng)
    return replace(sample_from(draws, mode, options.chains), statistics=statistics)


def _names(mode: Mode) -> list[str]:
    return [COEFFICIENTS, *mode.problem.hyperparameter_names]


def sample_from(
    draws: Mapping[Any, Any], mode: Mode, chains: int, own_sigma: bool = True
) -> Sample:
    """From the model's variables by name. Without `own_sigma`, sigma stays at its mode."""
    problem = mode.problem
    unknowns = np.reshape(np.asarray(draws[COEFFICIENTS]), (-1, problem.size + problem.group_count))
    hyperparameters = np.tile(mode.hyperparameters, (len(unknowns), 1))
    for i, name in enumerate(
        mode.problem.hyperparameter_names[: None if own_sigma else problem.free.size]
    ):
        hyperparameters[:, i] = np.log(np.ravel(draws[name]))
    return Sample(mode, hyperparameters, unknowns, chains)


class _PymcTarget:
    """The model's log density over its unconstrained variables, as ADVI needs it."""

    is_cheap = False

    def __init__(self, model: Any, mode: Mode) -> None:
        import pymc as pm

        self.names, start = _names(mode), model.initial_point()
        inputs = (
            model.value_vars
        )  # the whitened coefficients come last, and the groups last in them
        outputs = [model.logp(), model.dlogp()]
        variables = model.replace_rvs_by_values([model[name] for name in self.names])
        outputs, joined = pm.pytensorf.join_nonshared_inputs(start, [*outputs, *variables], inputs)
        self.function = pm.pytensorf.compile([joined], outputs)
        self.centre = np.concatenate([np.ravel(start[variable.name]) for variable in inputs])
        self.size = self.centre.size
        self.hyper_size = self.size - start[WHITENED].size
        self.joint_size = self.size - mode.problem.group_count

    def __call__(self, points: Array) -> tuple[Array, Array]:
        logp, gradients = zip(
            *(self.function(self.centre + point)[:2] for point in points), strict=True
        )
        return np.array(logp), np.array(gradients)

    def variables(self, points: Array) -> dict[str, Array]:
        columns = zip(*(self.function(self.centre + point)[2:] for point in points), strict=True)
        return {name: np.array(column) for name, column in zip(self.names, columns, strict=True)}


def fit_from_idata(idata: Any, mode: Mode, seed: int) -> Fit:
    """From the user's own sampling of `build_model` or of a model with `add_predictors` in it."""
    problem = mode.problem
    posterior = idata["posterior"].to_dataset() if "posterior" in idata else xr.Dataset()
    size = problem.size + problem.group_count
    if COEFFICIENTS not in posterior or posterior[COEFFICIENTS].shape[2:] != (size,):
        raise ValueError(
            f"idata has no {COEFFICIENTS!r} of size {size}. Pass the draws of this model's "
            "to_pymc(), or of a PyMC model that called its predictor()."
        )
    ours = OWN_LIKELIHOOD not in posterior
    statistics = idata["sample_stats"].to_dataset() if "sample_stats" in idata else {}
    sample = replace(
        sample_from(posterior, mode, posterior.sizes["chain"], own_sigma=ours),
        statistics={k: statistics[k].values for k in STATISTICS.values() if k in statistics},
    )
    fit = sample.to_fit("nuts" if "diverging" in statistics else "pymc", seed)
    scalars = {str(k): v.values.ravel() for k, v in posterior.items() if v.ndim == 2}
    scalars.pop(OWN_LIKELIHOOD, None)
    return fit if ours else replace(fit, scalars=scalars, has_likelihood=False)
