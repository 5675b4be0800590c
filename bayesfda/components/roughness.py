"""Penalised smoothing of many curves at once, with one smoothness and one noise level.

A curve's coefficients are the mean's plus a departure, whose prior precision is
(ridge + lam roughness) / sigma**2; the ridge holds the functions that have no roughness. In the
directions that diagonalise a curve's B'B and the roughness together, the marginal likelihood is a
sum of terms in lam, and like terms are pooled: its cost does not grow with the data.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numba
import numpy as np

from bayesfda.arrays import Array
from bayesfda.bases import Basis
from bayesfda.components.noise import NoiseProfile, learn_profile
from bayesfda.components.projection import Projection, diagonalise, level_and_unit, project
from bayesfda.components.whitening import Likelihood
from bayesfda.data.curves import Curves
from bayesfda.families.special import log
from bayesfda.native import Packet, kernel, matrix, pointer, vector
from bayesfda.stored import Stored

POOLED_CURVES = 5  # fewer share no mean
SEARCH_CURVES = (2000, 150)  # complete, and other
PROFILE_ROUNDS = 3
CLEAR_GAIN = 1.0
NOISE_FLOOR = 1e-10  # a variance, as a share of the readings'
WIDE = 100.0  # and the variance of a wide prior
NOISE_SCALE = 0.3  # of the prior on sigma, over the readings' sd
BIN = 0.05  # in log(p / h)


def tau_unit(basis: Basis) -> float:
    """With it, tau is the sd of the penalised part of a curve."""
    return float((1 / basis.roughness[basis.roughness > 0]).sum()) or 1.0


def resized(basis: Basis, like: Basis) -> Basis:
    return Basis.build(basis.axis, basis.low, basis.high, basis.kind, (like.size, *like.larger))


class Spectrum(NamedTuple):
    """-2 log likelihood = constant + readings log sigma**2 + sum(counts log(1 + 1 / (lam ratios)))
    + (rest + sum(squares lam ratios / (1 + lam ratios))) / sigma**2."""

    ratios: Array
    counts: Array
    squares: Array
    rest: float
    readings: float
    constant: float

    def parts(self, log_lam: Array) -> tuple[Array, Array]:
        """The log determinant, and the sum of squares."""
        scaled = np.exp(log_lam)[:, None] * self.ratios
        squares = self.rest + scaled / (1 + scaled) @ self.squares
        return self.constant + np.log1p(1 / scaled) @ self.counts, squares

    def best(self, variance: float | None = None) -> tuple[float, float, float]:
        """lam, sigma**2 unless it is given, and the log likelihood there."""
        held = np.log(self.ratios) if self.ratios.size else np.zeros(1)
        grid = np.linspace(-held.max() - 6, -held.min() + 10, 40)
        for _ in range(3):
            log_det, squares = self.parts(grid)
            noise = squares / self.readings if variance is None else np.full(grid.size, variance)
            loss = log_det + self.readings * np.log(noise) + squares / noise
            best = np.argmin(loss)
            found, grid = grid[best], grid[best] + (grid[1] - grid[0]) * np.linspace(-1, 1, 15)
        return float(np.exp(found)), float(noise[best]), -0.5 * float(loss[best])

    def given(self, variance: float) -> "Spectrum":
        """With sigma**2 all but fixed, by made-up readings that far outnumber the real ones."""
        added = 1000 * self.readings
        return self._replace(rest=self.rest + added * variance, readings=self.readings + added)

    def likelihood(self, centre: Array) -> Likelihood:
        """Of (log tau, log sigma), where lam = (sigma / tau)**2, with half-Cauchy priors.

        `centre` holds the logarithms of their scales.
        """
        packet = Packet(2)
        packet.put(0, [self.ratios, self.counts, self.squares])
        packet.put(1, [self.rest, self.readings, *centre])
        return Likelihood(_entry, packet)


class Directions(NamedTuple):
    """A batch less the mean, in the directions V that `diagonalise` gives."""

    batch: Projection
    V: Array
    h: Array
    p: Array
    scores: Array  # V'B'y

    def gains(self, lam: float | Array) -> Array:
        return 1 / (self.h + lam * self.p)

    def departures(self, lam: float) -> Array:
        return (self.scores * self.gains(lam)[:, None]) @ self.V.mT

    def covariance(self, lam: float) -> Array:
        """Of each pattern's departures, over sigma**2."""
        return (self.V * self.gains(lam)[:, None]) @ self.V.mT


@dataclass(frozen=True, eq=False)
class Smoother(Stored):
    """For the curves less `level`. `mean_root` is a square root of the mean's covariance."""

    basis: Basis
    level: float
    unit: float
    mean: Array
    mean_root: Array
    ridge: Array
    lam: float = 1.0
    variance: float = 1.0
    evidence: float = -np.inf
    curves: int = 0  # to which the mean was fitted
    profile: NoiseProfile | None = None

    def notes(self) -> list[str]:
        return self.profile.notes() if self.profile else []

    def directions(self, batch: Projection) -> Directions:
        batch = batch.less(self.mean)
        V, h, p = diagonalise(batch.gram + np.diag(self.ridge), self.basis.roughness)
        return Directions(batch, V, h, p, batch.linear @ V)

    def projections(self, curves: Curves) -> Iterable[Projection]:
        return project(curves, self.basis, self.level, self.profile)

    def batches(self, curves: Curves) -> Iterable[Directions]:
        return map(self.directions, self.projections(curves))

    def fits(self, curves: Curves) -> Iterable[tuple[Array, Array, Array]]:
        """Each batch's rows, its curves' coefficients, and their covariance over sigma**2."""
        for d in self.batches(curves):
            yield d.batch.rows, d.departures(self.lam) + self.mean, d.covariance(self.lam)

    @property
    def precision(self) -> Array:
        return self.ridge + self.lam * self.basis.roughness

    def spectrum(self, batches: Iterable[Directions]) -> Spectrum:
        free = int((self.basis.roughness == 0).sum())
        prior = np.log(self.ridge + self.basis.roughness).sum()
        first, bins = -120.0, np.zeros((2, int(240 / BIN)))
        rest = readings = constant = 0.0
        for batch, V, h, p, scores in batches:
            seen = h > 1e-11
            squares = np.einsum("gck,gck->gk", scores, scores) * seen / np.maximum(h, 1e-11)
            rest += batch.squares.sum() - squares.sum()
            readings += batch.readings
            if self.curves < POOLED_CURVES:  # a wide prior does not scale with sigma, as in REML
                spent = batch.repeats * np.minimum(batch.counts, free).sum()
                readings -= spent
                constant += spent * np.log(self.ridge.max() * WIDE * self.unit**2 or 1.0)
            volume = np.log(p[:, free:]).sum() - 2 * np.linalg.slogdet(V)[1].sum()
            constant += batch.repeats * (volume - len(h) * prior)
            seen[:, :free] = False
            position = (np.log(p[seen] / h[seen]) - first) / BIN
            below, share = position.astype(int), position % 1
            for target, values in zip(bins, (batch.repeats, squares[seen]), strict=True):
                target += np.bincount(below, (1 - share) * values, target.size)
                target += np.bincount(below + 1, share * values, target.size)
        used = np.flatnonzero(bins[0])
        counts, squares = bins[:, used]
        rest = max(rest, 0) + NOISE_FLOOR * readings * self.unit**2
        return Spectrum(np.exp(first + BIN * used), counts, squares, rest, readings, constant)

    def covariance(self, batches: list[Directions]) -> tuple[Array, Array]:
        """The departures' mean square, and their mean posterior covariance."""
        squares, unknown, count = 0.0, 0.0, 0
        for found in batches:
            departures = found.departures(self.lam).reshape(-1, self.basis.size)
            squares = squares + departures.T @ departures
            unknown = unknown + found.batch.repeats * found.covariance(self.lam).sum(axis=0)
            count += len(departures)
        return np.divide(squares, count), np.multiply(unknown, self.variance / count)

    def with_mean(self, batches: Iterable[Directions]) -> tuple["Smoother", float]:
        """With the mean refitted by generalised least squares, and that fit's Occam factor."""
        roughness = self.basis.roughness
        ridge = (roughness == 0) * self.variance / (WIDE * self.unit**2)
        information, score = np.zeros((roughness.size,) * 2), np.zeros(roughness.size)
        for found in batches:
            passed = self.precision[:, None] * found.covariance(self.lam)
            information += found.batch.repeats * (passed @ found.batch.gram).sum(axis=0)
            score += np.einsum("gkl,gl->k", passed, found.batch.linear.sum(axis=1))
        information = (information + information.T) / 2
        V, h, p = diagonalise(information + np.diag(ridge), roughness)
        scores, seen = V.T @ (score + information @ self.mean), (h > 1e-11) & (p > 0)
        ratios, squares = p[seen] / h[seen], scores[seen] ** 2 / h[seen]
        lam = Spectrum(ratios, np.ones(ratios.size), squares, 0.0, 1, 0.0).best(self.variance)[0]
        gains = 1 / (h + lam * p)
        mean, precision = V @ (gains * scores), ridge + lam * roughness
        occam = np.linalg.slogdet(V)[1] + 0.5 * np.log(gains * precision).sum()
        occam -= 0.5 * precision @ mean**2 / self.variance
        return replace(self, mean=mean, mean_root=V * np.sqrt(gains * self.variance)), occam


def fit_smoother(
    curves: Curves, basis: Basis, profile: NoiseProfile | None = None, noise: float | None = None
) -> Smoother:
    """Fit the smoothness, the `noise` variance unless given, the ridge and the mean in turn."""
    (level, unit), free = level_and_unit(curves), basis.roughness == 0
    projections, pooled = list(project(curves, basis, level, profile)), len(curves) >= POOLED_CURVES
    fit = Smoother(basis, level, unit, np.zeros(basis.size), np.zeros((basis.size, 0)), 0.01 * free)
    fit, occam = replace(fit, curves=len(curves), profile=profile), 0.0
    if noise is not None:  # short curves say little about the ridge, so it must start well
        fit = replace(fit, ridge=free * noise * free.sum() / unit**2)
    for last in (False, False, True):
        batches = [fit.directions(batch) for batch in projections]
        lam, variance, evidence = fit.spectrum(batches).best(noise)
        fit = replace(fit, lam=lam, variance=variance, evidence=evidence + occam)
        if last:
            break
        spread = np.full(basis.size, WIDE * unit**2)
        if pooled:
            fit, occam = (before := fit).with_mean(batches)
            moved = [
                d._replace(scores=d.batch.less(fit.mean - before.mean).linear @ d.V)
                for d in batches
            ]
            spread = np.diag(sum(fit.covariance(moved)))
        fit = replace(fit, ridge=free * variance / spread)
    return fit


def search_smoother(
    curves: Curves, bases: list[Basis], gain_a_curve: float = 0.0, noise: float | None = None,
    spare: int = 8,
) -> Smoother:  # fmt: skip
    """The best of `bases`, grown while that pays. Of many curves, a sample is fitted.

    A size that does not pay is looked past if a curve has `spare` readings for each function.
    """
    complete = not curves.is_ragged and (curves.counts == curves.grid.size).mean() > 0.95
    most = SEARCH_CURVES[0] if complete else max(SEARCH_CURVES[1], 3000 // curves.counts.mean())
    some = curves[:: int(-(-len(curves) // most))]

    def best_of(candidates: Iterable[Basis]) -> Smoother:
        fits = (fit_smoother(some, basis, noise=noise) for basis in candidates)
        return max(fits, key=lambda fit: fit.evidence)

    best, steps = best_of(bases), 1
    first = best.basis
    while steps <= len(best.basis.larger):
        grown = fit_smoother(some, best.basis.grown(steps), noise=noise)
        if grown.evidence > best.evidence + max(CLEAR_GAIN, gain_a_curve * len(some)):
            best, steps = grown, 1
        elif steps < 3 and spare * grown.basis.size < np.median(some.counts):
            steps += 1  # a fine ripple is invisible at the next size too
        else:
            break
    if len(bases) > 1 and best.basis is not first:
        best = best_of([resized(basis, best.basis) for basis in bases])
    for _ in range(PROFILE_ROUNDS):
        fits = best.fits(some)
        if not (profile := learn_profile(some, best.basis, best.level, fits, best.profile)):
            break
        best = fit_smoother(some, best.basis, profile, noise)
    return best


@kernel
def _log_posterior(table: Array, theta: Array, out: Array) -> None:
    terms, settings = matrix(table, 0), vector(table, 1)
    lam, precision = np.exp(2 * (theta[1] - theta[0])), np.exp(-2 * theta[1])
    log_det, squares, slope = 0.0, settings[0], 0.0
    for j in range(terms.shape[1]):
        kept = 1 / (1 + lam * terms[0, j])
        lost = lam * terms[0, j] * kept
        log_det -= terms[1, j] * log(lost)
        squares += terms[2, j] * lost
        slope += kept * (precision * terms[2, j] * lost - terms[1, j])
    out[0], out[1] = slope, precision * squares - settings[1] - slope
    out[2] = -0.5 * (log_det + precision * squares) - settings[1] * theta[1]
    for i in range(2):
        ratio = np.exp(2 * (theta[i] - settings[2 + i]))
        out[i] += (1 - ratio) / (1 + ratio)
        out[2] += theta[i] - np.log1p(ratio)


def _entry(address: int, theta: Array, out: Array) -> None:
    _log_posterior(numba.carray(pointer(address), (2, 3), np.int64), theta, out)
