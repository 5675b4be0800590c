"""A simulated data set, the truths behind it, and how to ask a fit for each."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from inspect import signature
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from bayesfda.arrays import Array
from bayesfda.messages import listed, suggestion

type Seed = int | np.random.Generator | None
type Surface = Callable[[Array, Array], Array]
type Truth = xr.DataArray | Callable[[Simulation], xr.DataArray]

ROW_AXES = ("obs", "curve")
OUTPUT_AXES = ("class", "response")  # a Band has them whole, so `at` cannot name them


class Target(NamedTuple):
    """A truth, which is NaN where it is not to be judged, and the way to ask a fit for it.

    ``ask(fit, prob=, simultaneous=)`` returns a Band, or None if the fit has no such thing.
    """

    truth: xr.DataArray
    ask: Callable[..., Any]


@dataclass(frozen=True, eq=False)
class Simulation:
    """`data`, whose response has the true mean `mean`. Index it by rows to get a part.

    - `formula` and `options` are the arguments of a Model that suits the data.
    - `effects` holds the true effects by label, as ``post.effect`` reports them: each a DataArray,
      or a function of the Simulation if it is centred over the rows.
    - `nulls` says whether each ``(label, "zero" or "linear")`` hypothesis is true.
    - `test` holds further rows, which no fit sees. If it has the responses `y`, shaped as `mean`
      is, predictive bands are judged on them.
    - `axes` labels the axes of `mean` after the first, such as ``{"t": grid}``.
    - `latent` holds what was drawn for each row but not observed, such as the true curves.
    - `extra` holds any other Targets, and `surface` the F(x, t) of an FGAM.
    """

    data: Any
    mean: Array
    surface: Surface | None = None
    formula: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    effects: Mapping[str, Truth] = field(default_factory=dict)
    nulls: Mapping[tuple[str, str], bool] = field(default_factory=dict)
    test: "Simulation | None" = None
    y: Array | None = None
    axes: Mapping[str, Array] = field(default_factory=dict)
    latent: Mapping[str, Any] = field(default_factory=dict)
    extra: Mapping[str, Target] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<Simulation of {len(self.mean)} rows; truths: {listed(self.targets())}>"

    def __getitem__(self, rows: Any) -> "Simulation":
        data, latent = _take(self.data, rows), _take(self.latent, rows)
        y = None if self.y is None else self.y[rows]
        return replace(self, data=data, mean=self.mean[rows], y=y, latent=latent)

    def split(self, n: int) -> "Simulation":
        """The first `n` rows, with any others as their `test`."""
        return replace(self[:n], test=self[n:]) if n < len(self.mean) else self

    def centred_surface(self, x: Array, t: Array) -> Array:
        """The true F on a grid, centred over these curves at each t, as ``effect`` reports it."""
        if self.surface is None:
            raise ValueError("This simulation has no surface. See its effect(label).")
        X = self.latent.get("X", self.data["X"])
        mean = self.surface(X.values, X.grid).mean(axis=0)
        return self.surface(np.asarray(x)[:, None], np.asarray(t)) - np.interp(t, X.grid, mean)

    def effect(self, label: str) -> xr.DataArray:
        """A true effect. It is NaN where these rows have no data."""
        if label not in self.effects:
            raise ValueError(
                f"There is no true effect {label!r}.{suggestion(label, self.effects)} The "
                f"simulation has {listed(map(repr, self.effects)) or 'none'}."
            )
        truth = self.effects[label]
        truth = truth(self) if callable(truth) else truth
        if not isinstance(truth, xr.DataArray) or not set(truth.dims) <= set(truth.coords):
            raise ValueError(
                f"The true effect {label!r} must be a DataArray with coordinates on the term's "
                'axes, such as xr.DataArray(f(grid), {"w": grid}).'
            )
        return truth

    def labelled(self, values: Any, rows: str = "obs") -> xr.DataArray:
        """Values shaped as `mean` is, with its axes."""
        if np.shape(values)[1:] != tuple(map(len, self.axes.values())) or not np.ndim(values):
            raise ValueError(
                f"mean has shape {np.shape(values)}. It needs one value a row, with any further "
                'axes labelled as in axes={"t": grid}.'
            )
        return xr.DataArray(np.asarray(values, float), dict(self.axes), (rows, *self.axes))

    def targets(self) -> dict[str, Target]:
        """All that a study judges, by name."""
        found = {"train": Target(self.labelled(self.mean), partial(predicted, None))}
        if self.test is not None:
            found["test"] = Target(
                self.labelled(self.test.mean), partial(predicted, self.test.data)
            )
            if self.test.y is not None:
                ask = partial(predicted, self.test.data, kind="predictive")
                found["new y"] = Target(self.labelled(self.test.y), ask)
        for label in self.effects:
            truth = self.effect(label)
            found[label] = Target(truth, partial(_effect, label, _grid_of(truth)))
        return found | dict(self.extra)

    def fit(self, formula: str | None = None, **options: Any) -> Any:
        """Fit the data. `options` are those of Model and of ``Model.fit``, mixed."""
        from bayesfda.model import Model

        formula, model, fit = self._arguments(formula, options)
        return Model(formula, self.data, **model).fit(**fit)

    def check(self, formula: str | None = None, **options: Any) -> None:
        """Raise the errors that `fit` would raise for its arguments, but do not fit."""
        from bayesfda.engines.options import Options
        from bayesfda.model import Model

        formula, model, fit = self._arguments(formula, options)
        Options(**{k: v for k, v in fit.items() if k in signature(Options).parameters})
        Model(formula, self.data, **model)

    def _arguments(
        self, formula: str | None, options: Mapping[str, Any]
    ) -> tuple[str, dict[str, Any], dict[str, Any]]:
        from bayesfda.model import Model

        if not (formula := formula or self.formula):
            raise ValueError("A formula is needed: give one to the Simulation, or in the method.")
        of_model = list(signature(Model).parameters)[2:]
        check_options(options, [*of_model, *list(signature(Model.fit).parameters)[1:]])
        model = {name: value for name, value in options.items() if name in of_model}
        fit = {name: value for name, value in options.items() if name not in of_model}
        return formula, {**self.options, **model}, fit


def check_options(options: Mapping[str, Any], known: list[str]) -> None:
    for name in options:
        if name not in known:
            raise ValueError(
                f"There is no option {name!r}.{suggestion(name, known)} The options are "
                f"{listed(known, most=40)}."
            )


def predicted(data: Any, fit: Any, **options: Any) -> Any:
    return fit.predict(data, **options)


def has_term(fit: Any, label: str) -> bool:
    """Whether a fit can be asked about a term. One with no list of `terms` is taken to have all."""
    if not hasattr(fit, "terms"):
        return hasattr(fit, "effect")
    labels = ["Intercept", *(term.label for term in fit.terms)]
    return label.replace(" ", "") in [known.replace(" ", "") for known in labels]


def _effect(label: str, at: dict[str, Array], fit: Any, **options: Any) -> Any:
    return fit.effect(label, at=at, **options) if has_term(fit, label) else None


def _grid_of(truth: xr.DataArray) -> dict[str, Array]:
    return {str(axis): truth[axis].values for axis in truth.dims if axis not in OUTPUT_AXES}


def _take(data: Any, rows: Any) -> Any:
    def part(values: Any) -> Any:
        if isinstance(values, Mapping):  # a graph, which belongs to no row
            return values
        return getattr(values, "iloc", values)[rows]

    return {k: part(v) for k, v in data.items()} if isinstance(data, Mapping) else part(data)
