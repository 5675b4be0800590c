"""The by= option: a term times a numeric variable, or one copy of it for each level of a factor."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bayesfda.arrays import Array
from bayesfda.blocks import Block
from bayesfda.data.frame import Frame, Variable
from bayesfda.terms.base import Effect, Inputs, Term, chosen_levels, refuse_derivative
from bayesfda.terms.linear import Coding


@dataclass(frozen=True, eq=False)
class By(Term):
    """z f(...) for a numeric z. For a factor, each level has its own f and its own smoothness."""

    inner: Term
    coding: Coding

    @classmethod
    def around(cls, inner: Term, frame: Frame, by: Variable) -> "By":
        coding = Coding.learn(frame, by, contrasts=False)
        if coding.levels and coding.axis in inner.axes:
            raise ValueError(f"by={by} clashes with the term's own axis. Rename the factor.")
        if not coding.levels:
            inner = inner.as_multiplier(inner.read(frame))
        return cls(inner.label, inner, coding)

    @property
    def variables(self) -> tuple[Variable, ...]:
        return (*self.inner.variables, self.coding.variable)

    @property
    def axes(self) -> tuple[str, ...]:
        return (self.coding.axis, *self.inner.axes) if self.coding.levels else self.inner.axes

    @property
    def factor_axis(self) -> str | None:
        return self.coding.axis if self.coding.levels else self.inner.factor_axis

    @property
    def adds_to_main_effect(self) -> bool:
        return bool(self.coding.levels) and self.inner.is_additive

    @property
    def field_axes(self) -> tuple[str, ...]:
        return self.inner.field_axes

    def read(self, frame: Frame) -> Inputs:
        return (*self.inner.read(frame), self.coding.read(frame))

    def _copies(self, blocks: list[Block], values: Array) -> list[Block]:
        if not self.coding.levels:
            return [block.times(values, "") for block in blocks]
        return [
            block.times(1.0 * (values == code), level)
            for code, level in enumerate(self.coding.levels)
            for block in blocks
        ]

    def blocks(self, inputs: Inputs) -> list[Block]:
        return self._copies(self.inner.blocks(inputs[:-1]), inputs[-1])

    def effect(self, at: Mapping[str, Any], deriv: Mapping[str, int]) -> Effect:
        axes, blocks = self.inner.effect(at, deriv)
        if not self.coding.levels:
            return Effect(axes, blocks)
        refuse_derivative(self.coding.axis, deriv)
        codes = chosen_levels(self.coding.axis, self.coding.levels, at)
        cells = int(np.prod([len(values) for values in axes.values()]))
        repeated = [block.take(np.tile(np.arange(cells), codes.size)) for block in blocks]
        axes = {self.coding.axis: np.array(self.coding.levels)[codes], **axes}
        return Effect(axes, self._copies(repeated, np.repeat(codes, cells)))

    def observed(self, inputs: Inputs) -> dict[str, Array]:
        levels = (
            {self.coding.axis: np.array(self.coding.levels)[inputs[-1]]}
            if self.coding.levels
            else {}
        )
        return levels | self.inner.observed(inputs[:-1])

    def growths(self) -> list[tuple[int, ...]]:
        return self.inner.growths()

    def grown(self, growth: tuple[int, ...], inputs: Inputs) -> Term:
        return replace(self, inner=self.inner.grown(growth, inputs[:-1]))

    @property
    def needs_pilot(self) -> bool:
        return self.inner.needs_pilot

    def sized_after(self, pilot: Self, inputs: Inputs) -> Self:
        return replace(self, inner=self.inner.sized_after(pilot.inner, inputs[:-1]))

    def means(self, inputs: Inputs) -> tuple[Array, ...]:
        return self.inner.means(inputs[:-1])

    def centred_at(self, means: Iterator[Array]) -> Term:
        return replace(self, inner=self.inner.centred_at(means))

    def coarser(self, inputs: Inputs) -> Term:
        return replace(self, inner=self.inner.coarser(inputs[:-1]))

    def reached(self, axes: Mapping[str, Array]) -> Array | None:
        return self.inner.reached(axes)

    @property
    def is_latent(self) -> bool:
        return self.inner.is_latent

    def as_exact(self) -> Term:
        return replace(self, inner=self.inner.as_exact())

    def curved(self) -> Array:
        return np.tile(self.inner.curved(), len(self.coding.levels) or 1)

    def notes(self) -> list[str]:
        return self.inner.notes()
