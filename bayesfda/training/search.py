"""Choosing the basis sizes: each grows while the marginal likelihood clearly improves."""

from collections.abc import Sequence

import numpy as np

from bayesfda.arrays import Array
from bayesfda.blocks import Block
from bayesfda.data.frame import Frame
from bayesfda.engines.density import Density, density_at
from bayesfda.engines.design import MAX_DENSE_GROUPS, Design
from bayesfda.engines.joint import joint_mode
from bayesfda.engines.mode import Mode, find_mode
from bayesfda.engines.problem import Problem
from bayesfda.fields.block import FieldBlock
from bayesfda.fit import Fit
from bayesfda.outcome import Outcome
from bayesfda.terms.base import Term

CLEAR_GAIN = 1.0  # in the log marginal likelihood
PILOT_ROWS = 3000
PILOT_SHARE = 1 / 30  # one more step in size is enough for 30 times the rows


class Trainer:
    """Fits the same data with whatever basis sizes the terms have."""

    most_coefficients = 1000

    def __init__(self, terms: Sequence[Term], outcome: Outcome, frame: Frame) -> None:
        self.outcome, self.frame = outcome, frame
        self.family, self.response = outcome.family, outcome.read(frame)
        self.inputs = [term.read(frame) for term in terms]

    def blocks(self, terms: Sequence[Term]) -> list[Block]:
        pairs = zip(terms, self.inputs, strict=True)
        return [block for term, inputs in pairs for block in term.blocks(inputs)]

    def mode(
        self,
        terms: Sequence[Term],
        near: Mode | None = None,
        dense_groups: float | None = MAX_DENSE_GROUPS,
    ) -> Mode:
        """The fit without any fields."""
        blocks = self.blocks(terms)
        others = [block for block in blocks if not isinstance(block, FieldBlock)]
        design = Design(others, len(self.response.y), dense_groups if others == blocks else None)
        mode = find_mode(Problem(design, self.family, self.response), near=near)
        # Without a variance to take it up, the latent curves' spread would pass for signal.
        return mode if self.family.dispersions or others != blocks else joint_mode(mode, False)

    def search(self, terms: tuple[Term, ...]) -> tuple[tuple[Term, ...], Mode]:
        rows = len(self.frame)
        if self.family.centre is not None:  # nothing is left to the response
            return terms, self.mode(terms)
        if rows > 4 * PILOT_ROWS and any(term.needs_pilot for term in terms):
            count = max(PILOT_ROWS, int(PILOT_SHARE * rows))
            some = self.pilot_frame(np.sort(np.random.default_rng(0).choice(rows, count, False)))
            pilots = Trainer(terms, self.outcome, some)._grow(terms)[0]
            terms = tuple(
                term.sized_after(pilot, inputs) if term.needs_pilot else term
                for term, pilot, inputs in zip(terms, pilots, self.inputs, strict=True)
            )
        return self._grow(terms)

    def pilot_frame(self, rows: Array) -> Frame:
        return self.frame.take(rows)

    def density(self, mode: Mode, seed: int) -> Density:
        return density_at(mode)

    def finished(self, fit: Fit, mode: Mode) -> Fit:
        """The fit, with whatever was learned outside the engine."""
        return fit

    def _grow(
        self, terms: tuple[Term, ...], mode: Mode | None = None
    ) -> tuple[tuple[Term, ...], Mode]:
        mode, settled, index = mode or self.mode(terms), 0, 0
        while settled < len(terms):
            best = self._best_growth(terms, index, mode)
            if best is None:
                settled, index = settled + 1, (index + 1) % len(terms)
            else:
                (terms, mode), settled = best, 0
        return terms, mode

    def _best_growth(
        self, terms: tuple[Term, ...], index: int, mode: Mode
    ) -> tuple[tuple[Term, ...], Mode] | None:
        term, inputs = terms[index], self.inputs[index]

        def size(candidate: Term) -> int:
            return self.family.predictors * sum(b.prior.size for b in candidate.blocks(inputs))

        def attempt(growth: tuple[int, ...]) -> tuple[tuple[Term, ...], Mode] | None:
            grown = term.grown(growth, inputs)
            if mode.problem.size + size(grown) - size(term) > self.most_coefficients:
                return None
            candidate = (*terms[:index], grown, *terms[index + 1 :])
            return candidate, self.mode(candidate, near=mode)

        best, bar = None, mode.evidence + CLEAR_GAIN
        for result in filter(None, map(attempt, term.growths())):
            # Smaller bases come first, so a larger one must clearly beat them too.
            if result[1].evidence > bar:
                best, bar = result, result[1].evidence + CLEAR_GAIN
        return best
