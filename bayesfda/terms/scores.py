"""Regression on a curve's principal component scores: fpc."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesfda.arrays import Array, Rows, mesh
from bayesfda.bases import LENIENT, Basis, BasisKind
from bayesfda.blocks import Block, DenseBlock, DiagonalPrior
from bayesfda.components.expansion import Expansion
from bayesfda.components.pace import MAX_RANK, fit_pace, pace_basis
from bayesfda.components.pilot import check_identified
from bayesfda.data.curves import Curves
from bayesfda.data.frame import Frame, Variable
from bayesfda.messages import check_choice, check_whole
from bayesfda.terms.base import (
    Effect,
    Inputs,
    Term,
    chosen_levels,
    chosen_points,
    refuse_derivative,
)

REACH = 3.0  # a smooth spans this many sds of its score on each side, and then goes straight on
MAX_LEAKS = 30
TIED_ANGLE = np.pi**2 / 48  # the variance of an angle that is uniform within 45 degrees


@dataclass(frozen=True, eq=False)
class ScoreTerm(Term):
    """The scores are expected values given each curve's readings, under the classical fit."""

    curve: Variable
    expansion: Expansion
    count: int
    centre: Array

    @staticmethod
    def learn(
        label: str,
        frame: Frame,
        curve: Variable,
        *,
        n_components: int | None = None,
        smooth: bool = False,
        k: int | None = None,
    ) -> "ScoreTerm":
        check_choice("smooth", smooth, (False, True))
        if k is not None and not smooth:
            raise ValueError("k sets the size of each score's spline, so it needs smooth=True.")
        curves = frame.curves(curve)
        check_identified(curves, str(curve))
        most = min(MAX_RANK, len(curves) - 2, curves.grid.size)
        least = check_whole("n_components", 1 if n_components is None else n_components, 1, most)
        fit = fit_pace(curves, pace_basis(curves, least=least), least, draws=1)
        shared = label, curve, fit, n_components or fit.main_components, np.zeros(1)
        term: ScoreTerm = LinearScores(*shared, n_components is None)
        if smooth:
            sizes = (10 if k is None else k,)
            basis = Basis.build("score", -REACH, REACH, BasisKind(power=LENIENT), sizes)
            term = SmoothScores(*shared, basis, *_leaks(term.variances, basis, len(curves)))
        some = curves[:: 1 + len(curves) // 10_000]
        return replace(term, centre=term.columns(term.scores(some)).mean(axis=0))

    @property
    def variables(self) -> tuple[Variable, ...]:
        return (self.curve,)

    @property
    def variances(self) -> Array:
        return self.expansion.variances[0, : self.count]

    def scores(self, curves: Curves) -> Array:
        fit, scores = self.expansion, np.empty((len(curves), self.count))
        for batch in fit.batches(fit.within_domain(curves, repr(str(self.curve)))):
            scores[batch.rows] = fit.scores(batch).mean[:, 0, :, : self.count]
        return scores

    def read(self, frame: Frame) -> Inputs:
        return (self.scores(frame.curves(self.curve)),)

    def columns(self, scores: Array) -> Array:
        return scores

    @property
    @abstractmethod
    def prior(self) -> DiagonalPrior: ...

    def blocks(self, inputs: Inputs) -> list[Block]:
        return [
            DenseBlock(
                self.label, self.prior, lambda rows: self.columns(inputs[0][rows]) - self.centre
            )
        ]

    def notes(self) -> list[str]:
        share = self.variances.sum() / self.expansion.variances.sum()
        return [f"{self.label}: {self.count} components, with {share:.1%} of the variance."]


@dataclass(frozen=True, eq=False)
class LinearScores(ScoreTerm):
    """The sum of b_j score_j, which is the integral of beta(t) (X(t) - mean(t)) for
    beta = sum of b_j phi_j. The b_j have a flat prior, or, if `shrunk`, are N(0, tau**2)."""

    shrunk: bool

    @property
    def axes(self) -> tuple[str, ...]:
        return ("t",)

    @property
    def prior(self) -> DiagonalPrior:
        if self.shrunk:
            return DiagonalPrior(np.ones((1, self.count)), ("",))
        return DiagonalPrior.flat(self.count)

    def effect(self, at: Mapping[str, Any], deriv: Mapping[str, int]) -> Effect:
        basis = self.expansion.basis
        t = chosen_points("t", basis.low, basis.high, at, 201)
        values = basis(t, deriv.get("t", 0)) @ self.expansion.functions[0, : self.count].T
        return Effect({"t": t}, [DenseBlock(self.label, self.prior, lambda rows: values[rows])])


def _leaks(variances: Array, basis: Basis, curves: int) -> tuple[Array, Array]:
    """The largest leaks: their (j, k, basis function), and their prior variances over tau**2."""
    own, other = variances[:, None], variances
    product = own * other
    angles = product / np.maximum(curves * (own - other) ** 2, product / TIED_ANGLE)
    np.fill_diagonal(angles, 0)
    sizes = (angles * other)[:, :, None] / np.where(basis.roughness > 0, basis.roughness, np.inf)
    largest = np.argsort(-sizes, axis=None)[: min(MAX_LEAKS, np.count_nonzero(sizes))]
    return np.array(np.unravel_index(largest, sizes.shape)), sizes.ravel()[largest]


@dataclass(frozen=True, eq=False)
class SmoothScores(ScoreTerm):
    """The sum of f_j(score_j / its sd): the functional additive model.

    The f_j share one tau for their slopes and one for their bends, times the sd of the score.

    Estimated eigenfunctions are turned from the true ones by small angles a_jk, of variance
    nu_j nu_k / (n (nu_j - nu_k)**2). So score k leaks into f_j, which adds a_jk score_k f_j'. Those
    products have columns too, with the prior that the bends' implies. `effect` leaves them out.
    """

    basis: Basis
    leaks: Array
    leak_variances: Array

    is_additive = True

    @property
    def axes(self) -> tuple[str, ...]:
        return ("component", "score")

    @property
    def prior(self) -> DiagonalPrior:
        roughness = self.basis.roughness[1:]
        penalties = np.kron(1 / self.variances, np.array([roughness == 0, roughness]))
        leaks = np.outer([0, 1], 1 / self.leak_variances)
        return DiagonalPrior(np.hstack([penalties, leaks]), ("slope", "bend"))

    def columns(self, scores: Array) -> Array:
        standard = scores / np.sqrt(self.variances)
        values = self.basis(standard.ravel())[:, 1:].reshape(len(scores), -1)
        slopes = self.basis(standard.ravel(), 1).reshape(*scores.shape, -1)
        j, k, function = self.leaks
        return np.hstack([values, standard[:, k] * slopes[:, j, function]])

    def effect(self, at: Mapping[str, Any], deriv: Mapping[str, int]) -> Effect:
        refuse_derivative("component", deriv)
        names, order = tuple(str(j + 1) for j in range(self.count)), deriv.get("score", 0)
        codes = chosen_levels("component", names, at)
        z = chosen_points("score", -REACH, REACH, at, 61)
        cells = mesh([codes, z])

        def compute(rows: Rows) -> Array:
            own = np.repeat(cells[rows, :1] == np.arange(self.count), self.basis.size - 1, axis=1)
            values = np.tile(self.basis(cells[rows, 1], order)[:, 1:], self.count)
            values -= 0 if order else self.centre[: values.shape[1]]
            return np.pad(own * values, ((0, 0), (0, self.leak_variances.size)))

        axes = {"component": np.array(names)[codes], "score": z}
        return Effect(axes, [DenseBlock(self.label, self.prior, compute)])

    def curved(self) -> Array:
        return self.prior.penalties[1] > 0
