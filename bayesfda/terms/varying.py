"""Terms whose effect varies along the response's axis."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from bayesfda.arrays import Array, Rows
from bayesfda.bases import Basis
from bayesfda.blocks import Block, DenseBlock, DiagonalPrior
from bayesfda.data.frame import Frame, Variable
from bayesfda.latent.block import LatentBlock
from bayesfda.responses.axis import Axis, Functions, Indicators
from bayesfda.responses.block import VaryingBlock, tensor_prior
from bayesfda.terms.base import Effect, Inputs, Term
from bayesfda.terms.by import By
from bayesfda.terms.functional import LinearFunctional
from bayesfda.terms.levels import LevelTerm
from bayesfda.terms.linear import Linear
from bayesfda.terms.pointwise import MovingBlock
from bayesfda.terms.random import RandomEffect

INTERCEPT = "Intercept"
SURFACE_POINTS = 51
SOLID_POINTS = 15  # on each of a term's own axes, if it has several


@dataclass(frozen=True, eq=False)
class Constant(Term):
    """The intercept, as a term."""

    is_linear = True

    @property
    def variables(self) -> tuple[Variable, ...]:
        return ()

    @property
    def axes(self) -> tuple[str, ...]:
        return ()

    def read(self, frame: Frame) -> Inputs:
        return (np.ones((len(frame), 1)),)

    def blocks(self, inputs: Inputs) -> list[Block]:
        return [DenseBlock(self.label, DiagonalPrior.flat(1), lambda rows: inputs[0][rows])]

    def effect(self, at: Mapping[str, Any], deriv: Mapping[str, int]) -> Effect:
        return Effect({}, self.blocks((np.ones((1, 1)),)))


@dataclass(frozen=True, eq=False)
class Varying(Term):
    """Each coefficient of `inner` is a function along `axis`. A curve's own t is renamed s.

    The first of the inner term's inputs are measured from `origins`.
    """

    inner: Term
    axis: Axis
    functions: tuple[Functions, ...]
    origins: tuple[Array, ...] = ()

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.inner.variables

    @property
    def _renamed(self) -> dict[str, str]:
        """The inner term's axes, by the names that they have here."""
        other = next(name for name in ("s", "s_", "s__") if name not in self.inner.axes)
        clash = other if self.axis.name == "t" else f"{self.axis.name}_"
        kept = [axis for axis in self.inner.axes if axis not in self._slopes]
        return {clash if axis == self.axis.name else axis: axis for axis in kept}

    @property
    def _slopes(self) -> dict[str, float]:
        """A scalar's effect on a curve is its coefficient function: the effect at 1."""
        if not isinstance(self.inner, Linear) or self.axis.name != "t":
            return {}
        return {coding.axis: 1.0 for coding in self.inner.codings if not coding.levels}

    @property
    def axes(self) -> tuple[str, ...]:
        return (*self._renamed, self.axis.name)

    @property
    def factor_axis(self) -> str | None:
        return self.inner.factor_axis

    @property
    def adds_to_main_effect(self) -> bool:
        return self.inner.adds_to_main_effect

    def is_main_effect_of(self, factor: str) -> bool:
        return self.inner.is_main_effect_of(factor)

    def read(self, frame: Frame) -> Inputs:
        return _less(self.inner.read(frame), self.origins)

    def as_exact(self) -> Term:
        return replace(self, inner=self.inner.as_exact())

    def _spread(self, block: Block, functions: Functions) -> VaryingBlock:
        names = {inner: outer for outer, inner in self._renamed.items()}
        own = self.inner.axes[-1:] if len(block.prior.scales) == 1 else ()
        scales = tuple(
            names.get(name, name) for s in block.prior.scales for name in ((s,) if s else own)
        )
        spread = VaryingBlock(
            self.label,
            tensor_prior(block.prior, functions, scales),
            functions,
            lambda rows, _: block.columns(rows)[:, None],
            shift=block.shift,
            level=block.level,
        )
        if isinstance(block, MovingBlock):
            spread = replace(spread, loadings=block.along, moves=True, drift=block.drift)
        if isinstance(block, LatentBlock):
            spread = replace(spread, departures=partial(_departures, block))
        if isinstance(functions, Indicators):
            level = ", ".join(filter(None, (block.level, functions.name)))
            listed = tuple(f"{name}[{functions.name}]" for name in block.coefficient_names)
            spread = replace(spread, level=level, coefficient_names=listed)
        return spread

    def blocks(self, inputs: Inputs) -> list[Block]:
        return [self._spread(b, own) for b in self.inner.blocks(inputs) for own in self.functions]

    def effect(self, at: Mapping[str, Any], deriv: Mapping[str, int]) -> Effect:
        names = self._renamed
        inner_at, inner_deriv = (
            {names[a]: v for a, v in given.items() if a in names} for given in (at, deriv)
        )
        found, blocks = self.inner.effect(inner_at | self._slopes, inner_deriv)
        pairs = zip(self.inner.axes, found.values(), strict=True)
        axes = dict(zip(names, (v for axis, v in pairs if axis not in self._slopes), strict=True))
        numeric = [
            name for name, values in axes.items() if values.dtype.kind == "f" and name not in at
        ]
        if numeric and self.axis.name == "t":
            fewer = SURFACE_POINTS if len(numeric) == 1 else SOLID_POINTS
            axes |= {name: np.linspace(axes[name][0], axes[name][-1], fewer) for name in numeric}
            blocks = self.inner.effect(
                inner_at | {names[a]: axes[a] for a in numeric}, inner_deriv
            ).blocks
            at = {"t": np.linspace(self.axis.grid[0], self.axis.grid[-1], SURFACE_POINTS), **at}
        t, axes[self.axis.name] = self.axis.chosen(at)
        reached = self.inner.reached(axes)

        def on_grid(block: Block, functions: Functions) -> Block:
            spread = self._spread(block, functions)
            table = functions(t, deriv.get(self.axis.name, 0))

            def compute(rows: Rows) -> Array:
                cells = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
                columns = spread.cells(block.columns(cells // t.size), table[cells % t.size])
                return columns if reached is None else columns * reached.ravel()[cells, None]

            return DenseBlock(self.label, spread.prior, compute, level=spread.level)

        return Effect(axes, [on_grid(block, own) for block in blocks for own in self.functions])

    def observed(self, inputs: Inputs) -> dict[str, Array]:
        seen = self.inner.observed(inputs)
        return {
            outer: seen[inner]
            for outer, inner in self._renamed.items()
            if inner in seen and seen[inner].ndim == 1
        }

    def growths(self) -> list[tuple[int, ...]]:
        """Steps along the axis, and then the inner term's."""
        inner, larger = self.inner.growths(), self.functions[0].larger
        along = [(steps,) for steps in range(1, min(len(larger), 1 if inner else 2) + 1)]
        return [*along, *((0, *growth) for growth in inner if sum(growth) == 1)]

    def grown(self, growth: tuple[int, ...], inputs: Inputs) -> Self:
        if growth[0]:
            assert isinstance(self.functions[0], Basis)
            return replace(self, functions=(self.functions[0].grown(growth[0]),))
        return replace(self, inner=self.inner.grown(growth[1:], inputs))

    def curved(self) -> Array:
        return np.tile(np.repeat(self.inner.curved(), self.functions[0].size), len(self.functions))

    def notes(self) -> list[str]:
        notes = self.inner.as_exact().notes()
        if self.inner.is_latent:
            notes.append(f"{self.label}: each curve is inferred from its own readings.")
        if self.axis.name == "t":
            notes.append(f"{self.label}: {self.functions[0].size} functions of t.")
        return notes


def _departures(block: LatentBlock, rows: Array, count: int) -> Array:
    return block.samples(rows, count) - block.columns(rows)[:, None]


@dataclass(frozen=True, eq=False)
class RandomCurves(LevelTerm):
    """A curve for each group. It is part of the residuals' covariance, and has no block."""

    axis: Axis

    @property
    def axes(self) -> tuple[str, ...]:
        return (self.group.column, self.axis.name)

    def read(self, frame: Frame) -> Inputs:
        return RandomEffect(self.label, self.group, self.levels).read(frame)

    def block(self, codes: Array) -> Block:
        raise TypeError("Random curves have no block.")

    def blocks(self, inputs: Inputs) -> list[Block]:
        return []

    def effect(self, at: Mapping[str, Any], deriv: Mapping[str, int]) -> Effect:
        own = self.chosen(at, deriv)
        return Effect(
            {self.factor_axis: np.array(self.levels)[own], self.axis.name: self.axis.chosen(at)[1]},
            [],
        )

    def notes(self) -> list[str]:
        return [f"{self.label}: {len(self.levels)} groups, whose covariance is learned."]


def _less(inputs: Inputs, origins: tuple[Array, ...]) -> Inputs:
    moved = (x - origin if origin.any() else x for x, origin in zip(inputs, origins, strict=False))
    return (*moved, *inputs[len(origins) :])


def _centred(term: Term, terms: tuple[Term, ...], frame: Frame) -> tuple[Term, tuple[Array, ...]]:
    """The term and its origins: the means of what it multiplies, where a main effect takes them up.

    Each effect has its own smoothness, so far from the data they could not cancel as they must.
    """
    if isinstance(term, By) and term.coding.levels and type(term.inner) is LinearFunctional:
        return term, (term.read(frame)[0].mean(axis=0),)
    if not isinstance(term, Linear) or len(term.codings) < 2:
        return term, ()
    present, inputs = {frozenset(t.variables) for t in terms if t.is_linear}, term.read(frame)
    origins = tuple(
        np.array([x.mean()])
        if not coding.levels and frozenset(term.variables) - {coding.variable} in present
        else np.zeros(1)
        for coding, x in zip(term.codings, inputs, strict=True)
    )
    columns = term.blocks(_less(inputs, origins))[0].columns(slice(0, len(frame)))
    return replace(term, centre=term.centre + columns.mean(axis=0)), origins


def vary(
    terms: tuple[Term, ...], axis: Axis, sizes: Mapping[str, Any], frame: Frame
) -> tuple[Term, ...]:
    """An intercept and `terms` along the axis. `sizes` has any that were given, by label."""
    random = [term for term in terms if isinstance(term, RandomEffect)]
    largest = max(random, key=lambda term: len(term.levels), default=None)
    varied: list[Term] = []
    for term in (Constant(INTERCEPT), *terms):
        if term.field_axes:
            raise ValueError(f"{term.label} needs a single scalar response. Use s or te here.")
        if isinstance(term, RandomEffect) and term is largest:
            varied.append(RandomCurves(term.label, term.group, term.levels, axis))
        else:
            inner, origins = term, tuple[Array, ...]()
            if axis.name == "t":
                inner, origins = _centred(term.coarser(term.read(frame)), terms, frame)
            functions = axis.functions(
                sizes.get(term.label), not term.is_linear and bool(term.axes)
            )
            varied.append(Varying(term.label, inner, axis, functions, origins))
    return tuple(varied)
