"""VaryingBlock: scalar columns, each of which multiplies a function along the response's axis."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bayesfda.arrays import Array, Rows
from bayesfda.blocks import Block, DiagonalPrior
from bayesfda.responses.axis import Functions


@dataclass(frozen=True, eq=False)
class VaryingBlock(Block):
    """Row i at t gets the sum over j and k of ``loadings[i, t, j] * functions(t)[k] * c[j, k]``.

    ``loadings(rows, t)`` takes positions and a t for each, of shape (rows or 1, points). Unless
    the block `moves`, they are the same at every t, and their middle axis has length 1.
    `drift` is a `shift` that changes with t. ``departures(rows, count)`` draws how far loadings
    that are only inferred may lie from their mean: shape (rows, count, width).
    """

    term: str
    prior: DiagonalPrior
    functions: Functions
    loadings: Callable[[Array, Array], Array]
    moves: bool = False
    shift: Array | float = 0.0
    coefficient_names: tuple[str, ...] = ()
    level: str = ""
    drift: Callable[[Array], Array] | None = None
    departures: Callable[[Array, int], Array] | None = None

    @property
    def width(self) -> int:
        return self.prior.size // self.functions.size

    def shift_at(self, t: Array) -> Array:
        """What centring took from the loadings: shape (points, width)."""
        return np.broadcast_to(self.drift(t) if self.drift else self.shift, (t.size, self.width))

    def columns(self, rows: Rows) -> Array:
        raise TypeError("A varying block has columns only at some t.")

    def cells(self, loadings: Array, functions: Array) -> Array:
        """Columns from `loadings` (..., points or 1, width) and `functions` (..., points, size)."""
        products = loadings[..., None] * functions[..., None, :]
        return products.reshape(*products.shape[:-2], -1)

    def take(self, rows: Array) -> "VaryingBlock":
        return replace(self, loadings=lambda own, t: self.loadings(rows[own], t), departures=None)

    def times(self, factor: Array, level: str) -> "VaryingBlock":
        raise TypeError("A block is multiplied before it is made to vary.")


def tensor_prior(
    inner: DiagonalPrior, functions: Functions, names: tuple[str, ...]
) -> DiagonalPrior:
    """`inner` for each function, with its scales renamed, and the functions' own roughness."""
    penalties = np.repeat(inner.penalties, functions.size, axis=1)
    if functions.roughness.any():
        penalties = np.vstack([penalties, np.tile(functions.roughness, inner.size)])
        names = (*names, "t")
    excluded = np.repeat(np.broadcast_to(inner.excluded, inner.size), functions.size)
    excluded &= ~penalties.any(axis=0)
    return DiagonalPrior(
        penalties, names if len(names) != 1 else ("",), inner.df, excluded=excluded
    )
