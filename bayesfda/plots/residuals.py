"""Checks of the residuals."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from scipy.special import ndtri

from bayesfda.arrays import Array
from bayesfda.plots.lines import draw_zero
from bayesfda.plots.style import COLOURS, Panel, evenly, label

MOST_QUANTILES = 2000
TAIL = 200  # besides those, this many of the lowest and of the highest


def residual_panels(fitted: Array, deviance: Array) -> list[Panel]:
    order = np.argsort(deviance)
    every = np.arange(order.size)
    ranks = np.unique(np.r_[every[:TAIL], evenly(order.size, MOST_QUANTILES), every[-TAIL:]])
    rows, normal = order[ranks], ndtri((ranks + 0.5) / order.size)
    return [
        partial(_draw_against_fitted, fitted=fitted, deviance=deviance),
        partial(_draw_quantiles, normal=normal, deviance=deviance[rows]),
    ]


def _draw_points(ax: Axes, x: Array, y: Array, gid: str) -> None:
    size, alpha = np.clip(300 / np.sqrt(x.size), 2, 12), np.clip(30 / np.sqrt(x.size), 0.2, 0.65)
    is_crowded = x.size > 5000
    ax.scatter(x, y, s=size, color=COLOURS[0], alpha=alpha, lw=0, rasterized=is_crowded, gid=gid)


def _draw_against_fitted(ax: Axes, fitted: Array, deviance: Array) -> None:
    draw_zero(ax)
    _draw_points(ax, fitted, deviance, "residuals")
    ax.locator_params(axis="x", nbins=6)
    label(ax, "Residuals", "fitted predictor", "deviance residual")


def _draw_quantiles(ax: Axes, normal: Array, deviance: Array) -> None:
    ax.axline((0, 0), slope=1, color="0.6", lw=0.7, zorder=0.5)
    _draw_points(ax, normal, deviance, "quantiles")
    label(ax, "Normal QQ plot", "normal quantile", "deviance residual")
