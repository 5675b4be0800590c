"""Random curves, and the terms from which a simulated predictor is summed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bayesfda.arrays import Array, mesh, trapezoid_weights
from bayesfda.data.curves import Curves
from bayesfda.messages import check_choice, check_whole
from bayesfda.simulate.simulation import Simulation, Surface, Truth

type Rng = np.random.Generator

INNER = np.linspace(0.05, 0.95, 19)  # where effects of uniform variables are judged
POINTS = 50
GROUPS = 20
LATTICE = 6


@dataclass(frozen=True, eq=False)
class Part:
    """A term: its `values` on the rows of `data`, and its true `effect`.

    If it is `centred`, its mean over the training rows belongs to the intercept.
    """

    label: str
    data: dict[str, Any]
    values: Array
    effect: Truth | None
    is_linear: bool | None = None  # if it can be tested for that
    centred: bool = False
    call: str = ""  # in the formula, if that is more than its label
    latent: dict[str, Any] = field(default_factory=dict)


def chosen_parts(terms: str, known: Mapping[str, Callable[..., Part]], *given: Any) -> list[Part]:
    names = [name.strip() for name in str(terms).split("+")]
    for name in names:
        check_choice("A term", name, known)
    parts = [known[name](*given) for name in names]
    variables = [variable for part in parts for variable in part.data]
    if len(set(variables)) < len(variables):
        raise ValueError(f"Two of the terms in {terms!r} use the same variable. Drop one.")
    return parts


def assembled(parts: list[Part], signal: float, response: str = "y") -> dict[str, Any]:
    """What the terms, each times `signal`, give a Simulation."""
    nulls = {(part.label, "zero"): signal == 0 for part in parts}
    nulls |= {
        (part.label, "linear"): part.is_linear or signal == 0
        for part in parts
        if part.is_linear is not None
    }
    return {
        "formula": f"{response} ~ {' + '.join(part.call or part.label for part in parts)}",
        "effects": {p.label: times(p.effect, signal) for p in parts if p.effect is not None},
        "nulls": nulls,
    }


def times(truth: Truth, factor: float | xr.DataArray) -> Truth:
    return (lambda sim: truth(sim) * factor) if callable(truth) else truth * factor


def gathered(parts: list[Part], what: str = "data") -> dict[str, Any]:
    return {name: values for part in parts for name, values in getattr(part, what).items()}


def count_rows(n: int, test: int) -> int:
    return check_whole("n", n, 2) + check_whole("test", test, 0)


def unit_grid(points: int) -> Array:
    return np.linspace(0, 1, check_whole("points", points, 2))


def fourier_curves(rng: Rng, n: int, t: Array, terms: int = 5) -> Array:
    """Sums of sqrt(2) (a cos(pi j t) + b sin(pi j t)), with a, b ~ N(0, 4 / j**2)."""
    j = np.arange(1, check_whole("terms", terms, 1) + 1)
    scores = rng.standard_normal((2, n, terms)) * np.sqrt(8) / j
    return scores[0] @ np.cos(np.pi * np.outer(j, t)) + scores[1] @ np.sin(np.pi * np.outer(j, t))


def harmonics(t: Array, count: int) -> Array:
    """Functions that are orthonormal on [0, 1], one a row: a sine, a cosine, a faster sine, ..."""
    j = np.arange(count)[:, None]
    return np.sqrt(2) * np.sin(2 * np.pi * (j // 2 + 1) * t + j % 2 * np.pi / 2)


def normal_draws(rng: Rng, covariance: Array, count: int) -> Array:
    root = np.linalg.cholesky(covariance + 1e-9 * np.eye(len(covariance)))
    return rng.standard_normal((count, len(covariance))) @ root.T


def thinned(rng: Rng, values: Array, t: Array, seen: int, noise: float) -> Curves:
    """Each curve at `seen` of its points, chosen at random, with noise of that sd."""
    kept = rng.random(values.shape).argsort(axis=1) < check_whole("seen", seen, 1, t.size)
    return Curves(np.where(kept, rng.normal(values, noise), np.nan), t)


def surface_effect(surface: Surface, x: Array, sim: Simulation) -> xr.DataArray:
    """F, centred at each t, and NaN beyond the outermost curves."""
    X, t = sim.latent.get("X", sim.data["X"]), np.linspace(0, 1, 21)
    values = X.values
    centre, low, high = (
        np.interp(t, X.grid, along)
        for along in (surface(values, X.grid).mean(axis=0), values.min(axis=0), values.max(axis=0))
    )
    truth = np.where((low <= x[:, None]) & (x[:, None] <= high), surface(x[:, None], t), np.nan)
    return xr.DataArray(truth - centre, {"x": x, "t": t})


def hill(x: Array, t: Array) -> Array:
    return -0.5 + np.exp(-((x / 5) ** 2) - ((t - 0.5) / 0.3) ** 2)


def _wave(w: Array) -> Array:
    return 0.8 * np.sin(2 * np.pi * w) + np.exp(-(((w - 0.6) / 0.12) ** 2))


def _beta(t: Array) -> Array:
    return 0.5 * np.sin(2 * np.pi * t) + 0.3 * t


def _linear(rng: Rng, n: int) -> Part:
    z = rng.standard_normal(n)
    return Part("z", {"z": z}, 0.5 * z, xr.DataArray([0.5], {"z": [1.0]}))


def _factor(rng: Rng, n: int) -> Part:
    levels, effects, codes = np.array(["a", "b", "c"]), np.array([0, 0.6, -0.6]), np.arange(n) % 3
    return Part(
        "g", {"g": levels[codes]}, effects[codes], xr.DataArray(effects[1:], {"g": levels[1:]})
    )


def _smooth(f: Callable[..., Array], names: str, is_linear: bool, rng: Rng, n: int) -> Part:
    data = dict(zip(names, rng.random((len(names), n)), strict=True))
    axes = dict.fromkeys(names, INNER[:: len(names)])

    def effect(sim: Simulation) -> xr.DataArray:
        centre = f(*(sim.data[name] for name in names)).mean()
        return xr.DataArray(f(*np.meshgrid(*axes.values(), indexing="ij")) - centre, axes)

    label = f"{'s' if len(names) == 1 else 'te'}({', '.join(names)})"
    return Part(label, data, f(*data.values()), effect, is_linear)


def _by(rng: Rng, n: int) -> Part:
    def both(r: Array) -> Array:
        return np.array([_wave(r), 3 * (r - 0.4) ** 2])

    def effect(sim: Simulation) -> xr.DataArray:
        centres = both(sim.data["r"]).mean(axis=1, keepdims=True)
        return xr.DataArray(both(INNER) - centres, {"arm": levels, "r": INNER})

    levels, codes, r = np.array(["a", "b"]), np.arange(n) % 2, rng.random(n)
    data = {"r": r, "arm": levels[codes]}
    return Part("s(r)", data, np.choose(codes, both(r)), effect, False, call="s(r, by=arm)")


def _varying(rng: Rng, n: int) -> Part:
    q, dose = rng.random(n), rng.standard_normal(n)
    effect = xr.DataArray(_wave(INNER), {"q": INNER})
    return Part("s(q)", {"q": q, "dose": dose}, dose * _wave(q), effect, call="s(q, by=dose)")


def _lf(rng: Rng, n: int) -> Part:
    t = unit_grid(POINTS)
    X, effect = fourier_curves(rng, n, t, 20), xr.DataArray(_beta(t), {"t": t})
    return Part("lf(X)", {"X": Curves(X, t)}, X * _beta(t) @ trapezoid_weights(t), effect)


def _sparse_lf(rng: Rng, n: int) -> Part:
    t = unit_grid(POINTS)
    basis = harmonics(t, 3)
    X, beta = rng.normal(0, [2, 1.4, 1], (n, 3)) @ basis, np.array([0.3, -0.3, 0.2]) @ basis
    data, values = {"X": thinned(rng, X, t, 6, 1.0)}, X * beta @ trapezoid_weights(t)
    return Part("lf(X)", data, values, None, latent={"X": Curves(X, t)})


def _af(rng: Rng, n: int) -> Part:
    def surface(x: Array, t: Array) -> Array:
        return 6 * hill(x, t) + 1

    t = unit_grid(POINTS)
    X, effect = fourier_curves(rng, n, t), partial(surface_effect, surface, np.linspace(-8, 8, 17))
    return Part("af(X)", {"X": Curves(X, t)}, surface(X, t) @ trapezoid_weights(t), effect, False)


def _fpc(smooth: bool, rng: Rng, n: int) -> Part:
    t, scores = unit_grid(POINTS), rng.normal(0, [2, 1.2, 0.6], (n, 3))
    X = Curves(rng.normal(scores @ harmonics(t, 3), 0.05), t)
    if not smooth:
        slopes = np.array([0.3, -0.4, 0.3])
        beta = xr.DataArray(slopes @ harmonics(t, 3), {"t": t})
        return Part("fpc(X)", {"X": X}, scores @ slopes, beta)
    values = np.sin(0.7 * scores[:, 0]) + 0.2 * scores[:, 1] ** 2
    return Part("fpc(X)", {"X": X}, values, None, call="fpc(X, smooth=True)")


def _levels(label: str, name: str, effects: Array, n: int, **shared: Any) -> Part:
    codes = np.arange(n) % effects.size

    def effect(sim: Simulation) -> xr.DataArray:
        seen = np.unique(sim.data[name])
        return xr.DataArray(effects[seen], {name: seen})

    return Part(label, {name: codes, **shared}, effects[codes], effect)


def _re(rng: Rng, n: int) -> Part:
    return _levels("re(id)", "id", rng.normal(0, 0.7, GROUPS), n)


def _car(rng: Rng, n: int) -> Part:
    cells = mesh([np.arange(LATTICE)] * 2)
    touches = np.abs(cells[:, None] - cells).sum(axis=2) == 1
    precision = 0.9 * (np.diag(touches.sum(axis=1)) - touches) + 0.1 * np.eye(len(cells))
    graph = {region: np.flatnonzero(row).tolist() for region, row in enumerate(touches)}
    effects = normal_draws(rng, np.linalg.inv(precision), 1)[0]
    return _levels("car(region, graph)", "region", effects, n, graph=graph)


def _gp(rng: Rng, n: int) -> Part:
    """A Matern 3/2 process with a length-scale of 0.3, as a sum of random waves."""
    waves = 1000
    frequencies = rng.standard_normal((2, waves)) * np.sqrt(3 / rng.chisquare(3, waves)) / 0.3
    phases, sizes = rng.uniform(0, 2 * np.pi, waves), rng.normal(0, np.sqrt(1 / waves), waves)
    axis, sites = INNER[::3], rng.random((n, 2))
    points = np.vstack([sites, mesh([axis, axis])])
    chunks = np.array_split(points, len(points) // 1000 + 1)
    values = np.concatenate([np.cos(chunk @ frequencies + phases) @ sizes for chunk in chunks])
    effect = xr.DataArray(values[n:].reshape(axis.size, -1), {"east": axis, "north": axis})
    return Part("gp(east, north)", {"east": sites[:, 0], "north": sites[:, 1]}, values[:n], effect)


SCALAR_PARTS: dict[str, Callable[[Rng, int], Part]] = {
    "linear": _linear,
    "factor": _factor,
    "s": partial(_smooth, _wave, "w", False),
    "straight s": partial(_smooth, lambda w: 2 * w - 1, "w", True),
    "te": partial(_smooth, lambda u, v: 1.5 * np.sin(np.pi * u) * np.cos(4 * v), "uv", False),
    "by": _by,
    "varying": _varying,
    "lf": _lf,
    "sparse lf": _sparse_lf,
    "af": _af,
    "fpc": partial(_fpc, False),
    "smooth fpc": partial(_fpc, True),
    "re": _re,
    "gp": _gp,
    "car": _car,
}
