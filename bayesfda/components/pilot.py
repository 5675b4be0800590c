"""Finding the mode of the posterior of a mean and components, and how many components there are.

A chart fixes the rotation that the likelihood cannot see: component j is the chart's function j
plus a combination E of the functions beyond the first M. Each round centres it on the last fit.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from bayesfda.arrays import Array
from bayesfda.bases import Basis, BasisKind
from bayesfda.components import kernels
from bayesfda.components.expansion import Expansion
from bayesfda.components.projection import Projection, project
from bayesfda.components.roughness import CLEAR_GAIN, Smoother, fit_smoother, search_smoother
from bayesfda.components.whitening import Likelihood, Part, Smoothness, Whitened
from bayesfda.data.curves import SPARSE_POINTS, Curves
from bayesfda.native import Packet
from bayesfda.runtime import job

LADDER = (10, 14, 20, 28, 40, 56, 80, 120, 160)
LEARNT_SIZE = 40  # the largest basis, where the components only serve another model
MAX_RANK = 15  # unless more are asked for
MAX_COEFFICIENTS = 1000
LEAST_PRICE = 1.5  # of a degree of freedom, in log likelihood; else it is Schwarz's
NOISE_FLOOR = 1e-8  # a variance, as a share of the departures'
RANK_CURVES = 1500  # incomplete curves that choose the rank
MAX_ROUNDS = 12
SHAPE_SCALE = (0.5, 1.5)  # the median and the log sd of a component's tau
GAIN_A_CURVE = 0.2  # that makes a first, rough fit enlarge the basis


class Statistics:
    """The curves less a first mean, over `unit`, on functions whose mean products are I."""

    def __init__(self, curves: Curves, start: Smoother) -> None:
        self.start, self.basis = start, start.basis
        self.batches = [
            b.less(start.mean) for b in project(curves, self.basis, start.level, start.profile)
        ]
        self.readings = sum(batch.readings for batch in self.batches)
        squares = sum(float(batch.squares.sum()) for batch in self.batches)
        self.unit = max(np.sqrt(max(squares, 0) / self.readings), 1e-6 * start.unit)
        floor = max(NOISE_FLOOR, 1e-14 * self.readings)  # below it, rounding would show
        self.squares = squares / self.unit**2 + floor * self.readings
        self.price = max(LEAST_PRICE, 0.5 * np.log(len(curves)))
        self.root = np.linalg.cholesky(self.basis.inner_products)
        self.to_basis = solve_triangular(self.root, np.eye(self.basis.size), lower=True).T
        roughness = self.basis.roughness
        rough = roughness > 0
        spread = (np.diag(self.basis.inner_products)[rough] / roughness[rough]).sum()
        self.penalty = self.to_basis.T @ ((spread * roughness)[:, None] * self.to_basis)
        self.penalty_rank = int(rough.sum())

    def likelihood(self, chart: Array, origin: Array, rank: int) -> Likelihood:
        packet, rotation, size = Packet(kernels.SLOTS), self.to_basis @ chart, self.basis.size
        first, second = self.basis.overlaps
        packet.put(kernels.ORIGIN, origin @ chart)
        packet.put(kernels.UNROTATE, (self.basis.rotation @ rotation).T)
        packet.put(kernels.FIRST, first, np.int64)
        packet.put(kernels.SECOND, second, np.int64)
        count, others = 0, [np.zeros((0, first.size + size))]
        for batch in self.batches:
            if batch.repeats > 1:
                count, (mean, scatter) = batch.repeats, self._complete_moments
                squares = [rotation.T @ square @ rotation for square in (batch.gram[0], scatter)]
                packet.put(kernels.COMPLETE, np.vstack([*squares, mean @ rotation]))
            else:
                bands = batch.bands * np.where(first == second, 0.5, 1)
                others.append(np.hstack([bands, batch.linear[:, 0] @ rotation / self.unit]))
        total = sum(map(len, others))
        lanes = 8 * -(-total // (8 * -(-total // kernels.MOST_LANES))) if total else 8
        padding = np.zeros((-total % lanes, first.size + size))
        tiles = np.vstack([*others, padding]).reshape(-1, lanes, first.size + size)
        packet.put(kernels.TILES, tiles.mT)
        packet.put(kernels.SETTINGS, [rank, count, self.readings, self.squares, np.log(0.3), lanes])
        return Likelihood(kernels.entry, packet)

    @cached_property
    def _complete_moments(self) -> tuple[Array, Array]:
        batch: Projection = self.batches[0]
        mean = batch.linear[0].mean(axis=0)
        departures = (batch.linear[0] - mean) / self.unit
        return mean / self.unit, departures.T @ departures

    @cached_property
    def first_covariance(self) -> tuple[Array, Array]:
        """The two parts of `Smoother.covariance`, in these coordinates."""
        start = replace(self.start, mean=0 * self.start.mean)
        found = start.covariance([start.directions(batch) for batch in self.batches[:2]])
        squares, unknown = (self.root.T @ part @ self.root / self.unit**2 for part in found)
        return squares, unknown


@dataclass(frozen=True, eq=False)
class Pilot:
    """A fit in the coordinates of `data`. The taus are each component's, and then the mean's."""

    data: Statistics
    mean: Array
    loadings: Array  # (components, size)
    log_sigma: float
    log_taus: Array
    score: float = -np.inf

    @property
    def rank(self) -> int:
        return len(self.loadings)

    @cached_property
    def chart(self) -> tuple[Array, Array]:
        """The components and the functions orthogonal to them, as columns; and their sds."""
        _, sds, directions = np.linalg.svd(self.loadings)
        return directions.T, np.maximum(sds, 1e-7)

    @cached_property
    def parts(self) -> list[Part]:
        data, (chart, _), rank = self.data, self.chart, self.rank
        size, penalty = len(chart), chart.T @ data.penalty @ chart
        mean = chart.T @ (data.root.T @ data.start.mean / data.unit + self.mean)
        anchors, beyond = np.vstack([np.eye(rank, size), mean]), penalty[rank:, rank:]
        # Each function's prior is centred on the smoothest that the chart allows it.
        pulls = anchors @ penalty
        centres = -np.linalg.solve(beyond + 1e-6 * np.eye(size - rank), pulls[:, rank:].T).T
        floors = (pulls * anchors).sum(axis=1) + (pulls[:, rank:] * centres).sum(axis=1)
        free = min(size - rank, data.penalty_rank)
        scales = [*[SHAPE_SCALE] * rank, (data.start.unit / data.unit, 2.5)]
        parts = [
            Part(size - rank, Smoothness(beyond, centre, max(floor, 0), free, *scale))
            for centre, floor, scale in zip(centres, floors, scales, strict=True)
        ]
        return [*parts, Part(rank * (rank + 3) // 2 + 1)]

    def density(self) -> Whitened:
        (chart, sds), rank = self.chart, self.rank
        shapes, turns = (rank + 1) * (len(chart) - rank), rank * (rank - 1) // 2
        theta = np.concatenate([np.zeros(shapes + turns + rank), np.log(sds), [self.log_sigma]])
        steps = np.concatenate(
            [np.full(shapes, 1e-5), np.full(turns, 1e-3), 1e-2 * sds, np.full(rank + 1, 1e-3)]
        )
        likelihood = self.data.likelihood(chart, self.mean, rank)
        return Whitened(likelihood, self.parts, theta, self.log_taus, steps)

    def _unpack(self, theta: Array) -> tuple[Array, Array]:
        """The mean and the loadings, for each row."""
        chart, rank = self.chart[0], self.rank
        ends = [(rank + 1) * (len(chart) - rank), -2 * rank - 1, -rank - 1, -1]
        E, turns, place, logs, _ = np.split(theta, ends, axis=1)
        T = np.tile(np.eye(rank), (len(theta), 1, 1))
        T[:, *np.tril_indices(rank, -1)] = turns
        beyond = E.reshape(len(theta), rank + 1, -1) @ chart.T[rank:]
        shapes = chart.T[:rank] + beyond[:, :rank]
        mean = self.mean + beyond[:, rank] + (place[:, None] @ shapes)[:, 0]
        return mean, np.exp(logs[..., None]) * (T.mT @ shapes)

    def converged(self, enough: float = 0.3) -> "Pilot":
        """After rounds that end when one gains less than `enough`."""
        pilot = self
        for _ in range(MAX_ROUNDS):
            density = pilot.density()
            gain = density.move_to_mode(steps=25)
            log_taus, theta = density.parameters(np.zeros((1, density.size)))
            mean, loadings = pilot._unpack(theta)
            score = density.likelihood(theta)[0][0] - self.data.price * density.edf()
            pilot = Pilot(self.data, mean[0], loadings[0], theta[0, -1], log_taus[0], score)
            if gain < enough:
                break
        return pilot

    def with_rank(self, rank: int) -> "Pilot":
        """With the weakest components dropped, or others added from the first covariance."""
        chart, sds = self.chart
        loadings, rest = (chart[:, : self.rank] * sds).T[:rank], chart[:, self.rank :]
        squares, unknown = self.data.first_covariance
        variances, vectors = np.linalg.eigh(rest.T @ (squares + 0.25 * unknown) @ rest)
        candidates = (rest @ vectors * np.sqrt(np.maximum(variances, 1e-12))).T[::-1]
        added = candidates[: rank - len(loadings)]
        shapes = added / np.linalg.norm(added, axis=1, keepdims=True)
        roughness = np.einsum("mk,kl,ml->m", shapes, self.data.penalty, shapes)
        log_taus = np.concatenate(
            [self.log_taus[: len(loadings)], 0.5 * np.log(roughness / 4 + 0.1), self.log_taus[-1:]]
        )
        return Pilot(self.data, self.mean, np.vstack([loadings, added]), self.log_sigma, log_taus)

    def on(self, data: Statistics) -> "Pilot":
        """The same functions, for other curves or on another basis."""
        old, t = self.data, np.linspace(data.basis.low, data.basis.high, 4 * data.basis.size)
        values = np.vstack([self.loadings, self.mean]) @ (old.unit * old.basis(t) @ old.to_basis).T
        values[-1] += old.basis(t) @ old.start.mean + old.start.level
        values[-1] -= data.basis(t) @ data.start.mean + data.start.level
        moved = np.linalg.lstsq(data.unit * data.basis(t) @ data.to_basis, values.T)[0].T
        log_sigma = self.log_sigma + np.log(old.unit / data.unit)
        return Pilot(data, moved[-1], moved[:-1], log_sigma, self.log_taus)

    def expansion(self, theta: Array | None = None) -> Expansion:
        """For rows of the `density`'s theta, or for this fit alone."""
        data, reference = self.data, None
        mean, loadings, log_sigma = self.mean[None], self.loadings[None], np.array([self.log_sigma])
        if theta is not None:
            (mean, loadings), log_sigma = self._unpack(theta), theta[:, -1]
            reference = self.expansion().functions[0]
        back = data.unit * data.to_basis.T
        parts = data.start.mean + mean @ back, loadings @ back, data.unit * np.exp(log_sigma)
        return Expansion.of_loadings(
            data.basis, data.start.level, *parts, reference, data.start.profile
        )

    def whitened(self) -> Whitened:
        """The density, centred on its mode and decorrelated."""
        density = self.density()
        density.move_to_mode()
        density.decorrelate()
        return density


def check_identified(curves: Curves, name: str = "X") -> None:
    if len(curves) < 3:
        raise ValueError(f"{name} has {len(curves)} curves, and a covariance needs at least 3.")
    if (curves.counts > 1).sum() < 3:
        raise ValueError(
            f"Fewer than 3 curves of {name} have more than one reading, so nothing shows how a "
            "curve varies along t. Check that the id joins each curve's readings."
        )


def default_basis(
    curves: Curves, kind: BasisKind | None = None, span: tuple[float, float] | None = None,
    least: int = 0, most: int = LADDER[-1],
) -> Basis:  # fmt: skip
    """The smallest size that is worth trying, with room for `least` components.

    It can grow to `most` functions.
    """
    kind, low = kind or BasisKind(), max(least + 2, 4)
    cap = max(min(curves.grid.size + (2 if kind.basis == "bspline" else 0), most), low)
    sizes = tuple(dict.fromkeys(min(size, cap) for size in LADDER if size >= low)) or (low,)
    return Basis.build("t", *(span or curves.domain), kind, sizes)


def find_pilot(curves: Curves, basis: Basis | None = None, least: int = 1) -> Pilot:
    """The mode with the basis size and the rank that the likelihood chooses; `least` bounds it."""
    start = search_smoother(curves, [basis or default_basis(curves, least=least)], GAIN_A_CURVE)
    step = -(-int((curves.counts < curves.grid.size).sum()) // RANK_CURVES) or 1
    some = curves[::step]
    best, spare = _choose_rank(_first_pilot(Statistics(some, start), some, least), some, least)
    while best.data.basis.larger and best.rank * best.data.basis.larger[0] <= MAX_COEFFICIENTS:
        start = fit_smoother(some[:: 1 + len(some) // 200], best.data.basis.grown(), start.profile)
        grown = best.on(Statistics(some, start)).converged(1.0)
        # More curves can tell finer detail than the sample of them does.
        if grown.score < best.score + CLEAR_GAIN / step:
            break
        best, spare = _choose_rank(grown, some, least)
    # Few points cannot show a weak component, yet it is a good part of what they leave unknown.
    best = spare if spare and np.median(curves.counts) < SPARSE_POINTS else best
    return (best.on(Statistics(curves, best.data.start)) if step > 1 else best).converged()


def _most_components(curves: Curves, size: int, least: int) -> int:
    # n - 1 components fit n curves exactly, noise and all, unless the basis is too small for that.
    by_curves = len(curves) - (1 if np.median(curves.counts) >= 2 * size else 2)
    limits = (by_curves, size - 2, curves.grid.size - 1, MAX_COEFFICIENTS // size)
    return max(min(MAX_RANK, *limits), least)


def _first_pilot(data: Statistics, curves: Curves, least: int) -> Pilot:
    start, size = data.start, data.basis.size
    noise = max(start.variance / data.unit**2, NOISE_FLOOR)
    variances = np.linalg.eigvalsh(data.first_covariance[0])[::-1]
    clear = (variances * curves.counts.mean() > noise).sum()
    rank = int(np.clip(clear, least, _most_components(curves, size, least)))
    # From a noise far below what the components leave over, the first steps would fly off.
    noise = max(noise, variances[rank:].sum())
    mean = start.mean @ data.root / data.unit
    log_taus = 0.5 * np.log([mean @ data.penalty @ mean / 4 + 1e-4])
    empty = Pilot(data, np.zeros(size), np.zeros((0, size)), 0.5 * np.log(noise), log_taus)
    return empty.with_rank(rank).converged(1.0)


def _choose_rank(best: Pilot, curves: Curves, least: int) -> tuple[Pilot, Pilot | None]:
    """The best fit, and the one with a component more if there is room for it."""
    most, spare, first = _most_components(curves, best.data.basis.size, least), None, best.rank
    while best.rank < most and spare is None:
        larger = best.with_rank(best.rank + 1).converged(1.0)
        best, spare = (larger, None) if larger.score > best.score else (best, larger)
    while least < best.rank <= first:
        weakest = (best.chart[1][-1] / np.exp(best.log_sigma)) ** 2 * curves.counts.mean()
        smaller = best.with_rank(best.rank - 1).converged(1.0) if weakest < 20 else None
        if smaller is None or smaller.score < best.score:
            break
        best, spare = smaller, best
    return best, spare


def learn_expansion(
    curves: Curves,
    draws: int = 64,
    name: str = "X",
    with_mode: bool = False,
    most: int = LEARNT_SIZE,
) -> Expansion:
    """Draws from the normal approximation, in opposite pairs, after the mode if that is wanted.

    They are the same each time. Unless the curves are sparse, the basis has at most `most`
    functions, and finer detail counts as noise.
    """
    check_identified(curves, name)
    with job():
        pilot = find_pilot(curves, None if curves.is_sparse else default_basis(curves, most=most))
        density = pilot.whitened()
    half = np.random.default_rng(0).standard_normal((draws // 2, density.size))
    points = np.stack([half, -half], axis=1).reshape(-1, density.size)
    points = np.vstack([np.zeros((int(with_mode), density.size)), points])
    return pilot.expansion(density.parameters(points)[1])
