"""Link functions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bayesfda.arrays import Array


class Link(NamedTuple):
    of_mean: Callable[[Any], Array]
    inverse: Callable[[Any], Array]
    inverse_in_pymc: Callable[[Any, Any], Any]  # takes pymc.math and the predictor


def _exp(eta: Array) -> Array:
    return np.exp(np.minimum(eta, 300))


LINKS = {
    "identity": Link(np.asarray, np.asarray, lambda math, eta: eta),
    "log": Link(np.log, _exp, lambda math, eta: math.exp(eta)),
    "logit": Link(special.logit, special.expit, lambda math, eta: math.sigmoid(eta)),
    "probit": Link(special.ndtri, special.ndtr, lambda math, eta: math.erfc(-eta / 2**0.5) / 2),
    "cloglog": Link(
        lambda p: np.log(-np.log1p(-p)),
        lambda eta: -np.expm1(-_exp(eta)),
        lambda math, eta: 1 - math.exp(-math.exp(eta)),
    ),
}
UNIT_LINKS = ("logit", "probit", "cloglog")
