"""The categorical likelihood, for classification."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from bayesfda.arrays import Array
from bayesfda.data.frame import Frame, Variable
from bayesfda.families.base import WEAK_TAU_LOG_SD, Distribution, Family, Response
from bayesfda.families.special import (
    exp,
    log,
)
from bayesfda.messages import listed

MAX_CLASSES = 50


@dataclass(frozen=True, eq=False)
class Categorical(Family):
    """One of several `labels`. Each but the first has a predictor: its log odds to the first."""

    labels: tuple[str, ...] = ()

    name = "categorical"
    links = ("logit",)
    support = (0.0, 1.0)
    can_separate = True
    tau_log_sd = WEAK_TAU_LOG_SD

    @staticmethod
    def kernel(
        y: Array, extra: Array, weights: Array, eta: Array, psi: Array, constants: Array,
        logp: Array, d_eta: Array, d_psi: Array,
    ) -> None:  # fmt: skip
        largest, total = np.zeros(len(y)), np.empty(len(y))
        for j in range(len(eta)):
            for i in range(len(y)):
                largest[i] = max(largest[i], eta[j, i])
        for i in range(len(y)):
            total[i] = exp(-largest[i])
        for j in range(len(eta)):
            for i in range(len(y)):
                d_eta[j, i] = exp(eta[j, i] - largest[i])
                total[i] += d_eta[j, i]
        for i in range(len(y)):
            logp[i] = -weights[i] * (largest[i] + log(total[i]))
        for j in range(len(eta)):
            for i in range(len(y)):
                chosen = 1.0 if y[i] == j + 1 else 0.0
                logp[i] += weights[i] * chosen * eta[j, i]
                d_eta[j, i] = weights[i] * (chosen - d_eta[j, i] / total[i])

    @classmethod
    def prepare(cls, link: str, frame: Frame, variable: Variable) -> Self:
        labels = frame.factor(variable).used_levels()
        if not 2 <= len(labels) <= MAX_CLASSES:
            raise ValueError(
                f"The categorical family needs 2 to {MAX_CLASSES} classes, but {variable} has "
                f"{len(labels)}: {listed(labels)}. Merge classes, or choose another family."
            )
        return cls(link, labels=labels)

    def encode(self, frame: Frame, variable: Variable) -> Array:
        return frame.codes(variable, self.labels).astype(float)

    def learn(self, response: Response, name: str) -> Self:
        if response.offset.any():
            raise ValueError("The categorical family has several predictors, and takes no offset.")
        return self

    @property
    def classes(self) -> tuple[str, ...]:
        return self.labels

    def start(self, response: Response) -> float:
        return 0.0

    def saturated(self, response: Response, psi: Array) -> Array:
        return np.where(response.y == np.arange(1, len(self.labels))[:, None], 30.0, -30.0)

    def mean(self, eta: Array, psi: Array) -> Array:
        """Probabilities, of shape (rows, classes, draws)."""
        return softmax(np.concatenate([np.zeros_like(eta[:1]), eta]), axis=0).transpose(1, 0, 2)

    def sample(self, eta: Array, psi: Array, given: Response, rng: np.random.Generator) -> Array:
        cumulative = self.mean(eta, psi).cumsum(axis=1)[:, :-1]
        return (cumulative < rng.random(eta[0].shape)[:, None]).sum(axis=1)

    def distribution(self, pm: Any, eta: Any, psi: Any, data: Response) -> Distribution:
        return pm.Categorical, {"logit_p": pm.math.concatenate([0 * eta[:1], eta]).T}

    def notes(self) -> list[str]:
        return [f"Effects are log odds against {self.labels[0]!r}."]
