"""A field's prior covariance K in a form that can be conditioned on independent information W.

Each form gives log|I + K W|, products with the posterior covariance (K^-1 + W)^-1, and draws.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from scipy import linalg, sparse

from bayesfda.arrays import Array
from bayesfda.runtime import chunks

MAX_BAND_CELLS = 80_000_000


class Conditioned(NamedTuple):
    log_det: float
    solve: Callable[[Array], Array]  # on columns
    draw: Callable[[np.random.Generator, int], Array]  # zero-mean columns


class Form(ABC):
    # The variance of any white noise that the form adds, beyond the covariance's own nugget.
    residual: Array | float = 0.0

    @abstractmethod
    def condition(self, information: Array) -> Conditioned: ...


@dataclass(frozen=True, eq=False)
class Projected(Form):
    """f = loadings u + independent noise of variance `residual`, where u has a known precision.

    With no `precision`, u is standard normal and the loadings are dense. Otherwise both are sparse,
    and ordered so that the precision is banded; `log_det` is its log determinant.
    """

    loadings: Any
    residual: Array
    precision: Any = None
    log_det: float = 0.0

    def condition(self, information: Array) -> Conditioned:
        A, share = self.loadings, 1 / (1 + information * self.residual)
        if self.precision is None:
            weighted = A * np.sqrt(information * share)[:, None]
            factor: Dense | Banded = Dense(weighted.T @ weighted + np.eye(A.shape[1]))
        else:
            factor = Banded(self.precision + A.T @ (A * (information * share)[:, None]))
        kept, left = share[:, None], (share * self.residual)[:, None]

        def solve(columns: Array) -> Array:
            return kept * (A @ factor.solve(A.T @ (kept * columns))) + left * columns

        def draw(rng: np.random.Generator, count: int) -> Array:
            values = kept * (A @ factor.unwhiten(rng.standard_normal((A.shape[1], count))))
            return (
                values + np.sqrt(left) * rng.standard_normal(values.shape) if left.any() else values
            )

        return Conditioned(factor.log_det - self.log_det - np.log(share).sum(), solve, draw)


class Dense:
    """The Cholesky factor of a precision matrix."""

    def __init__(self, matrix: Array) -> None:
        self.lower = np.linalg.cholesky(matrix)
        self.log_det = 2 * float(np.log(self.lower.diagonal()).sum())

    def solve(self, columns: Array) -> Array:
        return linalg.cho_solve((self.lower.T, False), columns, check_finite=False)

    def unwhiten(self, noise: Array) -> Array:
        return linalg.solve_triangular(self.lower.T, noise, check_finite=False)


class Banded:
    """The Cholesky factor of a sparse precision matrix whose entries lie near the diagonal."""

    def __init__(self, matrix: Any) -> None:
        lower = sparse.tril(matrix, format="coo")
        below, size = lower.row - lower.col, matrix.shape[0]
        if (width := int(below.max()) + 1) * size > MAX_BAND_CELLS:
            raise ValueError(
                f"This field needs a band of {width:,} by {size:,} numbers; the limit is "
                f"{MAX_BAND_CELLS:,}. Round its inputs to a coarser grid, or use a smoother kernel."
            )
        band = np.zeros((width, size), order="F")
        band[below, lower.col] = lower.data
        self.band = linalg.cholesky_banded(band, overwrite_ab=True, lower=True, check_finite=False)
        self.log_det = 2 * float(np.log(self.band[0]).sum())

    def solve(self, columns: Array) -> Array:
        return linalg.cho_solve_banded((self.band, True), columns, check_finite=False)

    def unwhiten(self, noise: Array) -> Array:
        width, size = self.band.shape
        if width < 100:
            return linalg.lapack.dtbtrs(self.band, noise, uplo="L", trans="T")[0]
        # LAPACK would read the whole band once for each column. Block by block, it is read once.
        step = self.band.itemsize
        lower = as_strided(self.band, (size, size), (step, step * (width - 1)), writeable=False)
        for rows in chunks(size, width - 1)[::-1]:
            below = slice(rows.stop, rows.stop + width - 1)
            noise[rows] -= np.triu(lower[below, rows]).T @ noise[below]
            noise[rows] = linalg.solve_triangular(
                lower[rows, rows].T, noise[rows], check_finite=False
            )
        return noise


@dataclass(frozen=True, eq=False)
class Kronecker(Form):
    """K = first (x) second on a grid, whose `cells` hold the sites, all with equal information.

    Empty cells are first given that information too, and Woodbury's identity takes it back.
    """

    first: Array
    second: Array
    cells: Array
    nugget: float

    def condition(self, information: Array) -> Conditioned:
        (a, U), (b, V) = np.linalg.eigh(self.first), np.linalg.eigh(self.second)
        w, shape = float(information.mean()), (len(a), len(b))
        variances = np.outer(np.maximum(a, 0), np.maximum(b, 0)) + self.nugget
        shares = 1 / (1 + w * variances)
        empty = np.setdiff1d(np.arange(variances.size), self.cells, assume_unique=True)
        rows = (U[empty // len(b), :, None] * V[empty % len(b), None, :] * np.sqrt(shares)).reshape(
            empty.size, shares.size
        )
        gaps = Dense(rows @ rows.T)

        def from_spectrum(values: Array) -> Array:
            return (U @ values @ V.T).reshape(len(values), -1).T

        def as_if_full(where: Array, columns: Array) -> Array:
            grid = np.zeros((columns.shape[1], variances.size))
            grid[:, where] = columns.T
            return from_spectrum(U.T @ grid.reshape(-1, *shape) @ V * (variances * shares))

        def solve(columns: Array) -> Array:
            values = as_if_full(self.cells, columns)
            if empty.size:
                values += as_if_full(empty, w * gaps.solve(values[empty]))
            return values[self.cells]

        def draw(rng: np.random.Generator, count: int) -> Array:
            values = from_spectrum(
                rng.standard_normal((count, *shape)) * np.sqrt(variances * shares)
            )
            if empty.size:
                extra = gaps.unwhiten(rng.standard_normal((empty.size, count)))
                values += as_if_full(empty, np.sqrt(w) * extra)
            return values[self.cells]

        return Conditioned(gaps.log_det - np.log(shares).sum(), solve, draw)
