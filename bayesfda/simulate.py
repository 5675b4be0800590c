"""Simulated data, with the truth attached."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesfda.arrays import Array, trapezoid_weights
from bayesfda.data.curves import Curves
from bayesfda.messages import check_between, check_choice, check_whole

SURFACES: dict[str, Callable[[Array, Array], Array]] = {
    "linear": lambda x, t: x * t,
    "hill": lambda x, t: -0.5 + np.exp(-((x / 5) ** 2) - ((t - 0.5) / 0.3) ** 2),
}


@dataclass(frozen=True, eq=False)
class Simulation:
    """`data` holds the curves X and the response y, whose true mean is `mean`."""

    data: dict[str, Any]
    mean: Array
    surface: Callable[[Array, Array], Array]

    def __getitem__(self, rows: Any) -> "Simulation":
        data = {name: values[rows] for name, values in self.data.items()}
        return Simulation(data, self.mean[rows], self.surface)

    def centred_surface(self, x: Array, t: Array) -> Array:
        """The true F on a grid, centred over these curves at each t, as ``effect`` reports it."""
        X = self.data["X"]
        mean = self.surface(X.values, X.grid).mean(axis=0)
        return self.surface(np.asarray(x)[:, None], np.asarray(t)) - np.interp(t, X.grid, mean)


def fgam(
    n: int = 100,
    surface: str = "hill",
    terms: int = 5,
    snr: float = 4,
    points: int = 200,
    seed: int | np.random.Generator | None = None,
) -> Simulation:
    """The simulation of McLean (2012): y is the integral of F(X(t), t) over [0, 1], plus noise.

    X is a sum of `terms` pairs sqrt(2) (a cos(pi j t) + b sin(pi j t)) with a, b ~ N(0, 4 / j**2).
    F is "linear" (x t) or the "hill". `snr` is the variance of the mean over that of the noise.
    """
    check_choice("surface", surface, SURFACES)
    rng, t = np.random.default_rng(seed), np.linspace(0, 1, check_whole("points", points, 2))
    j = np.arange(1, check_whole("terms", terms, 1) + 1)
    scores = rng.standard_normal((2, check_whole("n", n, 2), terms)) * np.sqrt(8) / j
    X = scores[0] @ np.cos(np.pi * np.outer(j, t)) + scores[1] @ np.sin(np.pi * np.outer(j, t))
    mean = SURFACES[surface](X, t) @ trapezoid_weights(t)
    y = rng.normal(mean, mean.std() / np.sqrt(check_between("snr", snr, 0)))
    return Simulation({"y": y, "X": Curves(X, t)}, mean, SURFACES[surface])
