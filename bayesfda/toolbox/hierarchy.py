"""The model of `smooth` with every variance sampled, for curves that say little about them.

There the mean's smoothness and the covariance of the unpenalised functions are as uncertain as the
noise, and trade off with it. The curves and their mean are integrated out.

The parameters are the logarithms of sigma, of the mean's tau, of the curves' tau and of sds s, and
then the inverse sinh of what lies below the diagonal of a unit triangle T. The unpenalised
functions' covariance has the root T diag(s). All are in the Smoother's `unit`.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numba
import numpy as np

from bayesfda.arrays import Array
from bayesfda.bases import Basis
from bayesfda.components.roughness import (
    NOISE_SCALE,
    WIDE,
    Smoother,
    fit_smoother,
    resized,
    tau_unit,
)
from bayesfda.components.whitening import Likelihood, Part, Whitened
from bayesfda.data.curves import Curves
from bayesfda.engines.options import Options
from bayesfda.fit import Run
from bayesfda.native import Packet, helper, integers, kernel, matrix, pointer, vector
from bayesfda.stored import Stored
from bayesfda.toolbox.sampling import normal_draws, sample

MOST_FUNCTIONS = 40  # the density's cost goes as their cube
NOISE_FLOOR = 1e-8  # a variance
FIRST_NOISES = (0.3, 0.03)  # sds at which the search starts: there may be a mode near each
TABLE, VALUES, STARTS, SHAPE, SLOTS = range(5)


@dataclass(frozen=True, eq=False)
class Hierarchy(Stored):
    """Draws of the parameters, and of the mean's coefficients."""

    parameters: Array
    means: Array

    def coefficients(self, fit: Smoother, curves: Curves, seed: int, rows: slice) -> Array:
        """Draws for some rows of the curves, less the level: (rows, draws, size)."""
        (noise, root), size = _spreads(fit, self.parameters), fit.basis.size
        normals = normal_draws(seed, rows, (len(noise), size + int(curves.counts.max())))
        result = self.means + np.matvec(root, normals[..., :size])
        for drawn, own, (B, y) in zip(result, normals, _readings(fit, curves[rows]), strict=True):
            # Matheron's rule: correct a draw from the prior by what it leaves of the readings.
            left, seen = y - drawn @ B.T - noise[:, None] * own[:, size : size + y.size], B @ root
            pull = np.linalg.solve(_covariance(seen, noise), left[..., None])
            drawn += (root @ (seen.mT @ pull))[..., 0]
        return fit.unit * result


def sample_hierarchy(
    first: Smoother, curves: Curves, bases: list[Basis], options: Options, rng: np.random.Generator
) -> tuple[Smoother, Hierarchy, Run]:
    """On the best of `bases`, at the size of the `first` fit. The Run lacks its checks."""
    fits = (fit_smoother(curves, resized(b, first.basis), first.profile) for b in bases)
    modes = (_at_mode(fit, curves, noise) for fit in fits for noise in FIRST_NOISES)
    _, density, fit = max(modes, key=lambda found: found[0])
    points, run = sample(density, options, rng)
    parameters = density.parameters(points)[1]
    (noise, root), shape = _spreads(fit, parameters), _shape(fit)
    prior = np.exp(2 * parameters[:, 1:2]) * shape + WIDE * (shape == 0)
    information, score = np.eye(shape.size) / prior[..., None], np.zeros(prior.shape)
    for B, y in _readings(fit, curves):
        weighted = np.linalg.inv(_covariance(B @ root, noise)) @ B
        information += B.T @ weighted
        score += y @ weighted
    score += np.matvec(np.linalg.cholesky(information), rng.standard_normal(score.shape))
    run.scalars.update(tau=fit.unit * np.exp(parameters[:, 2]), sigma=fit.unit * noise)
    return fit, Hierarchy(parameters, np.linalg.solve(information, score[..., None])[..., 0]), run


def likelihood(fit: Smoother, curves: Curves) -> Likelihood:
    """With half-Cauchy priors on the sds, and standard normal ones on the rest."""
    tables, values = zip(*_readings(fit, curves), strict=True)
    packet = Packet(SLOTS)
    packet.put(TABLE, np.vstack(tables))
    packet.put(VALUES, np.concatenate(values))
    packet.put(STARTS, np.append(0, np.cumsum(curves.counts)), np.int64)
    packet.put(SHAPE, _shape(fit))
    return Likelihood(_entry, packet)


def _at_mode(fit: Smoother, curves: Curves, noise: float) -> tuple[float, Whitened, Smoother]:
    """Laplace's approximation to the log evidence, and the density centred on its mode."""
    free, target = int((fit.basis.roughness == 0).sum()), likelihood(fit, curves)
    start = np.log([noise, 1.0, *[0.15 / noise] * (1 + free), *[1.0] * (free * (free - 1) // 2)])
    parts, steps = [Part(start.size)], np.full(start.size, 1e-3)
    density = Whitened(target, parts, start, np.zeros(0), steps)
    density.move_to_mode(steps=200)
    mode = density.parameters(np.zeros((1, start.size)))[1][0]
    values, slopes = target(np.vstack([mode, mode + np.diag(steps)]))
    volume = -0.5 * np.linalg.slogdet((slopes[0] - slopes[1:]) / steps)[1]
    evidence = values[0] + volume + free * 0.5 * np.log(8 / np.pi)  # the priors' constants
    return evidence, Whitened(target, parts, mode, np.zeros(0), steps), fit


def _shape(fit: Smoother) -> Array:
    """The coefficients' variances for a tau of 1."""
    roughness = fit.basis.roughness
    return 1 / np.where(roughness > 0, roughness * tau_unit(fit.basis), np.inf)


def _spreads(fit: Smoother, parameters: Array) -> tuple[Array, Array]:
    """In each draw, sigma and a root of the covariance of a curve's coefficients."""
    shape = _shape(fit)
    free = int((shape == 0).sum())
    sds = np.exp(parameters[:, 2:3]) * np.sqrt(shape)
    sds[:, :free] = np.exp(parameters[:, 3 : 3 + free])
    triangle = np.tile(np.eye(shape.size), (len(sds), 1, 1))
    triangle[:, *np.tril_indices(free, -1)] = np.sinh(parameters[:, 3 + free :])
    return np.sqrt(np.exp(2 * parameters[:, 0]) + NOISE_FLOOR), triangle * sds[:, None]


def _readings(fit: Smoother, curves: Curves) -> Iterator[tuple[Array, Array]]:
    """Each curve's basis functions and values, scaled so that its noise is constant."""
    _, columns, values = curves.observations()
    t, ends = curves.grid[columns], np.cumsum(curves.counts)[:-1]
    weights = fit.profile(t) ** -0.5 if fit.profile else np.ones(t.size)
    table, values = weights[:, None] * fit.basis(t), weights * (values - fit.level) / fit.unit
    return zip(np.split(table, ends), np.split(values, ends), strict=True)


def _covariance(root: Array, noise: Array) -> Array:
    return root @ root.mT + noise[:, None, None] ** 2 * np.eye(root.shape[1])


@helper
def _invert(square: Array) -> float:
    """In place, by Gauss-Jordan steps. Returns the log determinant."""
    log_det = 0.0
    for j in range(len(square)):
        pivot = square[j, j]
        log_det += np.log(pivot)
        square[j, j] = 1.0
        for k in range(len(square)):
            square[j, k] /= pivot
        for i in range(len(square)):
            if i != j:
                times, square[i, j] = square[i, j], 0.0
                for k in range(len(square)):
                    square[i, k] -= times * square[j, k]
    return log_det


@helper
def _dot(left: Array, i: int, right: Array, j: int) -> float:
    total = 0.0
    for k in range(left.shape[1]):
        total += left[i, k] * right[j, k]
    return total


@kernel
def _log_posterior(table: Array, theta: Array, out: Array) -> None:
    B, y, shape = matrix(table, TABLE), vector(table, VALUES), vector(table, SHAPE)
    starts, sds, size = integers(table, STARTS), np.exp(theta), len(shape)
    free, root = int((shape == 0).sum()), np.diag(sds[2] * np.sqrt(shape))
    for i in range(free):
        root[i, i] = sds[3 + i]
        for j in range(i):
            root[i, j] = np.sinh(theta[3 + free + i * (i - 1) // 2 + j]) * sds[3 + j]
    A, prior = B @ root, sds[1] ** 2 * shape + WIDE * (shape == 0)

    # V is the covariance of a curve's readings about the mean, W is V^-1 B, and r is V^-1 y.
    inverses = np.empty((len(y), np.diff(starts).max()))
    W, r, log_det = np.zeros(B.shape), np.zeros(len(y)), np.log(prior).sum()
    for curve in range(len(starts) - 1):
        first, count = starts[curve], starts[curve + 1] - starts[curve]
        V = inverses[first : first + count, :count]
        for i in range(count):
            for j in range(i + 1):
                V[i, j] = V[j, i] = _dot(A, first + i, A, first + j)
            V[i, i] += sds[0] ** 2 + NOISE_FLOOR
        log_det += _invert(V)
        for i in range(count):
            for j in range(count):
                r[first + i] += V[i, j] * y[first + j]
                for k in range(size):
                    W[first + i, k] += V[i, j] * B[first + j, k]
    M = B.T @ W + np.diag(1 / prior)  # the mean's precision, and then its covariance
    log_det += _invert(M)
    mean = M @ (r @ B)
    r -= W @ mean
    out[-1] = -0.5 * (log_det + r @ (y - B @ mean) + (mean**2 / prior).sum())

    # Twice the slope in V is Q = r r' - V^-1 + W M W'.
    spread, QA, trace = W @ M, np.zeros(B.shape), 0.0
    for curve in range(len(starts) - 1):
        first, last = starts[curve], starts[curve + 1]
        for i in range(first, last):
            for j in range(first, last):
                Q = r[i] * r[j] - inverses[i, j - first] + _dot(spread, i, W, j)
                trace += Q * (i == j)
                for k in range(size):
                    QA[i, k] += Q * A[j, k]
    d_root = B.T @ QA
    out[0] = sds[0] ** 2 * trace
    out[1] = ((mean**2 + np.diag(M)) / prior - 1)[free:].sum()
    out[2] = (np.diag(d_root) * np.diag(root))[free:].sum()
    for i in range(free):
        out[3 + i] = (d_root[:, i] * root[:, i]).sum()
        for j in range(i):
            k = 3 + free + i * (i - 1) // 2 + j
            out[k] = d_root[i, j] * sds[3 + j] * np.cosh(theta[k]) - theta[k]
            out[-1] -= theta[k] ** 2 / 2
    for k in range(3 + free):
        ratio = (sds[k] / (1.0 if k else NOISE_SCALE)) ** 2
        out[k] += (1 - ratio) / (1 + ratio)
        out[-1] += theta[k] - np.log1p(ratio)


def _entry(address: int, theta: Array, out: Array) -> None:
    _log_posterior(numba.carray(pointer(address), (SLOTS, 3), np.int64), theta, out)
