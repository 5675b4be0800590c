"""A model with fields at one value of its hyperparameters.

Its normal posterior is exact for a Gaussian response, and Laplace's for any other. The largest
field goes through its route. Any others are dense columns, with standard normal coefficients.
"""

from typing import NamedTuple

import numpy as np

from bayesfda.arrays import Array
from bayesfda.engines.fields.layout import Layout
from bayesfda.engines.quadratic import cross_curvature, dense_curvature, positive_correction
from bayesfda.fields.algebra import Conditioned, Dense, Form
from bayesfda.fields.routes import Route
from bayesfda.likelihood import Curvature

MAX_STEPS = 40
TOLERANCE = 1e-5  # in the predictor, as a share of a large effect


class Point(NamedTuple):
    """The dense coefficients (for each predictor, then any free psi), and the largest field."""

    theta: Array
    field: Array


class Gaussian:
    """The prior times a quadratic likelihood. Vectors of theta and of the field are columns."""

    def __init__(
        self, precision: Array, cross: Array, information: Array, form: Form | None
    ) -> None:
        self.parts, self.cross = (precision, cross, information, form), cross
        none = Conditioned(0.0, lambda columns: columns, lambda _, count: np.zeros((0, count)))
        self.conditioned = form.condition(information) if form else none
        self.regression = self.conditioned.solve(cross)
        self.factor = Dense(precision - cross.T @ self.regression)
        self.log_det = self.factor.log_det + self.conditioned.log_det

    def solve(self, linear: Point) -> Point:
        theta = self.factor.solve(linear.theta - self.regression.T @ linear.field)
        field = self.conditioned.solve(linear.field[:, None])[:, 0] - self.regression @ theta
        return Point(theta, field)

    def deviations(self, rng: np.random.Generator, count: int) -> Point:
        theta = self.factor.unwhiten(rng.standard_normal((self.cross.shape[1], count)))
        return Point(theta, self.conditioned.draw(rng, count) - self.regression @ theta)

    def field_edf(self, step: float = 1e-3) -> float:
        """The slope of the log determinant in the log of the field's variance."""
        precision, cross, information, form = self.parts
        wider = Gaussian(precision, cross * np.exp(step / 2), information * np.exp(step), form)
        return (wider.log_det - self.log_det) / step


class Conditional:
    """The model at one value of the hyperparameters, solved for its mode."""

    def __init__(
        self, layout: Layout, route: Route | None, h: Array, start: tuple[Array, Array]
    ) -> None:
        self.layout, self.h = layout, h
        self.problem = problem = layout.problem
        self.values = layout.field_values(h)
        active = [k for k in range(len(layout.fields)) if not layout.is_off(k, h)]
        self.primary = layout.primary if layout.primary in active else None
        self.index = None if self.primary is None else layout.fields[self.primary].index
        self.form = (
            route.form(self.values[self.primary]) if route and self.primary is not None else None
        )
        self.roots = {
            k: layout.fields[k].field_prior.root(self.values[k])
            for k in active
            if k != self.primary
        }
        extra = [
            layout.fields[k].index.value[:, None] * root[layout.fields[k].index.group]
            for k, root in self.roots.items()
        ]
        self.columns = np.hstack([problem.columns, *extra]) if extra else problem.columns
        count, width = problem.family.predictors, problem.kept.size
        own = layout.dense_precision(h)
        padded = np.ones((count, self.columns.shape[1]))
        padded[:, :width] = own[: count * width].reshape(count, width)
        self.precision = np.append(padded, own[count * width :])
        self.dense, self.dispersions = padded.size, layout.log_dispersions(h)
        self._solve(*start)

    def linear_part(self, point: Point) -> Array:
        """The predictors without the offset: (predictors, rows), and then any axis of draws."""
        shape = (self.problem.family.predictors, self.columns.shape[1])
        linear = self.columns @ point.theta[: self.dense].reshape(*shape, -1)
        if self.index is not None:
            linear += self.index.value[:, None] * point.field[self.index.group].reshape(
                len(self.columns), -1
            )
        return linear if point.theta.ndim > 1 else linear[..., 0]

    def psi_of(self, free: Array) -> Array:
        return self.layout.psi(self.h, free)

    def pull(self, d_eta: Array, d_free: Array, linear: Array, free: Array) -> Point:
        """The quadratic's linear term, from the score at a point and the curvature."""
        bend = self.curvature
        rows = (
            d_eta
            + np.einsum("jkn,kn->jn", bend.eta_eta, linear)
            + np.tensordot(free, bend.psi_eta, 1)
        )
        own = d_free[: free.size] + bend.psi_psi @ free + np.tensordot(bend.psi_eta, linear, 2)
        field = np.zeros(0) if self.index is None else self.index.sums(rows[0])
        return Point(np.append(rows @ self.columns, own), field)

    def _expand(self, linear: Array, free: Array) -> None:
        problem, psi = self.problem, self.psi_of(free)
        if problem.family.conjugate:
            weights = problem.response.weights * np.exp(-2 * psi[0])
            self.curvature = Curvature.of_weights(weights)
        else:
            self.curvature = problem.likelihood.curvature(
                linear + problem.offset, psi, free.size
            ).clipped()
        self._factorise()

    def _factorise(self) -> None:
        hessian = dense_curvature(self.columns, self.curvature)
        cross, self.information = np.zeros((0, len(hessian))), np.zeros(0)
        if self.index is not None:
            cross = cross_curvature(self.columns, self.curvature, self.index, 0)
            self.information = self.index.sums(self.index.value * self.curvature.eta_eta[0, 0])
        if self.curvature.psi_psi.size:
            hessian += positive_correction(hessian, cross, self.information) * 0.5
        self.gaussian = Gaussian(
            hessian + np.diag(self.precision), cross, self.information, self.form
        )

    def _solve(self, linear: Array, free: Array) -> None:
        """Newton's method. `alpha` is K^-1 times the field, so that K is never inverted."""
        problem, best, alpha = self.problem, -np.inf, np.zeros(0)
        for step in range(1 if problem.family.conjugate else MAX_STEPS):
            self._expand(linear, free)
            at = problem.likelihood(linear + problem.offset, self.psi_of(free))
            pull = self.pull(at.d_eta, at.d_psi, linear, free)
            point = self.gaussian.solve(pull)
            trial = pull.field - self.gaussian.cross @ point.theta - self.information * point.field
            for _ in range(20):
                moved = self.linear_part(point)
                logp = problem.likelihood(
                    moved + problem.offset, self.psi_of(point.theta[self.dense :])
                ).logp
                value = logp.sum() - 0.5 * (self.precision @ point.theta**2 + trial @ point.field)
                if not step or value >= best - 1e-9:
                    break
                point = Point(
                    (point.theta + self.mode.theta) / 2, (point.field + self.mode.field) / 2
                )
                trial = (trial + alpha) / 2
            change = np.abs(moved - linear).max()
            self.mode: Point = point
            best, alpha, linear, free = value, trial, moved, point.theta[self.dense :]
            if change < TOLERANCE * problem.family.unit:
                break
        self.state = linear, free
        self.log_marginal = float(best - 0.5 * self.log_det)

    @property
    def log_det(self) -> float:
        """Of the posterior precision, over the prior's."""
        return self.gaussian.log_det - float(np.log(self.precision[self.precision > 0]).sum())

    def row_factors(self) -> tuple[Array, Array]:
        """Each row's precision and linear term in the quadratic, where there is one predictor."""
        linear, free = self.state
        weights = self.curvature.eta_eta[0, 0]
        score = self.problem.likelihood(linear + self.problem.offset, self.psi_of(free)).d_eta[0]
        return weights, score + weights * linear[0]

    def split(self, theta: Array) -> tuple[Array, dict[int, Array]]:
        """The other terms' part of theta, and each dense field's: (predictors, sites, ...)."""
        count, rest = self.problem.family.predictors, theta.shape[1:]
        ends = np.cumsum([self.problem.kept.size, *(root.shape[1] for root in self.roots.values())])
        own, *parts = np.split(theta[: self.dense].reshape(count, -1, *rest), ends[:-1], axis=1)
        own = np.concatenate([own.reshape(-1, *rest), theta[self.dense :]])
        return own, dict(zip(self.roots, parts, strict=True))

    def row_variances(self, rng: np.random.Generator) -> Array:
        """A rough posterior variance for each predictor and row, from draws."""
        return (self.linear_part(self.gaussian.deviations(rng, 40)) ** 2).mean(axis=-1)

    def dense_edf(self) -> Array:
        """Each dense coefficient's degrees of freedom."""
        variances = self.gaussian.factor.solve(np.eye(self.precision.size)).diagonal()
        return 1 - self.precision * variances

    def total_edf(self) -> float:
        return float(self.dense_edf().sum()) + (self.gaussian.field_edf() if self.form else 0)
