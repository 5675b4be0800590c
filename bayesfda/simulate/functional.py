"""Curves as the response, and curves on their own."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from inspect import signature
from typing import Any

import numpy as np
import xarray as xr

import bayesfda
from bayesfda.arrays import Array, trapezoid_weights
from bayesfda.data.curves import Curves
from bayesfda.messages import check_between, check_choice, check_whole
from bayesfda.simulate.parts import (
    INNER,
    Part,
    Rng,
    assembled,
    chosen_parts,
    count_rows,
    fourier_curves,
    gathered,
    harmonics,
    normal_draws,
    thinned,
    unit_grid,
)
from bayesfda.simulate.responses import respond
from bayesfda.simulate.simulation import Seed, Simulation, Target, check_options

SUBJECTS = 15
SCORE_SDS = np.array([2, 1, 0.5])


def _smooth_covariance(t: Array) -> Array:
    return np.exp(-0.5 * ((t[:, None] - t) / 0.15) ** 2)


RESIDUALS: dict[str, Callable[[Array], Array]] = {
    "smooth": _smooth_covariance,
    "rough": lambda t: np.exp(-np.abs(t[:, None] - t) / 0.2),
    "nonstationary": lambda t: np.outer(0.3 + 1.4 * t, 0.3 + 1.4 * t) * _smooth_covariance(t**2),
    "independent": lambda t: np.zeros((t.size, t.size)),
}


def _scalar(rng: Rng, n: int, t: Array) -> Part:
    z, beta = rng.standard_normal(n), 0.6 * np.exp(-(((t - 0.4) / 0.2) ** 2)) - 0.2 * t
    return Part("z", {"z": z}, np.outer(z, beta), xr.DataArray(beta, {"t": t}))


def _factor(rng: Rng, n: int, t: Array) -> Part:
    levels, codes = np.array(["a", "b", "c"]), np.arange(n) % 3
    effects = np.array([0 * t, 0.7 * np.sin(np.pi * t), 0.5 * np.cos(5 * t)])
    truth = xr.DataArray(effects[1:], {"g": levels[1:], "t": t})
    return Part("g", {"g": levels[codes]}, effects[codes], truth)


def _smooth(rng: Rng, n: int, t: Array) -> Part:
    def f(w: Array) -> Array:
        return np.sin(4 * w[:, None] + 2 * t)

    def effect(sim: Simulation) -> xr.DataArray:
        centred = f(INNER[::2]) - f(sim.data["w"]).mean(axis=0)
        return xr.DataArray(centred, {"w": INNER[::2], "t": t})

    w = rng.random(n)
    return Part("s(w)", {"w": w}, f(w), effect, centred=True)


def _ff(rng: Rng, n: int, t: Array) -> Part:
    X, beta = fourier_curves(rng, n, t, 20), 0.5 * np.sin(np.pi * t[:, None] + 3 * t)
    truth = xr.DataArray(beta, {"s": t, "t": t})[:: -(-t.size // 15), :: -(-t.size // 15)]
    return Part("ff(X)", {"X": Curves(X, t)}, X * trapezoid_weights(t) @ beta, truth)


def _concurrent(rng: Rng, n: int, t: Array) -> Part:
    V, beta = fourier_curves(rng, n, t) / 3, 0.3 + 0.5 * np.sin(2 * np.pi * t)
    return Part("concurrent(V)", {"V": Curves(V, t)}, V * beta, xr.DataArray(beta, {"t": t}))


def _random_curves(rng: Rng, n: int, t: Array) -> Part:
    def effect(sim: Simulation) -> xr.DataArray:
        seen = np.unique(sim.data["id"])
        return xr.DataArray(effects[seen], {"id": seen, "t": t})

    effects, codes = (
        0.6 * normal_draws(rng, _smooth_covariance(t), SUBJECTS),
        np.arange(n) % SUBJECTS,
    )
    return Part("re(id)", {"id": codes}, effects[codes], effect)


CURVE_PARTS: dict[str, Callable[[Rng, int, Array], Part]] = {
    "linear": _scalar,
    "factor": _factor,
    "s": _smooth,
    "ff": _ff,
    "concurrent": _concurrent,
    "re": _random_curves,
}


def curve_response(
    terms: str = "linear",
    family: str = "gaussian",
    residuals: str = "smooth",
    n: int = 60,
    points: int = 40,
    seen: int | None = None,
    test: int = 10,
    signal: float = 1,
    seed: Seed = None,
) -> Simulation:
    """Curves Y on a sum of `terms`: "linear", "factor", "s", "ff", "concurrent" and "re".

    Each curve's predictor has a residual process, of sd near 0.5, that is "smooth", "rough",
    "nonstationary" or absent ("independent"). Gaussian curves add noise of sd 0.2, and `family`
    may also be "bernoulli" or "poisson". `mean` is averaged over the residual process. With
    `seen`, each curve keeps only that many of its `points`.
    """
    check_choice("family", family, ("gaussian", "bernoulli", "poisson"))
    check_choice("residuals", residuals, RESIDUALS)
    rng, t, rows = np.random.default_rng(seed), unit_grid(points), count_rows(n, test)
    parts, signal = (
        chosen_parts(terms, CURVE_PARTS, rng, rows, t),
        check_between("signal", signal, -np.inf),
    )
    intercept = 0.8 * np.sin(2 * np.pi * t)
    eta = intercept + signal * np.sum([part.values for part in parts], axis=0)
    covariance = 0.25 * RESIDUALS[residuals](t)
    own = eta + normal_draws(rng, covariance, rows)
    Y = rng.normal(own, 0.2) if family == "gaussian" else respond(family, rng, own).y
    # The part of the intercept that each row lends it: the family's level, and centred terms.
    lent = np.tile(intercept + (family == "poisson"), (rows, 1))
    lent += signal * sum(part.values for part in parts if part.centred)
    found = assembled(parts, signal, "Y")
    found["effects"] = {"Intercept": _intercept, **found["effects"]}
    found["nulls"].pop(("re(id)", "zero"), None)  # random curves have no test
    return Simulation(
        {"Y": Curves(Y, t) if seen is None else thinned(rng, Y, t, seen, 0), **gathered(parts)},
        _averaged(family, rng, eta, np.sqrt(np.diag(covariance))),
        options={"family": family},
        axes={"t": t},
        y=Y,
        latent={"Intercept": lent},
        **found,
    ).split(n)


def _averaged(family: str, rng: Rng, eta: Array, sd: Array) -> Array:
    """The response's mean over a normal residual, by Gauss-Hermite quadrature."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(12)
    means = (
        w * respond(family, rng, eta + z * sd).mean for z, w in zip(nodes, weights, strict=True)
    )
    return np.asarray(sum(means) / weights.sum())


def _intercept(sim: Simulation) -> xr.DataArray:
    return sim.labelled(sim.latent["Intercept"]).mean("obs")


@dataclass(frozen=True, eq=False, repr=False)
class CurveSample(Simulation):
    """Noisy curves ``data["X"]`` whose true values are `mean`, for ``bf.smooth`` or ``bf.fpca``."""

    tool: str = "smooth"

    def targets(self) -> dict[str, Target]:
        name = "curves" if self.tool == "smooth" else "reconstruct"
        ask = partial(_call, name, at=self.axes["t"])
        return {"curves": Target(self.labelled(self.mean, "curve"), ask), **self.extra}

    def fit(self, formula: str | None = None, **options: Any) -> Any:
        return getattr(bayesfda, self.tool)(self.data["X"], **{**self.options, **options})

    def check(self, formula: str | None = None, **options: Any) -> None:
        if formula is not None:
            raise ValueError(f"These curves are for bf.{self.tool}, which takes no formula.")
        check_options(options, list(signature(getattr(bayesfda, self.tool)).parameters)[1:])


def curves(
    tool: str = "fpca",
    n: int = 60,
    points: int = 40,
    seen: int | None = None,
    noise: float = 0.5,
    components: int = 3,
    seed: Seed = None,
) -> CurveSample:
    """Noisy curves for the `tool` "smooth" or "fpca", each seen at `seen` of its points, or all.

    They are a mean plus up to three sines and cosines, whose scores have variances 4, 1 and 1/4.
    For "fpca" the targets include the mean, eigenfunctions, eigenvalues and the noise's sd.
    """
    check_choice("tool", tool, ("smooth", "fpca"))
    rng, t = np.random.default_rng(seed), unit_grid(points)
    sds = SCORE_SDS[: check_whole("components", components, 1, SCORE_SDS.size)]
    mean, basis = 2 * t + 2 * np.exp(-(((t - 0.5) / 0.2) ** 2)), harmonics(t, components)
    true = mean + rng.normal(0, sds, (check_whole("n", n, 2), components)) @ basis
    X = thinned(rng, true, t, points if seen is None else seen, check_between("noise", noise, 0))
    if tool == "smooth":
        return CurveSample({"X": X}, true, axes={"t": t})
    order = {"component": np.arange(1, components + 1)}
    extra = {
        "mean": Target(xr.DataArray(mean, {"t": t}), partial(_call, "mean", at=t)),
        "eigenfunctions": Target(
            xr.DataArray(basis, {**order, "t": t}), partial(_eigenfunctions, basis, t)
        ),
        "eigenvalues": Target(
            xr.DataArray(sds**2, order), partial(_leading, "eigenvalues", sds.size)
        ),
        "noise": Target(xr.DataArray(noise), partial(_call, "noise")),
    }
    return CurveSample({"X": X}, true, axes={"t": t}, extra=extra, tool=tool)


def _call(name: str, fit: Any, **options: Any) -> Any:
    return getattr(fit, name)(**options) if hasattr(fit, name) else None


def _leading(name: str, count: int, fit: Any, **options: Any) -> Any:
    """The first `count` components. One that the fit lacks is estimated as exactly zero."""
    if (band := _call(name, fit, **options)) is None:
        return None
    band = band.drop_vars("component", errors="ignore").isel(component=slice(count))
    return band.pad(component=(0, count - band.sizes["component"]), constant_values=0)


def _eigenfunctions(truth: Array, t: Array, fit: Any, **options: Any) -> Any:
    """With the signs of the true ones, since a sign is only a convention."""
    if (band := _leading("eigenfunctions", len(truth), fit, at=t, **options)) is None:
        return None
    agrees = (band["mean"].transpose("component", "t") * truth).sum("t") >= 0
    return band.where(agrees, -band.rename(lower="upper", upper="lower"))
