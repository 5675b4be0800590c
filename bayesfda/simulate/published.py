"""The published designs."""

from dataclasses import replace
from functools import partial

import numpy as np

from bayesfda.arrays import Array, trapezoid_weights
from bayesfda.data.curves import Curves
from bayesfda.messages import check_between, check_choice, check_whole
from bayesfda.simulate.parts import (
    count_rows,
    fourier_curves,
    hill,
    surface_effect,
    thinned,
    unit_grid,
)
from bayesfda.simulate.simulation import Seed, Simulation, Surface, Target, predicted

SURFACES: dict[str, Surface] = {"linear": lambda x, t: x * t, "hill": hill}
SPARSE_SURFACES: dict[str, Surface] = {
    "linear": lambda x, t: 2 * x * np.sin(np.pi * t),
    "hill": hill,
}


def fgam(
    n: int = 100,
    surface: str = "hill",
    terms: int = 5,
    snr: float = 4,
    points: int = 200,
    seed: Seed = None,
    test: int = 0,
) -> Simulation:
    """The simulation of McLean (2012): y is the integral of F(X(t), t) over [0, 1], plus noise.

    X is a sum of `terms` pairs sqrt(2) (a cos(pi j t) + b sin(pi j t)) with a, b ~ N(0, 4 / j**2).
    F is "linear" (x t) or the "hill". `snr` is the variance of the mean over that of the noise.
    The published study has ``n=67, test=33``.
    """
    check_choice("surface", surface, SURFACES)
    rng, t = np.random.default_rng(seed), unit_grid(points)
    X = fourier_curves(rng, count_rows(n, test), t, terms)
    mean = SURFACES[surface](X, t) @ trapezoid_weights(t)
    y = rng.normal(mean, mean.std() / np.sqrt(check_between("snr", snr, 0)))
    return _simulation(y, Curves(X, t), mean, SURFACES, surface, 8).split(n)


def sparse_fgam(
    n: int = 67,
    surface: str = "linear",
    seen: int = 10,
    noise: float = 1,
    snr: float | None = None,
    test: int = 33,
    complete: int = 100,
    seed: Seed = None,
) -> Simulation:
    """The design of McLean et al. (2013): the FGAM on curves that are seen at few points.

    X has scores of variance 8 / j**2 on sin(pi t), cos(pi t), sin(2 pi t) and cos(2 pi t). It is
    seen at `seen` of 50 points, with noise whose **sd** is `noise`. F is "linear" (2 x sin(pi t))
    or the "hill" of `fgam`. The response's noise has variance 1, unless `snr` sets it as in
    `fgam`; for the hill, whose means vary far less than that, `snr` is 4 by default.

    The `test` curves are as sparse as the others. The target "complete" is the true mean for
    `complete` further curves, which are given whole and without noise.
    """
    check_choice("surface", surface, SPARSE_SURFACES)
    rng, t, rows = np.random.default_rng(seed), unit_grid(50), count_rows(n, test)
    waves = [wave(np.pi * j * t) for j in (1, 2) for wave in (np.sin, np.cos)]
    size = rows + check_whole("complete", complete, 0), 4
    X = rng.normal(0, np.sqrt(8) / np.arange(1, 5), size) @ np.array(waves)
    mean = SPARSE_SURFACES[surface](X, t) @ trapezoid_weights(t)
    if snr is None and surface == "hill":
        snr = 4
    sd = 1 if snr is None else mean[:rows].std() / np.sqrt(check_between("snr", snr, 0))
    observed = thinned(rng, X[:rows], t, seen, noise and check_between("noise", noise, 0))
    y = rng.normal(mean[:rows], sd)
    sim = _simulation(y, observed, mean[:rows], SPARSE_SURFACES, surface, 4)
    ask = partial(predicted, {"X": Curves(X[rows:], t)}, latent=False)
    return replace(
        sim,
        formula="y ~ af(X, latent=True)",
        latent={"X": Curves(X[:rows], t)},
        extra={"complete": Target(sim.labelled(mean[rows:]), ask)} if complete else {},
    ).split(n)


def _simulation(
    y: Array, X: Curves, mean: Array, surfaces: dict[str, Surface], name: str, reach: float
) -> Simulation:
    return Simulation(
        {"y": y, "X": X},
        mean,
        surfaces[name],
        "y ~ af(X)",
        effects={"af(X)": partial(surface_effect, surfaces[name], np.linspace(-reach, reach, 17))},
        nulls={("af(X)", "linear"): name == "linear"},
        y=y,
    )
