"""Canonical correlations, with the weights and variates of the leading pairs."""

from typing import TYPE_CHECKING

import matplotlib.pyplot as plt
from matplotlib.figure import Figure

from bayesfda.plots.lines import draw_function, draw_zero
from bayesfda.plots.style import COLOURS, evenly, label, legend

if TYPE_CHECKING:
    from bayesfda.toolbox.canonical import Canonical

PAIRS_SHOWN, CURVES_SHOWN = 3, 500


def plot_canonical(fit: "Canonical") -> Figure:
    figure, ((bars, points), weights) = plt.subplots(2, 2, figsize=(7.6, 6), layout="constrained")
    band = fit.correlations()
    pairs, chances = band["pair"].values, band["probability"].values
    colours = [COLOURS[i % len(COLOURS)] for i in range(pairs.size)]
    bars.vlines(pairs, band["lower"], band["upper"], colors=colours, lw=1.6)
    bars.scatter(pairs, band["mean"], s=22, c=colours, clip_on=False)
    bars.set_xticks(
        pairs, [f"{p}\n({chance:.2f})" for p, chance in zip(pairs, chances, strict=True)]
    )
    bars.set(xlim=(0.5, pairs.size + 0.5), ylim=(0, 1))
    label(bars, "Canonical correlations", "pair (probability that it is real)", "correlation")
    shown, variates = range(min(max(int((chances > 0.95).sum()), 1), PAIRS_SHOWN)), []
    for ax, side in zip(weights, "xy", strict=True):
        draw_zero(ax)
        functions = fit.weights(side)
        handles = [draw_function(ax, functions.isel(pair=i), colours[i]) for i in shown]
        legend(ax, handles, [str(i + 1) for i in shown], "pair")
        label(ax, f"Weights on {side.upper()}", "t", "weight")
        some = fit.curves(side)[evenly(len(fit.ids), CURVES_SHOWN)]
        variates.append(fit.variates(side, some)["mean"].isel(pair=0))
    points.scatter(*variates, s=9, color=COLOURS[0], alpha=0.6, lw=0)
    label(points, "Variates of pair 1", "X", "Y")
    return figure
