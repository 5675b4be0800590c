"""The binomial likelihood."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import gammaln

from bayesfda.arrays import Array
from bayesfda.families.base import WEAK_TAU_LOG_SD, Distribution, Family, Response
from bayesfda.families.links import LINKS, UNIT_LINKS
from bayesfda.families.special import logit_logs, other_link_logs


@dataclass(frozen=True, eq=False)
class Binomial(Family):
    """y successes in a number of trials. The mean is the probability of one success."""

    name = "binomial"
    links = UNIT_LINKS
    support = (0.0, 1.0)
    extra_role: ClassVar[str | None] = "trials"
    can_separate = True
    tau_log_sd = WEAK_TAU_LOG_SD

    @staticmethod
    def kernel(
        y: Array, extra: Array, weights: Array, eta: Array, psi: Array, constants: Array,
        logp: Array, d_eta: Array, d_psi: Array,
    ) -> None:  # fmt: skip
        if constants[0] == 0:  # a loop of its own, so that it is vectorised
            for i in range(len(y)):
                log_p, log_q, d_p, d_q = logit_logs(eta[0, i])
                logp[i] = weights[i] * (y[i] * log_p + (extra[i] - y[i]) * log_q)
                d_eta[0, i] = weights[i] * (y[i] * d_p + (extra[i] - y[i]) * d_q)
            return
        for i in range(len(y)):
            log_p, log_q, d_p, d_q = other_link_logs(eta[0, i], constants[0] == 1)
            logp[i] = weights[i] * (y[i] * log_p + (extra[i] - y[i]) * log_q)
            d_eta[0, i] = weights[i] * (y[i] * d_p + (extra[i] - y[i]) * d_q)

    def log_constant(self, response: Response) -> Array:
        y, trials = response.y, response.extra
        return response.weights * (gammaln(trials + 1) - gammaln(y + 1) - gammaln(trials - y + 1))

    def check(self, response: Response, name: str) -> None:
        y, trials = response.y, response.extra
        valid = (y >= 0) & (y <= trials) & (y % 1 == 0)
        expected = "a whole number of successes, from 0 to the trials"
        self.require(valid, y, name, expected, "Give counts, and name the totals with trials=.")

    def start(self, response: Response) -> float:
        share = (response.weights @ response.y + 0.5) / (response.weights @ response.extra + 1)
        return float(LINKS[self.link].of_mean(share) - response.offset.mean())

    def saturated(self, response: Response, psi: Array) -> Array:
        return super().saturated(response._replace(y=response.y / response.extra), psi)

    def sample(self, eta: Array, psi: Array, given: Response, rng: np.random.Generator) -> Array:
        return rng.binomial(given.extra[:, None].astype(int), self.mean(eta, psi))

    def distribution(self, pm: Any, eta: Any, psi: Any, data: Response) -> Distribution:
        return pm.Binomial, {"n": data.extra.astype(int), "p": self.pymc_mean(pm, eta)}
