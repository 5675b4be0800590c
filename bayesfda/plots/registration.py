"""Curves before and after registration, their warps, and the split of variation."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from bayesfda.data.curves import Curves
from bayesfda.plots.lines import draw_band, draw_zero
from bayesfda.plots.style import COLOURS, evenly, label, legend

MOST_WARPS = 200


def plot_registration(
    curves: Curves,
    aligned: Curves,
    template: xr.Dataset,
    warps: xr.Dataset,
    variation: pd.DataFrame,
) -> Figure:
    figure, axes = plt.subplots(2, 2, figsize=(9, 6.4), layout="constrained")
    before, after, phase, split = axes.flat
    curves.plot(before)
    label(before, "As observed", "t", "value")
    after.sharey(before)
    aligned.plot(after)
    line = _draw(after, template, COLOURS[1])
    label(after, "Aligned", "t", "value")
    legend(after, [line], ["template, 95% band"])
    _draw_warps(phase, warps)
    bars = split.barh(variation.index, variation["variance"], color=COLOURS[0], height=0.6)
    split.bar_label(bars, [f"{share:.0%}" for share in variation["share"]], padding=3, fontsize=8)
    split.invert_yaxis()
    split.margins(x=0.12)
    label(split, "Variation", "variance, averaged over t", "")
    return figure


def _draw(ax: Axes, band: xr.Dataset, colour: str) -> Line2D:
    values = np.array([band[name].values for name in ("mean", "lower", "upper")])
    return draw_band(ax, band["t"].values, values, colour, np.ones(values.shape[1], dtype=bool))


def _draw_warps(ax: Axes, warps: xr.Dataset) -> None:
    """Departures from the identity, with bands for the earliest curve and the latest."""
    delays, t = warps[["mean", "lower", "upper"]] - warps["t"], warps["t"].values
    means = delays["mean"].values
    lines = [np.column_stack([t, means[row]]) for row in evenly(len(means), MOST_WARPS)]
    draw_zero(ax)
    ax.add_collection(LineCollection(lines, colors="0.5", linewidths=0.6, alpha=0.5, gid="warps"))
    rows = np.argsort(means.mean(axis=1))[[-1, 0]]
    handles = [_draw(ax, delays.isel(curve=r), c) for r, c in zip(rows, COLOURS[2:], strict=False)]
    label(ax, "Warps", "t", "h(t) \N{MINUS SIGN} t: above 0 is late")
    ids = warps["curve"].values[rows]
    legend(ax, handles, [f"latest: {ids[0]}", f"earliest: {ids[1]}"])
