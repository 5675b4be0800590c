"""Fitted warps and their template, evaluated anywhere. Time runs over [0, 1]."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesfda.arrays import Array
from bayesfda.runtime import chunks, in_parallel, job
from bayesfda.stored import Stored
from bayesfda.toolbox.registration.draws import NormalEffects, SampledEffects
from bayesfda.toolbox.registration.kernels import interpolate
from bayesfda.toolbox.registration.mode import State
from bayesfda.toolbox.registration.model import WarpModel

NODES = np.linspace(0, 1, 105)  # g is inverted between these, eight to a knot of the clock
CHUNK_VALUES = 500_000
FEW_DRAWS = 40


@dataclass(frozen=True, eq=False)
class Alignment(Stored):
    """Warping the template and unwarping every curve changes nothing, so each draw is centred.

    Its mean warp is made the identity. For the population's mean, the curves are weighted at
    random as in the Bayesian bootstrap; for the sample's, equally.
    """

    model: WarpModel
    draws: SampledEffects | NormalEffects
    mode: Array  # each curve's most probable effects
    origin: float
    unit: float
    amplitude: float  # a variance, as `noise` is, on the scale of `unit`
    noise: float
    seed: int | None  # of the random weights

    @classmethod
    def of(
        cls, mode: State, draws: SampledEffects | NormalEffects, seed: int | None
    ) -> "Alignment":
        model, readings, own = mode.model, mode.readings, slice(mode.model.warps, None)
        splines, template = model.clock.unrotated(NODES), model.template_at(mode.theta, NODES)
        shapes = np.hstack(
            [template[:, None] * splines @ model.gain_map, splines @ model.offset_map]
        )
        spread = np.cov(mode.effects[:, own].T, ddof=0) + mode.covariances[:, own, own].mean(axis=0)
        amplitude = float(np.vdot(shapes @ spread, shapes)) / len(NODES)
        scale = readings.origin, readings.unit
        return cls(model, draws, mode.effects, *scale, amplitude, mode.white_noise, seed)

    @cached_property
    def _splines(self) -> Array:
        return self.model.clock.unrotated(NODES).T

    def _uncentred(self, effects: Array, u: Array) -> Array:
        return interpolate(u, self.model.inverse_warp(effects) @ self._splines, NODES)

    @cached_property
    def _chunks(self) -> list[slice]:
        return chunks(len(self.mode), CHUNK_VALUES // (len(self.draws.templates) * len(NODES)))

    @cached_property
    def _means(self) -> tuple[Array, Array]:
        """By draw, the means over the curves of the warps at the nodes and of the gains."""

        # With this shape, a weighted mean has the variance s^2 / n.
        shape = max(1 - 2 / len(self.mode), 0.25)

        def sums(rows: slice) -> Array:
            effects = self.draws.effects(rows)
            weights = np.ones(effects.shape[:2])
            if self.seed is not None:
                weights = np.random.default_rng([self.seed, rows.start]).gamma(shape * weights)
            parts = self._uncentred(effects, NODES), effects[:, :, self.model.warps :]
            totals = [np.einsum("id,idk->dk", weights, part) for part in parts]
            return np.column_stack([*totals, weights.sum(axis=0)])

        with job(progress=None):
            totals = np.asarray(sum(in_parallel(sums, self._chunks, "Centring")))
        means = totals[:, :-1] / totals[:, -1:]
        return means[:, : len(NODES)], means[:, len(NODES) :]

    def centred(self, u: Array) -> Array:
        """By draw, the times on the fitted template that stand for u."""
        return interpolate(u, self._means[0], NODES)

    def warps(self, rows: slice, centred: Array) -> Array:
        """Shape (curves, draws, times)."""
        return self._uncentred(self.draws.effects(rows), centred)

    def best_warps(self, u: Array) -> Array:
        """The mean of the draws if they were sampled, or else the mode: (curves, times)."""
        if isinstance(self.draws, NormalEffects):
            at_nodes = self._uncentred(self.draws.centres, NODES)
            return self._uncentred(self.draws.centres, interpolate(u, at_nodes.mean(axis=0), NODES))
        centred = self.centred(u)
        with job(progress=None):
            parts = in_parallel(
                lambda r: self.warps(r, centred).mean(axis=1), self._chunks, "Warps"
            )
            return np.vstack(list(parts))

    def template(self, u: Array) -> Array:
        """Shape (times, draws), in the user's units."""
        model, templates = self.model, self.draws.templates
        gains = 1 + model.clock.unrotated(u) @ model.gain_map @ self._means[1].T
        splines = model.template.bsplines(self.centred(u))
        rest = np.interp(u, NODES, self._remainder)[:, None]
        return self.origin + self.unit * (
            gains * np.einsum("dkt,dk->td", splines, templates) + rest
        )

    @cached_property
    def _remainder(self) -> Array:
        """What the aligned curves' mean holds besides the template times the mean gain.

        It is not zero if gains, offsets and warps are correlated, which their prior leaves out.
        """
        times = self._uncentred(self.mode, NODES).clip(0, 1)
        _, gains, offsets = (part @ self._splines for part in self.model.parts(self.mode))
        gain, offset = (interpolate(times, NODES, part).mean(axis=0) for part in (gains, offsets))
        template = self.model.template_at(self.draws.templates.mean(axis=0), NODES)
        return (gain - gains.mean(axis=0)) * template + offset

    def phase(self) -> float:
        """The variance between curves that the warps alone would make, on the scale of `unit`."""
        some = slice(None, None, max(len(self.draws.templates) // FEW_DRAWS, 1))
        fine = np.linspace(self.model.template.low, self.model.template.high, 400)
        templates = self.draws.templates[some] @ self.model.template.unrotated(fine).T
        first, second = np.zeros((2, len(templates), len(NODES)))
        for rows in self._chunks:
            times = self.model.inverse_warp(self.draws.effects(rows)[:, some]) @ self._splines
            curves = interpolate(times.clip(fine[0], fine[-1]), fine, templates)
            first += curves.sum(axis=0) / len(self.mode)
            second += (curves**2).sum(axis=0) / len(self.mode)
        return float(np.mean(second - first**2))
