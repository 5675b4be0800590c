"""Blocks side by side: their columns, cross-products, scaled priors and aliasing."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from bayesfda.arrays import Array
from bayesfda.blocks import Block, GroupBlock
from bayesfda.runtime import chunks, in_parallel

MAX_WIDTH = 3000
MAX_DENSE_GROUPS = 100
ALIAS_TOLERANCE = 1e-10
CHUNK_CELLS = 400_000


@dataclass(frozen=True, eq=False)
class Design:
    """An intercept and `blocks`, on `rows` rows.

    The largest GroupBlock is never made dense, nor is any with more than `dense_groups` groups.
    With `dense_groups` None, all are.
    """

    blocks: list[Block]
    rows: int
    dense_groups: float | None = MAX_DENSE_GROUPS

    def __post_init__(self) -> None:
        check_width(self.width)

    @cached_property
    def grouped(self) -> list[GroupBlock]:
        """The blocks that stay sparse, with the largest last."""
        if self.dense_groups is None:
            return []
        groups = [b for b in self.blocks if isinstance(b, GroupBlock)]
        groups.sort(key=lambda block: block.prior.size)
        return [b for b in groups[:-1] if b.prior.size > self.dense_groups] + groups[-1:]

    @cached_property
    def spans(self) -> dict[Block, slice]:
        """Where each dense block's columns lie. Column 0 is the intercept's."""
        dense = [block for block in self.blocks if block not in self.grouped]
        ends = 1 + np.cumsum([block.prior.size for block in dense], dtype=int)
        return {b: slice(end - b.prior.size, end) for b, end in zip(dense, ends, strict=True)}

    @property
    def width(self) -> int:
        return 1 + sum(block.prior.size for block in self.spans)

    @property
    def chunks(self) -> list[slice]:
        return row_chunks(self.rows, self.width)

    def columns(self, rows: slice, spare: int = 0) -> Array:
        """The dense columns for some rows, followed by `spare` columns for the caller to fill."""
        result = np.empty((rows.stop - rows.start, self.width + spare))
        result[:, 0] = 1
        for block, span in self.spans.items():
            result[:, span] = block.columns(rows)
        return result

    def matrix(self) -> Array:
        result = np.empty((self.rows, self.width))
        parts = in_parallel(self.columns, self.chunks, "Design")
        for rows, part in zip(self.chunks, parts, strict=True):
            result[rows] = part
        return result

    def cross_products(self, y: Array, weights: Array) -> tuple[Array, Array]:
        """[Z y]' W [Z y], and the same between the largest GroupBlock and [Z y], in one pass."""
        roots = None if (weights == 1).all() else np.sqrt(weights)
        last = self.grouped[-1] if self.grouped else None

        def products(rows: slice) -> tuple[Array, tuple[Array, Array] | None]:
            part = self.columns(rows, spare=1)
            part[:, -1] = y[rows]
            sums = last.occupied_sums(part * weights[rows, None], rows) if last else None
            if roots is not None:
                part *= roots[rows, None]
            return part.T @ part, sums

        gram = np.zeros((self.width + 1, self.width + 1))
        cross = np.zeros((last.prior.size if last else 0, self.width + 1))
        for square, sums in in_parallel(products, self.chunks, "Design"):
            gram += square
            if sums is not None:
                cross[sums[0]] += sums[1]
        return gram, cross


def row_chunks(rows: int, width: int) -> list[slice]:
    return chunks(rows, max(CHUNK_CELLS // width, 1024))


def check_width(width: int) -> None:
    if width > MAX_WIDTH:
        raise ValueError(
            f"The model has {width} dense coefficients; the limit is {MAX_WIDTH}. Lower k, or use "
            're() for a factor with many levels. Several large re() terms need method="nuts".'
        )


def unit_penalties(penalties: Array, variances: Array) -> Array:
    """Scale each penalty so that, at tau = 1, the columns that it alone holds have unit spread."""
    held = penalties > 0
    spreads = np.ones(len(penalties))
    for k, penalty in enumerate(penalties):
        for columns in (held[k] & (held.sum(axis=0) == 1), held[k]):
            if (spread := (variances[columns] / penalty[columns]).sum()) > 0:
                spreads[k] = spread
                break
    return penalties * spreads[:, None]


def independent_columns(gram: Array, candidates: Array) -> Array:
    """Those of `candidates` that are not combinations of earlier ones."""
    kept: list[int] = []
    factor = np.zeros((candidates.size, candidates.size))
    for column in candidates:
        count = len(kept)
        known = solve_triangular(factor[:count, :count], gram[kept, column], lower=True)
        remainder = gram[column, column] - known @ known
        if remainder > ALIAS_TOLERANCE * gram[column, column]:
            factor[count, : count + 1] = *known, np.sqrt(remainder)
            kept.append(column)
    return np.array(kept, dtype=int)
