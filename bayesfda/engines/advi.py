"""A Gaussian variational approximation, with fixed draws and a quasi-Newton optimiser.

With its draws fixed, the reparameterised ELBO is a smooth function, so the search stops at a small
gradient. The draws come in opposite pairs with unit covariance, so a Gaussian is fitted exactly.
"""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy.optimize import minimize

from bayesfda.arrays import Array
from bayesfda.engines.options import Options

GRADIENT_TOLERANCE = 0.02  # in units of the posterior's standard deviations
CHECK_DRAWS = 1000
MAX_STEPS = 500


class Target(Protocol):
    """A log density that is roughly standard normal."""

    size: int
    hyper_size: int  # the hyperparameters come first
    joint_size: int  # and the effects of sparse groups after this many coordinates
    is_cheap: bool

    def __call__(self, points: Array) -> tuple[Array, Array]: ...


@dataclass(frozen=True, eq=False)
class Approximation:
    """mean + L e, with e standard normal, and L diagonal past `lower`."""

    mean: Array
    log_sd: Array
    lower: Array

    def points(self, noise: Array) -> Array:
        points = noise * np.exp(self.log_sd) + self.mean
        points[:, : len(self.lower)] += noise[:, : len(self.lower)] @ self.lower.T
        return points


def fit_advi(
    density: Target, options: Options, rng: np.random.Generator
) -> tuple[Approximation, dict[str, Any]]:
    """By default the covariance is full for the hyperparameters, and diagonal for the rest.

    The whitened coefficients are close to independent, so more freedom mostly fits the fixed draws.
    Even in a full-rank fit, sparse groups get a diagonal covariance.
    """
    joints = {"meanfield": 0, None: density.hyper_size, "fullrank": density.joint_size}
    size, joint = density.size, joints[options.approximation]
    below = np.tril_indices(joint, -1)
    noise = _fixed_draws(size, max(joint, min(size, 16)), density.is_cheap, rng)

    def unpack(x: Array) -> Approximation:
        lower = np.zeros((joint, joint))
        lower[below] = x[2 * size :]
        return Approximation(x[:size], x[size : 2 * size], lower)

    def loss(x: Array) -> tuple[float, Array]:
        q = unpack(x)
        logp, gradients = density(q.points(noise))
        if not np.isfinite(logp).all():
            return 1e10, np.zeros_like(x)
        gradients /= len(noise)
        d_log_sd = (gradients * noise).sum(axis=0) * np.exp(q.log_sd) + 1
        d_lower = (gradients[:, :joint].T @ noise[:, :joint])[below]
        elbo = logp.mean() - peak + q.log_sd.sum()
        return -elbo, -np.concatenate([gradients.sum(axis=0), d_log_sd, d_lower])

    peak = density(np.zeros((1, size)))[0][0]
    start = np.zeros(2 * size + below[0].size)
    while (first := loss(start))[0] > 10 + size and start[size] > -10:
        start[size : 2 * size] -= 0.5  # the Laplace fit reaches where the density is negligible
    stopping = {"maxiter": options.max_steps or MAX_STEPS, "gtol": GRADIENT_TOLERANCE, "ftol": 0}
    result = minimize(
        lambda x: first if np.array_equal(x, start) else loss(x),
        start,
        jac=True,
        method="L-BFGS-B",
        options=stopping,
    )
    converged = result.fun < 1e10 and np.abs(result.jac).max() <= GRADIENT_TOLERANCE
    return unpack(result.x), {"converged": bool(converged), "steps": int(result.nit)}


def _fixed_draws(size: int, joint: int, cheap: bool, rng: np.random.Generator) -> Array:
    pairs = max(128 if cheap else 32, int(1.25 * joint))
    half = rng.standard_normal((pairs, size))
    half[:, :joint] = np.linalg.qr(half[:, :joint])[0]
    half /= np.sqrt((half**2).mean(axis=0))
    return np.vstack([half, -half])


def sample_advi(
    density: Target, options: Options, rng: np.random.Generator
) -> tuple[Array, dict[str, Any]]:
    """Draws, and diagnostics with the Pareto k of the posterior's ratios to the approximation."""
    from arviz_stats.base import array_stats

    q, diagnostics = fit_advi(density, options, rng)
    noise = rng.standard_normal((max(options.count, CHECK_DRAWS), q.mean.size))
    points = q.points(noise)
    checked = slice(None if density.is_cheap else CHECK_DRAWS)
    log_ratios = density(points[checked])[0] + 0.5 * (noise[checked] ** 2).sum(axis=1)
    log_ratios = np.maximum(log_ratios - log_ratios.max(), -700)
    # psislw negates its input, which is meant to be a log likelihood.
    pareto_k, ratios = float(array_stats.psislw(-log_ratios)[1]), np.exp(log_ratios)
    efficiency = float(ratios.mean() ** 2 / (ratios**2).mean())
    return points[: options.count], {**diagnostics, "pareto_k": pareto_k, "efficiency": efficiency}
