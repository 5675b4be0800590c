"""The hyperparameters' posterior, with every coefficient and field integrated out."""

from dataclasses import dataclass, replace

import numpy as np

from bayesfda.arrays import Array
from bayesfda.engines.fields.conditional import Conditional
from bayesfda.engines.fields.layout import Layout
from bayesfda.engines.fields.propagation import Propagated
from bayesfda.fields.routes import Route


@dataclass(frozen=True, eq=False)
class Marginal:
    """`start` is the predictors without the offset, and free psi, at which to begin.

    With `factors`, the integral is by expectation propagation from those, and not Laplace's.
    """

    layout: Layout
    route: Route | None
    start: tuple[Array, Array]
    factors: tuple[Array, Array] | None = None

    def at(self, h: Array) -> Conditional:
        with np.errstate(all="ignore"):
            if self.factors is not None:
                return Propagated(self.layout, self.route, h, self.factors)
            return Conditional(self.layout, self.route, h, self.start)

    def started_at(self, h: Array) -> "Marginal":
        if self.layout.problem.family.conjugate:
            return self
        at = self.at(h)
        return replace(self, start=at.state, factors=self.factors and at.row_factors())

    def log_likelihood(self, h: Array) -> float:
        try:
            value = self.at(h).log_marginal
        except np.linalg.LinAlgError:
            return -np.inf
        return value if np.isfinite(value) else -np.inf

    def log_posterior(self, h: Array) -> float:
        return self.log_likelihood(h) + self.layout.log_prior(h)
