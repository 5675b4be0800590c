"""A fit's terms and draws, evaluated on data or on their own axes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesfda.arrays import Array
from bayesfda.blocks import Block
from bayesfda.data.frame import Frame
from bayesfda.fit import BlockFit, Fit
from bayesfda.messages import ExtrapolationWarning, check_whole, listed, suggestion, warn
from bayesfda.posterior.bands import Quantity
from bayesfda.runtime import chunks, job
from bayesfda.terms.base import Term

ALIAS_GAP = 1e-3  # in units of the dropped column's size


def warn_of_aliased(rows: Sequence[Any]) -> None:
    if rows:
        warn(
            f"The training data cannot tell the value for the rows {listed(rows)}: they need "
            "an effect that was dropped as aliased, such as an empty cell's. It counts as 0.",
            ExtrapolationWarning,
        )


@dataclass(frozen=True, eq=False)
class Predictor:
    terms: tuple[Term, ...]
    fit: Fit
    classes: tuple[str, ...]  # those that have a predictor, if there are several

    def term(self, label: str) -> Term:
        labels = [term.label for term in self.terms]
        for term in sorted(self.terms, key=lambda term: term.label != label):
            if term.label.replace(" ", "") == str(label).replace(" ", ""):
                return term
        raise ValueError(
            f"The model has no term {label!r}.{suggestion(str(label), labels)} Its terms are "
            f"{listed(map(repr, labels), most=20)}."
        )

    def fits(self, term: Term) -> list[BlockFit]:
        """The draws of the term's blocks, in order."""
        return [block for block in self.fit.blocks if block.term == term.label]

    def total(self, terms: Sequence[Term], blocks: list[Block]) -> Callable[[slice], Array]:
        """The sum of the terms' blocks on some rows: shape (predictors, rows, draws)."""
        draws = [fit.draws(self.fit.seed) for term in terms for fit in self.fits(term)]
        with job(progress=None):
            pairs = [(block.prepared(own), own) for block, own in zip(blocks, draws, strict=True)]

        def total(rows: slice) -> Array:
            parts = (block.apply(own, rows) for block, own in pairs)
            values = (
                next(parts)
                if pairs
                else np.zeros((rows.stop - rows.start, self.fit.intercept.size))
            )
            for part in parts:
                values += part
            return values.reshape(-1, *self.fit.intercept.shape).transpose(1, 0, 2)

        return total

    def _check_estimable(self, frame: Frame, pairs: list[tuple[Block, BlockFit]]) -> None:
        """Warn of rows that break a dependence between columns which held in the training data."""
        broken = []
        for rows in chunks(len(frame) if self.fit.aliases.size else 0, 4096):
            parts = [b.columns(rows) @ fit.aliases for b, fit in pairs if fit.aliases.any()]
            gaps = np.abs(sum(parts) + self.fit.aliases)
            broken += list(frame.index[rows][(gaps > ALIAS_GAP).any(axis=1)])
        warn_of_aliased(broken)

    def blocks_on(self, frame: Frame) -> list[tuple[Block, BlockFit]]:
        blocks = [block for term in self.terms for block in term.blocks(term.read(frame))]
        return list(zip(blocks, [fit for t in self.terms for fit in self.fits(t)], strict=True))

    def on(self, frame: Frame, offset: Array, is_new: bool = False) -> Callable[[slice], Array]:
        """The predictors for some rows of `frame`."""
        pairs = self.blocks_on(frame)
        if is_new:
            self._check_estimable(frame, pairs)
        return self.of_blocks([block for block, _ in pairs], offset)

    def of_blocks(self, blocks: list[Block], offset: Array) -> Callable[[slice], Array]:
        total, has_offset = self.total(self.terms, blocks), offset.any()

        def eta(rows: slice) -> Array:
            values = total(rows)
            values += self.fit.intercept[:, None]
            if has_offset:
                values += offset[rows, None]
            return values

        return eta

    def quantity(self, axes: dict[str, Array], compute: Callable[[slice], Array]) -> Quantity:
        """Values on the scale of the predictors, with a last axis for the class if there is one."""
        rows = int(np.prod([len(values) for values in axes.values()]))
        if self.classes:
            axes = {f"{a}_" if a == "class" else a: values for a, values in axes.items()}
            axes = {**axes, "class": np.array(self.classes)}
        return Quantity(
            axes,
            rows,
            lambda part: compute(part).transpose(1, 0, 2),
            self.fit.chains,
            self.fit.count,
        )

    @staticmethod
    def checked_options(
        term: Term, at: Any, deriv: Any
    ) -> tuple[Mapping[str, Any], Mapping[str, int]]:
        """`at` and `deriv`, by axis."""
        if len(term.axes) == 1:  # the only axis need not be named
            at = at if at is None or isinstance(at, Mapping) else {term.axes[0]: at}
            deriv = deriv if deriv is None or isinstance(deriv, Mapping) else {term.axes[0]: deriv}
        options: dict[str, Any] = {"at": {} if at is None else at, "deriv": deriv or {}}
        for name, given in options.items():
            if not isinstance(given, Mapping) or not set(given) <= set(term.axes):
                raise ValueError(
                    f"{name} must be a dict with keys among the axes of {term.label}, which are "
                    f"{listed(map(repr, term.axes))}."
                )
        for axis, order in options["deriv"].items():
            check_whole(f"deriv[{axis!r}]", order, 0, 7)
        return options["at"], options["deriv"]

    def effect(
        self, term: Term, at: Any, deriv: Any
    ) -> tuple[dict[str, Array], Callable[[slice], Array]]:
        axes, blocks = term.effect(*self.checked_options(term, at, deriv))
        return axes, self.total([term], blocks)

    def contrast(
        self, term: Term, first: Any, second: Any, at: Mapping[str, Any], deriv: Mapping[str, int]
    ) -> Quantity:
        factor = term.factor_axis
        if factor is None:
            raise ValueError(
                f"{term.label} has no levels to compare. Give a factor, re(group), or a term with "
                "by=factor."
            )
        sides = [self.effect(term, {**at, factor: level}, deriv) for level in (first, second)]
        axes = {axis: values for axis, values in sides[0][0].items() if axis != factor}
        gap = np.zeros((1, 1, 1))
        for main in self.terms if term.adds_to_main_effect else ():
            along = main.axes[1:]  # the response's axis, if it has one
            if main.is_main_effect_of(factor) and not any(deriv[a] for a in deriv.keys() - along):
                where, orders = {a: axes[a] for a in along}, {a: deriv.get(a, 0) for a in along}
                whole = slice(0, len(axes[along[0]]) if along else 1)
                ends = [
                    self.effect(main, where | {factor: level}, orders)[1](whole)
                    for level in (first, second)
                ]
                gap = ends[0] - ends[1]

        def compute(rows: slice) -> Array:
            turns = np.arange(rows.start, rows.stop) % gap.shape[1]
            return sides[0][1](rows) - sides[1][1](rows) + gap[:, turns]

        return self.quantity(axes, compute)
