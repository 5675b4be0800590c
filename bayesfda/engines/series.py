"""A Chebyshev series for the collapsed density, so that a gradient needs no factorisation.

With one or two free scales, the log determinant and the log sum of squares are analytic functions
of log lam on a strip of half-width pi, so the series converges geometrically. It covers the bulk
of the posterior; outside, the kernel does the exact algebra.
"""

import numpy as np
from scipy.fft import dctn

from bayesfda.arrays import Array, mesh
from bayesfda.engines import kernels
from bayesfda.engines.mode import Mode
from bayesfda.engines.warp import Warp

EXTENT = 3.8  # of the box, in standard deviations
NODES_PER_UNIT = 1.3
LEAST_NODES = 10


def install_series(mode: Mode, warp: Warp) -> bool:
    """Put a series in the system's packet if it is worth having."""
    free, system = mode.problem.free, mode.system
    if not 1 <= free.size <= 2:
        return False
    corners = np.outer([-1, 1], [*[-EXTENT] * free.size, EXTENT])
    low, high = mode.log_lams(warp(corners))[:, free]
    box = np.column_stack([high + low, high - low]) / 2
    counts = LEAST_NODES + np.ceil(NODES_PER_UNIT * 2 * box[:, 1] * (3 - free.size)).astype(int)
    nodes = mesh([np.cos(np.pi * (np.arange(count) + 0.5) / count) for count in counts])
    log_lam = np.tile(mode.log_lam, (len(nodes), 1))
    log_lam[:, free] = box[:, 0] + box[:, 1] * nodes
    log_det, squares = system.place(log_lam, np.empty((len(nodes), 0))).T
    if not (np.isfinite(log_det).all() and (squares > 0).all()):
        return False
    values = np.reshape([log_det, np.log(squares)], (2, counts[0], -1))
    series = dctn(values, axes=(1, 2)) / len(nodes)
    series[:, 0] /= 2
    series[:, :, 0] /= 2
    system.packet.put(kernels.SERIES, series.reshape(2 * counts[0], -1))
    system.packet.put(kernels.BOX, box)
    return True


def remove_series(mode: Mode) -> None:
    mode.system.packet.put(kernels.BOX, np.zeros((0, 2)))


def series_error(mode: Mode, log_lam: Array, integrals: Array) -> float:
    """The largest error in the log density, given exact `integrals` at the rows of `log_lam`."""
    slopes = np.zeros((2, log_lam.shape[1]))
    series = np.array([kernels.interpolate(mode.system.table, row, slopes) for row in log_lam])
    errors = np.abs((series - integrals) @ [0.5, 0.5 * np.exp(-2 * mode.log_sigma)])
    return float(np.fmax.reduce(errors, initial=0))
