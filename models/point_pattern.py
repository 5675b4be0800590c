"""The log-Gaussian Cox process, on a grid: a cell's count is Poisson(area exp(a + f(u, v)))."""

from typing import Any

import numpy as np

import bayesfda as bf


def point_pattern(points: Any, window: Any, cells: int = 12) -> bf.Model:
    """`points` has two coordinates a row, and `window` is ((left, right), (bottom, top)).

    The grid is `cells` x `cells`; make a cell smaller than the length-scale. The whole window must
    have been surveyed. With an `area` of 1, `predict` gives the points per unit area.
    """
    counts, *edges = np.histogram2d(*np.transpose(points), bins=cells, range=window)
    u, v = np.meshgrid(*((edge[:-1] + edge[1:]) / 2 for edge in edges), indexing="ij")
    area = np.outer(*map(np.diff, edges))
    data = {"count": counts.ravel(), "u": u.ravel(), "v": v.ravel(), "area": area.ravel()}
    return bf.Model("count ~ gp(u, v)", data, "poisson", offset="log(area)")


if __name__ == "__main__":
    rng = np.random.default_rng(1)
    points = rng.random((rng.poisson(2000), 2))
    kept = np.exp(np.sin(7 * points[:, 0]) * np.cos(6 * points[:, 1]) - 1)
    print(point_pattern(points[rng.random(len(points)) < kept], ((0, 1), (0, 1))).fit(seed=1))
