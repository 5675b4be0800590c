"""An estimated surface beside the truth that was simulated."""

from dataclasses import replace

from matplotlib.figure import Figure

from bayesfda.arrays import Array
from bayesfda.plots.style import INK
from bayesfda.plots.surfaces import colour_levels, draw_scale, draw_slices, draw_surface
from bayesfda.plots.view import View


def plot_recovery(view: View, truth: Array, note: str) -> Figure:
    """Both surfaces on one colour scale, and slices through them.

    The figure is for saving. To be quick, it skips pyplot and automatic layout.
    """
    figure = Figure(figsize=(9, 7))
    margins = {"left": 0.075, "right": 0.92, "bottom": 0.11, "top": 0.95}
    grid = figure.add_gridspec(2, 2, **margins, wspace=0.22, hspace=0.28)
    depth = view.depth()
    levels = colour_levels([truth[depth >= 0], view.values[0][depth >= 0]])
    true = replace(view, name="True surface", values=truth[None])
    draw_surface(figure.add_subplot(grid[0]), true, depth, levels)
    ax = figure.add_subplot(grid[1])
    filled = draw_surface(ax, replace(view, name="Posterior mean"), depth, levels)
    draw_scale(ax, filled, view.quantity)
    for column, along in enumerate(view.axes):
        ax = figure.add_subplot(grid[1, column])
        draw_slices(ax, replace(view, name="Slices"), depth, along, truth)
    figure.text(0.5, 0.015, note, ha="center", fontsize=8, color=INK)
    return figure
