"""Student's t likelihood, for a response with outliers."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bayesfda.arrays import Array
from bayesfda.families.base import Dispersion, Distribution, Family, Response, spread_of
from bayesfda.families.special import (
    exp,
    log,
    log1p,
    log_gamma_and_digamma,
)


@dataclass(frozen=True, eq=False)
class StudentT(Family):
    """y = eta + sigma T, where T has nu > 1 degrees of freedom."""

    name = "student_t"
    links = ("identity",)

    @staticmethod
    def kernel(
        y: Array, extra: Array, weights: Array, eta: Array, psi: Array, constants: Array,
        logp: Array, d_eta: Array, d_psi: Array,
    ) -> None:  # fmt: skip
        nu, inverse_variance = 1 + exp(psi[1]), exp(-2 * psi[0])
        upper, d_upper = log_gamma_and_digamma((nu + 1) / 2)
        lower, d_lower = log_gamma_and_digamma(nu / 2)
        shared = upper - lower - 0.5 * log(nu * np.pi) - psi[0]
        d_sigma = d_nu = 0.0
        for i in range(len(y)):
            residual = y[i] - eta[0, i]
            ratio = residual * residual * inverse_variance / nu
            tail, pull = log1p(ratio), (nu + 1) / (1 + ratio)
            logp[i] = weights[i] * (shared - 0.5 * (nu + 1) * tail)
            d_eta[0, i] = weights[i] * pull * residual * inverse_variance / nu
            d_sigma += weights[i] * (pull * ratio - 1)
            d_nu += weights[i] * (d_upper - d_lower - tail + (pull * ratio - 1) / nu)
        d_psi[0] += d_sigma
        d_psi[1] += 0.5 * d_nu * (nu - 1)

    def learn(self, response: Response, name: str) -> Self:
        # One wild value must not set the scale of the priors.
        y = response.y - response.offset
        low, high = np.quantile(y, [0.16, 0.84])
        return replace(self, unit=float(high - low) / 2 or spread_of(response, name))

    def start(self, response: Response) -> float:
        return float(np.median(response.y - response.offset))

    @property
    def dispersions(self) -> tuple[Dispersion, ...]:
        return Dispersion("sigma", self.unit / 2, 1.5), Dispersion("nu", 6.0, 1.0, floor=1.0)

    def sample(self, eta: Array, psi: Array, given: Response, rng: np.random.Generator) -> Array:
        return eta[0] + np.exp(psi[0]) * rng.standard_t(1 + np.exp(psi[1]), eta[0].shape)

    def distribution(self, pm: Any, eta: Any, psi: Any, data: Response) -> Distribution:
        return pm.StudentT, {"mu": eta[0], **self.parameters(psi, pm.math.exp)}
