"""Fitting a Gaussian model to curves that stay in Dask's chunks: only their sums come back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from bayesfda.arrays import Array
from bayesfda.data.chunked import Chunked
from bayesfda.data.frame import Frame
from bayesfda.engines.design import MAX_DENSE_GROUPS, Design
from bayesfda.engines.mode import Mode, find_mode
from bayesfda.engines.problem import Problem
from bayesfda.fit import Fit
from bayesfda.outcome import Outcome
from bayesfda.runtime import job
from bayesfda.terms.base import Term
from bayesfda.training.search import Trainer

IN_MEMORY = "This needs the curves in memory: call .compute() on the data, or on some of its rows."


@dataclass(frozen=True, eq=False)
class ChunkedDesign(Design):
    summed: Callable[..., Any] = field(kw_only=True)

    def cross_products(self, y: Array, weights: Array) -> tuple[Array, Array]:
        return self.summed(y, weights)

    def matrix(self) -> Array:
        raise ValueError(IN_MEMORY)


class ChunkedTrainer(Trainer):
    """A term that reads curves has the inputs of `sample`, and any other those of every row."""

    def __init__(
        self, terms: Sequence[Term], outcome: Outcome, data: Chunked, sample: Frame
    ) -> None:
        self.outcome, self.frame, self.data = outcome, data.scalars, data
        self.family, self.response = outcome.family, outcome.read(data.scalars)
        self.inputs = [
            term.read(sample if self._reads_curves(term) else self.frame) for term in terms
        ]

    def _reads_curves(self, term: Term) -> bool:
        return any(variable.column in self.data.arrays for variable in term.variables)

    def pilot_frame(self, rows: Array) -> Frame:
        return self.data.load(rows[:: -(-rows.size // self.data.most_rows)])

    def mode(
        self,
        terms: Sequence[Term],
        near: Mode | None = None,
        dense_groups: float | None = MAX_DENSE_GROUPS,
    ) -> Mode:
        summed = partial(self.data.summed, partial(_cross_products, terms, dense_groups))
        design = ChunkedDesign(self.blocks(terms), len(self.frame), dense_groups, summed=summed)
        return find_mode(Problem(design, self.family, self.response), near=near)

    def search(self, terms: tuple[Term, ...]) -> tuple[tuple[Term, ...], Mode]:
        """The terms are centred over the sample at first, and over all the rows at the end."""
        terms, mode = super().search(terms)
        own = [term for term in terms if self._reads_curves(term)]
        means = iter(total / len(self.frame) for total in self.data.summed(partial(_centres, own)))
        terms = tuple(term.centred_at(means) if term in own else term for term in terms)
        return terms, self.mode(terms, mode)

    def finished(self, fit: Fit, mode: Mode) -> Fit:
        return replace(fit, rows=len(self.frame))


def _cross_products(
    terms: Sequence[Term], dense_groups: float | None, frame: Frame, y: Array, weights: Array
) -> tuple[Array, Array]:
    with job(cores=1):
        blocks = [block for term in terms for block in term.blocks(term.read(frame))]
        return Design(blocks, len(frame), dense_groups).cross_products(y, weights)


def _centres(terms: Sequence[Term], frame: Frame) -> tuple[Array, ...]:
    with job(cores=1):
        return tuple(
            len(frame) * np.asarray(m) for term in terms for m in term.means(term.read(frame))
        )
