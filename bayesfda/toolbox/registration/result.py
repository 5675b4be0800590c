"""What `register` returns."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesfda.arrays import Array
from bayesfda.data.curves import Curves
from bayesfda.messages import listed
from bayesfda.posterior.diagnostics import mixing
from bayesfda.runtime import job
from bayesfda.toolbox.registration.alignment import Alignment
from bayesfda.toolbox.registration.draws import NormalEffects, SampledEffects
from bayesfda.toolbox.registration.landmarks import Landmarks
from bayesfda.toolbox.registration.mode import fit_curves
from bayesfda.toolbox.registration.model import WarpModel
from bayesfda.toolbox.registration.resampling import aligned_curves
from bayesfda.toolbox.result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_CURVE_R_HAT = 1.1  # looser than a scalar's bound, as there are many curves to pass it


@dataclass(frozen=True, eq=False)
class Registration(Result):
    """Warps h such that the aligned curve is ``x(h(t))``.

    What happens at t in the template happens at h(t) in the curve: h(t) > t means it is late.
    """

    matching: str
    warping: Alignment | Landmarks
    k: int

    @cached_property
    def data(self) -> Curves:
        return Curves.from_samples(self.samples, pd.Index(self.ids), self.matching)

    @cached_property
    def aligned(self) -> Curves:
        """The curves with their phase taken out. They are not smoothed."""

        def warps(times: Array) -> Array:
            u = self._scaled(times)
            if isinstance(self.warping, Landmarks):
                return self._unscaled(self.warping.warps(slice(None), u), times)
            return self._unscaled(self.warping.best_warps(u), times)

        return aligned_curves(self.data, warps)

    def warps(
        self, at: Any = None, prob: float = 0.95, simultaneous: bool = False, draws: bool = False
    ) -> xr.Dataset:
        """A Band of h over `curve` and `t`. Landmarks count as exact, so theirs has no width."""
        times, warping = self._times(at), self.warping
        u = self._scaled(times)
        centred = u if isinstance(warping, Landmarks) else warping.centred(u)

        def exact(rows: slice) -> tuple[Array, Array]:
            mean = self._unscaled(warping.warps(rows, u), times)
            return mean, np.zeros_like(mean)

        def compute(rows: slice) -> Array:
            if isinstance(warping, Landmarks):
                return np.repeat(exact(rows)[0][:, :, None], self.run.count, axis=2)
            return self._unscaled(warping.warps(rows, centred), times).swapaxes(1, 2).copy()

        moments = exact if isinstance(warping, Landmarks) else None
        quantity = self._quantity({"curve": self.ids, "t": times}, compute, moments)
        return quantity.band(prob, simultaneous, draws)

    def template(
        self, at: Any = None, prob: float = 0.95, simultaneous: bool = False, draws: bool = False
    ) -> xr.Dataset:
        """A Band over `t` of the population's mean curve after alignment."""
        times, alignment = self._times(at), self._alignment
        u = self._scaled(times)
        quantity = self._quantity({"t": times}, lambda rows: alignment.template(u[rows]))
        return quantity.band(prob, simultaneous, draws)

    def variation(self) -> pd.DataFrame:
        """The `variance` due to phase, amplitude and noise, averaged over t, and its `share`.

        Phase is the variance between curves if each were the template, warped. Amplitude is that
        between the aligned curves, without their noise.
        """
        alignment, warping = self._alignment, self.warping
        phase = warping.phase(alignment) if isinstance(warping, Landmarks) else warping.phase()
        variances = alignment.unit**2 * np.array([phase, alignment.amplitude, alignment.noise])
        columns = {"variance": variances, "share": variances / variances.sum()}
        return pd.DataFrame(columns, index=["phase", "amplitude", "noise"])

    @property
    def landmarks(self) -> pd.DataFrame:
        """The times of the landmarks, given or found: one row a curve."""
        if not isinstance(self.warping, Landmarks):
            raise AttributeError(
                f'method={self.method!r} has no landmarks: use method="landmarks".'
            )
        low, high = self.data.domain
        return pd.DataFrame(low + (high - low) * self.warping.times, self.data.ids)

    @cached_property
    def ambiguous(self) -> pd.Index:
        """The ids of the curves whose warps differ between the chains."""
        draws = getattr(self.warping, "draws", None)
        if not isinstance(draws, SampledEffects):
            return self.data.ids[:0]
        r_hats = [mixing(smoothest, self.run.chains)[0] for smoothest in draws.values[:, :, 0]]
        return self.data.ids[np.greater(r_hats, MAX_CURVE_R_HAT)]

    def notes(self) -> list[str]:
        by = {"shift": "shifts", "landmarks": "landmarks"}.get(self.method, "smooth warps")
        shares = ", ".join(f"{name} {s:.0%}" for name, s in self.variation()["share"].items())
        notes = [f"{len(self.ids)} curves registered by {by}.", f"Variation: {shares}."]
        if self.method in ("map", "shift"):
            notes.append("The estimate is the mode, and its bands are Laplace's approximation.")
        if len(self.ambiguous):
            notes.append(
                f"The chains disagree on the warp of curve {listed(self.ambiguous)}, which may "
                "line up in more than one way. Its band pools them, with uncertain weights."
            )
        return notes

    def plot(self) -> "Figure":
        """The curves before and after, the warps, and the split of variation."""
        from bayesfda.plots.registration import plot_registration

        return plot_registration(
            self.data, self.aligned, self.template(), self.warps(), self.variation()
        )

    @cached_property
    def _alignment(self) -> Alignment:
        """Landmarks need no template, so theirs is fitted on first use, to the aligned curves."""
        if isinstance(self.warping, Alignment):
            return self.warping
        with job():
            mode = fit_curves(WarpModel.smooth(self.k, 0), self.aligned)
            return Alignment.of(
                mode, NormalEffects.at(mode, self.run.count, self.run.seed), self.run.seed
            )

    def _scaled(self, times: Array) -> Array:
        low, high = self.data.domain
        return (times - low) / (high - low)

    def _unscaled(self, warps: Array, times: Array) -> Array:
        low, high = self.data.domain
        warps = low + (high - low) * warps
        if self.method != "shift":  # rounding must not move the ends
            ends = (times == low) | (times == high)
            warps[..., ends] = times[ends]
        return warps
