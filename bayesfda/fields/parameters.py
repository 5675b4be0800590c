"""The parameters of a field's prior."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesfda.messages import check_between
from bayesfda.stored import Stored


@dataclass(frozen=True)
class Parameter(Stored):
    """A positive parameter that is `fixed` at its median, or else log-normal with sd `spread`.

    With an `upper` limit it is logit-normal instead. A "tau" has its median in units of the
    family's large effect, unless it is fixed.
    """

    name: str
    qualifier: str
    median: float
    spread: float
    upper: float | None = None
    fixed: bool = False

    def value(self, unconstrained: Any, xp: Any = np) -> Any:
        if self.upper is None:
            return xp.exp(unconstrained)
        return self.upper / (1 + xp.exp(-unconstrained))

    def unconstrained(self, value: Any) -> Any:
        return np.log(value if self.upper is None else value / (self.upper - value))

    def fixed_at(self, value: float | None) -> "Parameter":
        if value is None:
            return self
        value = 0.0 if self.name == "rho" and value == 0 else check_between(self.name, value, 0)
        if self.upper is not None and value > self.upper:
            raise ValueError(f"{self.name} is {value:g}, but can be at most {self.upper:g}.")
        return replace(self, median=value, fixed=True)


TAU = Parameter("tau", "", 1.0, 1.5)
