"""Blocks: linear maps from coefficients to the predictor, each with a Gaussian prior."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from bayesfda.arrays import Array, Rows


@dataclass(frozen=True, eq=False)
class DiagonalPrior:
    """Independent normals with precisions ``fixed + sum_k penalties[k] / tau_k**2``.

    A precision of zero is the improper flat prior. `scales` names each tau. With `df`, the taus
    are not inferred but set to give that many degrees of freedom. `excluded` marks coefficients
    that the data are known not to identify.
    """

    penalties: Array
    scales: tuple[str, ...] = ()
    df: float | None = None
    fixed: Array | float = 0.0
    excluded: Array | bool = False

    @classmethod
    def flat(cls, size: int) -> "DiagonalPrior":
        return cls(np.zeros((0, size)))

    @property
    def size(self) -> int:
        return self.penalties.shape[1]


class BlockDraws(NamedTuple):
    """Posterior draws for one block, with the draws along the last axis."""

    coefficients: Array
    scales: Array
    seed: int
    predictors: int = 1


class Block(ABC):
    """A term's part of the predictor on some data."""

    term: str  # the label of the term that made it
    prior: DiagonalPrior
    level: str = ""  # tells the blocks of one term apart
    # Names for the coefficients, if they are worth listing in the summary.
    coefficient_names: tuple[str, ...] = ()
    # What centring took from the columns, if the effect is reported without centring.
    shift: Array | float = 0.0

    @property
    def name(self) -> str:
        return f"{self.term}, {self.level}" if self.level else self.term

    @abstractmethod
    def columns(self, rows: Rows) -> Array:
        """The map as a dense matrix, for some rows."""

    def prepared(self, draws: BlockDraws) -> "Block":
        """The block, with any work done that must see all its rows at once."""
        return self

    def apply(self, draws: BlockDraws, rows: Rows) -> Array:
        """The block's contribution to some rows: shape (rows, draws)."""
        return self.columns(rows) @ draws.coefficients

    @abstractmethod
    def take(self, rows: Array) -> "Block":
        """The block on some of its rows, which may repeat."""

    @abstractmethod
    def times(self, factor: Array, level: str) -> "Block":
        """The block without its `shift`, and with row i scaled by ``factor[i]``."""


@dataclass(frozen=True, eq=False)
class DenseBlock(Block):
    """Columns that are computed on demand, a chunk of rows at a time."""

    term: str
    prior: DiagonalPrior
    compute: Callable[[Rows], Array]
    coefficient_names: tuple[str, ...] = ()
    shift: Array | float = 0.0
    level: str = ""

    def columns(self, rows: Rows) -> Array:
        return self.compute(rows)

    def take(self, rows: Array) -> Block:
        return replace(self, compute=lambda part: self.compute(rows[part]))

    def times(self, factor: Array, level: str) -> Block:
        def compute(rows: Rows) -> Array:
            return (self.compute(rows) + self.shift) * factor[rows, None]

        return DenseBlock(self.term, self.prior, compute, level=level)


@dataclass(frozen=True, eq=False)
class GroupBlock(Block):
    """Row i gets ``value[i] * u[group[i]]``, and the u are independent N(0, tau**2).

    Groups past the last coefficient are those of `new_groups`: their u is drawn from the prior,
    the same way whenever the name is the same.
    """

    term: str
    prior: DiagonalPrior
    group: Array
    value: Array
    new_groups: tuple[str, ...] = ()
    level: str = ""

    def columns(self, rows: Rows) -> Array:
        return self.value[rows, None] * (self.group[rows, None] == np.arange(self.prior.size))

    def apply(self, draws: BlockDraws, rows: Rows) -> Array:
        group = self.group[rows]
        effects = draws.coefficients[np.minimum(group, self.prior.size - 1)]
        for new in np.unique(group[group >= self.prior.size]):
            key = f"{self.name} {self.new_groups[new - self.prior.size]}".encode()
            rng = np.random.default_rng([draws.seed, zlib.crc32(key), zlib.adler32(key)])
            effects[group == new] = draws.scales[0] * rng.standard_normal(effects.shape[1])
        return effects * self.value[rows, None]

    @property
    def typical_value(self) -> float:
        """The root mean square of the values that are not zero."""
        return float(np.sqrt((self.value**2).sum() / max(np.count_nonzero(self.value), 1))) or 1.0

    def sums(self, values: Array) -> Array:
        """The transposed map: each group's sum of ``value * values``."""
        return np.bincount(self.group, self.value * values, self.prior.size)

    def occupied_sums(self, matrix: Array, rows: slice) -> tuple[Array, Array]:
        """The groups that occur in `rows`, and their `sums` of each column of `matrix`."""
        groups, position = np.unique(self.group[rows], return_inverse=True)
        return groups, csr_array((self.value[rows], (position, np.arange(position.size)))) @ matrix

    def take(self, rows: Array) -> "GroupBlock":
        return replace(self, group=self.group[rows], value=self.value[rows])

    def times(self, factor: Array, level: str) -> "GroupBlock":
        return replace(self, level=level, value=self.value * factor)
