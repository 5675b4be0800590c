"""Bands: pointwise or simultaneous summaries of draws, computed a chunk at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.special import expit, ndtri

from bayesfda.arrays import Array, count_cells
from bayesfda.messages import check_between
from bayesfda.runtime import chunks, for_each, in_parallel, job

type Summary = tuple[Array, Array, Array, Array]  # the mean, sd, lower and upper end

CHUNK_VALUES = 500_000
MOMENT_COST = 8  # the moments of a cell take about as much memory as this many draws
MAX_DRAWN = 1_000_000_000
_RESERVED = ("mean", "sd", "lower", "upper", "draws", "chain", "draw")


@dataclass(frozen=True, eq=False)
class Quantity:
    """Draws over a grid of `axes` that are made on demand.

    The leading axes, flattened, are `rows` rows. ``compute(some rows)`` returns a new array with
    those rows first and the draws last. If the posterior is normal and too large to summarise from
    draws, ``moments(some rows)`` returns its mean and sd. The draws lie within `support`, and
    on its ends only if it `reaches_ends`, as new counts do.
    """

    axes: dict[str, Array]
    rows: int
    compute: Callable[[slice], Array]
    chains: int
    count: int
    support: tuple[float, float] = (-np.inf, np.inf)
    moments: Callable[[slice], tuple[Array, Array]] | None = None
    reaches_ends: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(values) for values in self.axes.values())

    @property
    def coords(self) -> dict[str, Array]:
        return {f"{a}_" if a in _RESERVED else a: values for a, values in self.axes.items()}

    def _parts(self, count: int) -> list[slice]:
        return chunks(self.rows, CHUNK_VALUES * self.rows // (count_cells(self.shape) * count))

    def draws(self) -> xr.DataArray:
        if (size := np.prod(self.shape, dtype=float) * self.count) > MAX_DRAWN:
            raise ValueError(
                f"The draws would be {size:,.0f} numbers; the limit is {MAX_DRAWN:,}. Ask for "
                "fewer rows or points, or fit with fewer draws."
            )
        first, *others = self._parts(self.count)
        with job(progress=None):
            start = self.compute(first)
            result = np.empty((self.rows, *start.shape[1:]), start.dtype)
            result[first] = start
            for_each(lambda rows: result.__setitem__(rows, self.compute(rows)), others, "Draws")
        values = np.moveaxis(np.reshape(result, (*self.shape, self.chains, -1)), (-2, -1), (0, 1))
        sample = {"chain": np.arange(self.chains), "draw": np.arange(values.shape[1])}
        return xr.DataArray(values, coords=list((sample | self.coords).items()))

    def band(
        self, prob: float = 0.95, simultaneous: bool = False, draws: bool = False
    ) -> xr.Dataset:
        """The mean, the sd and an equal-tailed interval.

        A simultaneous band stretches that interval about the mean by one factor everywhere, the
        least that holds a share `prob` of the draws whole. A bounded quantity is stretched on the
        log or logit scale, where its tails are nearer to normal.
        """
        prob = check_between("prob", prob, 0, 1)
        kept = {"draws": self.draws()} if draws else {}
        summary = np.empty((4, self.rows, int(np.prod(self.shape)) // self.rows))
        if draws:
            made = kept["draws"].values.reshape(self.count, self.rows, -1).transpose(1, 2, 0)

        def by_cell(rows: slice) -> Array:
            if draws:  # they are made already
                return made[rows].copy()
            return self.compute(rows).reshape(rows.stop - rows.start, -1, self.count)

        def summarise(rows: slice) -> None:
            summary[:, rows] = (
                self._normal(rows, prob) if self.moments else pointwise(by_cell(rows), prob)
            )

        with job(progress=None):
            if simultaneous:
                self._simultaneous(by_cell, prob, summary)
            else:
                for_each(
                    summarise, self._parts(MOMENT_COST if self.moments else self.count), "Bands"
                )
        dims = tuple(self.coords)
        named = zip(_RESERVED, summary.reshape(4, *self.shape), strict=False)
        variables = {name: (dims, values) for name, values in named}
        attrs = {"prob": prob, "simultaneous": int(simultaneous)}
        return xr.Dataset({**variables, **kept}, self.coords, attrs)

    def _normal(self, rows: slice, prob: float) -> Summary:
        assert self.moments is not None
        mean, sd = (np.reshape(m, (rows.stop - rows.start, -1)) for m in self.moments(rows))
        reach = ndtri((1 + prob) / 2) * sd
        return mean, sd, mean - reach, mean + reach

    def _simultaneous(self, by_cell: Callable[[slice], Array], prob: float, summary: Array) -> None:
        """Fill in `summary`, making each draw once."""
        scale = (
            _OpenScale(*self.support)
            if self.support[0] > -np.inf and not self.reaches_ends
            else None
        )
        centre, below, above = np.empty((3, *summary.shape[1:]))

        def stretches(rows: slice) -> Array:
            values = by_cell(rows)
            found = self._normal(rows, prob) if self.moments else pointwise(values.copy(), prob)
            summary[:, rows] = found
            if scale:
                values = scale.forward(values)
                found = pointwise(values.copy(), prob)
            centre[rows], sd, lower, upper = found
            # A side with next to no width, as in a very skewed posterior, must not decide it all.
            least = 0.5 * sd + 1e-14 * np.abs(centre[rows]) + 1e-300
            below[rows] = np.maximum(centre[rows] - lower, least)
            above[rows] = np.maximum(upper - centre[rows], least)
            deviation = values - centre[rows, :, None]
            down = deviation * (-1 / below[rows, :, None])
            deviation *= 1 / above[rows, :, None]
            return np.fmax(*(np.fmax.reduce(side, axis=(0, 1)) for side in (deviation, down)))

        factors = np.zeros(self.count)
        for part in in_parallel(stretches, self._parts(self.count), "Simultaneous band"):
            np.fmax(factors, part, out=factors)
        factor = max(float(np.quantile(factors, prob, method="higher")), 1.0)
        factor *= 1 + 1e-12  # the draw that sets it must not fall outside by rounding
        ends = np.array([centre - factor * below, centre + factor * above])
        lower, upper = scale.back(ends) if scale else np.clip(ends, *self.support)
        summary[2:] = np.minimum(lower, summary[2]), np.maximum(upper, summary[3])


class _OpenScale(NamedTuple):
    """The log of the height above `low`, or the logit of the share of the way to `high`."""

    low: float
    high: float

    def forward(self, values: Array) -> Array:
        height = np.maximum(values - self.low, 1e-300)
        if self.high < np.inf:
            height /= np.maximum(self.high - values, 1e-16 * (self.high - self.low))
        return np.log(height)

    def back(self, values: Array) -> Array:
        if self.high < np.inf:
            return self.low + (self.high - self.low) * expit(values)
        return self.low + np.exp(np.minimum(values, 700))


def pointwise(values: Array, prob: float) -> Summary:
    """Along the last axis. `values` is reordered in place."""
    count = values.shape[-1]
    mean = values.mean(axis=-1)
    deviation = values - mean[..., None]
    sd = np.sqrt(np.einsum("...i,...i", deviation, deviation) / (count - 1))
    below, share = divmod((1 - prob) / 2 * (count - 1), 1)
    first, share = int(below), 0.0 if values.dtype.kind in "iub" else share
    values.partition(first + 1)  # NumPy uses SIMD only when it selects one place at a time
    lower = (1 - share) * values[..., : first + 1].max(axis=-1) + share * values[..., first + 1]
    values.partition(-2 - first)
    upper = (1 - share) * values[..., -1 - first :].min(axis=-1) + share * values[..., -2 - first]
    return mean, sd, lower, upper
