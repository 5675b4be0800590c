"""The Block of a field."""

import zlib
from dataclasses import dataclass, replace

import numpy as np

from bayesfda.arrays import Array, Rows
from bayesfda.blocks import Block, BlockDraws, DiagonalPrior, GroupBlock
from bayesfda.fields.kriging import Kriging
from bayesfda.fields.priors import FieldPrior


@dataclass(frozen=True, eq=False)
class FieldBlock(Block):
    """Row i gets ``value[i] * f[site[i]]``, where f has a FieldPrior.

    `index` holds the sites and values. Sites past the prior's are new inputs, found by `kriging`.
    """

    term: str
    field_prior: FieldPrior
    index: GroupBlock
    kriging: Kriging | None = None
    level: str = ""
    kriged: Array | None = None

    @classmethod
    def at(
        cls, term: str, prior: FieldPrior, sites: Array, kriging: Kriging | None = None
    ) -> "FieldBlock":
        index = GroupBlock(term, DiagonalPrior.flat(prior.size), sites, np.ones(len(sites)))
        return cls(term, prior, index, kriging)

    @property
    def prior(self) -> DiagonalPrior:  # type: ignore[override]
        return self.index.prior

    def columns(self, rows: Rows) -> Array:
        return self.index.columns(rows)

    def prepared(self, draws: BlockDraws) -> Block:
        if self.kriging is None:
            return self
        own_seed = draws.seed + zlib.crc32(self.name.encode())  # fields must not share their noise
        return replace(self, kriged=self.kriging(draws._replace(seed=own_seed)))

    def apply(self, draws: BlockDraws, rows: Rows) -> Array:
        sites, size = self.index.group[rows], self.field_prior.size
        values = draws.coefficients[np.minimum(sites, size - 1)].astype(float, copy=False)
        if self.kriged is not None:
            new = sites >= size
            values[new] = self.kriged[sites[new] - size]
        values *= self.index.value[rows, None]
        return values

    def take(self, rows: Array) -> Block:
        return replace(self, index=self.index.take(rows))

    def times(self, factor: Array, level: str) -> Block:
        return replace(self, index=self.index.times(factor, level), level=level)
