"""Fields in the PyMC model, always on the exact route."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesfda.engines.fields.peak import Peak
from bayesfda.engines.fields.sample import FieldSample
from bayesfda.engines.pymc_model import Predictors, own_prior
from bayesfda.engines.sample import Sample


def values_name(peak: Peak, field: int) -> str:
    return peak.layout.problem.name_of("values", peak.layout.fields[field].name)


def variable_names(peak: Peak) -> list[str]:
    layout = peak.layout
    return [
        *layout.names[layout.dispersions.stop :],
        *(values_name(peak, k) for k in range(len(layout.fields))),
    ]


def add_fields(peak: Peak, priors: Mapping[str, Any], predictors: Predictors) -> Predictors:
    """Add each field to the predictors, whitened by the Laplace fit given what is there already."""
    layout, problem = peak.layout, peak.layout.problem
    at = peak.marginal.at(peak.h)
    fitted = at.state[0] + problem.offset
    weights = np.einsum("jjn->jn", at.curvature.eta_eta)
    working = problem.likelihood(fitted, at.psi_of(at.state[1])).d_eta + weights * fitted
    rescale = pt.exp(2 * (at.dispersions[0] - predictors.psi[0])) if problem.family.conjugate else 1
    eta = [predictors.eta[j] for j in range(len(fitted))]
    for k, block in enumerate(layout.fields):
        values = []
        for parameter, i in layout.places[k]:
            if i is None:
                values.append(parameter.median)
            elif (name := layout.names[i]) in priors:
                values.append(own_prior(name, priors[name]))
            elif parameter.upper is None:
                values.append(pm.LogNormal(name, layout.mean[i], parameter.spread))
            else:
                logit = pm.Normal(f"{name} logit", layout.mean[i], parameter.spread)
                values.append(pm.Deterministic(name, parameter.value(logit, pt)))
        root, index, size = (
            block.field_prior.pymc_root(values, pt),
            block.index,
            block.field_prior.size,
        )
        z, fields = pm.Flat(f"{values_name(peak, k)} whitened", shape=(len(eta), size)), []
        for j in range(len(eta)):
            information = rescale * index.sums(index.value * weights[j])
            linear = pt.zeros(size)[index.group].inc(
                rescale * index.value * (working[j] - weights[j] * eta[j])
            )
            lower = pt.linalg.cholesky(np.eye(size) + root.T @ (root * information[:, None]))
            shifted = pt.linalg.solve_triangular(lower, root.T @ linear, lower=True) + z[j]
            standard = pt.linalg.solve_triangular(lower.T, shifted, lower=False)
            logp = pm.logp(pm.Normal.dist(), standard).sum() - pt.log(pt.diag(lower)).sum()
            pm.Potential(f"{values_name(peak, k)} prior {j}", logp)
            fields.append(root @ standard)
            eta[j] += index.value * fields[-1][index.group]
        pm.Deterministic(values_name(peak, k), pt.stack(fields))
    return predictors._replace(eta=pt.stack(eta))


def with_fields(base: Sample, draws: Mapping[Any, Any], peak: Peak) -> FieldSample:
    """Add the fields' draws, from the PyMC model's variables by name."""
    layout, count = peak.layout, len(base.unknowns)
    h = np.tile(peak.h, (count, 1))
    for parameter, i in layout.learned:
        h[:, i] = parameter.unconstrained(np.ravel(draws[layout.names[i]]))
    values = [
        np.reshape(
            np.asarray(draws[values_name(peak, k)]), (count, -1, block.field_prior.size)
        ).T.copy()
        for k, block in enumerate(layout.fields)
    ]
    settings = [np.vstack([own, 1e-8 * own[0] ** 2]) for own in layout.field_values(h)]
    return FieldSample(peak, base, h, values, settings)
