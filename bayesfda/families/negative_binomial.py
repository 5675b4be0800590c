"""The negative binomial likelihood, for overdispersed counts."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesfda.arrays import Array
from bayesfda.families.base import Dispersion, Distribution, Response
from bayesfda.families.poisson import Poisson
from bayesfda.families.special import (
    exp,
    log_gamma_and_digamma,
    logit_logs,
)


@dataclass(frozen=True, eq=False)
class NegativeBinomial(Poisson):
    """Counts with mean mu = exp(eta) and variance mu + mu**2 / alpha."""

    name = "negative_binomial"

    @staticmethod
    def kernel(
        y: Array, extra: Array, weights: Array, eta: Array, psi: Array, constants: Array,
        logp: Array, d_eta: Array, d_psi: Array,
    ) -> None:  # fmt: skip
        alpha, total = exp(psi[0]), 0.0
        base, d_base = log_gamma_and_digamma(alpha)
        for i in range(len(y)):
            log_p, log_q, q, minus_p = logit_logs(eta[0, i] - psi[0])
            top, d_top = log_gamma_and_digamma(y[i] + alpha)
            score = y[i] * q + alpha * minus_p
            logp[i] = weights[i] * (top - base + y[i] * log_p + alpha * log_q)
            d_eta[0, i] = weights[i] * score
            total += weights[i] * (alpha * (d_top - d_base + log_q) - score)
        d_psi[0] += total

    @property
    def dispersions(self) -> tuple[Dispersion, ...]:
        return (Dispersion("alpha", 5.0, 2.0),)

    def sample(self, eta: Array, psi: Array, given: Response, rng: np.random.Generator) -> Array:
        alpha = np.exp(psi[0])
        return rng.poisson(np.minimum(rng.gamma(alpha, self.mean(eta, psi) / alpha), 1e18))

    def distribution(self, pm: Any, eta: Any, psi: Any, data: Response) -> Distribution:
        return pm.NegativeBinomial, {"mu": self.pymc_mean(pm, eta), "alpha": pm.math.exp(psi[0])}
