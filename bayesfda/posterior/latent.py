"""What a fit with latent curves answers differently: its likelihood, and the curves themselves."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import softmax

from bayesfda.arrays import Array
from bayesfda.blocks import Block
from bayesfda.data.frame import Frame
from bayesfda.families import Family, Response
from bayesfda.fit import BlockFit
from bayesfda.latent.block import POOL, SPREAD_POOL, LatentBlock, choose_probes, find_spread
from bayesfda.latent.quadrature import IntegratedLikelihood
from bayesfda.likelihood import Likelihood
from bayesfda.messages import ExtrapolationWarning, listed, warn
from bayesfda.posterior.bands import Quantity
from bayesfda.posterior.predictor import Predictor
from bayesfda.runtime import chunks

WEIGHING_DRAWS = 64


@dataclass(frozen=True, eq=False)
class LatentRows:
    """A fit on some rows."""

    predictor: Predictor
    family: Family
    frame: Frame
    offset: Array

    @cached_property
    def _pairs(self) -> list[tuple[Block, BlockFit]]:
        return self.predictor.blocks_on(self.frame)

    @cached_property
    def blocks(self) -> list[LatentBlock]:
        return [block for block, _ in self._pairs if isinstance(block, LatentBlock)]

    @cached_property
    def _coefficients(self) -> Array:
        """The latent blocks': shape (columns, predictors, draws)."""
        found = [fit.coefficients for block, fit in self._pairs if isinstance(block, LatentBlock)]
        return np.vstack(found).reshape(-1, *self.predictor.fit.intercept.shape)

    @cached_property
    def _mean(self) -> Callable[[slice], Array]:
        """The predictors, averaged over the curves."""
        blocks = [b.averaged() if isinstance(b, LatentBlock) else b for b, _ in self._pairs]
        return self.predictor.of_blocks(blocks, self.offset)

    def log_likelihood(self, response: Response) -> Callable[[slice], Array]:
        """With the scores integrated out, so a row's response has no say in its own curve."""
        theta, psi, mean = self._coefficients, self.predictor.fit.psi.T, self._mean
        probes = choose_probes(self.blocks, theta, self.family.predictors)
        by_draw = theta.transpose(2, 1, 0).reshape(-1, len(theta)).astype(np.float32)

        def compute(rows: slice) -> Array:
            F, shapes = find_spread(self.blocks, rows, probes, self.family.conjugate)
            eta = mean(rows).transpose(2, 0, 1)
            C = (by_draw @ F.T.reshape(len(theta), -1)).reshape(*eta.shape[:2], F.shape[1], -1)
            if self.family.predictors == 1 and not shapes.size:
                C = np.linalg.norm(C, axis=2, keepdims=True)
            typical = eta.mean(axis=0), psi.mean(axis=0), C.astype(float), shapes
            return (
                IntegratedLikelihood(self.family, response.take(rows), *typical)
                .of_draws(eta, psi)
                .logp.T
            )

        return compute

    def inflation(self, response: Response, eta: Array, psi: Array) -> Array:
        """How many times wider each row's residual is for its curve's uncertainty."""
        if not self.blocks:
            return np.ones(len(self.frame))
        theta, variance = self._coefficients[:, 0].mean(axis=1), np.empty(len(self.frame))
        for rows in chunks(len(variance), 50):
            columns = np.concatenate([b.samples(rows, SPREAD_POOL) for b in self.blocks], axis=2)
            variance[rows] = (columns @ theta).var(axis=1)
        curvature = Likelihood(self.family, response).curvature(eta, psi, 0).clipped()
        return np.sqrt(1 + curvature.eta_eta[0, 0] * variance)

    def _weights(self, rows: slice, response: Response) -> Array:
        """How well each of a curve's draws explains its row's response: shape (rows, POOL)."""
        fit, count = self.predictor.fit, self.family.predictors
        some = np.linspace(0, fit.count - 1, WEIGHING_DRAWS).astype(int)
        columns = np.concatenate([b.samples(rows, POOL) for b in self.blocks], axis=2)
        columns -= columns.mean(axis=1, keepdims=True)
        eta = columns @ self._coefficients[..., some].reshape(-1, count * some.size)
        eta = (
            eta.reshape(len(eta), POOL, count, -1)
            + self._mean(rows)[..., some].swapaxes(0, 1)[:, None]
        )
        repeated = response.take(np.repeat(np.arange(rows.start, rows.stop), POOL))
        by_draw = eta.transpose(3, 2, 0, 1).reshape(some.size, count, -1)
        logp = Likelihood(self.family, repeated).of_draws(by_draw, fit.psi.T[some]).logp
        return softmax(logp.reshape(some.size, -1, POOL), axis=2).mean(axis=0)

    def curves(
        self, name: str | None, times: Callable[[float, float], Array], response: Response | None
    ) -> Quantity:
        """Over the rows and t, given the curves' readings and, if it is passed, the response."""
        found = {block.latent.name: block.latent for block in self.blocks}
        found |= {block.term: block.latent for block in self.blocks}
        names = {latent.name for latent in found.values()}
        if name not in found and (name is not None or len(names) != 1):
            known = f"Name one of {listed(map(repr, sorted(names)))}."
            raise ValueError(
                f"The model has no latent curve {name!r}. {known}" if names else
                "The model has no latent curves. Use latent=True in lf or af, or bf.fpca."
            )  # fmt: skip
        first, fit = found[name or names.pop()], self.predictor.fit
        low, high = first.grid[[0, -1]]
        latent = replace(first, grid=times(low, high), deriv=0)
        start, end, margin = latent.grid.min(), latent.grid.max(), 0.05 * (high - low)
        if start < low - margin or end > high + margin:
            warn(
                f"{first.name!r} was fitted on t in [{low:g}, {high:g}], and is asked for "
                f"[{start:g}, {end:g}]. The curves are continued as straight lines.",
                ExtrapolationWarning,
            )

        def parts(rows: slice) -> tuple[Array, Array, Array]:
            """Draws of each curve, their weights, and the shifts that what they share allows."""
            values, shifts = latent.samples(rows, POOL), latent.varied_marginals(rows)[0]
            weights = np.full(values.shape[:2], 1 / POOL)
            if response is not None:
                weights = self._weights(rows, response)
            return values, weights, shifts - shifts.mean(axis=1, keepdims=True)

        def moments(rows: slice) -> tuple[Array, Array]:
            means, sds = np.empty((2, rows.stop - rows.start, latent.grid.size))
            for part in chunks(len(means), 50):
                values, weights, shifts = parts(
                    slice(rows.start + part.start, rows.start + part.stop)
                )
                means[part] = (weights[:, None] @ values)[:, 0]
                variance = (weights[:, None] @ (values - means[part, None]) ** 2)[:, 0]
                sds[part] = np.sqrt(variance + shifts.var(axis=1))
            return means, sds

        def compute(rows: slice) -> Array:
            (values, weights, shifts), rng = (
                parts(rows),
                np.random.default_rng([fit.seed, rows.start]),
            )
            drawn = [
                own[rng.choice(POOL, fit.count, p=p)]
                for own, p in zip(values, weights, strict=True)
            ]
            return (drawn + shifts[:, np.arange(fit.count) % shifts.shape[1]]).mT.copy()

        axes = {"obs": self.frame.index, "t": latent.grid}
        return Quantity(axes, len(self.frame), compute, fit.chains, fit.count, moments=moments)
