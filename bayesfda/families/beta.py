"""The beta likelihood, for proportions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesfda.arrays import Array
from bayesfda.families.base import Dispersion, Distribution, Family, Response
from bayesfda.families.links import UNIT_LINKS
from bayesfda.families.special import exp, log_gamma_and_digamma, logit_logs, other_link_logs


@dataclass(frozen=True, eq=False)
class Beta(Family):
    """A response in (0, 1) with mean mu and variance mu (1 - mu) / (1 + phi)."""

    name = "beta"
    links = UNIT_LINKS
    support = (0.0, 1.0)

    @staticmethod
    def kernel(
        y: Array, extra: Array, weights: Array, eta: Array, psi: Array, constants: Array,
        logp: Array, d_eta: Array, d_psi: Array,
    ) -> None:  # fmt: skip
        # A first pass leaves mu in logp and its derivative in d_eta, so the second is vectorised.
        if constants[0] == 0:
            for i in range(len(y)):
                _, _, q, minus_p = logit_logs(eta[0, i])
                logp[i], d_eta[0, i] = -minus_p, -minus_p * q
        else:
            for i in range(len(y)):
                log_p, _, d_p, _ = other_link_logs(eta[0, i], constants[0] == 1)
                logp[i], d_eta[0, i] = exp(log_p), exp(log_p) * d_p
        phi, total = exp(psi[0]), 0.0
        whole, d_whole = log_gamma_and_digamma(phi)
        for i in range(len(y)):
            a, b = phi * logp[i], phi * max(1 - logp[i], 1e-300)
            (first, d_first), (second, d_second) = (
                log_gamma_and_digamma(a),
                log_gamma_and_digamma(b),
            )
            logp[i] = weights[i] * (whole - first - second + (a - 1) * y[i] + (b - 1) * extra[i])
            d_eta[0, i] *= weights[i] * phi * (y[i] - d_first - extra[i] + d_second)
            total += weights[i] * (phi * d_whole + a * (y[i] - d_first) + b * (extra[i] - d_second))
        d_psi[0] += total

    def kernel_data(self, response: Response) -> tuple[Array, Array]:
        return np.log(response.y), np.log1p(-response.y)

    def check(self, response: Response, name: str) -> None:
        y = response.y
        way_out = 'For a share of counted trials, use family="binomial".'
        self.require((y > 0) & (y < 1), y, name, "values strictly between 0 and 1", way_out)

    @property
    def dispersions(self) -> tuple[Dispersion, ...]:
        return (Dispersion("phi", 10.0, 2.5),)

    def sample(self, eta: Array, psi: Array, given: Response, rng: np.random.Generator) -> Array:
        mean, phi = np.clip(self.mean(eta, psi), 1e-12, 1 - 1e-12), np.exp(psi[0])
        return np.clip(rng.beta(mean * phi, (1 - mean) * phi), 1e-300, 1 - 1e-16)

    def distribution(self, pm: Any, eta: Any, psi: Any, data: Response) -> Distribution:
        mean, phi = self.pymc_mean(pm, eta), pm.math.exp(psi[0])
        return pm.Beta, {"alpha": mean * phi, "beta": (1 - mean) * phi}
