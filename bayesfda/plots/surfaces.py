"""Functions of two variables: the surface under its data, and slices through it."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.contour import QuadContourSet
from matplotlib.ticker import MaxNLocator

from bayesfda.arrays import Array
from bayesfda.plots.lines import draw_band, draw_zero
from bayesfda.plots.style import INK, ORDERED_COLOURS, Panel, evenly, label, legend, plain, signed
from bayesfda.plots.view import View, typical

MOST_CURVES = 25
MOST_POINTS = 600
MOST_SLICED = 4  # more surfaces than this are drawn without their slices


def surface_panels(view: View, plane: Sequence[str]) -> list[Panel]:
    """A surface over `plane` for each value of the other axes, all on one colour scale."""
    parts = view.split(axis for axis in view.axes if axis not in plane)
    depths = [part.depth() for part in parts]
    levels = colour_levels([p.values[0][d >= 0] for p, d in zip(parts, depths, strict=True)])
    panels: list[Panel] = []
    for part, depth in zip(parts, depths, strict=True):
        panels.append(partial(draw_with_scale, view=part, depth=depth, levels=levels))
        if len(parts) <= MOST_SLICED:
            panels += [partial(draw_slices, view=part, depth=depth, along=axis) for axis in plane]
    return panels


def colour_levels(values: Sequence[Array]) -> Array:
    """Round contour levels, symmetric about zero, that span the values."""
    limit = max(np.abs(part).max(initial=0) for part in values) or 1.0
    return np.asarray(MaxNLocator(24, steps=[1, 2, 2.5, 5, 10]).tick_values(-limit, limit))


def draw_surface(ax: Axes, view: View, depth: Array, levels: Array) -> QuadContourSet:
    """The mean, veiled where there are no data. Curves run from left to right over it."""
    across, up = reversed(view.axes) if view.has_curves else view.axes
    mean, depth = (cells if view.has_curves else cells.T for cells in (view.values[0], depth))
    grid = view.axes[across], view.axes[up]
    filled = ax.contourf(*grid, mean, levels, cmap="RdBu_r", extend="both")
    filled.set_gid("surface")
    if depth.min() < 0:
        ax.contourf(*grid, depth, [depth.min() - 1, 0], colors="white", alpha=0.85).set_gid("veil")
    if across in view.observed and up in view.observed:
        draw_data(ax, view.observed[across], view.observed[up])
    ax.set(xlim=grid[0][[0, -1]], ylim=grid[1][[0, -1]])
    label(ax, view.title, across, up)
    ax.spines[:].set_visible(True)
    return filled


def draw_data(ax: Axes, across: Array, up: Array) -> None:
    rows = evenly(len(up), MOST_CURVES if up.ndim == 2 else MOST_POINTS)
    if up.ndim == 2 and rows.size:
        some = up[:, evenly(up.shape[1], 8)]  # the outermost curves show why the veil begins
        rows = np.unique(np.r_[rows, some.argmin(axis=0), some.argmax(axis=0)])
        curves = list(np.stack([across[rows], up[rows]], axis=-1))
        ax.add_collection(LineCollection(curves, colors=INK, lw=0.4, alpha=0.4, gid="data"))
    else:
        ax.scatter(across[rows], up[rows], s=4, color=INK, alpha=0.5, lw=0, gid="data")


def draw_scale(ax: Axes, filled: QuadContourSet, quantity: str) -> None:
    """A colour bar beside the Axes."""
    low, high = filled.get_clim()
    ticks = np.asarray(MaxNLocator(8, steps=[1, 2, 5, 10]).tick_values(low, high))
    ticks = ticks[np.abs(ticks) <= 1.001 * high]  # any beyond would be drawn at the bar's ends
    bar = ax.figure.colorbar(filled, cax=ax.inset_axes((1.03, 0, 0.045, 1)))
    bar.set_ticks(list(ticks), labels=[signed(f"{tick:g}") for tick in ticks])
    bar.ax.tick_params(labelsize=8, length=2)
    bar.ax.set_title(plain(quantity, 12), fontsize=8, loc="left")


def draw_with_scale(ax: Axes, view: View, depth: Array, levels: Array) -> None:
    draw_scale(ax, draw_surface(ax, view, depth, levels), view.quantity)


def draw_slices(ax: Axes, view: View, depth: Array, along: str, truth: Array | None = None) -> None:
    """The surface along one axis, at a few values of the other. `truth` is dashed over it."""
    (by,) = (axis for axis in view.axes if axis != along)
    x, dim = view.axes[along], list(view.axes).index(by)
    positions = typical(view.axes[by], view.observed.get(by))
    handles = []
    draw_zero(ax)
    for position, colour in zip(positions, ORDERED_COLOURS, strict=False):
        has_data = depth.take(position, dim) >= 0
        handles.append(draw_band(ax, x, view.values.take(position, 1 + dim), colour, has_data))
        if truth is not None:
            true = np.where(has_data, truth.take(position, dim), np.nan)
            ax.plot(x, true, color=colour, lw=1.2, ls="--", gid="truth")
    ax.margins(x=0.01, y=0.1)
    label(ax, view.title.replace(view.name, f"{view.name} along {along}", 1), along, view.quantity)
    legend(ax, handles, view.take(by, positions).names(by), by)
