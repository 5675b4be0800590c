"""Curves as the kernels read them: flat, with t in [0, 1] and y on a unit scale."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesfda.arrays import Array
from bayesfda.data.curves import Curves


@dataclass(frozen=True, eq=False)
class Readings:
    """The user's value is ``origin + unit * y``. A weight counts the readings averaged into y."""

    starts: Array
    u: Array
    y: Array
    weights: Array
    origin: float
    unit: float

    @classmethod
    def of(cls, curves: Curves, most: int) -> "Readings":
        """A curve with over `most` readings has them averaged within `most` even steps of t."""
        rows, columns, values = curves.observations()
        low, high = curves.domain
        some = values[:: 1 + values.size // 5000]
        origin, unit = float(np.median(some)), float(values.std())
        u, y = ((curves.grid - low) / (high - low))[columns], (values - origin) / unit
        weights = np.ones(y.size)
        if (long := curves.counts > most).any():
            steps = np.minimum((u * most).astype(int), most - 1)
            joins = long[rows[1:]] & (np.diff(rows) == 0) & (np.diff(steps) == 0)
            first = np.flatnonzero(np.append(True, ~joins))
            rows, weights = rows[first], np.add.reduceat(weights, first)
            u, y = (np.add.reduceat(v, first) / weights for v in (u, y))
        return cls(np.searchsorted(rows, np.arange(len(curves) + 1)), u, y, weights, origin, unit)

    def __len__(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def arrays(self) -> tuple[Array, Array, Array, Array]:
        return self.starts, self.u, self.y, self.weights
