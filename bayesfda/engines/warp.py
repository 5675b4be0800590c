"""Coordinates in which each hyperparameter is close to standard normal.

The posterior of a log tau is often a long plateau that ends in a wall. NUTS then needs small steps,
and no Gaussian fits it. So each hyperparameter is written as an increasing cubic spline of a new
coordinate, with control points at the quantiles of its approximate marginal.
"""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.special import log_ndtr

from bayesfda.arrays import Array
from bayesfda.engines import kernels
from bayesfda.engines.mode import REACH, Mode

DROP = 16.0  # a profile ends where the log posterior has fallen this far
MAX_BEND = 0.35  # the largest change in log slope from one control point to the next
MIDDLE = 10
SCORES = kernels.WARP_STEP * np.arange(-MIDDLE, MIDDLE + 1)


@dataclass(frozen=True, eq=False)
class Warp:
    control: Array  # (hyperparameters, scores)

    @classmethod
    def fit(cls, mode: Mode) -> "Warp":
        size = mode.hyperparameters.size
        return cls(
            np.reshape([_quantiles(*_profile(mode, i)) for i in range(size)], (size, SCORES.size))
        )

    def __call__(self, points: Array) -> Array:
        """The hyperparameters, from the leading columns of `points`."""
        result = points[:, : len(self.control)].copy()
        kernels.warp_all(self.control, result)
        return result


def _profile(mode: Mode, axis: int) -> tuple[Array, Array]:
    """Values of one hyperparameter, and the log posterior with the others kept near their best."""
    centre, covariance = mode.hyperparameters, mode.covariance
    peak, sd = mode.log_posterior(centre)[0], np.sqrt(covariance[axis, axis])
    # A Newton step in the other hyperparameters, with their curvature at the mode.
    newton = covariance - np.outer(covariance[axis], covariance[axis]) / sd**2
    found = [(centre[axis], 0.0)]
    for sign in (-1, 1):
        point, level, step = centre, 0.0, sign * 0.5 * sd
        drift = covariance[axis] / sd**2
        while level > -DROP and abs(point[axis] - centre[axis]) < 2 * REACH and len(found) < 200:
            trial = point + step * drift
            value, gradient = mode.log_posterior(trial)
            correction = newton @ gradient
            correction /= max(1.0, np.abs(correction).max())
            if (
                gradient @ correction > 0.1
                and (better := mode.log_posterior(trial + correction)[0]) > value
            ):
                trial, value = trial + correction, better
            fall = abs(level - (value - peak))
            if fall > 6 and abs(step) > 0.02 * sd:
                step /= 3
                continue
            drift, point, level = (trial - point) / step, trial, value - peak
            found.append((point[axis], max(level, -2 * DROP)))
            step *= 1.5 if fall < 1 and abs(step) < 0.8 else 1
    values, levels = np.array(sorted(found)).T
    # A valley between two modes is filled in: jumping it would bend the spline sharply.
    return values, np.minimum(
        np.maximum.accumulate(levels), np.maximum.accumulate(levels[::-1])[::-1]
    )


def _quantiles(values: Array, levels: Array) -> Array:
    """The quantiles, at the normal SCORES, of the density whose logarithm is `levels`."""
    edges = np.interp(np.linspace(0, values.size - 1, 601), np.arange(values.size), values)
    masses = np.exp(PchipInterpolator(values, levels)((edges[1:] + edges[:-1]) / 2)) * np.diff(
        edges
    )
    below, above = np.cumsum(masses)[:-1], np.cumsum(masses[::-1])[-2::-1]
    quantiles = np.interp(log_ndtr(SCORES) - log_ndtr(-SCORES), np.log(below / above), edges[1:-1])
    # Limiting how fast the slope changes also keeps it positive where the profile ends early.
    log_rises = np.log(np.maximum(np.diff(quantiles), 1e-300))
    distance = np.abs(np.subtract.outer(*[np.arange(log_rises.size)] * 2))
    floor = (log_rises - MAX_BEND * distance).max(axis=1)
    rises = np.append(0, np.cumsum(np.exp(floor)))
    return quantiles[MIDDLE] + rises - rises[MIDDLE]
