"""What every result of the toolbox shares."""

import html
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesfda.arrays import Array
from bayesfda.data.curves import Curves, Samples
from bayesfda.fit import Run
from bayesfda.messages import ExtrapolationWarning, warn
from bayesfda.posterior import storage
from bayesfda.posterior.bands import Quantity
from bayesfda.posterior.summary import Summary, arviz_groups, summarise
from bayesfda.stored import Stored
from bayesfda.terms.base import along_t, chosen_points

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type Seed = int | np.random.Generator | None


@dataclass(frozen=True, eq=False)
class Result(Stored, ABC):
    """A fit to curves, which it holds as `samples` and `ids`.

    Each method that returns a Band takes `prob`, `simultaneous` and `draws`, as a Posterior's do.
    """

    run: Run
    samples: Samples
    ids: Array

    @abstractmethod
    def notes(self) -> list[str]:
        """What was fitted, in sentences. The first is the result's title."""

    @abstractmethod
    def plot(self) -> "Figure":
        """A figure of the result."""

    @cached_property
    def data(self) -> Curves:
        """The curves that were fitted."""
        return Curves.from_samples(self.samples, pd.Index(self.ids))

    @property
    def method(self) -> str:
        return self.run.method

    @cached_property
    def idata(self) -> xr.DataTree:
        """For ArviZ: the scalar parameters, and the sampler's statistics."""
        return xr.DataTree.from_dict(arviz_groups(self.run))

    @property
    def diagnostics(self) -> dict[str, Any]:
        """The fit's checks, as `Posterior.diagnostics` gives them."""
        return {key: value for key, value in self.run.diagnostics.items() if key != "by_parameter"}

    def summary(self, prob: float = 0.95) -> Summary:
        """The scalar parameters. Notes on the fit and its checks print below them."""
        return summarise(self.run, prob, self.notes())

    def __str__(self) -> str:
        return repr(self.summary())

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # Otherwise dataclass writes a repr that prints every array.
        cls.__repr__ = cls.__str__  # type: ignore[method-assign, assignment]

    def _repr_html_(self) -> str:
        return f"<b>{html.escape(type(self).__name__)}</b>{self.summary()._repr_html_()}"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one netCDF file, which ``bf.load`` opens. It holds the curves too."""
        storage.write(path, self, self.idata)

    def _times(self, at: Any, periodic: bool = False) -> Array:
        """The t that `at` asks for, as a list or as ``{"t": list}``; else the curves' own."""
        if at is None:
            return self.data.default_times
        low, high = self.data.domain
        times = chosen_points("t", low, high, along_t(at), 101)
        slack = 1e-9 * (high - low)
        if not periodic and (times.min() < low - slack or times.max() > high + slack):
            warn(
                f"The curves were fitted for t in [{low:.4g}, {high:.4g}], and are asked for "
                f"[{times.min():.4g}, {times.max():.4g}]. They are continued as straight lines.",
                ExtrapolationWarning,
            )
        return times

    def _quantity(
        self,
        axes: dict[str, Array],
        compute: Callable[[slice], Array],
        moments: Callable[[slice], tuple[Array, Array]] | None = None,
    ) -> Quantity:
        """Draws whose rows run along the first of `axes`."""
        rows = len(next(iter(axes.values()))) if axes else 1
        return Quantity(axes, rows, compute, self.run.chains, self.run.count, moments=moments)


def labels_of(curves: Curves) -> Array:
    return np.array(curves.ids.to_flat_index())
