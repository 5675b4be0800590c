"""A fit whose response runs along an axis, evaluated on some rows and points."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesfda.arrays import Array
from bayesfda.data.frame import Frame
from bayesfda.posterior.predictor import ALIAS_GAP, Predictor, warn_of_aliased
from bayesfda.responses.axis import Axis
from bayesfda.responses.block import VaryingBlock
from bayesfda.responses.covariance import CurveCovariance, Residuals
from bayesfda.runtime import chunks
from bayesfda.terms.varying import RandomCurves

ROOT_DRAWS = 200  # of the covariances, which the other draws take in turn
GROUP_ROOT_DRAWS = 25  # of those, for a known group, which factorises each
CURVE_DRAWS = 256  # of each latent predictor curve, likewise


@dataclass(frozen=True, eq=False)
class VaryingFit:
    predictor: Predictor
    axis: Axis

    @property
    def residuals(self) -> Residuals:
        assert self.predictor.fit.residuals is not None
        return self.predictor.fit.residuals

    @property
    def covariance(self) -> CurveCovariance:
        return self.residuals.covariance

    @cached_property
    def theta(self) -> Array:
        """All the blocks' coefficients: shape (coefficients, draws)."""
        return np.vstack([block.coefficients for block in self.predictor.fit.blocks])

    @cached_property
    def theta_moments(self) -> tuple[Array, Array]:
        return self.theta.mean(axis=1), np.atleast_2d(np.cov(self.theta))

    @cached_property
    def random(self) -> RandomCurves | None:
        return next((t for t in self.predictor.terms if isinstance(t, RandomCurves)), None)

    @cached_property
    def roots(self) -> list[Array]:
        return self.covariance.drawn_roots(ROOT_DRAWS, self.predictor.fit.seed)

    def residual_basis(self, t: Array, deriv: int = 0) -> Array:
        return self.covariance.basis(t, deriv) * self.axis.unit(t)[:, None]

    def variances(self, t: Array, level: int = 0) -> Array:
        """Of the residual curve (level 0) or a group's (level 1) at each t, by draw of `roots`."""
        return ((self.residual_basis(t) @ self.roots[level]) ** 2).sum(axis=2).T

    def noise(self, t: Array) -> Array:
        return self.axis.unit(t)[:, None] * self.residuals.noise

    def new_curves(self, level: int, rng: np.random.Generator, rows: int) -> Array:
        """Coefficients of fresh residual or group curves: shape (rows, size, draws)."""
        roots, count = self.roots[level], self.theta.shape[1]
        noise = rng.standard_normal((len(roots), roots.shape[1], rows * -(-count // len(roots))))
        drawn = (roots @ noise).reshape(*roots.shape[:2], rows, -1).transpose(2, 1, 3, 0)
        return drawn.reshape(rows, roots.shape[1], -1)[..., :count]

    def group_curves(self, codes: Array, new: Array) -> Array:
        """Coefficients of the groups' curves: shape (rows, size, draws). Codes past the known
        groups are those of `new`, and are drawn afresh, the same way for the same name."""
        information, scores = self.residuals.information, self.residuals.score
        assert self.random and information is not None and scores is not None
        used, positions = np.unique(codes, return_inverse=True)
        known, drawn = len(self.random.levels), []
        for code in used:
            name = (self.random.levels[code] if code < known else new[code - known]).encode()
            rng = np.random.default_rng(
                [self.predictor.fit.seed, zlib.crc32(name), zlib.adler32(name)]
            )
            if code >= known:
                drawn.append(self.new_curves(1, rng, 1)[0])
                continue
            drawn.append(self._known_curve(information[code], scores[code], rng))
        return np.array(drawn)[positions]

    def _known_curve(self, information: Array, score: Array, rng: np.random.Generator) -> Array:
        """Given theta and, in turn, draws of the groups' covariance."""
        priors, count = self.roots[1][:GROUP_ROOT_DRAWS], self.theta.shape[1]
        inner = np.eye(len(score)) + priors.mT @ information @ priors
        roots = np.linalg.solve(np.linalg.cholesky(inner), priors.mT).mT
        pulled = np.pad(
            score[:, -1:] - score[:, :-1] @ self.theta, ((0, 0), (0, -count % len(roots)))
        )
        pulled = roots.mT @ pulled.reshape(len(score), -1, len(roots)).transpose(2, 0, 1)
        drawn = roots @ (pulled + rng.standard_normal(pulled.shape))
        return drawn.transpose(1, 2, 0).reshape(len(score), -1)[:, :count]

    def blocks_on(self, frame: Frame) -> list[VaryingBlock]:
        return [b for b, _ in self.predictor.blocks_on(frame) if isinstance(b, VaryingBlock)]

    @staticmethod
    def loadings(blocks: list[VaryingBlock], rows: Array, t: Array) -> Array:
        """All the blocks', side by side: shape (rows, points or 1, loadings)."""
        points = t.size if any(block.moves for block in blocks) else 1
        own = (block.loadings(rows, t[None]) for block in blocks)
        return np.concatenate([np.broadcast_to(v, (rows.size, points, v.shape[2])) for v in own], 2)

    @staticmethod
    def maps(blocks: list[VaryingBlock], t: Array, deriv: int = 0) -> Array:
        """From theta to what each loading multiplies: shape (points, loadings, coefficients)."""
        maps = np.zeros((t.size, sum(b.width for b in blocks), sum(b.prior.size for b in blocks)))
        row = column = 0
        for block in blocks:
            table = block.functions(t, deriv)
            for _ in range(block.width):
                maps[:, row, column : column + table.shape[1]] = table
                row, column = row + 1, column + table.shape[1]
        return maps

    def draws(self, loadings: Array, maps: Array) -> Array:
        """Shape (rows, points, draws)."""
        cells = (loadings.swapaxes(0, 1) @ maps).swapaxes(0, 1)
        return (cells.reshape(-1, maps.shape[2]) @ self.theta).reshape(*cells.shape[:2], -1)

    def check_estimable(self, frame: Frame, t: Array) -> None:
        """Warn of rows that break a dependence between columns which held in the training data."""
        aliases = np.vstack([block.aliases for block in self.predictor.fit.blocks])
        if not aliases.size:
            return
        blocks, t = self.blocks_on(frame), t[:: 1 + t.size // 20]
        maps, broken = self.maps(blocks, t) @ aliases / self.axis.unit(t)[:, None, None], []
        for rows in chunks(len(frame), 1024):
            own = np.arange(rows.start, rows.stop)
            gaps = np.abs(self.loadings(blocks, own, t).swapaxes(0, 1) @ maps)
            broken += list(frame.index[rows][(gaps > ALIAS_GAP).any(axis=(0, 2))])
        warn_of_aliased(broken)

    def _latent_departures(self, blocks: list[VaryingBlock], rows: Array, t: Array) -> Array:
        """What the uncertainty of latent curves adds to the predictor: (rows, points, draws)."""
        count = self.theta.shape[1]
        values, turns = np.zeros((rows.size, t.size, count)), np.arange(count) % CURVE_DRAWS
        for block, fit in zip(blocks, self.predictor.fit.blocks, strict=True):
            if block.departures:
                drawn = block.departures(rows, CURVE_DRAWS)[:, turns]
                coefficients = fit.coefficients.reshape(block.width, -1, count)
                values += block.functions(t) @ np.einsum("isj,jks->iks", drawn, coefficients)
        return values

    def on(
        self, frame: Frame, t: Array, offset: Array, with_latent: bool
    ) -> tuple[Callable[[slice], Array], Callable[[slice], tuple[Array, Array]] | None]:
        """The predictor's draws for some rows, without their residual curves; and, if it is linear
        in theta alone, a quicker way to its mean and variance.

        Unless `with_latent`, latent predictor curves are taken at their means.
        """
        blocks, level = self.blocks_on(frame), self.axis.level(t)
        maps, groups = self.maps(blocks, t), self.random.read(frame) if self.random else None
        with_latent = with_latent and any(block.departures for block in blocks)
        functions = maps @ self.theta_moments[0]
        covariances = maps @ self.theta_moments[1] @ maps.mT

        def draws(rows: slice) -> Array:
            own = np.arange(rows.start, rows.stop)
            values = self.draws(self.loadings(blocks, own, t), maps)
            values += (level + offset[rows, None])[..., None]
            if groups is not None:
                values += self.residual_basis(t) @ self.group_curves(groups[0][rows], groups[1])
            if with_latent:
                values += self._latent_departures(blocks, own, t)
            return values

        def moments(rows: slice) -> tuple[Array, Array]:
            by_point = self.loadings(blocks, np.arange(rows.start, rows.stop), t).swapaxes(0, 1)
            mean = (by_point @ functions[..., None])[..., 0].T + level + offset[rows, None]
            return mean, np.maximum(np.einsum("...j,...j", by_point @ covariances, by_point).T, 0)

        return draws, moments if groups is None and not with_latent else None
