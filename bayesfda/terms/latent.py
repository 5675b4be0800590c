"""lf and af on curves that are inferred together with the response."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bayesfda.arrays import Array
from bayesfda.blocks import Block
from bayesfda.components.expansion import Expansion
from bayesfda.components.pilot import learn_expansion
from bayesfda.data.curves import Curves
from bayesfda.data.frame import Frame, Variable
from bayesfda.data.reader import CurveReader
from bayesfda.latent.block import LatentBlock
from bayesfda.latent.curves import LatentCurves
from bayesfda.terms.base import Effect, Inputs, Term

if TYPE_CHECKING:
    from bayesfda.terms.functional import Functional

DRAWS = 48  # of what the curves share
GRID_POINTS = (31, 161)
IMPUTED = 4000  # curves that set a term's range and centre, at least


def infer_curves(name: str, curves: Curves, deriv: int) -> tuple[CurveReader, LatentCurves]:
    """The reader is for curves that are later given as exact."""
    if deriv > 2:
        raise ValueError(f"A latent curve has derivatives up to 2, but deriv is {deriv}.")
    if np.ptp(values := curves.observations()[2]) == 0:
        raise ValueError(
            f"Every reading of {name!r} is {values[0]:g}, so it can explain nothing. Drop the term."
        )
    expansion = learn_expansion(curves, DRAWS, name, with_mode=True)
    grid = np.linspace(*curves.domain, np.clip(2 * expansion.basis.size + 1, *GRID_POINTS))
    mean = expansion.basis(grid) @ expansion.mean[0] + expansion.level
    reader = CurveReader(name, grid, mean, deriv, plugs_in=True, smoothing=1e-4)
    return reader, LatentCurves(name, curves, expansion, grid, deriv)


def imputed(latent: LatentCurves) -> Array:
    """A few draws of each curve, which stand for the training curves."""
    count = 2 ** int(np.clip(np.log2(2 * IMPUTED / len(latent)), 1, 5))
    rows = slice(None, None, 1 + len(latent) // (5 * IMPUTED))
    mean, draws = latent.normal(rows)[0], latent.samples(rows, 32)[:, : count // 2]
    return np.concatenate([draws, 2 * mean[:, None] - draws]).reshape(-1, latent.grid.size)


@dataclass(frozen=True, eq=False)
class Latent(Term):
    """`inner`, on curves that are a mean plus components with normal scores, seen with noise."""

    inner: "Functional"
    expansion: Expansion

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.inner.variables

    @property
    def axes(self) -> tuple[str, ...]:
        return self.inner.axes

    def read(self, frame: Frame) -> Inputs:
        reader = self.inner.reader
        curves = self.expansion.within_domain(frame.curves(self.inner.curve), repr(reader.name))
        latent: Any = LatentCurves(reader.name, curves, self.expansion, reader.grid, reader.deriv)
        return (latent,)

    def _imputed(self, inputs: Any) -> Inputs:
        return (self.inner.transformed(imputed(inputs[0])),)

    def blocks(self, inputs: Any) -> list[Block]:
        inner, rows = self.inner, len(inputs[0])

        def integrals(values: Array) -> Array:
            return inner.columns((inner.transformed(values),))

        is_linear = len(inner.margins) == 1
        shift = inner.centre if is_linear else 0.0
        parts = inputs[0], integrals, is_linear, inner.centre, np.arange(rows), np.ones(rows)
        return [LatentBlock(self.label, inner.prior, *parts, shift)]

    def coarser(self, inputs: Inputs) -> Term:
        return replace(self, inner=self.inner.coarser(self._imputed(inputs)))

    @property
    def is_latent(self) -> bool:
        return True

    def as_exact(self) -> Term:
        return self.inner

    def effect(self, at: Mapping[str, Any], deriv: Mapping[str, int]) -> Effect:
        return self.inner.effect(at, deriv)

    def observed(self, inputs: Any) -> dict[str, Array]:
        return self.inner.observed((self.inner.transformed(inputs[0].normal(slice(None))[0]),))

    def growths(self) -> list[tuple[int, ...]]:
        return self.inner.growths()

    def grown(self, growth: tuple[int, ...], inputs: Inputs) -> Term:
        return replace(self, inner=self.inner.grown(growth, self._imputed(inputs)))

    @property
    def needs_pilot(self) -> bool:
        return self.inner.needs_pilot

    def sized_after(self, pilot: Self, inputs: Inputs) -> Self:
        return replace(self, inner=self.inner.sized_after(pilot.inner, self._imputed(inputs)))

    def curved(self) -> Array:
        return self.inner.curved()

    def notes(self) -> list[str]:
        fit = self.expansion
        note = (
            f"{self.label}: the curves are latent, and inferred jointly with the response: "
            f"{fit.rank} components, and noise of sd {fit.noise[0]:.3g}."
        )
        return [*self.inner.notes(), note]
