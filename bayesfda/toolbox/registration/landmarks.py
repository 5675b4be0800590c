"""Warps that take the landmarks' mean times to each curve's own."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.interpolate import PchipInterpolator

from bayesfda.arrays import Array
from bayesfda.data.curves import Curves
from bayesfda.data.numbers import as_numbers
from bayesfda.messages import listed
from bayesfda.stored import Stored
from bayesfda.toolbox.registration.alignment import NODES, Alignment
from bayesfda.toolbox.registration.kernels import interpolate
from bayesfda.toolbox.registration.mode import State

PEAK_POINTS = 501
PEAK_REACH = 0.15  # of the domain: how far a curve's peak may lie from where its warp puts it


@dataclass(frozen=True, eq=False)
class Landmarks(Stored):
    times: Array  # (curves, landmarks), within (0, 1)

    def warps(self, rows: slice, u: Array) -> Array:
        """Monotone cubic interpolants, continued with slope 1: shape (curves, times)."""
        own = np.pad(self.times[rows], ((0, 0), (1, 1)), constant_values=(0, 1))
        inside = u.clip(0, 1)
        return PchipInterpolator([0, *self.times.mean(axis=0), 1], own, axis=1)(inside) + u - inside

    def phase(self, alignment: Alignment) -> float:
        """As `Alignment.phase`, with the template of the curves that these warps aligned."""
        times = interpolate(NODES, self.warps(slice(None), NODES), NODES)
        template = alignment.model.template_at(alignment.draws.templates.mean(axis=0), NODES)
        return float(np.interp(times, NODES, template).var(axis=0).mean())


def given_landmarks(landmarks: Any, curves: Curves) -> Landmarks:
    """A Series or DataFrame is matched to the curves by id, unless they have none."""
    is_labelled = isinstance(landmarks, pd.Series | pd.DataFrame)
    if curves.matching == "id" and not is_labelled:
        raise ValueError(
            "X came from a long table, so it is matched by id, but landmarks has no ids. Pass a "
            "Series or DataFrame indexed by id."
        )
    if is_labelled and curves.matching != "position" and not landmarks.index.equals(curves.ids):
        lacking = curves.ids[~curves.ids.isin(landmarks.index)]
        if len(lacking) or not landmarks.index.is_unique:
            fault = f"lacks the id {listed(lacking)}" if len(lacking) else "repeats an id"
            raise ValueError(f"landmarks {fault}. Give it one row for each id of X.")
        landmarks = landmarks.loc[curves.ids]
    times, (low, high) = as_numbers(landmarks, "landmarks"), curves.domain
    if times.ndim not in (1, 2) or len(times) != len(curves) or not times.size:
        raise ValueError(
            f"landmarks has shape {times.shape}, but there are {len(curves)} curves. Pass one row "
            "a curve and one column a landmark."
        )
    times = (times.reshape(len(curves), -1) - low) / (high - low)
    if (wrong := ~(np.diff(times, prepend=0, append=1) > 0).all(axis=1)).any():
        raise ValueError(
            f"The landmarks of curve {listed(curves.ids[wrong])} are missing, out of order or not "
            f"strictly between {low:g} and {high:g}. Give each curve increasing times inside the "
            'domain, whose ends are landmarks already, or use method="nuts", which needs none.'
        )
    return Landmarks(times)


def main_peaks(mode: State) -> Landmarks:
    """Each fitted curve's peak that is nearest to the template's most prominent one."""
    from scipy.signal import find_peaks

    model, u = mode.model, np.linspace(0, 1, PEAK_POINTS)
    template, splines = model.template_at(mode.theta, u), model.clock.unrotated(u).T
    tops, found = find_peaks(template, prominence=0)
    if not tops.size:
        raise ValueError(
            "The curves have no peak inside their domain to serve as a landmark. Pass landmarks=, "
            'register their derivatives, or use method="nuts".'
        )
    main = u[tops[np.argmax(found["prominences"])]]
    g, gain, offset = (part @ splines for part in model.parts(mode.effects))
    distances = np.abs(g - main)[:, 1:-1]
    is_peak = _is_peak(gain * np.interp(g, u, template) + offset)[:, 1:-1]
    # A curve with no peak nearby takes the time that its warp gives.
    best = np.argmin(distances - (is_peak & (distances < PEAK_REACH)), axis=1)
    return Landmarks(u[1 + best, None])


def _is_peak(values: Array) -> Array:
    rises = np.diff(values) > 0
    peaks = np.zeros(values.shape, dtype=bool)
    peaks[..., 1:-1] = rises[..., :-1] & ~rises[..., 1:]
    return peaks
