"""Noise that lasts for a few readings, as weather does.

Taken as independent, it would pass for fine detail of the curves. Here its correlation is
exp(-|s - t| / memory). Such noise is often shared between curves, so they are given no common mean.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.optimize import minimize_scalar

from bayesfda.arrays import Array
from bayesfda.bases import Basis
from bayesfda.components.noise import learn_profile
from bayesfda.components.projection import Projection
from bayesfda.components.roughness import CLEAR_GAIN, WIDE, Smoother, resized
from bayesfda.data.curves import Curves

LEAST_READINGS = 60  # of the median curve
SEARCH_CURVES = (200, 10)  # complete, and other
LONGEST = 1 / 30  # of the domain: a departure that lasts longer belongs to the curve
SERIAL_GAIN = 3.0  # in log likelihood, over independent noise
# Peaks, steps and waves leave correlated residuals too. These bounds tell them from noise.
MOST_KURTOSIS = 4.5
LEAST_CORRELATION = 0.15  # of neighbouring readings
LEAST_TYPICAL = 0.7  # the correlation at a typical t, over that fitted
MOST_ECHO = 0.2  # the correlation at lags that the memory does not reach


@dataclass(frozen=True, eq=False)
class _Dense(Projection):
    """Its `bands` hold the whole of B'B."""

    @cached_property
    def gram(self) -> Array:
        return self.bands


@dataclass(frozen=True, eq=False)
class SerialSmoother(Smoother):
    memory: float = 0.0  # in the units of t

    def notes(self) -> list[str]:
        memory = f"The noise is correlated along t, as exp(-distance / {self.memory:.3g})."
        return [*super().notes(), memory]

    def projections(self, curves: Curves) -> Iterator[Projection]:
        for rows, t, values in _patterns(curves):
            B, y = self.whiten(t, self.basis(t).T), self.whiten(t, values - self.level)
            parts = rows, t.size, B @ B.T, y @ B.T, np.einsum("it,it->i", y, y)
            yield _Dense(self.basis, *(np.asarray(part)[None] for part in parts))

    def whiten(self, t: Array, values: Array) -> Array:
        """Along the last axis, so that the noise becomes independent and of one size."""
        result, kept = values / np.sqrt(self.profile(t) if self.profile else 1.0), self._kept(t)
        result[..., 1:] = (result[..., 1:] - kept * result[..., :-1]) / np.sqrt(1 - kept**2)
        return result

    def _kept(self, t: Array) -> Array:
        """The correlation of each reading's noise with the next one's."""
        return np.exp(-np.diff(t) / self.memory) if self.memory else np.zeros(t[1:].size)

    def fitted(self, curves: Curves) -> "SerialSmoother":
        """With the best smoothness and noise variance."""
        lam, variance, evidence = self.spectrum(self.batches(curves)).best()
        for rows, t, _ in _patterns(curves):
            evidence -= 0.5 * rows.size * np.log1p(-(self._kept(t) ** 2)).sum()
        return replace(self, lam=lam, variance=variance, evidence=evidence)

    def on(self, basis: Basis) -> "SerialSmoother":
        ridge = (basis.roughness == 0) * self.variance / (WIDE * self.unit**2)
        mean, root = np.zeros(basis.size), np.zeros((basis.size, 0))
        return replace(self, basis=basis, mean=mean, mean_root=root, ridge=ridge)


def with_serial_noise(plain: Smoother, curves: Curves, bases: list[Basis]) -> Smoother:
    """A fit with serial noise if the curves call for one, and else `plain`, which has none."""
    points = float(np.median(curves.counts))
    if points < LEAST_READINGS or _repeats_a_time(curves):
        return plain
    is_complete = not curves.is_ragged and (curves.counts == curves.grid.size).all()
    some = curves[:: -(-len(curves) // SEARCH_CURVES[not is_complete])]
    if plain.basis.size <= bases[0].size:
        left = _residuals(plain, some[:: 1 + len(some) // 20])
        if _correlation(left, 1) < 0:  # as smoothing makes it, where the noise is independent
            return plain
    rival = replace(SerialSmoother(**vars(plain)), curves=0).on(plain.basis)
    width = float(np.ptp(curves.domain))
    bounds = np.log(0.2 * width / points), np.log(LONGEST * width)

    def best_memory(fit: SerialSmoother) -> SerialSmoother:
        def at(log: float) -> SerialSmoother:
            return replace(fit, memory=float(np.exp(log))).fitted(some)

        tolerance = {"xatol": 0.05}
        return at(minimize_scalar(lambda x: -at(x).evidence, None, bounds, options=tolerance).x)

    def best_basis(fit: SerialSmoother, like: Basis) -> SerialSmoother:
        fits = (best_memory(fit.on(resized(basis, like))) for basis in bases)
        return max(fits, key=lambda fit: fit.evidence)

    best = best_basis(rival, bases[0])
    while best.basis.larger and 4 * best.basis.larger[0] <= points:
        grown = best_basis(best, best.basis.grown())
        if grown.evidence < best.evidence + CLEAR_GAIN:
            break
        best = grown
    independent = max(replace(fit, memory=0.0).fitted(some).evidence for fit in (rival, best))
    if best.evidence < independent + SERIAL_GAIN or np.log(best.memory) > bounds[1] - 0.1:
        return plain
    if not _looks_like_noise(_residuals(best, some), best.memory * points / width):
        return plain
    # Only now, since a new profile could hide a peak.
    profile = learn_profile(some, best.basis, best.level, best.fits(some), best.profile)
    return best_memory(replace(best, profile=profile))


def _repeats_a_time(curves: Curves) -> bool:
    if not curves.is_ragged:
        return False
    rows, columns, _ = curves.observations()
    return bool(((np.diff(rows) == 0) & (np.diff(columns) == 0)).any())


def _patterns(curves: Curves) -> Iterator[tuple[Array, Array, Array]]:
    """Rows, times and values: of the complete curves in batches, and of any other alone."""
    complete = (curves.counts == curves.grid.size) & (not curves.is_ragged)
    for rows in np.array_split(np.flatnonzero(complete), 1 + complete.sum() // 2000):
        if rows.size:
            yield rows, curves.grid, curves.values[rows]
    for row in np.flatnonzero(~complete):
        _, columns, values = curves[row : row + 1].observations()
        yield np.array([row]), curves.grid[columns], values[None]


def _residuals(fit: Smoother, curves: Curves) -> Array:
    """Those of every curve over their sd, end to end."""
    coefficients, parts = np.empty((len(curves), fit.basis.size)), []
    for rows, found, _ in fit.fits(curves):
        coefficients[rows] = found
    for rows, t, values in _patterns(curves):
        left = values - fit.level - coefficients[rows] @ fit.basis(t).T
        left /= np.sqrt(fit.profile(t) if fit.profile else 1.0)
        sds = np.sqrt((left**2).sum(axis=1, keepdims=True) / max(t.size, 1))
        parts.append((left / (sds + 1e-12 * fit.unit)).ravel())
    return np.concatenate(parts)


def _correlation(residuals: Array, lag: int) -> float:
    return float(residuals[lag:] @ residuals[:-lag]) / residuals.size


def _looks_like_noise(residuals: Array, steps: float) -> bool:
    """Whether residuals with a memory of some `steps` are normal, alike all along, and forget."""
    changes = np.sign(np.diff(residuals))
    # Successive changes have the correlation (rho - 1) / 2, and their signs ignore a few peaks.
    typical = 1 + 2 * np.sin(np.pi / 2 * _correlation(changes, 1))
    echo = max(_correlation(residuals, 2 + int(3 * steps) + lag) for lag in range(30))
    return bool(
        np.mean(residuals**4) < MOST_KURTOSIS
        and LEAST_CORRELATION < np.exp(-1 / steps) < typical / LEAST_TYPICAL
        and echo < MOST_ECHO + 3 / np.sqrt(residuals.size)
    )
