"""A sample of curves."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from bayesfda.arrays import Array
from bayesfda.plots.style import COLOURS, label


def plot_curves(
    strokes: Array, t: Array, values: Array, is_sparse: bool, count: int, ax: Axes | None
) -> Figure:
    """Join the observations of each stroke, which come in order. They make `count` curves."""
    if ax is None:
        ax = plt.subplots(figsize=(6, 3.8), layout="constrained")[1]
        label(ax, "", "t", "value")
    curves = np.split(np.column_stack([t, values]), np.flatnonzero(np.diff(strokes)) + 1)
    # Each call takes the next colour, so that groups drawn on one Axes can be told apart.
    colour = COLOURS[sum(part.get_gid() == "curves" for part in ax.collections) % len(COLOURS)]
    alpha = float(np.clip(3 / np.sqrt(max(count, 1)), 0.1, 0.9))
    width = 0.5 if is_sparse else 0.9
    ax.add_collection(
        LineCollection(curves, colors=colour, linewidths=width, alpha=alpha, gid="curves")
    )
    dotted = is_sparse | (np.bincount(strokes)[strokes] == 1)  # a lone point makes no line
    if dotted.any():
        ax.scatter(t[dotted], values[dotted], s=7, color=colour, alpha=max(alpha, 0.5), lw=0)
    ax.autoscale_view()
    figure = ax.figure.figure  # the whole figure, even from a subfigure
    assert isinstance(figure, Figure)
    return figure
