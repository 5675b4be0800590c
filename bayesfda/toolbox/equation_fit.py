"""The posterior of an Equation: its mode, and normal draws mixed over the smoothing scales."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from bayesfda.arrays import Array
from bayesfda.data.curves import Curves
from bayesfda.toolbox.equation import Equation, Likelihood

SIZES = (16, 22, 30, 42, 58, 80, 110)
RADIANS = (2, 4, 6, 9, 13, 18, 24, 32, 42, 54, 70, 90)  # over the domain, at the starts tried
LOG_SDS = ((0.0, -1.0), (-0.9, -0.1))  # of the signal and the noise, at those starts
SCOUTS = 30  # ragged curves that choose the start
ENOUGH_NATS = 0.002  # left to gain, when a search stops
SIZE_NATS = 2.0  # a larger basis is taken if it moves the fit by this much
SETTLED, SETTLED_NOISE = 0.25, 0.01  # squared moves, in posterior sds, that end the search for it
MAX_STEPS = 150
CANDIDATES = 400
WIDE_SD, SCALE_SD = 10.0, 2.5
SCALE_CENTRE = -2.0


class Prior:
    """Independent normals. The rough weights of each function share a log-normal scale."""

    def __init__(self, equation: Equation) -> None:
        order, count = equation.order, equation.parameter_count
        self.mean, self.sd = np.zeros(count), np.full(count, WIDE_SD)
        rows, columns = np.tril_indices(order)
        factor = slice(equation.linear_size + order, -2)
        self.mean[factor], self.sd[factor] = -1.0 * (rows == columns), 2.0
        self.mean[-2:], self.sd[-2:] = (-4.0, -2.0), SCALE_SD
        roughness, members = equation.shapes.roughness, []
        sizes = [equation.coefficient_size] * order + [equation.forcing_size]
        for start, size in zip(np.cumsum([0, *sizes]), sizes, strict=False):
            if (rough := np.flatnonzero(roughness[:size])).size:
                self.sd[start + rough] = np.sqrt(roughness[rough[0]] / roughness[rough])
                members.append(np.isin(np.arange(count), start + rough))
        self.members = np.reshape(members, (-1, count)).astype(float)

    def precision(self, scales: Array) -> Array:
        return np.exp(-2 * scales @ self.members) / self.sd**2


class Mode:
    """The best parameters at some log `scales`, and the likelihood's quadratic there."""

    def __init__(self, likelihood: Likelihood, theta: Array, scales: Array | None = None) -> None:
        self.likelihood, self.equation = likelihood, likelihood.equation
        self.prior = Prior(self.equation)
        self.scales = np.full(len(self.prior.members), -1.0) if scales is None else scales
        self._precision, self._seen = self.prior.precision(self.scales), (b"", self._refused(theta))
        self.theta = theta
        if self.gain(theta) > ENOUGH_NATS:
            limits = {"maxiter": MAX_STEPS, "max_trust_radius": 4.0, "initial_trust_radius": 0.5}
            self.theta = minimize(
                lambda x: self._loss(x)[:2], theta, jac=True, hess=lambda x: self._loss(x)[2],
                method="trust-exact", callback=self._stop_if_near, options=limits,
            ).x  # fmt: skip
        self.loss, gradient, curvature = self._loss(self.theta)
        self._information = curvature - np.diag(self._precision)
        self.covariance = np.linalg.inv(curvature)
        self._linear = curvature @ (self.theta - self.prior.mean) - gradient

    @staticmethod
    def _refused(theta: Array) -> tuple[float, Array, Array]:
        return np.inf, np.ones(theta.size), np.eye(theta.size)

    def _loss(self, theta: Array) -> tuple[float, Array, Array]:
        if self._seen[0] != theta.tobytes():
            offset = theta - self.prior.mean
            try:
                with np.errstate(over="raise", invalid="raise"):
                    value, gradient, information = self.likelihood(theta, curvature=True)
                pull, curvature = self._precision * offset, information + np.diag(self._precision)
                found = float(pull @ offset) / 2 - value, pull - gradient, curvature
            except (np.linalg.LinAlgError, FloatingPointError):  # the solutions blow up
                found = self._refused(theta)
            self._seen = theta.tobytes(), found
        return self._seen[1]

    def gain(self, theta: Array) -> float:
        """The log density that a Newton step would add."""
        _, gradient, curvature = self._loss(theta)
        return float(gradient @ np.linalg.solve(curvature, gradient) / 2)

    def _stop_if_near(self, theta: Array) -> None:
        if self._seen[0] == theta.tobytes() and self.gain(theta) < ENOUGH_NATS:
            raise StopIteration

    def _given(self, scales: Array) -> tuple[float, Array, Array]:
        """The scales' log posterior, and the parameters' precision factor and whitened mean."""
        precision = self.prior.precision(scales)
        factor = np.linalg.cholesky(self._information + np.diag(precision))
        # About the mode, where the terms are small enough not to cancel.
        offset = self.theta - self.prior.mean
        white = np.linalg.solve(factor, self._linear - factor @ (factor.T @ offset))
        value = np.log(precision).sum() / 2 - np.log(np.diag(factor)).sum()
        value += (white @ white - precision @ offset**2) / 2
        return value - (((scales - SCALE_CENTRE) / SCALE_SD) ** 2).sum() / 2, factor, white

    def best_scales(self) -> Array:
        bounds = [(-12, 6)] * self.scales.size
        options: dict[str, Any] = {"eps": 1e-4, "gtol": 0.01}
        return minimize(lambda s: -self._given(s)[0], self.scales, bounds=bounds, options=options).x

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """The scales are drawn by importance resampling, and the parameters given them."""
        scales, shares = self.scales[None], np.ones(1)
        if self.scales.size:
            peak, steps = self._given(self.scales)[0], np.eye(self.scales.size)
            falls = [
                2 * peak - sum(self._given(self.scales + s)[0] for s in (e, -e)) for e in steps
            ]
            noise = rng.standard_t(5, (CANDIDATES, self.scales.size)).clip(-6, 6)
            scales = self.scales + noise / np.sqrt(np.maximum(falls, SCALE_SD**-2))
            values = np.array([self._given(s)[0] for s in scales])
            shares = softmax(values + 3 * np.log1p(noise**2 / 5).sum(axis=1))
        draws = []
        for some, repeats in zip(scales, rng.multinomial(count, shares), strict=True):
            if repeats:
                _, factor, white = self._given(some)
                noise = rng.standard_normal((white.size, repeats))
                draws.append(np.linalg.solve(factor.T, white[:, None] + noise).T)
        return self.theta + rng.permutation(np.vstack(draws))


def find_mode(wanted: Equation, curves: Curves, sizes: tuple[int, ...]) -> tuple[Mode, bool]:
    """The mode, at a rate and a basis size that suit the curves, and whether that size sufficed."""
    mode = _scout(replace(wanted, coefficient_size=1), curves, sizes)
    equation = replace(wanted, rate=mode.equation.rate, size=mode.equation.size)
    theta = np.zeros(equation.parameter_count)
    theta[: equation.operator_size : equation.coefficient_size] = mode.theta[: equation.order]
    theta[equation.operator_size :] = mode.theta[equation.order :]
    mode = _smoothed(Mode(Likelihood(equation, curves), theta))
    resolved = len(sizes) == 1
    for size in sizes[sizes.index(equation.size) + 1 :]:
        finer = Likelihood(replace(equation, size=size), curves)
        (value, slope, _), (last, last_slope, _) = finer(mode.theta), mode.likelihood(mode.theta)
        resolved |= abs(value - last) < SIZE_NATS
        # Disturbance that the splines cannot follow adds to the noise, so that must settle too.
        noise = mode.covariance[-1] @ (slope - last_slope)
        if resolved and noise**2 < SETTLED_NOISE * mode.covariance[-1, -1]:
            break
        mode, coarse = _smoothed(Mode(finer, mode.theta, mode.scales)), mode
        shift = (mode.theta - coarse.theta)[: equation.linear_size]
        moved = shift @ np.linalg.solve(mode.covariance[: shift.size, : shift.size], shift)
        resolved |= bool(moved < SETTLED)
    return mode, resolved


def _smoothed(mode: Mode) -> Mode:
    for _ in range(6 if mode.scales.size else 0):
        scales = mode.best_scales()
        if np.abs(scales - mode.scales).max() < 0.25:
            break
        mode = Mode(mode.likelihood, mode.theta, scales)
    return mode


def _scout(equation: Equation, curves: Curves, sizes: tuple[int, ...]) -> Mode:
    """Fit constant coefficients to some curves, from the best two of many disturbed oscillators."""
    if (curves.counts != curves.grid.size).any() or curves.is_ragged:
        wanted = max(SCOUTS, 600 // int(np.median(curves.counts)))
        curves = curves[:: -(-len(curves) // wanted)]
    order, width = equation.order, equation.shapes.high - equation.shapes.low
    roots = [-0.15 + 1j, -0.15 - 1j, -0.1, -0.5][:order] if order > 1 else [-0.5]
    rows, columns = np.tril_indices(order)
    starts, likelihoods = [], {}
    for radians in RADIANS if order > 1 else RADIANS[:4]:
        size = next((size for size in sizes if size > 9 + radians / 2), sizes[-1])
        if size not in likelihoods:
            likelihoods[size] = Likelihood(replace(equation, size=size), curves)
        likelihood = likelihoods[size].of(replace(equation, size=size, rate=radians / width))
        for signal, noise in LOG_SDS:
            theta = np.zeros(equation.parameter_count)
            theta[:order] = np.poly(roots).real[:0:-1]
            theta[-2 - rows.size : -2] = signal * (rows == columns)
            theta[-2:] = signal - 0.3 - np.log(radians) / 2, noise
            starts.append((likelihood(theta)[0], likelihood, theta))
    starts.sort(key=lambda start: -start[0])
    return min((Mode(*start[1:]) for start in starts[:2]), key=lambda mode: mode.loss)
