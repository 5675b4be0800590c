"""What the terms with one effect for each level of a variable share."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesfda.arrays import Array
from bayesfda.blocks import Block
from bayesfda.data.frame import Variable
from bayesfda.terms.base import Effect, Term, chosen_levels, refuse_derivative


@dataclass(frozen=True, eq=False)
class LevelTerm(Term):
    group: Variable
    levels: tuple[str, ...]

    @abstractmethod
    def block(self, codes: Array) -> Block:
        """The term on rows that lie at these positions in `levels`."""

    @property
    def variables(self) -> tuple[Variable, ...]:
        return (self.group,)

    @property
    def axes(self) -> tuple[str, ...]:
        return (self.group.column,)

    @property
    def factor_axis(self) -> str:
        return self.group.column

    def chosen(self, at: Mapping[str, Any], deriv: Mapping[str, int]) -> Array:
        refuse_derivative(self.factor_axis, deriv)
        return chosen_levels(self.factor_axis, self.levels, at)

    def effect(self, at: Mapping[str, Any], deriv: Mapping[str, int]) -> Effect:
        codes = self.chosen(at, deriv)
        return Effect({self.factor_axis: np.array(self.levels)[codes]}, [self.block(codes)])
