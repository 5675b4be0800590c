"""What every term provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from bayesfda.arrays import Array
from bayesfda.blocks import Block
from bayesfda.data.frame import Frame, Variable
from bayesfda.data.numbers import as_numbers, level_name
from bayesfda.messages import listed
from bayesfda.stored import Stored

type Inputs = tuple[Array, ...]


class Effect(NamedTuple):
    """A term as a function of its own axes: a grid, and blocks with one row for each cell."""

    axes: dict[str, Array]
    blocks: list[Block]


@dataclass(frozen=True, eq=False)
class Term(Stored, ABC):
    """One additive part of the predictor, with all that it learned from the training data.

    A subclass has a class method ``learn(label, frame, *variables, **options)``, whose
    signature is the term's in a formula.
    """

    label: str

    # Whether the effect is added to the predictor as it is, and not integrated or multiplied.
    is_additive: ClassVar[bool] = False
    is_linear: ClassVar[bool] = False  # unpenalised, with its coefficients in the summary

    @property
    @abstractmethod
    def variables(self) -> tuple[Variable, ...]:
        """What the term reads."""

    @abstractmethod
    def read(self, frame: Frame) -> Inputs:
        """The term's data as arrays, whatever the size of its basis."""

    @abstractmethod
    def blocks(self, inputs: Inputs) -> list[Block]:
        """The term on these inputs, be they the training data or new."""

    @abstractmethod
    def effect(self, at: Mapping[str, Any], deriv: Mapping[str, int]) -> Effect:
        """The term, or a derivative, on a grid. Axes absent from `at` span their whole range."""

    @property
    @abstractmethod
    def axes(self) -> tuple[str, ...]:
        """The names of the effect's axes."""

    @property
    def field_axes(self) -> tuple[str, ...]:
        """The axes over which the effect is a field, whose level trades off against others'."""
        return ()

    @property
    def factor_axis(self) -> str | None:
        """The axis whose levels a contrast compares."""
        return None

    @property
    def adds_to_main_effect(self) -> bool:
        """Whether a gap between two levels also includes their factor's main effect."""
        return False

    def is_main_effect_of(self, factor: str) -> bool:
        return self.is_linear and self.axes == (factor,)

    def observed(self, inputs: Inputs) -> dict[str, Array]:
        """Where the data lie on the effect's axes. Curves give arrays of (curves, points)."""
        return {}

    def growths(self) -> list[tuple[int, ...]]:
        """The ways in which the basis may be enlarged."""
        return []

    def grown(self, growth: tuple[int, ...], inputs: Inputs) -> "Term":
        """The term with a larger basis, given one of `growths` and the training inputs."""
        raise NotImplementedError

    @property
    def needs_pilot(self) -> bool:
        """Whether trying its `growths` costs so much that, on large data, a subsample must do."""
        return False

    def sized_after(self, pilot: Self, inputs: Inputs) -> Self:
        """The term one size larger than `pilot`, with no growths left."""
        raise NotImplementedError

    def as_multiplier(self, inputs: Inputs) -> "Term":
        """The term as it should be when it multiplies a numeric variable."""
        return self

    def means(self, inputs: Inputs) -> tuple[Array, ...]:
        """The means over these rows by which a term that reads curves would be centred."""
        return ()

    def centred_at(self, means: Iterator[Array]) -> "Term":
        """With the next of `means` in place of its own."""
        return self

    def coarser(self, inputs: Inputs) -> "Term":
        """The term as a margin of a tensor product, whose search starts at a smaller size."""
        return self

    def reached(self, axes: Mapping[str, Array]) -> Array | None:
        """A mask over these axes, the response's last, if the effect is zero on part of them."""
        return None

    @property
    def is_latent(self) -> bool:
        return False

    def as_exact(self) -> "Term":
        """The term with any latent curves taken as they are given."""
        return self

    def curved(self) -> Array:
        """A mask of the coefficients that are zero if the term is linear in its variable."""
        raise ValueError(
            f'{self.label} cannot be tested for linearity. null="linear" applies to s, te and af.'
        )

    def notes(self) -> list[str]:
        """What the summary should say about the term."""
        return []


def chosen_levels(axis: str, levels: tuple[str, ...], at: Mapping[str, Any]) -> Array:
    """The positions of the levels that `at` asks for on an axis: by default, all."""
    if axis not in at:
        return np.arange(len(levels))
    position = {level: index for index, level in enumerate(levels)}
    wanted = [level_name(level) for level in np.atleast_1d(at[axis])]
    if unknown := [level for level in wanted if level not in position]:
        raise ValueError(f"{axis!r} has no level {listed(unknown)}. It has {listed(levels)}.")
    return np.array([position[level] for level in wanted], dtype=int)


def refuse_derivative(axis: str, deriv: Mapping[str, int]) -> None:
    if deriv.get(axis):
        raise ValueError(f"{axis!r} is a factor, so it has no derivative.")


def along_t(at: Any) -> Mapping[str, Any]:
    """Where t is the only axis to choose, it need not be named."""
    if isinstance(at, Mapping) and not set(at) <= {"t"}:
        raise ValueError(f'at has the keys {listed(map(repr, at))}, but the only axis is "t".')
    return at if isinstance(at, Mapping) else {} if at is None else {"t": at}


def chosen_points(axis: str, low: float, high: float, at: Mapping[str, Any], count: int) -> Array:
    """The values that `at` asks for on an axis: by default, `count` from `low` to `high`."""
    if axis not in at:
        return np.linspace(low, high, count)
    points = np.atleast_1d(as_numbers(at[axis], f"at[{axis!r}]"))
    if points.ndim != 1 or not points.size or not np.isfinite(points).all():
        raise ValueError(f"at[{axis!r}] must be a finite number, or a list of them.")
    return points
