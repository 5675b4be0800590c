"""Random effects: re."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesfda.arrays import Array
from bayesfda.blocks import Block, DiagonalPrior, GroupBlock
from bayesfda.data.frame import Frame, Variable
from bayesfda.terms.base import Effect, Inputs, Term, chosen_levels, refuse_derivative


@dataclass(frozen=True, eq=False)
class RandomEffect(Term):
    """One N(0, tau**2) effect for each group, with tau in the units of the predictor.

    A group that was not seen in training gets a fresh draw from that distribution.
    """

    group: Variable
    levels: tuple[str, ...]

    @classmethod
    def learn(cls, label: str, frame: Frame, group: Variable) -> "RandomEffect":
        levels = frame.factor(group).used_levels()
        if len(levels) < 2:
            raise ValueError(f"{group} has a single group, so its spread cannot be learned.")
        return cls(label, group, levels)

    @property
    def variables(self) -> tuple[Variable, ...]:
        return (self.group,)

    @property
    def axes(self) -> tuple[str, ...]:
        return (self.group.column,)

    @property
    def factor_axis(self) -> str:
        return self.group.column

    def read(self, frame: Frame) -> Inputs:
        factor, known = frame.factor(self.group), set(self.levels)
        new = tuple(level for level in factor.used_levels() if level not in known)
        return factor.coded_as(self.levels + new), np.array(new, dtype=object)

    def _block(self, groups: Array, new: tuple[str, ...] = ()) -> Block:
        prior = DiagonalPrior(np.ones((1, len(self.levels))), ("",))
        return GroupBlock(self.label, prior, groups, np.ones(len(groups)), new)

    def blocks(self, inputs: Inputs) -> list[Block]:
        return [self._block(inputs[0], tuple(inputs[1]))]

    def effect(self, at: Mapping[str, Any], deriv: Mapping[str, int]) -> Effect:
        (axis,) = self.axes
        refuse_derivative(axis, deriv)
        groups = chosen_levels(axis, self.levels, at)
        return Effect({axis: np.array(self.levels)[groups]}, [self._block(groups)])

    def notes(self) -> list[str]:
        return [f"{self.label}: {len(self.levels)} groups."]
