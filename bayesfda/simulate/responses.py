"""Responses drawn from each family, by NumPy alone, so that they check the families' own code."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import expit, gamma, gammainc, softmax

from bayesfda.arrays import Array
from bayesfda.messages import check_choice

CLASSES = np.array(["a", "b", "c"])
CLASS_SLOPES = np.array([0, 1, -0.7])
TRIALS = 8
WEIBULL_SHAPE = 1.5
FOLLOW_UP = 1.2


@dataclass(frozen=True, eq=False)
class Drawn:
    """Responses `y` with their true `mean`, and the variables of the family's `roles`."""

    y: Array
    mean: Array
    roles: dict[str, Array] = field(default_factory=dict)


def _categorical(rng: np.random.Generator, eta: Array) -> Drawn:
    chances = softmax(eta[:, None] * CLASS_SLOPES, axis=1)
    return Drawn(CLASSES[rng.multinomial(1, chances).argmax(axis=1)], chances)


def _cox(rng: np.random.Generator, eta: Array) -> Drawn:
    """Weibull lifetimes, censored at one time. The mean is counted up to that time."""
    scale, power = np.exp(-eta / WEIBULL_SHAPE), 1 / WEIBULL_SHAPE
    life = scale * rng.weibull(WEIBULL_SHAPE, eta.shape)
    mean = scale * gamma(1 + power) * gammainc(power, np.exp(eta) * FOLLOW_UP**WEIBULL_SHAPE)
    return Drawn(np.minimum(life, FOLLOW_UP), mean, {"event": life <= FOLLOW_UP})


def _binomial(rng: np.random.Generator, eta: Array) -> Drawn:
    return Drawn(
        rng.binomial(TRIALS, expit(eta)), expit(eta), {"trials": np.full(len(eta), TRIALS)}
    )


def _around(mean: Callable[[Array], Array], draw: Callable[[Any, Array], Array]) -> Any:
    return lambda rng, eta: Drawn(draw(rng, mean(eta)), mean(eta))


def _rate(eta: Array) -> Array:
    return np.exp(1 + eta)


FAMILIES: dict[str, Callable[[np.random.Generator, Array], Drawn]] = {
    "gaussian": _around(np.asarray, lambda rng, m: rng.normal(m, 0.5)),
    "student_t": _around(np.asarray, lambda rng, m: m + 0.4 * rng.standard_t(4, m.shape)),
    "bernoulli": _around(expit, lambda rng, m: rng.binomial(1, m)),
    "binomial": _binomial,
    "poisson": _around(_rate, lambda rng, m: rng.poisson(m)),
    "negative_binomial": _around(_rate, lambda rng, m: rng.negative_binomial(4, 4 / (4 + m))),
    "gamma": _around(_rate, lambda rng, m: rng.gamma(4, m / 4)),
    "beta": _around(expit, lambda rng, m: rng.beta(15 * m, 15 * (1 - m)).clip(1e-12, 1 - 1e-12)),
    "categorical": _categorical,
    "cox": _cox,
}


def respond(family: str, rng: np.random.Generator, eta: Array) -> Drawn:
    check_choice("family", family, FAMILIES)
    return FAMILIES[family](rng, eta)
