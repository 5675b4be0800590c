"""Data whose truth is a draw from a model's own prior."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bayesfda.data.curves import Curves
from bayesfda.data.frame import Factor
from bayesfda.posterior.bands import Quantity
from bayesfda.simulate.simulation import Seed, Simulation, Target

AXIS_POINTS = 11


def from_prior(
    formula: str, data: Any, scale: float = 1, centre: float = 0, seed: Seed = None, **options: Any
) -> Simulation:
    """Draw every unknown of a Model from its prior, and then a response for the rows of `data`.

    `scale` and `centre` fix the priors before any response is seen, and `options` are the Model's
    others. The response in `data` only shows its kind and shape. The targets are the mean, each
    effect, and each parameter of the summary, as "parameter sigma".
    """
    from bayesfda.model import Model

    if options.get("family") == "cox":
        raise ValueError(
            "A cox model's baseline is built on its observed times, so its prior is not fixed "
            "before the data. Study its coverage with bf.simulate.regression instead."
        )
    rng, options = np.random.default_rng(seed), {**options, "scale": scale, "centre": centre}
    prior = Model(formula, data, **options).sample_prior(4, rng)
    mean, drawn = (_first(prior.predict(kind=k, draws=True)) for k in ("mean", "predictive"))
    effects = {}
    for term in prior.terms:
        band = prior.effect(term.label, draws=True)
        effect = _first(band).where(band["sd"] > 0)  # a reference level is no unknown
        thin = {axis: slice(None, None, -(-n // AXIS_POINTS)) for axis, n in effect.sizes.items()}
        effects[term.label] = effect.isel(thin)
    extra = {
        f"parameter {name}": Target(xr.DataArray(draws.flat[0]), partial(_parameter, name))
        for name, draws in prior.fit.scalars.items()
        if np.ptp(draws)
    }
    return Simulation(
        _with_response(prior, drawn),
        mean.values,
        formula=formula,
        options=options,
        effects=effects,
        axes={str(axis): mean[axis].values for axis in mean.dims[1:]},
        extra=extra,
    )


def _first(band: xr.Dataset) -> xr.DataArray:
    return band["draws"].isel(chain=0, draw=0, drop=True)


def _with_response(prior: Any, drawn: xr.DataArray) -> Any:
    """The rows that the model uses, with the drawn response in place of the one given."""
    if prior.outcome.variable.function is not None:
        raise ValueError(f"The response {prior.outcome.name} is drawn, so give it a plain name.")
    response: Any = drawn.values
    if "class" in drawn.dims:
        response = Factor(drawn.argmax("class").values, prior.family.classes)
    elif "t" in drawn.dims:
        response = Curves(response, drawn["t"].values).samples
    columns = {**prior.frame.columns, prior.outcome.variable.column: response}
    return replace(prior.frame, columns=columns)


def _parameter(name: str, fit: Any, **options: Any) -> xr.Dataset | None:
    if name not in getattr(getattr(fit, "fit", None), "scalars", ()):
        return None
    draws = fit.fit.scalars[name]
    quantity = Quantity({}, 1, lambda _: draws.reshape(1, -1).copy(), fit.fit.chains, draws.size)
    return quantity.band(**options)
