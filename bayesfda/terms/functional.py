"""Integrals over a curve: the linear functional lf and the additive functional af."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import comb
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.interpolate import make_interp_spline

from bayesfda.arrays import Array
from bayesfda.bases import LENIENT, Basis, BasisKind, uneven_spacing
from bayesfda.blocks import Block, DenseBlock, DiagonalPrior
from bayesfda.components.expansion import Expansion
from bayesfda.data.frame import Frame, Variable
from bayesfda.data.quantiles import QuantileTransform
from bayesfda.data.reader import CurveReader
from bayesfda.messages import check_choice, check_whole
from bayesfda.runtime import chunks, in_parallel
from bayesfda.terms.base import Inputs, Term
from bayesfda.terms.latent import Latent, imputed, infer_curves
from bayesfda.terms.linear import row_products
from bayesfda.terms.spline import (
    SplineTerm,
    count_distinct,
    is_plain,
    kinds_of,
    per_margin,
    sizes_to_try,
    span_of,
)

LF_LADDER = (20, 40, 80, 160)
X_LADDER = (10, 14, 20, 28, 40)
T_LADDER = (7, 10, 14, 20, 28, 40, 56)
CACHE_VALUES = 60_000  # the B-splines of this many values stay in the processor's cache


@dataclass(frozen=True, eq=False)
class Functional(SplineTerm):
    """An integral over t, by the trapezoid rule on the training grid. The last margin is t."""

    curve: Variable
    reader: CurveReader
    constant_integral: bool
    remarks: tuple[str, ...]

    @property
    def variables(self) -> tuple[Variable, ...]:
        return (self.curve,)

    @cached_property
    def weighted_t(self) -> Array:
        return self.margins[-1](self.reader.grid) * self.reader.weights[:, None]

    @property
    def prior(self) -> DiagonalPrior:
        # The first column is the plain integral of X, which may be the same for every curve.
        prior = super().prior
        return replace(prior, excluded=self.constant_integral & (np.arange(prior.size) == 0))

    def transformed(self, values: Array) -> Array:
        """What the term integrates, from curves on its grid."""
        return values

    def notes(self) -> list[str]:
        return [*super().notes(), *(f"{self.label}: {remark}" for remark in self.remarks)]


class Training(NamedTuple):
    """The curves on the term's grid. If they are latent, `values` are draws of them."""

    reader: CurveReader
    values: Array
    remarks: tuple[str, ...] = ()
    expansion: Expansion | None = None

    def finish(self, term: Functional, values: Array) -> Term:
        term = term.centred((values,))
        return Latent(term.label, term, self.expansion) if self.expansion else term


def read_training_curves(
    frame: Frame, curve: Variable, deriv: int, latent: bool | None
) -> Training:
    check_choice("latent", latent, (None, False, True))
    curves, deriv = frame.curves(curve), check_whole("deriv", deriv, 0, 4)
    if latent or (latent is None and curves.is_sparse):
        reader, inferred = infer_curves(str(curve), curves, deriv)
        return Training(reader, imputed(inferred), (), inferred.expansion)
    reader = CurveReader.learn(str(curve), curves, deriv, latent is False)
    remarks = []
    if curves.is_ragged and not curves.shares_grid:
        remarks.append(f"all {len(curves)} curves are interpolated to {reader.grid.size} points.")
    elif gappy := int((curves.counts < curves.grid.size).sum()):
        filled = len(curves) * curves.grid.size - curves.counts.sum()
        remarks.append(f"gaps filled in {gappy} of {len(curves)} curves ({filled} missing values).")
    if curves.is_sparse:
        remarks.append("sparse curves are plugged in, so the bands ignore their uncertainty.")
    return Training(reader, reader(curves), tuple(remarks))


def _has_constant_integral(values: Array, weights: Array) -> bool:
    """Whether the curves were scaled or centred to one integral, or to one plain sum."""
    some = values[:: 1 + len(values) // 2000]
    spread = np.sqrt(some.var(axis=0).mean())
    means = (some @ weights / weights.sum(), some.mean(axis=1))
    return bool(min(mean.std() for mean in means) <= 1e-3 * spread)


def _t_margin(
    reader: CurveReader, kind: BasisKind, period: Any, k: Any, ladder: tuple[int, ...], df: Any
) -> Basis:
    span = span_of("t", reader.grid[0], reader.grid[-1], kind, period)
    return Basis.build("t", *span, kind, sizes_to_try(k, kind, ladder, reader.grid.size, df))


@dataclass(frozen=True, eq=False)
class LinearFunctional(Functional):
    """The integral of beta(t) X(t) dt, where beta is a P-spline."""

    @classmethod
    def learn(
        cls,
        label: str,
        frame: Frame,
        curve: Variable,
        *,
        k: int | None = None,
        df: float | None = None,
        degree: int = 3,
        penalty: str = "difference",
        order: int = 2,
        basis: str = "bspline",
        period: float | None = None,
        deriv: int = 0,
        latent: bool | None = None,
        power: float | None = None,
    ) -> Term:
        if power is None:
            power = LENIENT if is_plain(k, df, penalty, order) else 1.0
        kind = BasisKind(basis, degree, penalty, order, power)
        reader, values, remarks, _ = training = read_training_curves(frame, curve, deriv, latent)
        margin = _t_margin(reader, kind, period, k, LF_LADDER, df)
        constant = _has_constant_integral(values, reader.weights)
        term = cls(label, (margin,), df, np.zeros(0), curve, reader, constant, remarks)
        return training.finish(term, values)

    @property
    def dropped(self) -> int:
        return 0

    def blocks(self, inputs: Inputs) -> list[Block]:
        return [
            DenseBlock(b.term, b.prior, b.columns, shift=self.centre)
            for b in super().blocks(inputs)
        ]

    def read(self, frame: Frame) -> Inputs:
        return (self.reader(frame.curves(self.curve)),)

    def columns(self, inputs: Inputs) -> Array:
        return inputs[0] @ self.weighted_t

    def means(self, inputs: Inputs) -> tuple[Array, ...]:
        return (inputs[0].mean(axis=0),)

    def centred_at(self, means: Iterator[Array]) -> Self:
        return replace(self, centre=next(means) @ self.weighted_t)

    def centred(self, inputs: Inputs) -> Self:
        return self.centred_at(iter(self.means(inputs)))


@dataclass(frozen=True, eq=False)
class AdditiveFunctional(Functional):
    """The integral of F(X(t), t) dt, where F is a tensor-product P-spline (the FGAM).

    F is known only up to a function of t. So the functions that are constant in x are dropped,
    and F is centred over the training curves at each t: `mean_x` is the mean of the x basis there.
    """

    quantiles: QuantileTransform | None
    mean_x: Array

    @classmethod
    def learn(
        cls,
        label: str,
        frame: Frame,
        curve: Variable,
        *,
        k: Any = None,
        df: float | None = None,
        degree: Any = 3,
        penalty: Any = "difference",
        order: Any = 2,
        basis: str = "bspline",
        period: float | None = None,
        deriv: int = 0,
        transform: str | None = None,
        latent: bool | None = None,
    ) -> Term:
        check_choice("transform", transform, (None, "quantile"))
        kinds = kinds_of(2, basis=("bspline", basis), degree=degree, penalty=penalty, order=order)
        reader, values, remarks, _ = training = read_training_curves(frame, curve, deriv, latent)
        span = span_of(str(curve), values.min(), values.max(), kinds[0], None)
        quantiles = None
        if transform:
            quantiles = QuantileTransform.learn(values)
            values, span = quantiles(values), (0.0, 1.0)
            remarks += ("x is the quantile of X(t) among the training curves at the same t.",)
        kx, kt = per_margin("k", k, 2)
        count = None if df is None else 1
        x_sizes = sizes_to_try(kx, kinds[0], X_LADDER[:count], count_distinct(values.ravel()))
        spacing = uneven_spacing(values, *span, kinds[0]) if kx is None else None
        margins = (
            Basis.build("x", *span, kinds[0], x_sizes, spacing),
            _t_margin(reader, kinds[1], period, kt, T_LADDER[:count], None),
        )
        constant = kinds[0].order > 1 and _has_constant_integral(values, reader.weights)
        unset = np.zeros(0)
        term = cls(label, margins, df, unset, curve, reader, constant, remarks, quantiles, unset)
        return training.finish(term, values)

    @property
    def dropped(self) -> int:
        return self.margins[1].size

    def read(self, frame: Frame) -> Inputs:
        values = self.reader(frame.curves(self.curve))
        if self.quantiles is None:
            self.check_range(self.margins[0], values)
        return (self.transformed(values),)

    def transformed(self, values: Array) -> Array:
        return values if self.quantiles is None else self.quantiles(values)

    def _cache_sized(self, values: Array) -> list[slice]:
        return chunks(len(values), CACHE_VALUES // (values.shape[1] * self.margins[0].size))

    def columns(self, inputs: Inputs) -> Array:
        (values,), (x, t) = inputs, self.margins
        integrals = np.empty((len(values), x.size, t.size))
        for rows in self._cache_sized(values):
            bsplines = x.bsplines(values[rows]).reshape(-1, values.shape[1])
            np.matmul(bsplines, self.weighted_t, out=integrals[rows].reshape(-1, t.size))
        return (x.rotation[:, 1:].T.copy() @ integrals).reshape(len(values), -1)

    def means(self, inputs: Inputs) -> tuple[Array, ...]:
        (values,), x = inputs, self.margins[0]
        parts = chunks(len(values), 200_000 // values.shape[1])
        total = sum(in_parallel(lambda rows: x.bspline_sums(values[rows]), parts, "Centring"))
        return (np.transpose(total) @ x.rotation[:, 1:] / len(values),)

    def centred_at(self, means: Iterator[Array]) -> Self:
        mean_x = next(means)
        return replace(self, mean_x=mean_x, centre=(mean_x.T @ self.weighted_t).ravel())

    def centred(self, inputs: Inputs) -> Self:
        is_known = self.mean_x.shape[-1] == self.margins[0].size - 1
        return self.centred_at(iter([self.mean_x] if is_known else self.means(inputs)))

    def function(self, cells: Array, orders: list[int]) -> Array:
        basis = super().function(cells, orders)
        if orders[0]:
            return basis
        grid, t, order = self.reader.grid, cells[:, 1], orders[1]
        mean = make_interp_spline(grid, self.mean_x, k=min(3, grid.size - 1))
        for j in range(order + 1):  # the product rule
            factors = [mean(np.clip(t, grid[0], grid[-1]), nu=j), self.margins[1](t, order - j)]
            basis -= comb(order, j) * row_products(factors)
        return basis

    def observed(self, inputs: Inputs) -> dict[str, Array]:
        return {"x": inputs[0], "t": np.broadcast_to(self.reader.grid, inputs[0].shape)}

    def curved(self) -> Array:
        if self.margins[0].kind.order < 2:
            return super().curved()
        return np.arange(self.prior.size) >= self.margins[1].size
