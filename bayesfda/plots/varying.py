"""What the terms leave unexplained in a curve response."""

from functools import partial

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from bayesfda.plots.lines import draw_function
from bayesfda.plots.style import COLOURS, Panel, label


def residual_panels(r_squared: xr.Dataset, covariance: xr.Dataset) -> list[Panel]:
    return [
        partial(_draw_share, band=r_squared),
        partial(draw_covariance, band=covariance, title="Residual curves' covariance"),
    ]


def _draw_share(ax: Axes, band: xr.Dataset) -> None:
    draw_function(ax, band, COLOURS[2])
    ax.set_ylim(0, 1)
    label(ax, "Variance explained", "t", "R²")


def draw_covariance(ax: Axes, band: xr.Dataset, title: str) -> None:
    times, surface = band["t"].values, band["mean"].values
    top = np.abs(surface).max()
    image = ax.contourf(times, times, surface, 15, cmap="RdBu_r", vmin=-top, vmax=top)
    ax.figure.colorbar(image, ax=ax).ax.tick_params(labelsize=8)
    label(ax, title, "t", "s")
