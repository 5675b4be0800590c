"""Effects of levels: an interval for each, or a caterpillar where there are many."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bayesfda.plots.lines import draw_zero
from bayesfda.plots.style import COLOURS, Panel, label, legend, plain
from bayesfda.plots.view import View

MOST_NAMED = 20  # intervals in a panel that still leave room for their names
MOST_COLOURS = 4


def interval_panels(view: View, ranked: bool) -> list[Panel]:
    """The longest axis is listed. A second is shown by colour if it fits, and others by panel."""
    along, *others = sorted(view.axes, key=lambda axis: (axis == "class", -view.axes[axis].size))
    count, by = view.axes[along].size, None
    if others and not ranked:
        size = view.axes[others[0]].size
        if size <= MOST_COLOURS and count * size <= MOST_NAMED:
            by = others.pop(0)
    parts = view.split(others)
    if ranked or count > MOST_NAMED:
        parts = [part.take(along, np.argsort(part.values[0])) for part in parts]
    if count > MOST_NAMED:
        return [partial(_draw_caterpillar, view=part, along=along) for part in parts]
    return [partial(_draw_intervals, view=part, along=along, by=by) for part in parts]


def _draw_intervals(ax: Axes, view: View, along: str, by: str | None) -> None:
    rows, series = np.arange(view.axes[along].size), view.split([by] if by else [])
    handles = []
    ax.axvline(0, color="0.6", lw=0.7, zorder=0.5, gid="zero")
    for index, (part, colour) in enumerate(zip(series, COLOURS, strict=False)):
        mean, lower, upper = part.values
        y = rows + 0.18 * (index - (len(series) - 1) / 2)
        ax.hlines(y, lower, upper, color=colour, lw=1.6, gid="band")
        handles += ax.plot(mean, y, "o", color=colour, ms=4.5, gid="mean")
        exact = lower == upper  # a reference level is hollow
        ax.plot(mean[exact], y[exact], "o", color=colour, mfc="white", ms=4.5)
    ax.set_yticks(rows, [plain(name, 18) for name in view.names(along)])
    ax.set_ylim(rows.size - 0.4, -0.6)
    ax.locator_params(axis="x", nbins=5)
    label(ax, view.title, view.quantity, "" if along == view.name else along)
    if by:
        left, right = ax.get_xlim()
        ax.set_xlim(left, right + 0.3 * (right - left))  # room for the legend
        legend(ax, handles, view.names(by), by)


def _draw_caterpillar(ax: Axes, view: View, along: str) -> None:
    mean, lower, upper = view.values
    ranks, is_crowded = 1 + np.arange(mean.size), mean.size > 300
    draw_zero(ax)
    ax.vlines(
        ranks, lower, upper, color=COLOURS[0], lw=np.clip(100 / mean.size, 0.3, 1.4),
        alpha=np.clip(400 / mean.size, 0.1, 0.5), rasterized=is_crowded, gid="band",
    )  # fmt: skip
    size = 1.5 if is_crowded else 3
    ax.plot(ranks, mean, "o", color=COLOURS[0], ms=size, mew=0, rasterized=is_crowded, gid="mean")
    ax.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
    ax.margins(x=0.02)
    things = "inputs" if along == "input" else f"levels of {along}"
    label(ax, view.title, f"rank among the {mean.size:,} {things}", view.quantity)
