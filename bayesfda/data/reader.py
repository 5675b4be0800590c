"""Putting curves on a term's grid: gaps filled, other grids interpolated, derivatives taken."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.interpolate import Akima1DInterpolator, BSpline
from scipy.linalg import eigh, solve

from bayesfda.arrays import Array, trapezoid_weights
from bayesfda.data.curves import Curves
from bayesfda.messages import ExtrapolationWarning, listed, warn
from bayesfda.runtime import chunks
from bayesfda.stored import Stored

RAGGED_GRID = (101, 501)  # the fewest and most points on which ragged curves are integrated
SMOOTHER_SIZE = 150
LEARNING_CURVES = 300
LEAST_OVERLAP = 0.5
MOST_UNSEEN = 0.5


@dataclass(frozen=True, eq=False)
class CurveReader(Stored):
    """Turns any curves into a complete matrix on the training grid.

    A gap is bridged by the training mean curve plus a straight line through the curve's own
    departures from it; past its first or last point the departure is held constant. With `deriv`,
    a penalised spline does that instead, and is differentiated. Its smoothness is chosen once, by
    GCV over the training curves.
    """

    name: str
    grid: Array
    mean: Array
    deriv: int = 0
    plugs_in: bool = False  # whether to fill even a curve that is mostly unseen
    smoothing: float = 0.0

    @classmethod
    def learn(
        cls, name: str, curves: Curves, deriv: int = 0, plugs_in: bool = False
    ) -> "CurveReader":
        if curves.grid.size < 2:
            raise ValueError(f"{name!r} has a single t. Use it as an ordinary variable.")
        curves.check_distinct_times()
        grid = curves.grid
        if curves.is_ragged and not curves.shares_grid:
            size = int(np.clip(2 * np.median(curves.counts), *RAGGED_GRID))
            grid = np.linspace(*curves.domain, size) if size < grid.size else grid
        reader = cls(name, grid, np.zeros(grid.size), deriv, plugs_in)
        few = curves[:: -(-len(curves) // LEARNING_CURVES)]
        if deriv:
            return replace(reader, smoothing=reader._choose_smoothing(few))
        if (curves.counts == grid.size).all() and not curves.is_ragged:
            return replace(reader, mean=curves.values.mean(axis=0))
        return replace(reader, mean=reader._mean_of_spans(curves[:: -(-len(curves) // 5000)]))

    @property
    def weights(self) -> Array:
        return trapezoid_weights(self.grid)

    def __call__(self, curves: Curves) -> Array:
        curves.check_distinct_times()
        on_grid = not curves.is_ragged and np.array_equal(curves.grid, self.grid)
        if on_grid and not self.deriv and (curves.counts == self.grid.size).all():
            return curves.values
        self._check_overlap(curves)
        result = np.empty((len(curves), self.grid.size))
        for rows, t, values in _patterns(curves):
            if not self.plugs_in and (share := self._unseen_share(t)) > MOST_UNSEEN:
                raise ValueError(
                    f"Curve {listed(curves.ids[rows])} of {self.name!r} has no reading near "
                    f"{share:.0%} of the domain, too much to fill. Drop it, or fit with "
                    "latent=False to fill it all the same, with bands that ignore the guess."
                )
            if self.deriv:
                result[rows] = self._differentiate(t, values, curves.ids[rows[0]])
            elif on_grid and t.size == self.grid.size:
                result[rows] = values
            elif t.size == curves.grid.size > 2 and not curves.is_ragged:
                result[rows] = self._regrid(t, values)
            else:
                result[rows] = self._bridge(t, values)
        return result

    def _unseen_share(self, t: Array) -> float:
        low, high = self.grid[[0, -1]]
        near = max(0.05 * (high - low), self._widest_step / 2)
        edges = np.clip(np.concatenate([[low - near], t, [high + near]]), low - near, high + near)
        return float(np.maximum(np.diff(edges) - 2 * near, 0).sum() / (high - low))

    @cached_property
    def _widest_step(self) -> float:
        return float(np.diff(self.grid).max())

    def _check_overlap(self, curves: Curves) -> None:
        (low, high), (start, end) = self.grid[[0, -1]], curves.domain
        spans = f"{self.name!r} was fitted on t in [{low:g}, {high:g}], but is given on "
        spans += f"[{start:g}, {end:g}]."
        overlap = min(high, end) - max(low, start)
        if overlap < LEAST_OVERLAP * max(high - low, end - start):
            raise ValueError(
                f"{spans} Give t in the units and over the domain of the training curves, with "
                "NaN where a curve was not observed."
            )
        if max(abs(start - low), abs(end - high)) > 0.05 * (high - low):
            warn(f"{spans} It is cut or extended to the fitted domain.", ExtrapolationWarning)

    def _mean_of_spans(self, curves: Curves) -> Array:
        """At each t, the mean of the curves that have readings on both sides of it."""
        total, count = np.zeros((2, self.grid.size))
        for rows, t, values in _patterns(curves):
            inside = (self.grid >= t[0]) & (self.grid <= t[-1])
            total += inside * np.interp(self.grid, t, values.sum(axis=0))
            count += inside * len(rows)
        # Where very few curves reach, their own level would pass for the shape of the mean.
        known = count >= max(0.1 * count.max(), 1)
        if not known.any():
            return total
        return np.interp(self.grid, self.grid[known], total[known] / count[known])

    def _bridge(self, t: Array, values: Array) -> Array:
        departures = values - np.interp(t, self.grid, self.mean)
        position = np.interp(self.grid, t, np.arange(t.size))
        left, share = position.astype(int), position % 1
        right = np.minimum(left + 1, t.size - 1)
        return self.mean + departures[:, left] * (1 - share) + departures[:, right] * share

    def _regrid(self, t: Array, values: Array) -> Array:
        result = self._bridge(t, values)
        inside = (self.grid >= t[0]) & (self.grid <= t[-1])
        result[:, inside] = Akima1DInterpolator(t, values.T, method="makima")(self.grid[inside]).T
        return result

    def _smoother(self, t: Array) -> tuple[BSpline, Array, Array, Array]:
        """The spline basis, the usable points, the basis at them, and the penalty."""
        low, high = self.grid[[0, -1]]
        degree = self.deriv + 3
        segments = int(np.clip(self.grid.size - 1, 1, SMOOTHER_SIZE))
        knots = low + (high - low) / segments * np.arange(-degree, segments + degree + 1)
        basis = BSpline(knots, np.eye(segments + degree), degree)
        slack = (high - low) / segments
        usable = (t >= low - slack) & (t <= high + slack)
        difference = np.diff(np.eye(segments + degree), self.deriv + 2, axis=0)
        return basis, usable, basis(t[usable]), difference.T @ difference

    def _differentiate(self, t: Array, values: Array, first_id: object) -> Array:
        basis, usable, B, penalty = self._smoother(t)
        self._check_enough(len(B), first_id)
        # Past a curve's last reading the derivative is held: a polynomial would run away.
        at = np.clip(self.grid, t[0], t[-1])
        system = B.T @ B + self.smoothing * penalty
        return (values[:, usable] @ B) @ solve(system, basis(at, nu=self.deriv).T, assume_a="sym")

    def _check_enough(self, points: int, curve: object) -> None:
        if points < self.deriv + 2:
            raise ValueError(
                f"deriv={self.deriv} needs at least {self.deriv + 2} points a curve, but curve "
                f"{listed([curve])} of {self.name!r} has {points}. Drop that curve."
            )

    def _choose_smoothing(self, curves: Curves) -> float:
        candidates = np.logspace(-4, 9, 53)
        rss, spare, count = np.zeros(candidates.size), np.zeros(candidates.size), 0
        for (rows, t, values), _ in zip(_patterns(curves), range(30), strict=False):
            _, usable, B, penalty = self._smoother(t)
            self._check_enough(len(B), curves.ids[rows[0]])
            share, directions = eigh(B.T @ B, B.T @ B + penalty)
            share, rotated = np.clip(share, 0, 1), B @ directions
            scores = values[:, usable] @ rotated
            for i, candidate in enumerate(candidates):
                gain = 1 / (share + candidate * (1 - share))
                rss[i] += ((values[:, usable] - (scores * gain) @ rotated.T) ** 2).sum()
                spare[i] += len(rows) * (len(B) - share @ gain)
            count += len(rows)
        return float(candidates[np.argmin(rss / np.maximum(spare, 1e-9 * count) ** 2)])


def _patterns(curves: Curves) -> Iterator[tuple[Array, Array, Array]]:
    """Rows, times and values of curves that share their times. The complete ones come first."""
    alone = np.arange(len(curves))
    if not curves.is_ragged:
        complete = curves.counts == curves.grid.size
        together, alone = alone[complete], alone[~complete]
        for part in chunks(together.size, 1_000_000 // curves.grid.size):
            yield together[part], curves.grid, curves.values[together[part]]
    others = curves[alone]
    _, columns, values = others.observations()
    ends = np.cumsum(others.counts)
    for row, start, end in zip(alone, ends - others.counts, ends, strict=True):
        yield np.array([row]), curves.grid[columns[start:end]], values[None, start:end]
