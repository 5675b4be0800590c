"""A Gaussian process's covariance: a sum of products of correlations, each with its variance."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from operator import add, mul
from typing import Any

import numpy as np

from bayesfda.arrays import Array
from bayesfda.fields.correlations import Correlation
from bayesfda.fields.parameters import Parameter
from bayesfda.stored import Stored

NUGGET = 1e-10  # of the variance: white noise that keeps a covariance matrix positive definite


@dataclass(frozen=True, eq=False)
class Covariance(Stored):
    """Methods take `values`, one for each of `parameters`."""

    taus: tuple[Parameter, ...]
    products: tuple[tuple[Correlation, ...], ...]

    @property
    def factors(self) -> list[Correlation]:
        return [factor for product in self.products for factor in product]

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (*self.taus, *(p for factor in self.factors for p in factor.parameters))

    def _with_values(
        self, values: Any
    ) -> Iterator[tuple[Any, list[tuple[Correlation, list[Any]]]]]:
        rest = iter(values[len(self.taus) :])
        for tau, product in zip(values, self.products, strict=False):
            yield tau, [(factor, [next(rest) for _ in factor.parameters]) for factor in product]

    def __call__(self, a: Array, b: Array, values: Sequence[Any] | Array, xp: Any = np) -> Any:
        parts = [
            reduce(mul, (factor(a, b, own, xp) for factor, own in factors), tau**2)
            for tau, factors in self._with_values(values)
        ]
        return reduce(add, parts)

    def diagonal(self, points: Array, values: Array) -> Array:
        parts = [
            reduce(mul, (factor.diagonal(points, own) for factor, own in factors), tau**2)
            for tau, factors in self._with_values(values)
        ]
        return reduce(add, parts)

    def root(self, points: Array, values: Array, nugget: float = NUGGET) -> Array:
        """The lower Cholesky factor, with a larger nugget if rounding calls for one."""
        matrix = self(points, points, values)
        variances = matrix.diagonal().copy()
        for share in (nugget, 100 * nugget):
            np.fill_diagonal(matrix, variances + share * variances.mean())
            with suppress(np.linalg.LinAlgError):
                return np.linalg.cholesky(matrix)
        raise np.linalg.LinAlgError("The kernel is not positive definite on these inputs.")

    def lengths(self, values: Array, points: Array) -> Array:
        """The shortest distance over which it changes, along each input."""
        lengths = np.where(np.ptp(points, axis=0) > 0, 10 * np.ptp(points, axis=0), 1.0)
        for _, factors in self._with_values(values):
            for factor, own in factors:
                np.minimum.at(lengths, list(factor.inputs), factor.lengths(own))
        return lengths

    def derivatives(self, column: int) -> int:
        return min(factor.derivatives for factor in self.factors if column in factor.inputs)

    def split(self, inputs: int) -> list[int] | None:
        """Some of the inputs, such that it is a kernel on those times a kernel on the others."""
        group = {0}
        for _ in range(inputs):
            for factor in self.factors:
                if not factor.separates and group & set(factor.inputs):
                    group |= set(factor.inputs)
        return sorted(group) if len(self.products) == 1 and len(group) < inputs else None
