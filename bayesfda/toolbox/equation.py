"""The likelihood of a linear differential equation, with the curves themselves integrated out.

A curve is a spline with coefficients c. Its starting state, and the equation's two sides averaged
against cubic splines (Galerkin's method), make a square system T c = u. T is linear in the
equation's coefficients and u is normal, so the readings are normal too. Nothing is differentiated
but the basis.
"""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesfda.arrays import Array
from bayesfda.bases import Basis, BasisKind
from bayesfda.components.projection import project
from bayesfda.data.curves import Curves
from bayesfda.runtime import chunks
from bayesfda.stored import Stored

NODES = 8  # of quadrature, between two knots
NOISE_FLOOR = 1e-10  # a variance, in standard units
BATCH_VALUES = 1_000_000


@dataclass(frozen=True, eq=False)
class Equation(Stored):
    """An equation in standard units: y less `level` over `unit`, and t times `rate`.

    Its parameters are, in order: each coefficient's weights on `shapes`, those of the forcing, the
    starting state's mean, its Cholesky factor (with a log diagonal), and the logs of the
    disturbance's and the noise's sds.
    """

    order: int
    size: int  # of the curves' basis
    shapes: Basis
    coefficient_size: int  # how many of `shapes` a coefficient uses: 1 if it is constant
    forcing_size: int
    rate: float
    level: float
    unit: float

    @property
    def operator_size(self) -> int:
        return self.order * self.coefficient_size

    @property
    def linear_size(self) -> int:
        return self.operator_size + self.forcing_size

    @property
    def parameter_count(self) -> int:
        return self.linear_size + self.order * (self.order + 3) // 2 + 2

    @cached_property
    def basis(self) -> Basis:
        return self._splines(self.order + 3, self.size)

    def _splines(self, degree: int, size: int) -> Basis:
        return Basis.build(
            "t", self.shapes.low, self.shapes.high, BasisKind(degree=degree), (size,)
        )

    @cached_property
    def _system(self) -> tuple[Array, Array, Array]:
        """T with no coefficients, its slope in each of them, and the slopes of u's mean."""
        order, low, high = self.order, self.shapes.low, self.shapes.high
        tests, segments = self._splines(3, self.size - order), self.size - order - 3
        nodes, weights = np.polynomial.legendre.leggauss(NODES)
        t = low + (high - low) * (np.arange(segments)[:, None] + (nodes + 1) / 2).ravel() / segments
        averages = np.linalg.solve(np.linalg.cholesky(tests.inner_products), tests(t).T)
        averages *= np.tile(weights, segments) / (2 * segments)
        averages = np.vstack([np.zeros((order, t.size)), averages])
        derivatives = [self.basis(np.append(low, t), j) / self.rate**j for j in range(order + 1)]
        fixed = averages @ derivatives[order][1:]
        fixed[:order] = [values[0] for values in derivatives[:order]]
        shapes = self.shapes(t).T
        weighted = averages * shapes[: self.coefficient_size, None]
        slopes = np.concatenate([weighted @ values[1:] for values in derivatives[:order]])
        pushes = np.zeros((self.parameter_count, self.size))
        pushes[self.operator_size : self.linear_size] = shapes[: self.forcing_size] @ averages.T
        pushes[self.linear_size : self.linear_size + order, :order] = np.eye(order)
        # Taking off the level adds a forcing. A fitted forcing takes in what it can of that.
        moved = slice(self.forcing_size, self.coefficient_size)
        pushes[moved] = -self.level / self.unit * shapes[moved] @ averages.T
        return fixed, slopes, pushes

    def operator(self, theta: Array) -> Array:
        """T, for one vector of parameters or a stack."""
        fixed, slopes, _ = self._system
        return fixed + np.tensordot(theta[..., : self.operator_size], slopes, 1)

    def moments(self, theta: Array) -> tuple[Array, Array, Array, Array]:
        """The mean and a root of the covariance of c, then the slopes of each in `theta`."""
        order, (_, slopes, pushes) = self.order, self._system
        rows, columns = np.tril_indices(order)
        own = self.linear_size + order + np.arange(rows.size)
        entries = np.where(rows == columns, np.exp(theta[own] * (rows == columns)), theta[own])
        rest, disturbance = np.arange(order, self.size), np.exp(theta[-2])
        spread, d_spread = np.zeros((self.size,) * 2), np.zeros((theta.size, self.size, self.size))
        spread[rows, columns], spread[rest, rest] = entries, disturbance
        d_spread[own, rows, columns] = np.where(rows == columns, entries, 1)
        d_spread[-2, rest, rest] = disturbance
        inverse = np.linalg.inv(self.operator(theta))
        mean, root, d_pushes = inverse @ (theta @ pushes), inverse @ spread, pushes.copy()
        d_pushes[: len(slopes)] -= slopes @ mean
        d_spread[: len(slopes)] -= slopes @ root
        return mean, root, d_pushes @ inverse.T, inverse @ d_spread

    def disturbed(self, theta: Array) -> float:
        """The disturbance's share of the variance over curves and t."""
        (mean, root, _, _), inner = self.moments(theta), self.basis.inner_products
        variances = (root * (inner @ root)).sum(axis=0)
        total = variances.sum() + mean @ inner @ mean - (inner[0] @ mean) ** 2
        return float(variances[self.order :].sum() / total)


@dataclass(frozen=True, eq=False)
class _Batch:
    """Curves as ``values = loadings @ c + noise``, with no more rows than the readings need."""

    loadings: Array  # (patterns, rows, size)
    values: Array  # (patterns, rows, columns): the curves' mean, then a root of their scatter
    repeats: int


class Likelihood:
    """Of the parameters of an `Equation`, given some curves."""

    def __init__(self, equation: Equation, curves: Curves) -> None:
        self.equation, self.batches = equation, []
        self.squares, self.spare = 0.0, 0  # of what the basis cannot reach, and its dimensions
        for part in project(curves, equation.basis, equation.level):
            rows = min(int(part.counts.max()), equation.size)
            strengths, directions = np.linalg.eigh(part.gram)
            strengths, directions = strengths[:, -rows:, None], directions[..., -rows:].mT
            seen = strengths > 1e-12 * strengths[:, -1:]
            roots = np.sqrt(np.where(seen, strengths, 1))
            values = seen / roots * (directions @ part.linear.mT) / equation.unit
            self.squares += float(part.squares.sum() / equation.unit**2 - (values**2).sum())
            self.spare += part.readings - values.size
            if part.repeats > 1:
                mean = values.mean(axis=2, keepdims=True)
                scatter = np.linalg.qr((values - mean).mT, mode="r").mT
                values = np.concatenate([np.sqrt(part.repeats) * mean, scatter], axis=2)
            loadings = seen * roots * directions
            self.batches += [
                _Batch(loadings[some], values[some], part.repeats)
                for some in chunks(len(values), BATCH_VALUES // (16 * rows * equation.size))
            ]
        self.squares = max(self.squares, 0.0) + NOISE_FLOOR * int(curves.counts.sum())

    def of(self, equation: Equation) -> "Likelihood":
        """For another equation with the same basis and units."""
        other = copy(self)
        other.equation = equation
        return other

    def _whitened(
        self, mean: Array, covariance: Array, noise: float
    ) -> Iterator[tuple[_Batch, Array, Array, float]]:
        """For each batch: the inverse Cholesky factors, the white residuals, the log density."""
        for batch in self.batches:
            total = batch.loadings @ covariance @ batch.loadings.mT
            factor = np.linalg.cholesky(total + noise * np.eye(total.shape[1]))
            whiten, residuals = np.linalg.inv(factor), batch.values.copy()
            residuals[..., 0] -= np.sqrt(batch.repeats) * (batch.loadings @ mean)
            white = whiten @ residuals
            log_det = np.log(np.diagonal(factor, axis1=1, axis2=2)).sum()
            yield batch, whiten, white, float(-batch.repeats * log_det - (white**2).sum() / 2)

    def __call__(self, theta: Array, curvature: bool = False) -> tuple[float, Array, Array]:
        """The log likelihood, its gradient, and Fisher's information if `curvature` is set."""
        mean, root, d_mean, d_root = self.equation.moments(theta)
        noise, d_covariance = float(np.exp(2 * theta[-1])), d_root @ root.T
        d_covariance += d_covariance.mT
        value = -self.spare * theta[-1] - self.squares / (2 * noise)
        gradient, information = np.zeros(theta.size), np.zeros((theta.size, theta.size))
        gradient[-1], information[-1, -1] = self.squares / noise - self.spare, 2 * self.spare
        for batch, whiten, white, density in self._whitened(mean, root @ root.T, noise):
            seen, count = whiten @ batch.loadings, batch.repeats
            excess = white @ white.mT - count * np.eye(seen.shape[1])
            flat, d_noise = seen.reshape(-1, mean.size), 2 * noise * whiten @ whiten.mT
            pull = flat.T @ (excess @ seen).reshape(flat.shape)
            value += density
            gradient += np.tensordot(d_covariance, pull) / 2
            gradient += np.sqrt(count) * d_mean @ (white[..., 0].ravel() @ flat)
            gradient[-1] += (d_noise * excess).sum() / 2
            if curvature:
                spreads = (flat @ d_covariance).reshape(-1, *seen.shape) @ seen.mT
                spreads[-1] = d_noise
                spreads, shifts = spreads.reshape(theta.size, -1), d_mean @ flat.T
                information += count * (spreads @ spreads.T / 2 + shifts @ shifts.T)
        return float(value), gradient, information
