"""Smoothed curves, their mean and covariance, and their principal components."""

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesfda.data.curves import Curves
from bayesfda.plots.lines import draw_function, draw_zero
from bayesfda.plots.style import COLOURS, INK, label, legend
from bayesfda.plots.varying import draw_covariance

DERIVATIVES = (("Curves", "value"), ("Velocity", "value / t"), ("Acceleration", "value / t²"))


def _figure(rows: int, columns: int, band: xr.Dataset) -> tuple[Figure, list[list[Axes]]]:
    size = 3.6 * columns, 2.9 * rows + 0.2
    figure, axes = plt.subplots(rows, columns, figsize=size, layout="constrained", squeeze=False)
    figure.supxlabel(f"Means and {band.attrs['prob']:.0%} pointwise bands", fontsize=8, color=INK)
    return figure, axes.tolist()


def plot_smooth(curves: Curves, bands: list[xr.Dataset]) -> Figure:
    """One panel for the curves, with their readings, and one for each derivative."""
    figure, (axes,) = _figure(1, len(bands), bands[0])
    rows, columns, values = curves.observations()
    for ax, band, (title, unit) in zip(axes, bands, DERIVATIVES, strict=False):
        for row in range(len(curves)):
            draw_function(ax, band.isel(curve=row), COLOURS[row % len(COLOURS)])
        label(ax, title, "t", unit)
    colours = np.array(COLOURS)[rows % len(COLOURS)]
    size = float(np.clip(1500 / rows.size, 0.5, 9))
    axes[0].scatter(curves.grid[columns], values, s=size, c=colours, lw=0, alpha=0.7)
    if 1 < len(curves) <= len(COLOURS):
        legend(axes[0], axes[0].get_lines(), list(map(str, curves.ids)), "curve")
    for ax in axes[1:]:
        draw_zero(ax)
    return figure


def plot_moments(curves: Curves, mean: xr.Dataset, covariance: xr.Dataset) -> Figure:
    figure, ((left, middle, right),) = _figure(1, 3, mean)
    curves.plot(left, most=100)
    draw_function(left, mean, COLOURS[1])
    label(left, "Mean function", "t", "value")
    times = covariance["t"].values
    draw_function(
        middle, covariance.isel(s=xr.DataArray(np.arange(times.size), dims="t")), COLOURS[0]
    )
    middle.set_ylim(bottom=0)
    label(middle, "Variance function, without noise", "t", "variance")
    draw_covariance(right, covariance, "Covariance function")
    return figure


def plot_components(
    mean: xr.Dataset, functions: xr.Dataset, eigenvalues: xr.Dataset, explained: xr.Dataset,
    scores: xr.Dataset,
) -> Figure:  # fmt: skip
    count = functions.sizes["component"]
    figure, (top, bottom) = _figure(2, count + 1, mean)
    _draw_scree(top[0], explained)
    _draw_scores(bottom[0], scores["mean"].values)
    times, centre = mean["t"].values, mean["mean"].values
    for j, (above, below) in enumerate(zip(top[1:], bottom[1:], strict=True)):
        draw_zero(above)
        draw_function(above, functions.isel(component=j), COLOURS[0])
        label(above, f"Eigenfunction {j + 1}: {explained['mean'].values[j]:.1%}", "t", "φ(t)")
        step = 2 * np.sqrt(eigenvalues["mean"].values[j]) * functions["mean"].values[j]
        lines = below.plot(times, centre, color=INK, lw=1.4)
        lines += below.plot(times, centre + step, color=COLOURS[1], lw=1.2)
        lines += below.plot(times, centre - step, color=COLOURS[0], lw=1.2, ls="--")
        label(below, f"Mean ± 2 sd of component {j + 1}", "t", "value")
        if j:
            below.sharey(bottom[1])
        else:
            legend(below, lines, ["mean", "plus", "minus"])
    bottom[1].set_ylim(*_range_of(bottom[1:]))
    return figure


def _range_of(axes: list[Axes]) -> tuple[float, float]:
    low, high = min(ax.dataLim.y0 for ax in axes), max(ax.dataLim.y1 for ax in axes)
    return low - 0.05 * (high - low), high + 0.05 * (high - low)


def _draw_scree(ax: Axes, explained: xr.Dataset) -> None:
    mean, lower, upper = (100 * explained[part].values for part in ("mean", "lower", "upper"))
    components = explained["component"].values
    ax.bar(components, mean, 0.6, color=COLOURS[0], alpha=0.6)
    ax.vlines(components, lower, upper, color=INK, lw=1)
    ax.set_xticks(components)
    label(ax, "Scree", "component", "variance explained (%)")


def _draw_scores(ax: Axes, scores: np.ndarray) -> None:
    if scores.shape[1] == 1:
        ax.hist(scores[:, 0], "sqrt", color=COLOURS[0], alpha=0.6)
        label(ax, "Scores", "component 1", "curves")
        return
    ax.scatter(scores[:, 0], scores[:, 1], s=10, color=COLOURS[0], alpha=0.6, lw=0)
    ax.locator_params(nbins=5)
    label(ax, "Scores", "component 1", "component 2")
