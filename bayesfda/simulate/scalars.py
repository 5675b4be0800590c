"""Regressions with a scalar response, or with several."""

from dataclasses import replace

import numpy as np
import xarray as xr

from bayesfda.messages import check_between
from bayesfda.simulate.parts import (
    SCALAR_PARTS,
    assembled,
    chosen_parts,
    count_rows,
    gathered,
    times,
)
from bayesfda.simulate.responses import CLASS_SLOPES, CLASSES, respond
from bayesfda.simulate.simulation import Seed, Simulation


def regression(
    terms: str = "s",
    family: str = "gaussian",
    n: int = 200,
    test: int = 50,
    signal: float = 1,
    seed: Seed = None,
) -> Simulation:
    """A response from any family, on a sum of `terms` such as ``"af + re"``.

    The terms are "linear", "factor", "s", "straight s", "te", "by" (a smooth for each level),
    "varying" (a smooth times a number), "lf", "sparse lf", "af", "fpc", "smooth fpc", "re", "gp"
    and "car". Each has an sd near 0.6, times `signal`, and Gaussian noise has an sd of 0.5.

    >>> regression("s + re", "poisson", seed=1).formula
    'y ~ s(w) + re(id)'
    """
    rng, signal = np.random.default_rng(seed), check_between("signal", signal, -np.inf)
    parts = chosen_parts(terms, SCALAR_PARTS, rng, count_rows(n, test))
    drawn = respond(family, rng, signal * np.sum([part.values for part in parts], axis=0))
    sim = Simulation(
        {"y": drawn.y, **drawn.roles, **gathered(parts)},
        drawn.mean,
        options={"family": family, **{role: role for role in drawn.roles}},
        y=None if family in ("categorical", "cox") else drawn.y,  # labels, or censored
        latent=gathered(parts, "latent"),
        **assembled(parts, signal),
    )
    if family == "categorical":
        sim = _for_each(sim, xr.DataArray(CLASS_SLOPES[1:], {"class": CLASSES[1:]}))
        sim = replace(sim, axes={"class": CLASSES})
    return sim.split(n)


def several_responses(
    terms: str = "lf",
    n: int = 150,
    test: int = 50,
    correlation: float = 0.6,
    signal: float = 1,
    seed: Seed = None,
) -> Simulation:
    """Gaussian y1 and y2 with correlated noise of sd 0.5. `terms` are as in `regression`.

    Each effect on y2 is -0.7 times that on y1.
    """
    rng, signal = np.random.default_rng(seed), check_between("signal", signal, -np.inf)
    rho, names = check_between("correlation", correlation, -1, 1), np.array(["y1", "y2"])
    parts = chosen_parts(terms, SCALAR_PARTS, rng, count_rows(n, test))
    slopes = xr.DataArray([1, -0.7], {"response": names})
    mean = np.outer(signal * np.sum([part.values for part in parts], axis=0), slopes)
    y = mean + 0.5 * rng.standard_normal(mean.shape) @ [[1, rho], [0, np.sqrt(1 - rho**2)]]
    sim = Simulation(
        {"y1": y[:, 0], "y2": y[:, 1], **gathered(parts)},
        mean,
        axes={"response": names},
        y=y,
        latent=gathered(parts, "latent"),
        **assembled(parts, signal, "y1 + y2"),
    )
    return _for_each(sim, slopes).split(n)


def _for_each(sim: Simulation, slopes: xr.DataArray) -> Simulation:
    return replace(sim, effects={label: times(e, slopes) for label, e in sim.effects.items()})
