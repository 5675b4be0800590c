"""The joint fit of a response and its latent curves.

Each curve's scores are integrated out row by row. What all the curves share (their mean,
covariance and noise) is uncertain too: a few standard normal coefficients, `shared`, move every
row's predictor and its spread as draws of those would.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from bayesfda.arrays import Array
from bayesfda.blocks import DenseBlock, DiagonalPrior
from bayesfda.engines.design import Design
from bayesfda.engines.mode import Mode, find_mode
from bayesfda.engines.problem import Hook, Problem
from bayesfda.latent.block import LatentBlock, choose_probes, find_spread
from bayesfda.latent.quadrature import IntegratedLikelihood, bend
from bayesfda.likelihood import Curvature, Likelihood
from bayesfda.runtime import chunks, in_parallel

SHARED = 12  # directions kept for each latent curve
ROWS_AT_ONCE = 100


def latent_blocks(design: Design) -> list[LatentBlock]:
    return [block for block in design.spans if isinstance(block, LatentBlock)]


@dataclass(eq=False)
class JointProblem(Problem):
    """`factors` and `shapes` are a Spread's, and `stretch` is for the last block, `shared`."""

    factors: Array = field(kw_only=True)
    shapes: Array = field(kw_only=True)
    stretch: Array = field(kw_only=True)

    collapsed = False
    # The likelihood is level where the variance is near zero, so a long step would strand it.
    longest_step = 0.25

    def __post_init__(self) -> None:
        super().__post_init__()
        spans = [self.design.spans[block] for block in latent_blocks(self.design)]
        columns = np.concatenate([np.arange(span.start, span.stop) for span in spans])
        kept = np.isin(columns, self.kept)
        self.factors = self.factors if kept.all() else np.ascontiguousarray(self.factors[..., kept])
        first = np.arange(self.family.predictors)[:, None] * self.kept.size
        self.latent_places = first + np.searchsorted(self.kept, columns[kept])
        shared = np.zeros(self.kept.size)
        shared[shared.size - self.stretch.size :] = self.stretch
        self.stretch = np.pad(shared, (0, self.size - shared.size))

    @property
    def is_proper(self) -> bool:
        """Huge effects, once the curves have blurred them, can still fit fairly well."""
        return True

    @property
    def spreads(self) -> Array:
        """A latent column may barely vary, so it takes its scale from its block's widest."""
        spreads = super().spreads.copy()
        for block in latent_blocks(self.design):
            span = self.design.spans[block]
            spreads[span] = spreads[span].max() / 4
        return spreads

    def _spread(self, values: Array) -> Array:
        own = values[self.latent_places] * np.exp(self.stretch @ values[: self.size])
        flat = self.factors.reshape(-1, own.shape[1]) @ own.T.astype(np.float32)
        return flat.reshape(*self.factors.shape[:2], -1).T.astype(float)[None]

    def likelihood_near(self, values: Array) -> IntegratedLikelihood:
        eta, psi = self.predictors(values)
        return IntegratedLikelihood(
            self.family, self.response, eta, psi, self._spread(values), self.shapes
        )

    def log_likelihood(self, values: Array, near: Likelihood) -> float:
        assert isinstance(near, IntegratedLikelihood)
        near.spread = self._spread(values)
        return super().log_likelihood(values, near)

    def add_spread(
        self, values: Array, near: Likelihood, curvature: Curvature, gradient: Array, hessian: Array
    ) -> None:
        """The curvature is Fisher's for a normal's variance, which the dispersions share."""
        assert isinstance(near, IntegratedLikelihood)
        eta, psi = self.predictors(values)
        C, slopes = near.spread[0], near.with_slopes(eta[None], psi[None])[1][0]
        scale, width = np.exp(self.stretch @ values[: self.size]), self.factors.shape[2]
        flat = slopes.mT.reshape(len(C), -1).astype(np.float32)
        gradient[self.latent_places] += scale * flat @ self.factors.reshape(-1, width)
        gradient += self.stretch * (slopes * C).sum()
        if len(C) > 1:
            return
        weights, variance = self.response.weights, (C[0] ** 2).sum(axis=0)
        repeats = np.ones(weights.size) if self.family.conjugate else weights
        bend = np.minimum(curvature.eta_eta[0, 0] / repeats, 1 / (variance + 1e-300))
        changes = 2 * np.outer(bend * variance, self.stretch)
        pulled = (C[0].T[:, None].astype(np.float32) @ self.factors)[:, 0]
        changes[:, self.latent_places[0]] += 2 * scale * bend[:, None] * pulled
        changes[:, self.psi] = -np.outer(1 - bend * variance, near.slopes)
        fisher = 0.5 * (changes.T * repeats) @ changes
        own = np.arange(self.psi.start, self.psi.stop)
        known = np.minimum(np.diag(fisher)[own], np.diag(hessian)[own])
        hessian += fisher
        hessian[own, own] -= known

    def hook(self, values: Array, precision: Callable[[], Array]) -> Hook:
        near, first, bent = self.likelihood_near(values), self.psi.start, np.zeros(0)
        if near.slopes.size and abs(slope := -near.slopes[0]) > 0.3:
            spread = abs(slope) * np.sqrt(np.linalg.inv(precision())[first, first])
            mean = self.family.psi_mean[0]
            bent = np.array([mean + values[first], slope, 1.5 / spread, mean, self.fixed[first]])

        def finish(draws: Array) -> None:
            if bent.size:
                draws[:, first] = [bend(bent, x + bent[3])[0] - bent[3] for x in draws[:, first]]

        return Hook(near.hook(self.factors, self.latent_places, self.stretch, bent), finish, near)


def joint_mode(first: Mode, shared: bool = True) -> Mode:
    """From a rough fit, such as one in which each latent block's columns are their means."""
    problem, blocks = first.problem, latent_blocks(first.problem.design)
    if not blocks:
        return first
    design, count = problem.design, problem.family.predictors
    half = np.random.default_rng(0).standard_normal((24, problem.size + problem.group_count))
    draws = np.vstack([half, -half]) * np.exp(first.log_sigma)
    first.system.place(np.tile(first.log_lam, (len(draws), 1)), draws)
    rough = {block: np.zeros((block.prior.size, count, len(draws))) for block in blocks}
    for block, own in rough.items():
        for j in range(count):
            kept, places = problem.places(design.spans[block], j)
            own[kept, j] = draws[:, places].T
    probes = choose_probes(blocks, np.vstack(list(rough.values())), count)
    parts = chunks(design.rows, ROWS_AT_ONCE)
    factors = np.empty((design.rows, *probes.shape), np.float32)
    found = in_parallel(
        partial(find_spread, blocks, probes=probes, skewed=problem.family.conjugate),
        parts,
        "Latent curves",
    )
    mixtures = []
    for rows, part in zip(parts, found, strict=True):
        factors[rows] = part.factors
        mixtures.append(part.shapes)
    shapes = np.concatenate(mixtures, axis=2)
    given = problem.family, problem.response
    if not shared:
        return find_mode(
            JointProblem(design, *given, factors=factors, shapes=shapes, stretch=np.zeros(0))
        )
    names = dict.fromkeys(block.latent.name for block in blocks)
    means = [{b: c.mean(axis=2) for b, c in rough.items() if b.latent.name == n} for n in names]
    moves, stretches = zip(*(_shared(own, parts) for own in means), strict=True)
    columns = np.hstack(moves)
    prior = DiagonalPrior(np.zeros((0, columns.shape[1])), fixed=1.0)
    design = replace(design, blocks=[*design.blocks, DenseBlock("", prior, lambda r: columns[r])])
    stretch = np.concatenate(stretches) / len(names)
    joint = JointProblem(design, *given, factors=factors, shapes=shapes, stretch=stretch)
    return find_mode(joint)


def _shared(coefficients: dict[LatentBlock, Array], parts: list[slice]) -> tuple[Array, Array]:
    """For one latent curve: how each row's predictor, and the log of its spread, move with each of
    a few standard normal directions. The expansion's draws come in opposite pairs."""
    latent = next(iter(coefficients)).latent

    def effects(rows: slice) -> tuple[Array, Array]:
        total: Array | float = 0.0
        variance: Array | float = 0.0
        for block, theta in coefficients.items():
            mean, sd = block.latent.varied_marginals(rows)
            curves = mean[:, :, None] + sd[:, :, None] * np.array([[-1], [1]])
            total = total + (block.of_curves(curves, rows) @ theta).mean(axis=2)
            variance = variance + np.einsum("ist,ist->s", sd, sd)
        return np.asarray(total), np.asarray(variance)

    found = list(in_parallel(effects, parts, "Latent curves"))
    eta, variance = np.concatenate([f[0] for f in found]), np.sum([f[1] for f in found], axis=0)
    pairs = np.sqrt((len(latent.expansion) - 1) / 2)
    moves = (eta[:, ::2] - eta[:, 1::2]) / (2 * pairs)
    stretch = np.log(variance[::2] / variance[1::2]) / (4 * pairs)
    # With several predictors each has its own coefficients, for directions that serve them all.
    moves = moves.mT.reshape(len(moves), -1)
    directions = np.linalg.eigh(moves.T @ moves)[1][:, ::-1][:, :SHARED]
    if moves.shape[1] > stretch.size:
        return moves @ directions / np.sqrt(eta.shape[2]), np.zeros(directions.shape[1])
    rest = np.linalg.norm(stretch - directions @ (stretch @ directions))
    return np.pad(moves @ directions, ((0, 0), (0, 1))), np.append(stretch @ directions, rest)
