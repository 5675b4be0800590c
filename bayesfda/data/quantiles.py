"""The quantile transform of curves."""

from dataclasses import dataclass

import numpy as np

from bayesfda.arrays import Array
from bayesfda.stored import Stored

MAX_QUANTILES = 1000


@dataclass(frozen=True, eq=False)
class QuantileTransform(Stored):
    """Replaces X(t) by its mid-rank, in (0, 1), among the training curves at the same t.

    Ranks are interpolated between training values, and held at the extreme ones beyond them.
    """

    ordered: Array  # (points, quantiles)

    @classmethod
    def learn(cls, values: Array) -> "QuantileTransform":
        kept = np.linspace(0, len(values) - 1, min(len(values), MAX_QUANTILES)).round().astype(int)
        return cls(np.array([np.sort(column)[kept] for column in values.T]))

    def __call__(self, values: Array) -> Array:
        ranks = np.empty(values.shape)
        for point, ordered in enumerate(self.ordered):
            levels, first, ties = np.unique(ordered, return_index=True, return_counts=True)
            ranks[:, point] = np.interp(values[:, point], levels, (first + ties / 2) / ordered.size)
        return ranks
