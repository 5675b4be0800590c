"""The same model, written in PyMC.

The coefficients are a flat vector, moved and scaled by their approximate posterior given the
smoothness. A Potential holds their prior and the Jacobian. This is only a change of variables, but
it removes the funnels that trouble both NUTS and ADVI.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesfda.engines.mode import Mode
from bayesfda.engines.problem import Problem
from bayesfda.engines.pymc_latent import departures
from bayesfda.messages import listed, suggestion

COEFFICIENTS, WHITENED = "all coefficients", "whitened coefficients"
OWN_LIKELIHOOD = "own likelihood"  # marks the draws of a model whose likelihood is the user's


class Predictors(NamedTuple):
    eta: Any  # (predictors, rows)
    psi: Any


def check_priors(problem: Problem, priors: Mapping[str, Any], others: list[str]) -> None:
    positive = [problem.scale_names[k] for k in problem.free]
    positive += problem.family.parameters(problem.family.psi_mean)
    known = [
        *problem.intercepts(np.zeros(problem.size)),
        *problem.named_coefficients,
        *positive,
        *others,
    ]
    for name, prior in priors.items():
        if name not in known:
            raise ValueError(
                f"priors has the key {name!r}, which is not a parameter.{suggestion(name, known)} "
                f"The parameters are {listed(map(repr, known), most=30)}."
            )
        if getattr(prior, "ndim", None) != 0 or getattr(prior, "owner", None) is None:
            raise ValueError(
                f"priors[{name!r}] must be an unnamed scalar PyMC distribution, such as "
                "pm.HalfNormal.dist(1)."
            )


def own_prior(name: str, prior: Any) -> Any:
    """Register a copy, so that one distribution can serve several parameters and models."""
    from pymc.distributions.shape_utils import change_dist_size

    return pm.modelcontext(None).register_rv(change_dist_size(prior, (), expand=True), name)


def add_predictors(mode: Mode, priors: Mapping[str, Any], with_family: bool = True) -> Predictors:
    """Add the parameters to the model on the context stack.

    Without `with_family`, the family's own parameters are held at their mode.
    """
    problem, family = mode.problem.as_rows(), mode.problem.family

    def positive(name: str, mean: float, precision: float) -> Any:
        if name in priors:
            return own_prior(name, priors[name])
        return pm.LogNormal(name, mean, precision**-0.5)

    sigma = pt.as_tensor(np.exp(mode.log_sigma))
    if problem.collapsed and with_family:
        sigma = positive(family.dispersions[0].name, *problem.hyperprior[-1])
    lam = [pt.as_tensor(value) for value in np.exp(mode.log_lam)]
    for k, hyperprior in zip(problem.free, problem.hyperprior, strict=False):
        lam[k] = (sigma / positive(problem.scale_names[k], *hyperprior)) ** 2

    # Coefficients with the user's own prior are ordinary variables; the rest are whitened.
    given = {
        i: own_prior(n, priors[n]) for n, i in problem.named_coefficients.items() if n in priors
    }
    places = range(problem.psi.start, problem.psi.stop)
    for place, dispersion, mean in zip(places, family.dispersions, family.psi_mean, strict=False):
        if dispersion.name in priors:
            value = own_prior(dispersion.name, priors[dispersion.name])
            given[place] = pt.log(value - dispersion.floor) - mean
    if not with_family:
        pm.Deterministic(OWN_LIKELIHOOD, pt.constant(1.0))
        given |= {place: pt.as_tensor(mode.system.mean(mode.log_lam)[place]) for place in places}

    z = pm.Flat(WHITENED, shape=problem.size - len(given) + problem.group_count)
    theta, logp = _dense_coefficients(mode, lam, sigma, given, z)
    effects, group_logp = _group_effects(mode, lam, sigma, theta, z[problem.size - len(given) :])
    pm.Potential("coefficient prior", logp + group_logp)
    pm.Deterministic(COEFFICIENTS, pt.concatenate([theta, *effects]))

    psi = pt.log(sigma)[None] if problem.collapsed else family.psi_mean + theta[problem.psi]
    reported = {name: theta[place] for name, place in problem.named_coefficients.items()}
    if with_family and not problem.collapsed:
        reported |= family.parameters(psi, pt.exp)
    for name, value in problem.intercepts(theta).items():
        pm.Deterministic(name, value)
        if name in priors:
            pm.Potential(f"{name} prior", pm.logp(priors[name], value))
    for name in [name for name in reported if name not in priors]:
        pm.Deterministic(name, reported[name])

    width = problem.kept.size
    eta = [
        pt.dot(problem.columns, theta[j * width : (j + 1) * width]) + problem.offset
        for j in range(family.predictors)
    ]
    for (block, j, _, _), u in zip(problem.groups, effects, strict=True):
        eta[j] += block.value * u[block.group]
    return Predictors(pt.stack(eta) + departures(problem, theta), psi)


def _dense_coefficients(
    mode: Mode, lam: list[Any], sigma: Any, given: dict[int, Any], z: Any
) -> tuple[Any, Any]:
    problem, quadratic = mode.problem, mode.system.quadratic
    precision = pt.as_tensor(mode.system.fixed)
    for weight, penalty in zip(lam, problem.penalties, strict=True):
        precision += weight * penalty
    form = pt.as_tensor(quadratic.within)
    if problem.groups:
        weight = lam[problem.groups[-1].scale]
        form += pt.tensordot(weight / (quadratic.buckets[:, 0] + weight), quadratic.between, 1)
    fixed = np.array(list(given), dtype=int)
    free = np.setdiff1d(np.arange(problem.size), fixed)
    linear, theta = form[free, -1], pt.zeros(problem.size)
    if given:
        theta = theta[fixed].set(pt.stack(list(given.values())))
        linear -= form[free][:, fixed] @ theta[fixed]
    lower = pt.linalg.cholesky(form[free][:, free] + pt.diag(precision[free]))
    whitened = pt.linalg.solve_triangular(lower, linear, lower=True) + sigma * z[: free.size]
    theta = theta[free].set(pt.linalg.solve_triangular(lower.T, whitened, lower=False))
    proper = free[(mode.system.fixed + problem.penalties.sum(axis=0))[free] > 0]
    prior = pm.Normal.dist(0, sigma / pt.sqrt(precision[proper]))
    jacobian = free.size * pt.log(sigma) - pt.log(pt.diag(lower)).sum()
    return theta, jacobian + (pm.logp(prior, theta[proper]).sum() if proper.size else 0)


def _group_effects(
    mode: Mode, lam: list[Any], sigma: Any, theta: Any, z: Any
) -> tuple[list[Any], Any]:
    groups, quadratic = mode.problem.groups, mode.system.quadratic
    effects: list[Any] = []
    logp = 0
    for block, _, k, span in groups:
        linear = pt.as_tensor(quadratic.score[span])
        if len(effects) == len(groups) - 1:
            linear -= pt.dot(quadratic.cross, theta)
            for other, coupling, u in zip(groups, quadratic.coupling, effects, strict=False):
                linear = linear[block.group].inc(-coupling * u[other.block.group])
        total = quadratic.information[span] + lam[k]
        sd = sigma / pt.sqrt(total)
        effects.append(linear / total + sd * z[span])
        logp += (
            pm.logp(pm.Normal.dist(0, sigma / pt.sqrt(lam[k])), effects[-1]) + pt.log(sd)
        ).sum()
    return effects, logp


def add_likelihood(problem: Problem, predictors: Predictors, response_name: str) -> None:
    family, response = problem.family, problem.as_rows().response
    distribution, arguments = family.distribution(pm, *predictors, response)
    name = problem.name_of(response_name)
    name += " observed" if name in pm.modelcontext(None).named_vars else ""
    observed = distribution(name, **arguments, observed=response.y)
    if not family.conjugate and (response.weights != 1).any():
        pm.Potential("weights", (response.weights - 1) * pm.logp(observed, response.y))
