"""A posterior whose parameters fall into parts, each with one smoothing parameter at most.

Each part is rotated so that the likelihood's curvature h and its penalty p are both diagonal. A
coordinate is then (g + z sqrt(d)) / d with d = h + p / tau**2, so that z is close to standard
normal whatever tau is. This is only a change of variables, and it needs no factorisation.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, NamedTuple

import numba
import numpy as np
from numba import types
from scipy.linalg import eigh
from scipy.optimize import minimize

from bayesfda.arrays import Array
from bayesfda.native import (
    LOGP_SIGNATURE,
    Packet,
    call_address,
    helper,
    integers,
    kernel,
    matrix,
    vector,
)

MAX_MIXED = 300  # coordinates for which a dense decorrelation pays
LIKELIHOOD, PARTS, MAPS, COORDINATES, SCALES, MIXING, CENTRE, SLOTS = range(8)
_VECTOR = types.float64[::1]
_LIKELIHOOD_SIGNATURE = types.void(types.int64, _VECTOR, _VECTOR)


@dataclass(frozen=True, eq=False)
class Likelihood:
    """``entry(address of the packet's table, theta, out)`` is compiled by numba.

    It fills `out` with the gradient, and then the value. It includes any prior that has no tau.
    """

    entry: Callable[[int, Array, Array], None]
    packet: Packet

    @property
    def addresses(self) -> tuple[int, int]:
        return _compiled(self.entry).address, self.packet.table.ctypes.data

    def __call__(self, points: Array) -> tuple[Array, Array]:
        out = np.zeros((len(points), points.shape[1] + 1))
        _evaluate(*self.addresses, np.ascontiguousarray(points), out)
        return out[:, -1], out[:, :-1]


class Smoothness(NamedTuple):
    """The prior exp(-((theta - centre)' penalty (theta - centre) + floor) / 2 tau**2) / tau**rank.

    log tau is normal, about log `median`.
    """

    penalty: Array
    centre: Array
    floor: float
    rank: int
    median: float
    log_sd: float


class Part(NamedTuple):
    size: int
    smoothness: Smoothness | None = None


class Whitened:
    """The log posterior of x: the log taus, and then z. At x = 0 they are `log_taus` and `theta`.

    `steps` are small changes in theta, for its curvature.
    """

    tune: ClassVar[int] = 250
    target_accept: ClassVar[float] = 0.85
    is_cheap: bool = False

    def __init__(
        self, likelihood: Likelihood, parts: list[Part], theta: Array, log_taus: Array, steps: Array
    ) -> None:
        self.likelihood, self.hyper_size = likelihood, log_taus.size
        self.size = self.joint_size = log_taus.size + theta.size
        gradients = likelihood(np.vstack([theta, theta + np.diag(steps)]))[1]
        hessian = (gradients[0] - gradients[1:]) / steps[:, None]
        self.coordinates = np.zeros((4, theta.size))  # the offset, h, p and g
        self.centre, self.log_volume = np.zeros(self.size), 0.0
        scales: list[tuple[float, ...]] = []
        layout, maps, start = [], [], 0
        for size, smoothness in parts:
            span, start = slice(start, start + size), start + size
            lam = np.exp(-2 * log_taus[len(scales)]) if smoothness else 0.0
            penalty = lam * smoothness.penalty if smoothness else np.zeros((size, size))
            curvature = _positive(hessian[span, span])
            share, V = eigh(penalty, curvature + penalty, check_finite=False)
            offset, h, p, g = self.coordinates[:, span]
            offset[:] = smoothness.centre if smoothness else theta[span]
            h[:], p[:] = np.maximum(1 - share, 1e-12), np.maximum(share, 0) / (lam or 1)
            u = V.T @ (curvature + penalty) @ (theta[span] - offset)
            g[:] = h * u + V.T @ gradients[0, span]
            self.centre[self.hyper_size :][span] = u - g
            layout.append((size, len(scales) if smoothness else -1))
            maps.append(V.ravel())
            if smoothness:
                sd = (0.5 * h @ h + smoothness.log_sd**-2) ** -0.5
                prior = np.log(smoothness.median), smoothness.log_sd**-2
                scales.append(
                    (log_taus[len(scales)], sd, *prior, smoothness.floor, smoothness.rank)
                )
        self.packet = packet = Packet(SLOTS)
        self.table = packet.table
        packet.put(LIKELIHOOD, likelihood.addresses, np.int64)
        packet.put(PARTS, layout, np.int64)
        packet.put(MAPS, np.concatenate(maps))
        packet.put(COORDINATES, self.coordinates)
        packet.put(SCALES, np.reshape(scales, (-1, 6)))
        packet.put(MIXING, np.zeros((0, 0)))
        packet.put(CENTRE, self.centre)

    @property
    def c_function(self) -> Any:
        return _c_function()

    def __call__(self, points: Array) -> tuple[Array, Array]:
        gradients = np.empty(points.shape)
        return _densities(self.table, np.ascontiguousarray(points), gradients), gradients

    def parameters(self, points: Array) -> tuple[Array, Array]:
        """The log taus and theta, for each row."""
        result = np.empty(points.shape)
        _parameters(self.table, np.ascontiguousarray(points), result)
        return result[:, : self.hyper_size], result[:, self.hyper_size :]

    def move_to_mode(self, tolerance: float = 0.03, steps: int = 60) -> float:
        """Put x = 0 at the mode, or `steps` nearer. Returns what the log density gains."""
        first = self(np.zeros((1, self.size)))[0][0]

        def loss(x: Array) -> tuple[float, Array]:
            logp, gradient = self(x[None])
            return (first - logp[0], -gradient[0]) if np.isfinite(logp[0]) else (1e10, 0 * x)

        stopping = {"maxiter": steps, "gtol": tolerance, "ftol": 0}
        found = minimize(loss, np.zeros(self.size), jac=True, method="L-BFGS-B", options=stopping)
        self.centre += found.x
        return -float(found.fun)

    def decorrelate(self) -> None:
        """Remove the correlations between the parts, as they are at the mode."""
        if self.size > MAX_MIXED:
            return
        steps = 0.05 * np.eye(self.size)
        hessian = (self(-steps)[1] - self(steps)[1]) / 0.1
        eigenvalues, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
        self.packet.put(MIXING, (vectors / np.sqrt(np.maximum(eigenvalues, 0.1))) @ vectors.T)

    def edf(self) -> float:
        """The degrees of freedom that theta spends at x = 0."""
        lam = np.append(np.exp(-2 * self.parameters(np.zeros((1, self.size)))[0][0]), 0.0)
        sizes, scales = integers(self.table, PARTS).reshape(-1, 2).T
        _, h, p, _ = self.coordinates
        return float((h / (h + np.repeat(lam[scales], sizes) * p)).sum())


def _positive(hessian: Array) -> Array:
    """With each direction of negative curvature turned over."""
    size = np.sqrt(np.abs(np.diag(hessian))) + 1e-8
    sizes = np.outer(size, size)
    eigenvalues, vectors = np.linalg.eigh((hessian + hessian.T) / (2 * sizes))
    return (vectors * np.maximum(np.abs(eigenvalues), 1e-8)) @ vectors.T * sizes


@cache
def _compiled(entry: Callable[..., None]) -> Any:
    return numba.cfunc(_LIKELIHOOD_SIGNATURE, cache=True)(entry)


@kernel
def _evaluate(address: int, table: int, points: Array, out: Array) -> None:
    for s in range(len(points)):
        call_address(address, (table, points[s], out[s]))


@helper
def _forward(table: Array, x: Array, values: Array) -> tuple[Array, Array, Array]:
    """Fill `values` with the log taus and theta. Returns the mixed x, and each u and 1 / d."""
    mixing, scales, maps = matrix(table, MIXING), matrix(table, SCALES), vector(table, MAPS)
    coordinates, parts, count = matrix(table, COORDINATES), integers(table, PARTS), len(scales)
    z = vector(table, CENTRE).copy()
    for i in range(len(x)):
        if not len(mixing):
            z[i] += x[i]
        for j in range(len(mixing)):
            z[j] += x[i] * mixing[i, j]
    for k in range(count):
        values[k] = scales[k, 0] + scales[k, 1] * z[k]
    u, variance, start, used = np.empty(len(x) - count), np.empty(len(x) - count), 0, 0
    for part in range(len(parts) // 2):
        size, k = parts[2 * part], parts[2 * part + 1]
        lam = np.exp(-2 * values[k]) if k >= 0 else 0.0
        for j in range(start, start + size):
            variance[j] = 1 / (coordinates[1, j] + lam * coordinates[2, j])
            u[j] = coordinates[3, j] * variance[j] + z[count + j] * np.sqrt(variance[j])
        own = u[start : start + size]
        for i in range(size):
            row, total = maps[used + i * size :], coordinates[0, start + i]
            for j in range(size):
                total += row[j] * own[j]
            values[count + start + i] = total
        start, used = start + size, used + size * size
    return z, u, variance


@kernel
def _density(table: Array, x: Array, gradient: Array) -> float:
    mixing, scales, maps = matrix(table, MIXING), matrix(table, SCALES), vector(table, MAPS)
    rough, parts, count = matrix(table, COORDINATES)[2], integers(table, PARTS), len(scales)
    values, out, d_z = np.empty(len(x)), np.zeros(len(x) - count + 1), np.zeros(len(x))
    z, u, variance = _forward(table, x, values)
    addresses = integers(table, LIKELIHOOD)
    call_address(addresses[0], (addresses[1], values[count:], out))
    logp, start, used = out[-1], 0, 0
    for part in range(len(parts) // 2):
        size, k = parts[2 * part], parts[2 * part + 1]
        lam, d_u = np.exp(-2 * values[k]) if k >= 0 else 0.0, d_z[count + start :]
        for i in range(size):
            row, slope = maps[used + i * size :], out[start + i]
            for j in range(size):
                d_u[j] += slope * row[j]
        d_lam, volume = 0.0, 1.0
        for j in range(start, start + size):
            sd, slope = np.sqrt(variance[j]), d_z[count + j] - lam * rough[j] * u[j]
            logp -= 0.5 * lam * rough[j] * u[j] ** 2
            volume *= sd
            if not 1e-100 < volume < 1e100:
                logp, volume = logp + np.log(volume), 1.0
            moved = slope * (u[j] - 0.5 * z[count + j] * sd) + 0.5
            d_lam -= rough[j] * (0.5 * u[j] ** 2 + variance[j] * moved)
            d_z[count + j] = slope * sd
        logp += np.log(volume)
        if k >= 0:
            _, sd, mean, precision, floor, rank = scales[k]
            pull = precision * (mean - values[k])
            logp += 0.5 * pull * (values[k] - mean) - 0.5 * lam * floor - rank * values[k]
            d_z[k] = sd * (pull + lam * (floor - 2 * d_lam) - rank)
        start, used = start + size, used + size * size
    check = logp
    for i in range(len(x)):
        total = 0.0 if len(mixing) else d_z[i]
        for j in range(len(mixing)):
            total += mixing[i, j] * d_z[j]
        gradient[i] = total
        check += total
    return logp if np.isfinite(check) else -np.inf


@kernel
def _densities(table: Array, points: Array, gradients: Array) -> Array:
    logp = np.empty(len(points))
    for s in range(len(points)):
        logp[s] = _density(table, points[s], gradients[s])
    return logp


@kernel
def _parameters(table: Array, points: Array, values: Array) -> None:
    for s in range(len(points)):
        _forward(table, points[s], values[s])


def _entry(size: int, x: Any, gradient: Any, logp: Any, data: Any) -> int:
    table = numba.carray(data, (SLOTS, 3), np.int64)
    logp[0] = _density(table, numba.carray(x, size), numba.carray(gradient, size))
    return 0 if logp[0] > -np.inf else 1


@cache
def _c_function() -> Any:
    return numba.cfunc(LOGP_SIGNATURE, cache=True)(_entry)
