"""Smooth functions of scalar variables: s and te."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bayesfda.arrays import Array
from bayesfda.bases import LENIENT, Basis, uneven_spacing
from bayesfda.data.frame import Frame, Variable
from bayesfda.messages import check_between
from bayesfda.runtime import chunks
from bayesfda.terms.base import Inputs
from bayesfda.terms.spline import (
    SplineTerm,
    count_distinct,
    is_plain,
    kinds_of,
    per_margin,
    sizes_to_try,
    span_of,
)

# A search starts at the first size. Ten functions replace twenty only for a very smooth truth.
LADDERS = {1: (20, 10, 40, 80, 160, 320), 2: (8, 12, 17, 25), 3: (5, 7, 10)}


@dataclass(frozen=True, eq=False)
class Smooth(SplineTerm):
    """f(w) or f(u, v): a P-spline or a tensor product of them, centred over the training rows.

    The polynomials that the penalty ignores have a flat prior. A smooth that multiplies a
    variable is not centred, and keeps its `constant`.
    """

    arguments: tuple[Variable, ...]
    constant: bool = False

    is_additive = True

    @classmethod
    def learn(
        cls,
        label: str,
        frame: Frame,
        *variables: Variable,
        k: Any = None,
        df: float | None = None,
        degree: Any = 3,
        penalty: Any = "difference",
        order: Any = 2,
        basis: Any = "bspline",
        period: Any = None,
        power: Any = None,
    ) -> "Smooth":
        count = len(variables)
        if count not in LADDERS or len(set(variables)) < count:
            raise ValueError("A smooth takes one to three different variables.")
        if power is None:
            power = LENIENT if count == 1 and is_plain(k, df, penalty, order) else 1.0
        kinds = kinds_of(
            count, basis=basis, degree=degree, penalty=penalty, order=order, power=power
        )
        inputs = tuple(frame.numbers(variable) for variable in variables)
        options = (kinds, per_margin("k", k, count), per_margin("period", period, count))
        margins = []
        for variable, x, kind, size, cycle in zip(variables, inputs, *options, strict=True):
            span = span_of(str(variable), x.min(), x.max(), kind, cycle)
            share = df and check_between("df", df, 0) ** (1 / count)
            sizes = sizes_to_try(size, kind, LADDERS[count], count_distinct(x), share)
            spacing = uneven_spacing(x, *span, kind) if size is None else None
            margins.append(Basis.build(str(variable), *span, kind, sizes, spacing))
        return cls(label, tuple(margins), df, np.zeros(0), variables).centred(inputs)

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.arguments

    @property
    def dropped(self) -> int:
        return 0 if self.constant else 1

    def read(self, frame: Frame) -> Inputs:
        inputs = tuple(frame.numbers(variable) for variable in self.arguments)
        for margin, values in zip(self.margins, inputs, strict=True):
            self.check_range(margin, values)
        return inputs

    def columns(self, inputs: Inputs) -> Array:
        return super().function(np.column_stack(inputs), [0] * len(inputs))

    def centred(self, inputs: Inputs) -> Self:
        if self.constant:
            return replace(self, centre=np.zeros(self.prior.size))
        parts = chunks(len(inputs[0]), 4096)
        total = sum(self.columns(tuple(x[rows] for x in inputs)).sum(axis=0) for rows in parts)
        return replace(self, centre=np.asarray(total) / len(inputs[0]))

    def as_multiplier(self, inputs: Inputs) -> Self:
        return replace(self, constant=True).centred(inputs)

    def function(self, cells: Array, orders: list[int]) -> Array:
        return super().function(cells, orders) - (0 if any(orders) else self.centre)

    def observed(self, inputs: Inputs) -> dict[str, Array]:
        return dict(zip(self.axes, inputs, strict=True))

    def curved(self) -> Array:
        if any(margin.kind.periodic or margin.kind.order < 2 for margin in self.margins):
            return super().curved()
        degrees = np.indices([margin.size for margin in self.margins]).sum(axis=0)
        return degrees.ravel()[self.dropped :] > 1
