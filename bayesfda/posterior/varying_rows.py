"""A fit whose response runs along an axis, evaluated on some rows and points."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesfda.arrays import Array
from bayesfda.data.frame import Frame
from bayesfda.posterior.predictor import Predictor
from bayesfda.responses.axis import Axis
from bayesfda.responses.block import VaryingBlock
from bayesfda.responses.covariance import CurveCovariance, Residuals
from bayesfda.terms.varying import RandomCurves

ROOT_DRAWS = 200  # of the covariances, which the other draws take in turn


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
        assert (
            self.random
            and self.residuals.score is not None
            and self.residuals.information is not None
        )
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
            inner = self.covariance.inner(self.residuals.information[code], 1)
            root = np.linalg.solve(np.linalg.cholesky(inner), self.covariance.roots[1].T).T
            score = root.T @ self.residuals.score[code]
            pulled = score[:, -1:] - score[:, :-1] @ self.theta
            drawn.append(root @ (pulled + rng.standard_normal(pulled.shape)))
        return np.array(drawn)[positions]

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

    def on(
        self, frame: Frame, t: Array, offset: Array
    ) -> tuple[Callable[[slice], Array], Callable[[slice], tuple[Array, Array]] | None]:
        """The predictor's draws for some rows, without their residual curves; and, unless groups
        have curves of their own, a quicker way to its mean and variance."""
        blocks, level = self.blocks_on(frame), self.axis.level(t)
        maps, groups = self.maps(blocks, t), self.random.read(frame) if self.random else None
        functions, covariances = (
            maps @ self.theta_moments[0],
            maps @ self.theta_moments[1] @ maps.mT,
        )

        def draws(rows: slice) -> Array:
            values = self.draws(self.loadings(blocks, np.arange(rows.start, rows.stop), t), maps)
            values += (level + offset[rows, None])[..., None]
            if groups is not None:
                values += self.residual_basis(t) @ self.group_curves(groups[0][rows], groups[1])
            return values

        def moments(rows: slice) -> tuple[Array, Array]:
            by_point = self.loadings(blocks, np.arange(rows.start, rows.stop), t).swapaxes(0, 1)
            mean = (by_point @ functions[..., None])[..., 0].T + level + offset[rows, None]
            return mean, np.maximum(np.einsum("...j,...j", by_point @ covariances, by_point).T, 0)

        return draws, moments if groups is None else None
