"""View: a Band, with the places where its data lie, cut into the pieces that panels draw."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from bayesfda.arrays import Array
from bayesfda.plots.style import signed

if TYPE_CHECKING:
    import xarray as xr

NEAR = 0.1  # a point speaks for the places within this share of the axes' ranges
CURVE_MARGIN = 0.01  # and curves for this share beyond the outermost of them


def is_numeric(values: Array) -> bool:
    return values.dtype.kind in "fiu"


@dataclass(frozen=True, eq=False)
class View:
    """`values` stacks the mean, the lower and the upper end, each over `axes`.

    Single draws may follow those three, or stand in their place until they are summarised.

    `observed` has the data's place on some of the axes, one row for each row of data.
    """

    name: str
    quantity: str
    axes: dict[str, Array]
    values: Array
    observed: dict[str, Array]
    fixed: tuple[str, ...] = ()  # such as "sex = male", for each axis that was cut away

    @classmethod
    def of(
        cls, band: "xr.Dataset", name: str, quantity: str, observed: Mapping[str, Array]
    ) -> "View":
        # A Band calls the axis of a variable named "mean" or "draw" "mean_" or "draw_".
        renamed = {f"{axis}_": axis for axis in observed if axis not in band.dims}
        axes = {renamed.get(str(dim), str(dim)): band[dim].values for dim in band["mean"].dims}
        values = np.stack([band[part].values for part in ("mean", "lower", "upper")])
        return cls(name, quantity, axes, values, dict(observed))

    @property
    def title(self) -> str:
        return "\n".join(filter(None, [self.name, ", ".join(self.fixed)]))

    @property
    def has_curves(self) -> bool:
        return any(values.ndim == 2 for values in self.observed.values())

    def names(self, axis: str) -> list[str]:
        """An axis's values as text, with digits enough to tell them apart."""
        values = self.axes[axis]
        if not is_numeric(values):
            return [str(value) for value in values]
        step = np.abs(np.diff(values)).min() if values.size > 1 else abs(values[0])
        digits = 1 - int(np.floor(np.log10(step or 1)))
        return [signed(f"{round(float(value), digits):z.{max(digits, 0)}f}") for value in values]

    def take(self, axis: str, positions: Array) -> "View":
        values = self.values.take(positions, 1 + list(self.axes).index(axis))
        return replace(self, axes=self.axes | {axis: self.axes[axis][positions]}, values=values)

    def split(self, axes: Iterable[str]) -> list["View"]:
        """One view for each combination of values on these axes, with its own data."""
        views = [self]
        for axis in axes:
            names = list(enumerate(self.names(axis)))
            views = [view._at(axis, *name) for view in views for name in names]
        return views

    def _at(self, axis: str, position: int, name: str) -> "View":
        value, observed = self.axes[axis][position], dict(self.observed)
        own = observed.pop(axis, None)
        if own is not None and own.ndim == 1:
            rows = own == value
            if is_numeric(own):
                gaps = np.abs(own - value)
                rows = gaps <= max(NEAR * np.ptp(own), gaps.min(initial=np.inf))
            observed = {other: values[rows] for other, values in observed.items()}
        axes = {other: values for other, values in self.axes.items() if other != axis}
        values = self.values.take(position, 1 + list(self.axes).index(axis))
        fixed = (*self.fixed, f"{axis} = {name}")
        return replace(self, axes=axes, values=values, observed=observed, fixed=fixed)

    def depth(self) -> Array:
        """For a surface, how far each cell lies inside the data: negative where there are none."""
        if not all(len(self.observed.get(axis, ())) for axis in self.axes):
            return np.ones(self.values.shape[1:])
        (first, second), seen = self.axes.values(), [self.observed[axis] for axis in self.axes]
        if self.has_curves:  # they run along the second axis
            ends = (seen[0].min(axis=0), seen[0].max(axis=0))
            low, high = (np.interp(second, seen[1][0], end) for end in ends)
            inside = np.minimum(first[:, None] - low, high - first[:, None])
            return inside / np.ptp(first) + CURVE_MARGIN
        grids = [np.linspace(0, 1, axis.size) for axis in (first, second)]
        scaled = [np.interp(*parts) for parts in zip(seen, (first, second), grids, strict=True)]
        points = np.unique(np.round(scaled[0] + 1j * scaled[1], 2))
        return NEAR - np.array(
            [np.abs(u + 1j * grids[1][:, None] - points).min(1) for u in grids[0]]
        )


def typical(grid: Array, observed: Array | None) -> Array:
    """The positions on a grid of a low, a middling and a high value of the data."""
    values = grid if observed is None or not observed.size else observed
    targets = np.quantile(values, [0.15, 0.5, 0.85])
    return np.unique(np.abs(grid[:, None] - targets).argmin(axis=0))
