"""Gaussian processes: their draws with the level taken out, and maps of their mean and sd."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bayesfda.arrays import Array
from bayesfda.plots.style import Panel, label
from bayesfda.plots.surfaces import colour_levels, draw_data, draw_scale, draw_with_scale
from bayesfda.plots.view import View
from bayesfda.posterior.bands import Quantity


def centred(view: View, own: Sequence[str]) -> View:
    """A view of draws, each less its mean over the axes `own`.

    Parts of a map far from the data are left out, since their uncertainty would spread to the rest.
    """
    dims = [1 + list(view.axes).index(axis) for axis in own]
    near = np.ones([view.axes[axis].size for axis in own[:2]], dtype=bool)
    if len(own) > 1:
        plane = {axis: view.axes[axis] for axis in own[:2]}
        near = replace(view, axes=plane, values=near[None]).depth() >= 0
    others = tuple(dim for dim in range(view.values.ndim) if dim not in dims[:2])
    level = view.values.mean(tuple(dims), keepdims=True, where=np.expand_dims(near, others))
    return replace(view, values=view.values - level)


def band_of(draws: Array, prob: float, simultaneous: bool) -> Array:
    """The mean, the lower and the upper end of a Band, along the first axis."""
    cells = draws.reshape(len(draws), -1).T
    axes = {"cell": np.arange(len(cells))}
    quantity = Quantity(axes, len(cells), lambda rows: cells[rows].copy(), 1, len(draws))
    band = quantity.band(prob, simultaneous)
    return np.reshape([band[name] for name in ("mean", "lower", "upper")], (3, *draws.shape[1:]))


def examples(draws: Array) -> Array:
    """A few draws that will show beside the band: a prior's sizes span orders of magnitude."""
    by_size = np.argsort(draws.reshape(len(draws), -1).std(axis=1))
    return draws[by_size[(np.array([0.6, 0.75, 0.9]) * len(draws)).astype(int)]]


def map_panels(view: View, plane: Sequence[str]) -> list[Panel]:
    """From a view of draws, a mean and an sd over `plane` for each value of the other axes."""
    view = replace(view, values=np.stack([view.values.mean(0), view.values.std(0, ddof=1)]))
    parts = view.split(axis for axis in view.axes if axis not in plane)
    levels = colour_levels([view.values[0]])
    depth = np.ones(parts[0].values.shape[1:])  # no veil: the sd shows where the data run out
    locator = MaxNLocator(16, steps=[1, 2, 2.5, 5, 10])
    spreads = np.asarray(locator.tick_values(0, view.values[1].max() or 1.0))
    pairs: list[tuple[Panel, Panel]] = [
        (
            partial(draw_with_scale, view=_named(part, "mean"), depth=depth, levels=levels),
            partial(_draw_sd, view=_named(part, "sd"), levels=spreads),
        )
        for part in parts
    ]
    step = 1 if len(pairs) % 3 else 3  # in rows of three, each sd goes under its mean
    rows = [pairs[start : start + step] for start in range(0, len(pairs), step)]
    return [pair[side] for row in rows for side in (0, 1) for pair in row]


def _named(view: View, part: str) -> View:
    return replace(view, name=f"{view.name}: {part}")


def _draw_sd(ax: Axes, view: View, levels: Array) -> None:
    (across, x), (up, y) = view.axes.items()
    filled = ax.contourf(x, y, view.values[1].T, levels, cmap="YlGn")
    filled.set_gid("sd")
    draw_data(ax, view.observed[across], view.observed[up])
    ax.set(xlim=x[[0, -1]], ylim=y[[0, -1]])
    label(ax, view.title, across, up)
    ax.spines[:].set_visible(True)
    draw_scale(ax, filled, "sd")
