"""The Bernoulli likelihood."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesfda.arrays import Array
from bayesfda.data.frame import Frame, Variable
from bayesfda.families.base import Response
from bayesfda.families.binomial import Binomial
from bayesfda.messages import listed


@dataclass(frozen=True, eq=False)
class Bernoulli(Binomial):
    """y is 0 or 1, False or True, or one of two `labels`, of which the second counts as 1."""

    labels: tuple[str, ...] = ()

    name = "bernoulli"
    extra_role = None

    @classmethod
    def prepare(cls, link: str, frame: Frame, variable: Variable) -> Self:
        labels = frame.factor(variable).used_levels() if frame.is_factor(variable) else ()
        if set(labels) <= {"False", "True"}:
            return cls(link, labels=("False", "True") if labels else ())
        if len(labels) != 2:
            raise ValueError(
                f"The bernoulli family needs two outcomes, but {variable} has {listed(labels)}. "
                'For more than two, use family="categorical".'
            )
        return cls(link, labels=labels)

    def encode(self, frame: Frame, variable: Variable) -> Array:
        if self.labels:
            return frame.codes(variable, self.labels).astype(float)
        return super().encode(frame, variable)

    def check(self, response: Response, name: str) -> None:
        way_out = 'Recode it, or for counts use family="binomial" with trials=.'
        self.require(np.isin(response.y, (0, 1)), response.y, name, "0 or 1", way_out)

    def notes(self) -> list[str]:
        return [f"The mean is the probability of {self.labels[1]!r}."] if self.labels else []
