"""Random effects: re."""

from dataclasses import dataclass

import numpy as np

from bayesfda.arrays import Array
from bayesfda.blocks import Block, DiagonalPrior, GroupBlock
from bayesfda.data.frame import Frame, Variable
from bayesfda.terms.base import Inputs
from bayesfda.terms.levels import LevelTerm


@dataclass(frozen=True, eq=False)
class RandomEffect(LevelTerm):
    """One N(0, tau**2) effect for each group, with tau in the units of the predictor.

    A group that was not seen in training gets a fresh draw from that distribution.
    """

    @classmethod
    def learn(cls, label: str, frame: Frame, group: Variable) -> "RandomEffect":
        levels = frame.factor(group).used_levels()
        if len(levels) < 2:
            raise ValueError(f"{group} has a single group, so its spread cannot be learned.")
        return cls(label, group, levels)

    def read(self, frame: Frame) -> Inputs:
        factor, known = frame.factor(self.group), set(self.levels)
        new = tuple(level for level in factor.used_levels() if level not in known)
        return factor.coded_as(self.levels + new), np.array(new, dtype=object)

    def block(self, codes: Array, new: tuple[str, ...] = ()) -> Block:
        prior = DiagonalPrior(np.ones((1, len(self.levels))), ("",))
        return GroupBlock(self.label, prior, codes, np.ones(len(codes)), new)

    def blocks(self, inputs: Inputs) -> list[Block]:
        return [self.block(inputs[0], tuple(inputs[1]))]

    def notes(self) -> list[str]:
        return [f"{self.label}: {len(self.levels)} groups."]
