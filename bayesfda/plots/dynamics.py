"""A differential equation's coefficients, forcing and solutions."""

import matplotlib.pyplot as plt
import xarray as xr
from matplotlib.figure import Figure

from bayesfda.plots.lines import draw_function, draw_zero
from bayesfda.plots.style import COLOURS, label, legend, plain


def plot_dynamics(
    title: str, coefficients: xr.Dataset, forcing: xr.Dataset | None, solutions: xr.Dataset
) -> Figure:
    order = coefficients.sizes["derivative"]
    names = ["x" + "'" * j for j in range(order)]
    panels = [
        (f"Coefficient of {name}", f"b{j}", coefficients.isel(derivative=j))
        for j, name in enumerate(names)
    ]
    panels += [] if forcing is None else [("Forcing", "f", forcing)]
    columns = 2 if len(panels) in (1, 3) else 3
    rows = len(panels) // columns + 1
    figure = plt.figure(figsize=(3.7 * columns, 2.9 * rows + 0.3), layout="constrained")
    *axes, last = (figure.add_subplot(rows, columns, i + 1) for i in range(len(panels) + 1))
    for ax, (heading, symbol, band) in zip(axes, panels, strict=True):
        draw_zero(ax)
        draw_function(ax, band)
        label(ax, heading, "t", symbol)
    scaled = solutions / abs(solutions["mean"]).max("t")
    draw_zero(last)
    handles = [draw_function(last, scaled.isel(solution=j), COLOURS[j]) for j in range(order)]
    legend(last, handles, names, "starts with only")
    label(last, "Unforced solutions", "t", "x, scaled to a peak of 1")
    figure.suptitle(plain(title, 120), fontsize=10)
    return figure
