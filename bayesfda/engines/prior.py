"""Draws from the prior."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesfda.arrays import Array
from bayesfda.engines.mode import Mode
from bayesfda.engines.sample import Sample


def draw_from(distribution: Any, count: int, rng: np.random.Generator) -> Array:
    import pymc as pm

    return pm.draw(distribution, count, random_seed=rng)


def sample_prior(
    mode: Mode, priors: Mapping[str, Any], count: int, rng: np.random.Generator
) -> Sample:
    """Flat priors are replaced by wide proper ones."""
    problem, family = mode.problem, mode.problem.family

    mean, precision = problem.hyperprior.T
    hyperparameters = rng.normal(mean, precision**-0.5, (count, mean.size))
    for i, name in enumerate(problem.hyperparameter_names):
        if name in priors:
            hyperparameters[:, i] = np.log(draw_from(priors[name], count, rng))
    precisions = np.array([mode.system.precision(row) for row in mode.log_lams(hyperparameters)])
    if problem.collapsed:
        precisions *= np.exp(-2 * hyperparameters[:, -1:])
    precisions[:, : problem.size] += problem.wide_precision * (
        not (problem.separated or problem.is_proper)
    )
    unknowns = rng.standard_normal(precisions.shape) / np.sqrt(precisions)
    for name, place in problem.named_coefficients.items():
        if name in priors:
            unknowns[:, place] = draw_from(priors[name], count, rng)
    for j, (name, value) in enumerate(problem.intercepts(unknowns).items()):
        if name in priors:
            unknowns[:, j * problem.kept.size] += draw_from(priors[name], count, rng) - value
    for i, (name, median, _, floor) in enumerate(family.dispersions):
        if name in priors and not problem.collapsed:
            unknowns[:, problem.psi.start + i] = np.log(
                np.maximum(draw_from(priors[name], count, rng) - floor, 1e-9) / median
            )
    return Sample(mode, hyperparameters, unknowns, chains=1)
