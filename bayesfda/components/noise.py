"""How the noise's size changes along t."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from bayesfda.arrays import Array
from bayesfda.bases import Basis
from bayesfda.data.curves import Curves
from bayesfda.stored import Stored

BINS = 48
KNOTS = (2, 3, 5, 9)
WIDEST = np.log(100.0)  # in the log variance, either side of its mean
PRICE = 2.0  # of a knot, in units of Schwarz's: residuals are seldom normal


@dataclass(frozen=True, eq=False)
class NoiseProfile(Stored):
    """The noise variance over its mean for all readings. Its log is linear between the knots."""

    knots: Array
    logs: Array

    def __call__(self, t: Array) -> Array:
        return np.exp(np.interp(t, self.knots, self.logs))

    def notes(self) -> list[str]:
        low, high = np.exp(self.logs.min() / 2), np.exp(self.logs.max() / 2)
        return [f"The noise's sd changes along t, from {low:.2g} to {high:.2g} times sigma."]


def learn_profile(
    curves: Curves, basis: Basis, level: float, fits: Iterable[tuple[Array, Array, Array]],
    last: NoiseProfile | None,
) -> NoiseProfile | None:  # fmt: skip
    """The profile that the residuals call for, or None if constant noise will do.

    Each of `fits` has a batch's rows, its curves' coefficients, and their covariance over
    sigma**2, from a fit with the profile `last`.
    """
    squares, spare, counts = np.zeros((3, curves.grid.size))
    weights = 1 / last(curves.grid) if last else np.ones(curves.grid.size)
    for rows, coefficients, covariance in fits:
        some = curves[rows.ravel()]
        if rows.shape[1] > 1:
            table = basis(curves.grid)
            squares += ((some.values - level - coefficients[0] @ table.T) ** 2).sum(axis=0)
            spare += len(some) * (1 - weights * ((table @ covariance[0]) * table).sum(axis=1))
            counts += len(some)
            continue
        _, columns, values = some.observations()
        ends, table = np.cumsum(some.counts), basis(curves.grid[columns])
        fitted, leverages = np.empty((2, values.size))
        for start, end, mean, own in zip(
            ends - some.counts, ends, coefficients, covariance, strict=True
        ):
            B = table[start:end]
            fitted[start:end], leverages[start:end] = B @ mean[0], ((B @ own) * B).sum(axis=1)
        squares += np.bincount(columns, (values - level - fitted) ** 2, counts.size)
        spare += np.bincount(columns, 1 - weights[columns] * leverages, counts.size)
        counts += np.bincount(columns, minlength=counts.size)
    low, high = curves.domain
    bins = np.minimum((BINS * (curves.grid - low) / (high - low)).astype(int), BINS - 1)
    total = np.bincount(bins, counts)
    times = np.bincount(bins, counts * curves.grid)[total > 0] / total[total > 0]
    squares, spare = (
        np.bincount(bins, sums)[total > 0] for sums in (squares, np.maximum(spare, 0))
    )
    if not squares.sum() > 0 < spare.sum():
        return None
    squares *= spare.sum() / squares.sum()
    best, bar, price = None, 0.0, PRICE * 0.5 * np.log(max(spare.sum(), 10))
    for count in KNOTS:
        if count > times.size:
            break
        knots = np.linspace(low, high, count)
        hats = np.maximum(1 - np.abs(times[:, None] - knots) / (knots[1] - low), 0)
        logs, information = np.zeros(count), (hats.T * spare) @ hats + np.eye(count)
        for _ in range(8):
            step = np.linalg.solve(
                information, (squares * np.exp(-hats @ logs) - spare) @ hats - logs
            )
            logs = np.clip(logs + step / max(1, np.abs(step).max()), -WIDEST, WIDEST)
        gain = 0.5 * (spare.sum() - spare @ hats @ logs - squares @ np.exp(-hats @ logs))
        if gain - price * (count - 1) > bar:
            best, bar = NoiseProfile(knots, logs), gain - price * (count - 1)
    if best is None:
        return None
    return NoiseProfile(best.knots, best.logs - np.log(counts @ best(curves.grid) / counts.sum()))
