"""Latent curves in PyMC: every score is a variable, so nothing is integrated approximately."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesfda.engines.joint import latent_blocks
from bayesfda.engines.problem import Problem
from bayesfda.latent.block import LatentBlock

LEVELS = 200  # of x, between which a surface is interpolated
REACH = 6.0  # in sds of a curve; beyond, it goes straight on


def departures(problem: Problem, theta: Any) -> Any:
    """What the scores add to each predictor's mean: shape (predictors, rows).

    They are standardised by their distribution given the curve's own readings.
    """
    scores: dict[str, Any] = {}
    added = [pt.zeros(len(problem.response.y))] * problem.family.predictors
    for block in latent_blocks(problem.design):
        name, (mean, functions) = block.latent.name, block.latent.normal(slice(None))
        if name not in scores:
            scores[name] = pm.Normal(problem.name_of("scores", name), shape=functions.shape[:2])
        curves = mean + (scores[name][:, :, None] * functions).sum(axis=1)
        for j in range(len(added)):
            own, places = problem.places(problem.design.spans[block], j)
            total = _integral(block, curves, own, theta[places]) - block.centre[own] @ theta[places]
            added[j] += block.factor * total - pt.dot(
                problem.columns[:, places % problem.kept.size], theta[places]
            )
    return pt.stack(added)


def _integral(block: LatentBlock, curves: Any, own: Any, coefficients: Any) -> Any:
    """The integral is a sum over the points, so each point's part is tabulated against x."""
    mean, sd = block.latent.marginals(slice(None))
    low, high = (mean - REACH * sd).min(axis=0), (mean + REACH * sd).max(axis=0)
    count, points = 2 if block.is_linear else LEVELS, np.arange(low.size)
    moved = np.tile(low, (low.size, count, 1))
    moved[points, :, points] = np.linspace(low, high, count).T
    table = block.integrals(moved.reshape(-1, low.size))[:, own]
    base = table[0].copy()
    values = pt.dot(table - base, coefficients)
    position = (curves - low) * (count - 1) / (high - low + 1e-300)
    cell = pt.clip(pt.floor(position), 0, count - 2).astype("int64")
    left, right = values[points * count + cell], values[points * count + cell + 1]
    return (left + (right - left) * (position - cell)).sum(axis=1) + pt.dot(base, coefficients)
