"""The Poisson likelihood."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import gammaln

from bayesfda.arrays import Array
from bayesfda.families.base import Distribution, Family, Response
from bayesfda.families.special import (
    exp,
)


@dataclass(frozen=True, eq=False)
class Poisson(Family):
    """Counts with mean exp(eta)."""

    name = "poisson"
    links = ("log",)
    support = (0.0, np.inf)
    can_separate = True

    @staticmethod
    def kernel(
        y: Array, extra: Array, weights: Array, eta: Array, psi: Array, constants: Array,
        logp: Array, d_eta: Array, d_psi: Array,
    ) -> None:  # fmt: skip
        for i in range(len(y)):
            mean = exp(eta[0, i])
            logp[i] = weights[i] * (y[i] * eta[0, i] - mean)
            d_eta[0, i] = weights[i] * (y[i] - mean)

    def log_constant(self, response: Response) -> Array:
        return -response.weights * gammaln(response.y + 1)

    def check(self, response: Response, name: str) -> None:
        y = response.y
        way_out = 'For a rate, give the count and offset="log(exposure)".'
        self.require((y >= 0) & (y % 1 == 0), y, name, "whole numbers from 0 up", way_out)

    def learn(self, response: Response, name: str) -> Self:
        if not response.y.any():
            raise ValueError(f"Every count in {name} is zero, so no rate can be estimated.")
        if np.abs(response.offset).max() > 200:
            raise ValueError('The offset is on the log scale: write offset="log(exposure)".')
        return self

    def start(self, response: Response) -> float:
        exposure = response.weights @ np.exp(response.offset)
        return float(np.log((response.weights @ response.y + 0.5) / exposure))

    def sample(self, eta: Array, psi: Array, given: Response, rng: np.random.Generator) -> Array:
        return rng.poisson(np.minimum(self.mean(eta, psi), 1e18))

    def distribution(self, pm: Any, eta: Any, psi: Any, data: Response) -> Distribution:
        return pm.Poisson, {"mu": self.pymc_mean(pm, eta)}
