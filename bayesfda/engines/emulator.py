"""A cheap stand-in for a log posterior in a few dimensions whose every value costs a factorisation.

It is a Gaussian's log density plus Matern radial basis functions through exact values. Each round
draws from it, measures its error at those draws, and adds them as centres. Flatter draws, from a
power of it, keep it looking further out.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar

import numba
import numpy as np
from scipy.spatial.distance import cdist

from bayesfda.arrays import Array
from bayesfda.engines.nuts import sample_density
from bayesfda.engines.options import Options
from bayesfda.families.special import FAST_MATH, exp
from bayesfda.fields.algebra import Dense
from bayesfda.native import LOGP_SIGNATURE, Packet, matrix, vector

TOLERANCE = 0.08  # the sd of its error in the log density, over the posterior
MAX_CENTRES = 1500
FLATTER = 0.35
LENGTHS = (1.5, 2.5, 4.0, 7.0, 12.0)
CENTRES, WEIGHTS, SETTINGS = range(3)


class Emulator:
    """Its argument is z, where h = centre + root z."""

    tune: ClassVar[int] = 300
    target_accept: ClassVar[float] = 0.9
    is_cheap = True

    def __init__(self, centre: Array, root: Array, h: Array, values: Array) -> None:
        self.centre, self.root = centre, root
        self.size = self.hyper_size = self.joint_size = centre.size
        z = np.linalg.solve(root, (h - centre).T).T
        # How far down matters grows with the dimension. Beyond it, a value is only known to be low.
        bulk = 4.0 + self.size
        depth = values.max() - values
        depth = np.where(
            depth > bulk, bulk + bulk * np.log1p(np.minimum(np.abs(depth / bulk - 1), 50)), depth
        )
        noise = 0.01 + 0.02 * np.maximum(depth - 0.7 * bulk, 0) ** 2
        residuals, distances = 0.5 * (z**2).sum(axis=1) - depth, cdist(z, z)
        level = np.average(residuals, weights=1 / (0.1 + noise))

        def fitted(length: float) -> tuple[float, float, Array]:
            r, variance = distances / length, length**4
            factor = Dense(variance * (1 + r + r * r / 3) * np.exp(-r) + np.diag(noise**2))
            weights = factor.solve(residuals - level)
            return factor.log_det + weights @ (residuals - level), length, variance * weights

        _, length, weights = min(map(fitted, LENGTHS), key=lambda found: found[0])
        self.packet = Packet(3)
        self.table, self.settings = self.packet.table, np.array([length, 1.0])
        self.packet.put(CENTRES, z.T)
        self.packet.put(WEIGHTS, weights)
        self.packet.put(SETTINGS, self.settings)

    @property
    def c_function(self) -> Any:
        return _c_function()

    def __call__(self, points: Array) -> tuple[Array, Array]:
        gradients = np.empty(points.shape)
        pairs = zip(np.ascontiguousarray(points), gradients, strict=True)
        return np.array([_density(self.table, *pair) for pair in pairs]), gradients

    def hyperparameters(self, points: Array) -> Array:
        return self.centre + points @ self.root.T

    def draw(self, power: float, rng: np.random.Generator) -> Array:
        self.settings[1] = power
        points = sample_density(self, Options(draws=250, tune=150, target_accept=0.85), rng)[0]
        self.settings[1] = 1.0
        return rng.permutation(points)

    def error(self, points: Array, values: Array) -> float:
        """The sd of its error, given the exact `values` at some of its own draws."""
        errors = np.maximum(values - self(points)[0], -1e6)
        return float(np.clip(errors - np.median(errors), -3, 3).std())


def emulate(
    exact: Callable[[Array], Array], centre: Array, root: Array, rng: np.random.Generator,
    first: int = 5,
) -> Emulator:  # fmt: skip
    """`exact` takes rows of points. It is `first` asked at twice that many for each dimension."""
    size = centre.size
    batch = first * (size + 1)
    directions = rng.standard_normal((batch, size)) * rng.uniform(0.8, 2, (batch, 1))
    h = centre + np.vstack([np.zeros(size), directions, -directions]) @ root.T
    values, passes = exact(h), 0
    while True:
        emulator = Emulator(centre, root, h, np.maximum(values, values.max() - 1e6))
        if passes >= 2 or len(h) > MAX_CENTRES:
            return emulator
        inner, outer = emulator.draw(1.0, rng), emulator.draw(FLATTER, rng)
        batch = max(batch, len(h) // 10)
        new = emulator.hyperparameters(np.vstack([inner[:batch], outer[:batch]]))
        h, values = np.vstack([h, new]), np.append(values, exact(new))
        # It must pass twice running, or once with room to spare.
        error = emulator.error(inner[:batch], values[-2 * batch : -batch])
        passes = passes + 1 + (error <= TOLERANCE / 2) if error <= TOLERANCE else 0
        centre = emulator.hyperparameters(inner.mean(axis=0))
        root = root @ np.linalg.cholesky(0.8 * np.atleast_2d(np.cov(inner.T)) + 0.2 * np.eye(size))


@numba.njit(cache=True, nogil=True, error_model="numpy", fastmath=FAST_MATH)
def _density(table: Array, z: Array, gradient: Array) -> float:
    centres, weights = matrix(table, CENTRES), vector(table, WEIGHTS)
    length, power = vector(table, SETTINGS)[:2]
    work, value = np.zeros(len(weights)), 0.0
    for j in range(len(z)):
        for i in range(len(work)):
            work[i] += (z[j] - centres[j, i]) ** 2
    for i in range(len(work)):
        r = np.sqrt(work[i]) / length
        decay = weights[i] * exp(-r)
        value += decay * (1 + r + r * r / 3)
        work[i] = -decay * (1 + r) / (3 * length**2)
    for j in range(len(z)):
        slope = -z[j]
        for i in range(len(work)):
            slope += work[i] * (z[j] - centres[j, i])
        gradient[j] = power * slope
        value -= 0.5 * z[j] ** 2
    return power * value


def _entry(size: int, x: Any, gradient: Any, logp: Any, data: Any) -> int:
    table = numba.carray(data, (3, 3), np.int64)
    logp[0] = _density(table, numba.carray(x, size), numba.carray(gradient, size))
    return 0


@cache
def _c_function() -> Any:
    return numba.cfunc(LOGP_SIGNATURE, cache=True)(_entry)
