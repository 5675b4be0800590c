"""The gamma likelihood."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesfda.arrays import Array
from bayesfda.families.base import Dispersion, Distribution, Family, Response
from bayesfda.families.special import (
    exp,
    log_gamma_and_digamma,
)


@dataclass(frozen=True, eq=False)
class Gamma(Family):
    """A positive response with mean mu = exp(eta) and variance mu**2 / shape."""

    name = "gamma"
    links = ("log",)
    support = (0.0, np.inf)

    @staticmethod
    def kernel(
        y: Array, extra: Array, weights: Array, eta: Array, psi: Array, constants: Array,
        logp: Array, d_eta: Array, d_psi: Array,
    ) -> None:  # fmt: skip
        shape, total = exp(psi[0]), 0.0
        log_gamma, digamma = log_gamma_and_digamma(shape)
        for i in range(len(y)):
            log_ratio = y[i] - eta[0, i]
            ratio = exp(log_ratio)
            logp[i] = weights[i] * (shape * (psi[0] + log_ratio - ratio) - log_gamma - y[i])
            d_eta[0, i] = weights[i] * shape * (ratio - 1)
            total += weights[i] * (psi[0] + 1 + log_ratio - ratio - digamma)
        d_psi[0] += shape * total

    def kernel_data(self, response: Response) -> tuple[Array, Array]:
        return np.log(response.y), response.extra

    def check(self, response: Response, name: str) -> None:
        way_out = "Drop those rows, or choose a family that allows them."
        self.require(response.y > 0, response.y, name, "positive values", way_out)

    def saturated(self, response: Response, psi: Array) -> Array:
        return np.log(response.y)[None]

    @property
    def dispersions(self) -> tuple[Dispersion, ...]:
        return (Dispersion("shape", 5.0, 2.5),)

    def sample(self, eta: Array, psi: Array, given: Response, rng: np.random.Generator) -> Array:
        shape = np.exp(psi[0])
        return np.maximum(rng.gamma(shape, self.mean(eta, psi) / shape), 1e-300)

    def distribution(self, pm: Any, eta: Any, psi: Any, data: Response) -> Distribution:
        shape = pm.math.exp(psi[0])
        return pm.Gamma, {"alpha": shape, "beta": shape / self.pymc_mean(pm, eta)}
