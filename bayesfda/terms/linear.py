"""Linear effects, factors and their interactions."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesfda.arrays import Array, Rows, mesh
from bayesfda.blocks import Block, DenseBlock, DiagonalPrior
from bayesfda.data.frame import Frame, Variable
from bayesfda.messages import listed
from bayesfda.stored import Stored
from bayesfda.terms.base import (
    Effect,
    Inputs,
    Term,
    chosen_levels,
    chosen_points,
    refuse_derivative,
)

MAX_LEVELS = 1000


@dataclass(frozen=True)
class Coding(Stored):
    """One variable as columns: itself if numeric, else indicators of its levels from `first`."""

    variable: Variable
    levels: tuple[str, ...] = ()
    first: int = 0
    span: tuple[float, float] = (0.0, 1.0)

    @classmethod
    def learn(cls, frame: Frame, variable: Variable, contrasts: bool) -> "Coding":
        if not frame.is_factor(variable):
            values = frame.numbers(variable)
            return cls(variable, span=(float(values.min()), float(values.max())))
        levels = frame.factor(variable).used_levels()
        if variable.function is None:
            _check_not_numbers(variable, levels)
        if len(levels) > MAX_LEVELS:
            raise ValueError(
                f"{variable} has {len(levels)} levels, and a factor may have {MAX_LEVELS}. For "
                f"many groups, write re({variable.column})."
            )
        return cls(variable, levels, int(contrasts and len(levels) > 1))

    @property
    def axis(self) -> str:
        return self.variable.column if self.levels else str(self.variable)

    @property
    def names(self) -> list[str]:
        return [f"{self.axis}[{level}]" for level in self.levels[self.first :]] or [self.axis]

    def read(self, frame: Frame) -> Array:
        if self.levels:
            return frame.codes(self.variable, self.levels)
        return frame.numbers(self.variable)

    def columns(self, values: Array, deriv: int = 0) -> Array:
        if self.levels:
            return 1.0 * (values[:, None] == np.arange(self.first, len(self.levels)))
        return np.full((len(values), 1), float(deriv == 1)) if deriv else values[:, None]


def _check_not_numbers(variable: Variable, levels: tuple[str, ...]) -> None:
    """A numeric column with a stray word in it arrives as text, and must not pass for a factor."""
    text = pd.Series(levels)
    numeric = pd.to_numeric(text.str.replace(",", "."), errors="coerce").notna()
    if numeric.sum() > 10 and numeric.mean() > 0.8:
        examples = listed(map(repr, text[~numeric] if not numeric.all() else text), most=3)
        raise ValueError(
            f"{variable} looks like numbers but is stored as labels, such as {examples}. Convert "
            f"it with pd.to_numeric, or write factor({variable}) if these are levels."
        )


def row_products(factors: list[Array]) -> Array:
    """Every product of one column from each matrix, with the last changing fastest."""
    product = factors[0]
    for factor in factors[1:]:
        product = (product[:, :, None] * factor[:, None, :]).reshape(len(product), -1)
    return product


@dataclass(frozen=True, eq=False)
class Linear(Term):
    """Products of numeric variables and factor indicators, with flat priors.

    A factor is coded against its first level where the model holds the term without it.
    """

    codings: tuple[Coding, ...]
    centre: Array

    is_linear = True

    @classmethod
    def learn(
        cls, label: str, frame: Frame, variables: tuple[Variable, ...], present: set[Any]
    ) -> "Linear":
        """`present` holds the variables of each of the model's linear terms, as frozen sets."""
        others = [frozenset(variables) - {variable} for variable in variables]
        codings = tuple(
            Coding.learn(frame, variable, contrasts=not rest or rest in present)
            for variable, rest in zip(variables, others, strict=True)
        )
        size = int(np.prod([len(coding.names) for coding in codings], dtype=float))
        if size > MAX_LEVELS:
            raise ValueError(f"{label} has {size} columns; the limit is {MAX_LEVELS}. Use re().")
        term = cls(label, codings, np.zeros(size))
        # Any centre will do, as the intercept takes it back: it only keeps rounding small.
        some = tuple(values[:: 1 + len(frame) // 10_000] for values in term.read(frame))
        return replace(term, centre=term._products(some, {}).mean(axis=0))

    @property
    def variables(self) -> tuple[Variable, ...]:
        return tuple(coding.variable for coding in self.codings)

    @property
    def axes(self) -> tuple[str, ...]:
        return tuple(coding.axis for coding in self.codings)

    @property
    def factor_axis(self) -> str | None:
        return next((coding.axis for coding in self.codings if coding.levels), None)

    def read(self, frame: Frame) -> Inputs:
        return tuple(coding.read(frame) for coding in self.codings)

    def _products(self, inputs: Inputs, deriv: Mapping[str, int]) -> Array:
        pairs = zip(self.codings, inputs, strict=True)
        return row_products([c.columns(values, deriv.get(c.axis, 0)) for c, values in pairs])

    def blocks(self, inputs: Inputs) -> list[Block]:
        def compute(rows: Rows) -> Array:
            return self._products(tuple(values[rows] for values in inputs), {}) - self.centre

        names = tuple(map(":".join, itertools.product(*(c.names for c in self.codings))))
        return [DenseBlock(self.label, DiagonalPrior.flat(len(names)), compute, names, self.centre)]

    def observed(self, inputs: Inputs) -> dict[str, Array]:
        pairs = zip(self.codings, inputs, strict=True)
        return {c.axis: np.array(c.levels)[values] if c.levels else values for c, values in pairs}

    def effect(self, at: Mapping[str, Any], deriv: Mapping[str, int]) -> Effect:
        axes, values = {}, []
        for coding in self.codings:
            if coding.levels:
                refuse_derivative(coding.axis, deriv)
                values.append(chosen_levels(coding.axis, coding.levels, at))
                axes[coding.axis] = np.array(coding.levels)[values[-1]]
            else:
                values.append(chosen_points(coding.axis, *coding.span, at, 25))
                axes[coding.axis] = values[-1]
        cells = mesh(values)
        prior = DiagonalPrior.flat(self.centre.size)
        block = DenseBlock(self.label, prior, lambda r: self._products(tuple(cells[r].T), deriv))
        return Effect(axes, [block])
