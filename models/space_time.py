"""A separable space-time process: its covariance is one in space times one in time."""

from typing import Any

import numpy as np

import bayesfda as bf


def space_time(readings: Any, stations: Any, times: Any) -> bf.Model:
    """`readings` is stations x times, with NaN for gaps, and `stations` has two coordinates a row.

    The stations may lie anywhere. They share their times, so the fit takes the Kronecker route.
    """
    readings = np.asarray(readings, dtype=float)
    station, time = np.nonzero(~np.isnan(readings))
    u, v = np.asarray(stations)[station].T
    data = {"y": readings[station, time], "u": u, "v": v, "t": np.asarray(times)[time]}
    return bf.Model("y ~ gp(u, v, t, kernel='matern(u, v) * exponential(t)')", data)


if __name__ == "__main__":
    rng = np.random.default_rng(1)
    stations, times = rng.random((25, 2)), np.arange(24.0)
    r = np.sqrt(3) * np.linalg.norm(stations[:, None] - stations, axis=-1) / 0.4
    in_space = np.linalg.cholesky((1 + r) * np.exp(-r))
    in_time = np.linalg.cholesky(np.exp(-np.abs(times[:, None] - times) / 5))
    field = in_space @ rng.normal(size=(25, 24)) @ in_time.T
    print(space_time(rng.normal(field, 0.3), stations, times).fit(seed=1))
