"""The Gaussian likelihood."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bayesfda.arrays import Array
from bayesfda.families.base import Dispersion, Distribution, Family, Response, spread_of
from bayesfda.families.special import (
    HALF_LOG_2PI,
    exp,
)


@dataclass(frozen=True, eq=False)
class Gaussian(Family):
    """y ~ N(eta, sigma**2 / weight). `noise` is the spread of a response of weight 1."""

    noise: float = 1.0

    name = "gaussian"
    links = ("identity",)
    conjugate = True

    @staticmethod
    def kernel(
        y: Array, extra: Array, weights: Array, eta: Array, psi: Array, constants: Array,
        logp: Array, d_eta: Array, d_psi: Array,
    ) -> None:  # fmt: skip
        precision, total = exp(-2 * psi[0]), 0.0
        for i in range(len(y)):
            d_eta[0, i] = weights[i] * precision * (y[i] - eta[0, i])
            square = d_eta[0, i] * (y[i] - eta[0, i])
            logp[i] = -0.5 * square - psi[0]
            total += square - 1
        d_psi[0] += total

    def log_constant(self, response: Response) -> Array:
        return 0.5 * np.log(response.weights) - HALF_LOG_2PI

    def learn(self, response: Response, name: str) -> Self:
        unit = spread_of(response, name)
        return replace(self, unit=unit, noise=unit * float(np.sqrt(response.weights.mean())))

    def fixed_at(self, centre: float, unit: float) -> Self:
        return replace(super().fixed_at(centre, unit), noise=unit)

    @property
    def dispersions(self) -> tuple[Dispersion, ...]:
        return (Dispersion("sigma", self.noise / 2, 1.5),)

    def sample(self, eta: Array, psi: Array, given: Response, rng: np.random.Generator) -> Array:
        return rng.normal(eta[0], np.exp(psi[0]) / np.sqrt(given.weights[:, None]))

    def resample(
        self, eta: Array, psi: Array, data: Response, rng: np.random.Generator
    ) -> Response:
        """The wild bootstrap: each row keeps the size of its own residual from this draw."""
        residuals = data.y - eta[0, :, 0]
        return data._replace(y=eta[0, :, 0] + residuals * rng.choice([-1, 1], len(residuals)))

    def distribution(self, pm: Any, eta: Any, psi: Any, data: Response) -> Distribution:
        return pm.Normal, {"mu": eta[0], "sigma": pm.math.exp(psi[0]) / np.sqrt(data.weights)}
