"""The axis along which a response runs, and the functions by which an effect varies along it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from bayesfda.arrays import Array
from bayesfda.bases import LENIENT, Basis, BasisKind
from bayesfda.data.numbers import as_numbers
from bayesfda.messages import ExtrapolationWarning, listed, warn
from bayesfda.stored import Stored

SEGMENTS = (5, 10, 20, 40, 80, 160)  # each doubles, so that smaller bases lie within larger ones


@dataclass(frozen=True, eq=False)
class Indicators(Stored):
    """For several responses, what a Basis is for t: function j is 1 at `positions[j]`."""

    positions: tuple[int, ...]
    name: str = ""

    larger: ClassVar[tuple[int, ...]] = ()

    @property
    def size(self) -> int:
        return len(self.positions)

    @property
    def roughness(self) -> Array:
        return np.zeros(self.size)

    def __call__(self, t: Array, deriv: int = 0) -> Array:
        if deriv:
            raise ValueError("The responses are separate, so there is no derivative along them.")
        return 1.0 * (t[:, None] == np.array(self.positions))


type Functions = Basis | Indicators


@dataclass(frozen=True, eq=False)
class Axis(Stored, ABC):
    """The response is near `level`, and a large effect is one `unit`, at each point of `grid`."""

    grid: Array
    levels: Array
    units: Array

    name: ClassVar[str]

    def level(self, t: Array) -> Array:
        return np.interp(t, self.grid, self.levels)

    def unit(self, t: Array) -> Array:
        return np.interp(t, self.grid, self.units)

    @abstractmethod
    def functions(self, k: int | None, is_margin: bool) -> tuple[Functions, ...]:
        """A term has one block for each of these. A surface's margin starts smaller."""

    @abstractmethod
    def residual_functions(self, least: float, readings: float) -> Functions:
        """At least `least` functions, for curves that have about so many readings."""

    @abstractmethod
    def chosen(self, at: Mapping[str, Any]) -> tuple[Array, Array]:
        """The points that `at` asks for, and their labels."""


@dataclass(frozen=True, eq=False)
class TimeAxis(Axis):
    distinct: int
    period: float | None = None

    name = "t"

    def _basis(self, sizes: tuple[int, ...]) -> Basis:
        low, high = self.grid[0], self.grid[0] + self.period if self.period else self.grid[-1]
        return Basis.build(
            "t", low, high, BasisKind("cyclic" if self.period else "bspline", power=LENIENT), sizes
        )

    @property
    def _sizes(self) -> tuple[int, ...]:
        sizes = [count * 8 // 5 if self.period else count + 3 for count in SEGMENTS]
        return tuple(size for i, size in enumerate(sizes) if not i or sizes[i - 1] < self.distinct)

    def functions(self, k: int | None, is_margin: bool) -> tuple[Functions, ...]:
        sizes = self._sizes if is_margin else self._sizes[1:] or self._sizes
        return (self._basis(sizes if k is None else (k,)),)

    def residual_functions(self, least: float, readings: float) -> Functions:
        wanted = max(min(least, 83), min(readings / 2, 23), min(readings / 6, 43))
        return self._basis((next((s for s in self._sizes if s >= wanted), self._sizes[-1]),))

    def chosen(self, at: Mapping[str, Any]) -> tuple[Array, Array]:
        t = np.atleast_1d(as_numbers(at.get("t", self.grid), 'at["t"]'))
        if t.ndim != 1 or not t.size or not np.isfinite(t).all():
            raise ValueError('at["t"] must be a finite number, or a list of them.')
        if self._basis(self._sizes[:1]).outside(t):
            warn(
                f"The response was fitted for t in [{self.grid[0]:.4g}, {self.grid[-1]:.4g}], and "
                f"is asked for [{t.min():.4g}, {t.max():.4g}]. It is continued as a straight line.",
                ExtrapolationWarning,
            )
        return t, t


@dataclass(frozen=True, eq=False)
class ResponseAxis(Axis):
    responses: tuple[str, ...]

    name = "response"

    def functions(self, k: int | None, is_margin: bool) -> tuple[Functions, ...]:
        return tuple(Indicators((j,), name) for j, name in enumerate(self.responses))

    def residual_functions(self, least: float, readings: float) -> Functions:
        return Indicators(tuple(range(len(self.responses))))

    def chosen(self, at: Mapping[str, Any]) -> tuple[Array, Array]:
        wanted = np.atleast_1d(at.get(self.name, self.responses)).astype(str)
        if unknown := sorted(set(wanted) - set(self.responses)):
            raise ValueError(
                f"There is no response {listed(unknown)}. They are {listed(self.responses)}."
            )
        return np.array([float(self.responses.index(name)) for name in wanted]), wanted
