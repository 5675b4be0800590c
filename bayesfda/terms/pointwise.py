"""Terms that read a curve at the response's own t, or up to it: concurrent, and ff."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from bayesfda.arrays import Array, Rows
from bayesfda.blocks import Block, DenseBlock, DiagonalPrior
from bayesfda.data.curves import Curves
from bayesfda.data.frame import Frame, Variable
from bayesfda.messages import check_choice
from bayesfda.terms.base import Effect, Inputs, Term
from bayesfda.terms.functional import LinearFunctional
from bayesfda.terms.spline import per_margin

LEAST_COVER = 0.9  # of the response's times, that a predictor's domain must span


@dataclass(frozen=True, eq=False)
class MovingBlock(Block):
    """Columns that change with the response's t: ``along(rows, t)`` is (rows, points, columns).

    ``drift(t)``, of shape (points, columns), is what centring took from them.
    """

    term: str
    prior: DiagonalPrior
    along: Callable[[Array, Array], Array]
    drift: Callable[[Array], Array] | None
    level: str = ""

    def columns(self, rows: Rows) -> Array:
        raise TypeError(f"{self.term} has columns only at some t.")

    def take(self, rows: Array) -> Block:
        return replace(self, along=lambda own, t: self.along(rows[own], t))

    def times(self, factor: Array, level: str) -> Block:
        """A level's copy stays centred: its factor's main effect takes up the difference."""

        def along(rows: Array, t: Array) -> Array:
            values = self.along(rows, t)
            if self.drift and not level:
                values = values + self.drift(t.ravel()).reshape(*t.shape, -1)
            return values * factor[rows, None, None]

        return replace(self, level=level, along=along, drift=None)


def _check_reaches(name: str, domain: tuple[float, float], t: Array) -> None:
    slack = (1 - LEAST_COVER) * (domain[1] - domain[0])
    if t.min() < domain[0] - slack or t.max() > domain[1] + slack:
        raise ValueError(
            f"{name} is known for t in [{domain[0]:g}, {domain[1]:g}], but the response is needed "
            f"on [{t.min():g}, {t.max():g}]. Give both the same t, or choose t with at=."
        )


def _between(grid: Array, t: Array) -> tuple[Array, Array]:
    """For each t, the grid's step that holds it, and how far along it lies."""
    position = np.interp(t, grid, np.arange(grid.size))
    left = np.minimum(position.astype(int), grid.size - 2)
    return left, position - left


def _read_at(curves: Curves, t: Array) -> Array:
    """Each curve at its row of `t`: straight between its own readings, and level beyond them."""
    if not curves.is_ragged and len(t) == 1 and (curves.counts == curves.grid.size).all():
        left, share = _between(curves.grid, t[0])
        return curves.values[:, left] * (1 - share) + curves.values[:, left + 1] * share
    rows, columns, values = curves.observations()
    (low, high), ends = curves.domain, np.cumsum(curves.counts)
    times = (curves.grid[columns] - low) / (high - low)
    wanted = np.clip(
        (t - low) / (high - low), times[ends - curves.counts, None], times[ends - 1, None]
    )
    return np.interp(wanted + 2 * np.arange(len(curves))[:, None], times + 2 * rows, values)


@dataclass(frozen=True, eq=False)
class Concurrent(Term):
    """beta(t) X(t). X is measured from `centre`, so that no prior depends on its origin."""

    curve: Variable
    centre: float

    @classmethod
    def learn(cls, label: str, frame: Frame, curve: Variable, *, k: int | None = None) -> Term:
        curves = frame.curves(curve)
        if curves.grid.size < 2:
            raise ValueError(f"{curve} has a single t. Use it as an ordinary variable.")
        _, columns, values = curves.observations()
        one_for_each_t = np.empty(curves.grid.size)
        one_for_each_t[columns] = values
        if np.unique(columns).size < values.size / 2 and (values == one_for_each_t[columns]).all():
            raise ValueError(
                f"{curve} is the same curve in every row, so its effect cannot be told from the "
                "intercept. Drop the term."
            )
        return cls(label, curve, float(values.mean()))

    @property
    def variables(self) -> tuple[Variable, ...]:
        return (self.curve,)

    @property
    def axes(self) -> tuple[str, ...]:
        return ()

    def read(self, frame: Frame) -> Any:
        curves = frame.curves(self.curve)
        curves.check_distinct_times()
        return (curves,)

    def blocks(self, inputs: Any) -> list[Block]:
        def along(rows: Array, t: Array) -> Array:
            _check_reaches(str(self.curve), inputs[0].domain, t)
            return _read_at(inputs[0][rows], t)[..., None] - self.centre

        def drift(t: Array) -> Array:
            return np.full((t.size, 1), self.centre)

        return [MovingBlock(self.label, DiagonalPrior.flat(1), along, drift)]

    def effect(self, at: Mapping[str, Any], deriv: Mapping[str, int]) -> Effect:
        return Effect(
            {}, [DenseBlock(self.label, DiagonalPrior.flat(1), lambda r: np.ones((1, 1))[r])]
        )


@dataclass(frozen=True, eq=False)
class Historical(LinearFunctional):
    """The integral of beta(s, t) X(s) over s <= t. X is measured from its mean curve, `mean`."""

    mean: Array

    def _integrals(self, curves: Array, t: Array) -> Array:
        """Of each curve times each function of s, by the trapezoid rule, up to its row of `t`."""
        grid = self.reader.grid
        values, steps = curves[..., None] * self.margins[0](grid), np.diff(grid)[:, None]
        sums = np.zeros(values.shape)
        np.cumsum((values[:, 1:] + values[:, :-1]) * (steps / 2), axis=1, out=sums[:, 1:])
        (left, share), own = _between(grid, t), np.arange(len(curves))[:, None]
        first, second, share = values[own, left], values[own, left + 1], share[..., None]
        return sums[own, left] + steps[left] * share * (first + (second - first) * share / 2)

    def blocks(self, inputs: Inputs) -> list[Block]:
        grid = self.reader.grid

        def along(rows: Array, t: Array) -> Array:
            _check_reaches(str(self.curve), (grid[0], grid[-1]), t.min(keepdims=True))
            return self._integrals(inputs[0][rows] - self.mean, t)

        def drift(t: Array) -> Array:
            return self._integrals(self.mean[None], t[None])[0]

        return [MovingBlock(self.label, replace(self.prior, excluded=False), along, drift)]

    def reached(self, axes: Mapping[str, Array]) -> Array:
        *others, s, t = axes.values()
        return np.broadcast_to(s[:, None] <= t, (*map(len, others), s.size, t.size))


def function_on_function(
    label: str,
    frame: Frame,
    curve: Variable,
    *,
    k: Any = None,
    historical: bool = False,
    basis: str = "bspline",
    period: float | None = None,
    deriv: int = 0,
    latent: bool | None = None,
) -> Term:
    """The integral of beta(s, t) X(s). `k` is for (s, t); `basis` and `period` are for s."""
    check_choice("historical", historical, (False, True))
    options: dict[str, Any] = {"basis": basis, "period": period, "deriv": deriv}
    term = LinearFunctional.learn(
        label, frame, curve, k=per_margin("k", k, 2)[0], latent=latent, **options
    )
    if not historical:
        return term
    if not isinstance(term, LinearFunctional):
        raise ValueError(
            "A historical effect cannot infer sparse curves. Plug them in with latent=False."
        )
    learned = {field.name: getattr(term, field.name) for field in fields(term)}
    return Historical(**learned, mean=term.read(frame)[0].mean(axis=0))
