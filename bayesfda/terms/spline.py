"""What the penalised-spline terms share: tensor products of bases, and their sizes."""

import itertools
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import Any, ClassVar, Self

import numpy as np

from bayesfda.arrays import Array, Rows, mesh
from bayesfda.bases import Basis, BasisKind
from bayesfda.blocks import Block, DenseBlock, DiagonalPrior
from bayesfda.messages import ExtrapolationWarning, check_between, warn
from bayesfda.terms.base import Effect, Inputs, Term, chosen_points
from bayesfda.terms.linear import row_products

MARGIN_LADDER = (7, 11, 17, 26)
MAX_COLUMNS = 2500
MAX_SEARCHED_COLUMNS = 700


def per_margin(name: str, value: Any, count: int) -> tuple[Any, ...]:
    """An option that is given once for all margins, or once for each."""
    if not isinstance(value, tuple):
        return (value,) * count
    if len(value) != count:
        raise ValueError(f"{name} is {value}, but must be one value, or {count}: one a margin.")
    return value


def kinds_of(count: int, **options: Any) -> list[BasisKind]:
    columns = [per_margin(name, value, count) for name, value in options.items()]
    return [BasisKind(**dict(zip(options, row, strict=True))) for row in zip(*columns, strict=True)]


def is_plain(k: Any, df: Any, penalty: Any, order: Any) -> bool:
    """Whether the size and the penalty are left to us. If not, a classical P-spline is meant."""
    return (k, df, penalty, order) == (None, None, "difference", 2)


def sizes_to_try(
    k: Any, kind: BasisKind, ladder: tuple[int, ...], distinct: int, df: Any = None
) -> tuple[int, ...]:
    """`k` if given, else the steps of `ladder` that `distinct` values can support."""
    if k is not None:
        return (k,)
    capped = (max(min(size, distinct + kind.degree - 1), kind.smallest) for size in ladder)
    sizes = list(dict.fromkeys(capped))
    if df is None:
        return tuple(sizes)
    return (next((size for size in sizes if size >= 3 * check_between("df", df, 0)), sizes[-1]),)


@dataclass(frozen=True, eq=False)
class SplineTerm(Term):
    """A tensor product of bases, with one smoothing parameter for each margin."""

    margins: tuple[Basis, ...]
    df: float | None
    centre: Array

    # The search looks this many sizes ahead, since a fine ripple is invisible at coarse sizes.
    lookahead: ClassVar[int] = 4

    def __post_init__(self) -> None:
        if (size := prod(margin.size for margin in self.margins)) > MAX_COLUMNS:
            raise ValueError(f"k gives {size} basis functions; the limit is {MAX_COLUMNS}.")
        if self.df is not None:
            check_between("df", self.df, 0)

    @property
    @abstractmethod
    def dropped(self) -> int:
        """How many leading functions of the product the intercept stands in for."""

    @abstractmethod
    def columns(self, inputs: Inputs) -> Array:
        """The columns before centring, without the dropped ones."""

    @abstractmethod
    def centred(self, inputs: Inputs) -> Self:
        """The term with its centre learned from the training inputs."""

    @property
    def axes(self) -> tuple[str, ...]:
        return tuple(margin.axis for margin in self.margins)

    @property
    def prior(self) -> DiagonalPrior:
        penalties = mesh([margin.roughness for margin in self.margins]).T[:, self.dropped :]
        scales = self.axes if len(self.margins) > 1 else ("",)
        return DiagonalPrior(penalties, scales, self.df)

    def blocks(self, inputs: Inputs) -> list[Block]:
        def compute(rows: Rows) -> Array:
            columns = self.columns(tuple(values[rows] for values in inputs))
            columns -= self.centre
            return columns

        return [DenseBlock(self.label, self.prior, compute)]

    def function(self, cells: Array, orders: list[int]) -> Array:
        """The reported function's basis at some points, or a derivative of it."""
        parts = zip(self.margins, cells.T, orders, strict=True)
        return row_products([margin(x, order) for margin, x, order in parts])[:, self.dropped :]

    def effect(self, at: Mapping[str, Any], deriv: Mapping[str, int]) -> Effect:
        count = (201, 51, 15)[len(self.margins) - 1]
        axes = {m.axis: chosen_points(m.axis, m.low, m.high, at, count) for m in self.margins}
        for margin in self.margins:
            self.check_range(margin, axes[margin.axis])
        cells, orders = mesh(list(axes.values())), [deriv.get(axis, 0) for axis in axes]
        block = DenseBlock(self.label, self.prior, lambda rows: self.function(cells[rows], orders))
        return Effect(axes, [block])

    def check_range(self, margin: Basis, values: Array) -> None:
        if margin.outside(values):
            warn(
                f"{self.label} was fitted for {margin.axis} in [{margin.low:.4g}, "
                f"{margin.high:.4g}], and is asked for [{values.min():.4g}, {values.max():.4g}]. "
                "It is continued as a straight line.",
                ExtrapolationWarning,
            )

    def growths(self) -> list[tuple[int, ...]]:
        reach = self.lookahead if len(self.margins) == 1 else 1
        options = itertools.product(*(range(min(len(m.larger), reach) + 1) for m in self.margins))
        return [
            steps
            for steps in options
            if any(steps)
            and prod((m.size, *m.larger)[s] for m, s in zip(self.margins, steps, strict=True))
            <= MAX_SEARCHED_COLUMNS
        ]

    def _grown_margins(self, growth: tuple[int, ...]) -> tuple[Basis, ...]:
        pairs = zip(self.margins, growth, strict=True)
        return tuple(margin.grown(steps) if steps else margin for margin, steps in pairs)

    def grown(self, growth: tuple[int, ...], inputs: Inputs) -> Self:
        return replace(self, margins=self._grown_margins(growth)).centred(inputs)

    def coarser(self, inputs: Inputs) -> Self:
        def margin(old: Basis) -> Basis:
            ladder = MARGIN_LADDER if len(self.margins) == 1 else MARGIN_LADDER[:1]
            sizes = tuple(
                s for s in ladder if old.kind.smallest <= s <= max(old.size, *old.larger, 0)
            )
            fewer = (old.axis, old.low, old.high, old.kind, sizes, old.spacing)
            return Basis.build(*fewer) if old.larger and sizes else old

        return replace(self, margins=tuple(map(margin, self.margins))).centred(inputs)

    @property
    def needs_pilot(self) -> bool:
        return len(self.margins) > 1 and bool(self.growths())

    def sized_after(self, pilot: Self, inputs: Inputs) -> Self:
        margins = pilot._grown_margins(
            max(pilot.growths(), key=sum, default=(0,) * len(self.margins))
        )
        return replace(self, margins=tuple(replace(m, larger=()) for m in margins)).centred(inputs)

    def notes(self) -> list[str]:
        sizes = [margin.size for margin in self.margins]
        note = f"{self.label}: basis size k={sizes[0] if len(sizes) == 1 else tuple(sizes)}"
        for margin in self.margins:
            if margin.kind.periodic:
                note += f", period {margin.high - margin.low:g}"
                note += f" in {margin.axis}" if len(sizes) > 1 else ""
            if margin.spacing is not None:
                note += f", knots crowded where the values of {margin.axis} are"
        return [f"{note}."]


def span_of(
    name: str, low: float, high: float, kind: BasisKind, period: Any
) -> tuple[float, float]:
    """The interval of a margin: the data's range, or one period."""
    if not high > low:
        raise ValueError(f"{name} is always {low:g}, so there is no function of it to fit.")
    if period is None:
        return low, high
    if not kind.periodic:
        raise ValueError('period= needs basis="cyclic" or basis="fourier".')
    return low, low + check_between("period", period, 0)


def count_distinct(values: Array) -> int:
    """The number of distinct values, as far as it can limit a basis."""
    first = np.unique(values[:5000]).size
    return first if first >= 1000 or values.size <= 5000 else np.unique(values).size
