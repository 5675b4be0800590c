"""Functions of one variable, with their bands."""

from functools import partial

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from bayesfda.arrays import Array
from bayesfda.plots.style import COLOURS, ORDERED_COLOURS, Panel, evenly, label, legend
from bayesfda.plots.view import View, is_numeric

RUG_MARKS = 400
LINES_IN_A_PANEL = 4


def line_panels(view: View, along: str) -> list[Panel]:
    """The first other axis tells the lines apart, and any more tell the panels apart."""
    others = [axis for axis in view.axes if axis != along]
    if not others:
        return [partial(draw_lines, view=view, along=along, by=None)]
    by, count = others[0], view.axes[others[0]].size
    groups = np.array_split(np.arange(count), -(-count // LINES_IN_A_PANEL))
    return [
        partial(draw_lines, view=part.take(by, group), along=along, by=by)
        for part in view.split(others[1:])
        for group in groups
    ]


def draw_lines(ax: Axes, view: View, along: str, by: str | None) -> None:
    x, handles = view.axes[along], []
    colours = ORDERED_COLOURS if by and is_numeric(view.axes[by]) else COLOURS
    draw_zero(ax)
    for index, line in enumerate(view.split([by] if by else [])):
        seen, has_data = line.observed.get(along, np.zeros(0)), np.ones(x.size, dtype=bool)
        is_own = by in view.observed
        if seen.size and is_own:
            step = np.ptp(x) / max(x.size - 1, 1)
            has_data = (x >= seen.min() - step) & (x <= seen.max() + step)
        handles.append(draw_band(ax, x, line.values, colours[index], has_data))
        if seen.size and (is_own or not index):
            _draw_rug(ax, seen, colours[index] if is_own else "black", index)
    ax.margins(x=0.01, y=0.1)
    label(ax, view.title, along, view.quantity)
    if by:
        legend(ax, handles, view.names(by), by)


def draw_band(ax: Axes, x: Array, values: Array, colour: str, has_data: Array) -> Line2D:
    """A mean, its band and any draws. Without data a dotted mean goes on, moving no limits."""
    mean, lower, upper = np.where(has_data, values[:3], np.nan)
    ax.fill_between(x, lower, upper, color=colour, alpha=0.2, lw=0, gid="band")
    for draw in np.where(has_data, values[3:], np.nan):
        ax.plot(x, draw, color=colour, lw=0.8, gid="draw")
    if not has_data.all():
        ax.add_artist(Line2D(x, values[0], color=colour, lw=0.9, ls=":", alpha=0.6, gid="faded"))
        ax.update_datalim([(x[0], 0), (x[-1], 0)], updatey=False)
    return ax.plot(x, mean, color=colour, lw=1.6, gid="mean")[0]


def draw_function(ax: Axes, band: xr.Dataset, colour: str = COLOURS[0]) -> Line2D:
    """A Band over t alone."""
    t, values = band["t"].values, band[["mean", "lower", "upper"]].to_dataarray().values
    return draw_band(ax, t, values, colour, np.ones(t.size, dtype=bool))


def draw_zero(ax: Axes) -> None:
    ax.axhline(0, color="0.6", lw=0.7, zorder=0.5, gid="zero")


def _draw_rug(ax: Axes, seen: Array, colour: str, tier: int) -> None:
    marks = np.sort(seen, axis=None)[evenly(seen.size, RUG_MARKS)]
    ax.plot(
        marks, np.full(marks.size, 0.014 + 0.022 * tier), "|", ms=4, mew=0.6, color=colour,
        alpha=0.45, transform=ax.get_xaxis_transform(), scaley=False, gid="rug",
    )  # fmt: skip
