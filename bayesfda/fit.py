"""What an engine hands to a Posterior, or to a result of the toolbox."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bayesfda.arrays import Array
from bayesfda.blocks import BlockDraws
from bayesfda.responses.covariance import Residuals
from bayesfda.stored import Stored

WATCHED_COEFFICIENTS = 3

MAX_EMULATOR_ERROR = 0.3  # in the log density; past it a fit is redone, and then warns


@dataclass(frozen=True, eq=False)
class BlockFit(Stored):
    """One block's draws. Their last axis runs over the predictors, and within each the draws."""

    term: str
    coefficients: Array
    scales: Array
    flat: int  # unpenalised coefficients in each predictor
    scale_edf: Array  # (predictors, scales): the penalised coefficients' degrees of freedom
    aliases: Array  # (coefficients, aliases): combinations of columns that were zero in training
    likelihood_ratios: Array  # of a random effect against none, for each predictor

    def draws(self, seed: int) -> BlockDraws:
        return BlockDraws(self.coefficients, self.scales, seed, len(self.scale_edf))

    @property
    def edf(self) -> float:
        return self.flat * len(self.scale_edf) + float(self.scale_edf.sum())


@dataclass(frozen=True, eq=False)
class Fit(Stored):
    """Draws lie along the last axis, chain after chain."""

    method: str
    chains: int
    intercept: Array  # (predictors, draws), for the centred columns
    aliases: Array  # the intercept's share in each of the blocks' aliases
    blocks: tuple[BlockFit, ...]
    psi: Array
    scalars: dict[str, Array]
    statistics: dict[str, Array]  # the sampler's, by chain and draw
    diagnostics: dict[str, Any]
    notes: tuple[str, ...]
    seed: int  # for whatever is simulated later
    has_likelihood: bool = True  # false if the user's own likelihood replaced the family's
    residuals: Residuals | None = None  # if the response runs along an axis
    priors: tuple[str, ...] = ()  # the parameters that have the user's own
    rows: int | None = None  # that were fitted, if the Posterior may hold only some of them

    @property
    def count(self) -> int:
        return self.intercept.shape[1]

    @property
    def watched(self) -> list[Array]:
        """Draws whose mixing is checked besides the scalars'.

        The smoothest coefficients are the best informed, and the slowest to mix.
        """
        scaled = (block for block in self.blocks if block.scales.size)
        return [row for b in scaled for row in b.coefficients[:WATCHED_COEFFICIENTS, : self.count]]

    def thinned(self, most: int) -> "Fit":
        """With about `most` draws at most, and at least 2 a chain. It serves predictions only."""
        each = self.count // self.chains
        kept = np.linspace(0, each - 1, np.clip(most // self.chains, 2, each)).astype(int)

        def thin(draws: Array) -> Array:
            shape = len(draws), draws.shape[1] // each
            return draws.reshape(*shape, each)[..., kept].reshape(len(draws), shape[1] * kept.size)

        blocks = tuple(
            replace(b, coefficients=thin(b.coefficients), scales=thin(b.scales))
            for b in self.blocks
        )
        residuals = self.residuals and replace(
            self.residuals, noise=thin(self.residuals.noise[None])[0]
        )
        return replace(
            self,
            intercept=thin(self.intercept),
            blocks=blocks,
            psi=thin(self.psi),
            residuals=residuals,
        )

    def mean(self) -> "Fit":
        """A fit with one draw: the mean of the coefficients."""

        def averaged(draws: Array) -> Array:
            return draws.reshape(len(draws), len(self.intercept), self.count).mean(axis=2)

        blocks = tuple(
            replace(block, coefficients=averaged(block.coefficients), scales=averaged(block.scales))
            for block in self.blocks
        )
        intercept, psi = (draws.mean(axis=1, keepdims=True) for draws in (self.intercept, self.psi))
        return replace(self, chains=1, intercept=intercept, blocks=blocks, psi=psi)


@dataclass(frozen=True, eq=False)
class Run(Stored):
    """How a result without terms was fitted, and the draws of its scalar parameters."""

    method: str
    chains: int
    count: int  # of draws in all
    seed: int  # for whatever is simulated later
    scalars: dict[str, Array] = field(default_factory=dict)
    statistics: dict[str, Array] = field(default_factory=dict)
    diagnostics: dict[str, Any] = field(default_factory=dict)
    watched: tuple[Array, ...] = ()  # other draws whose mixing is checked
