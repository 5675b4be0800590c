"""A response along an axis, as an ordinary Gaussian problem: its residuals are whitened."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesfda.arrays import Array
from bayesfda.engines.density import CollapsedDensity
from bayesfda.engines.design import Design
from bayesfda.engines.mode import Mode
from bayesfda.engines.problem import Problem
from bayesfda.engines.quadratic import exact_quadratic
from bayesfda.engines.system import System
from bayesfda.families import Response
from bayesfda.families.base import Dispersion
from bayesfda.families.gaussian import Gaussian
from bayesfda.responses.axis import Axis, Indicators, ResponseAxis
from bayesfda.responses.block import VaryingBlock
from bayesfda.responses.covariance import CurveCovariance
from bayesfda.responses.sums import Readings, Sums
from bayesfda.runtime import for_each

COVARIANCE_DRAWS = (4, 48)  # the fewest and most that the coefficients' draws are spread over
TAU_LOG_SD = 1.0
DRAW_BUDGET = 1e10  # multiplications


@dataclass(frozen=True, eq=False)
class UnitGaussian(Gaussian):
    """Residuals whose sd is known to be 1: its prior is narrower than the data could make it."""

    readings: int = 1

    @property
    def dispersions(self) -> tuple[Dispersion, ...]:
        return (Dispersion("whitened sd", 1.0, 0.1 / np.sqrt(self.readings + 1000)),)

    def start(self, response: Response) -> float:
        return 0.0

    def parameters(self, psi: Any, exp: Any = np.exp) -> dict[str, Any]:
        return {}


@dataclass(eq=False)
class VaryingProblem(Problem):
    """The intercept is a block like any other, and the design's column 0 is held at zero."""

    sums: Sums = field(kw_only=True)
    covariance: CurveCovariance = field(kw_only=True)
    codes: Array | None = field(kw_only=True)
    axis: Axis = field(kw_only=True)
    mean_weight: float = field(kw_only=True)
    can_separate: bool = field(kw_only=True)

    collapsed = True

    @classmethod
    def of(
        cls, blocks: Sequence[VaryingBlock], readings: Readings, covariance: CurveCovariance,
        codes: Array | None, can_separate: bool,
    ) -> "VaryingProblem":  # fmt: skip
        return cls(
            Design(list(blocks), readings.y.size, None),
            UnitGaussian("identity", readings=readings.y.size),
            Response(*np.ones((4, 1))),  # never read
            sums=readings.sums(blocks, covariance.basis, codes is not None),
            covariance=covariance,
            codes=codes,
            axis=readings.axis,
            mean_weight=readings.mean_weight,
            can_separate=can_separate,
        )

    @property
    def plain_gram(self) -> Array:
        """Precise readings, such as large counts, must not narrow the prior."""
        gram = self.sums.square[:-1, :-1] / max(self.mean_weight, 1)
        return _with_idle_column(gram, self.design.rows)

    @cached_property
    def cross_products(self) -> tuple[Array, Array]:
        gram = _with_idle_column(self.covariance.form(self.sums, self.codes)[0], 1e12)
        if self.can_separate:  # a flat prior might give no posterior
            gram[self.kept, self.kept] += self.wide_precision / min(self.mean_weight, 1)
        return gram, np.zeros((0, len(gram)))

    @cached_property
    def hyperprior(self) -> Array:
        """An effect is seldom exactly straight in t. A prior with much mass on that would hold
        weak effects to a line, and their bands would not cover."""
        rows = super().hyperprior
        if self.axis.name == "t":
            rows[: self.free.size, 1] = TAU_LOG_SD**-2
        return rows

    def given(self, covariance: CurveCovariance) -> "VaryingProblem":
        other = copy(self)
        other.covariance = covariance
        vars(other).pop("cross_products", None)
        return other

    def as_rows(self) -> "VaryingProblem":
        """With a few rows that have the same cross-products, for PyMC."""
        kept, other = np.append(self.kept, -1), copy(self)
        gram = self.cross_products[0][np.ix_(kept, kept)]
        sizes = np.sqrt(np.diag(gram)) + 1e-150
        variances, vectors = np.linalg.eigh(gram / np.outer(sizes, sizes))
        rows = (vectors * np.sqrt(np.maximum(variances, 0))).T * sizes
        # The last direction would hold all the residuals, and pull on their known sd.
        scaled = rows[:, :-1] / sizes[:-1]
        y = scaled @ np.linalg.lstsq(scaled, rows[:, -1], rcond=1e-7)[0]
        other.response = Response(y, np.ones(y.size), np.ones(y.size), np.zeros(y.size))
        vars(other)["columns"] = rows[:, :-1]
        return other

    def intercepts(self, theta: Any) -> dict[str, Any]:
        """One for each of several responses. A curve's is a function, and has no row."""
        if not isinstance(self.axis, ResponseAxis):
            return {}
        weights = {name: np.zeros(self.design.width) for name in self.axis.responses}
        for block, span in self.design.spans.items():
            assert isinstance(block, VaryingBlock) and isinstance(block.functions, Indicators)
            is_intercept = block.term == self.design.blocks[0].term
            weights[block.functions.name][span] = 1 if is_intercept else -block.shift
        return {
            self.name_of("Intercept", name): level + theta @ weights[name][self.kept]
            for name, level in zip(weights, self.axis.levels, strict=True)
        }

    def draws_at(self, log_lam: Array, noise: Array) -> Array:
        """theta for each row of `log_lam` and of standard normal `noise`."""
        values = noise.copy()
        System(self, exact_quadratic(self)).place(log_lam, values)
        return values

    def coefficients(self, theta: Array) -> Array:
        """Those of all the blocks, from theta along the last axis."""
        result = np.zeros((*theta.shape[:-1], self.design.width))
        result[..., self.kept] = theta
        return result[..., 1:]


def _with_idle_column(gram: Array, size: float) -> Array:
    result = np.pad(gram, (1, 0))
    result[0, 0] = size
    return result


def redrawn(mode: Mode, hyperparameters: Array, seed: int, rng: np.random.Generator) -> Array:
    """The coefficients given each row of hyperparameters and, in turn, draws of the covariance."""
    problem, log_lam = mode.problem, mode.log_lams(hyperparameters)
    assert isinstance(problem, VaryingProblem)
    cost = sum(
        p.cross.size * sum(p.cross.shape[2:]) + 50 * p.gram.size * p.gram.shape[1]
        for p in problem.sums.parts
    )
    count = min(int(np.clip(DRAW_BUDGET / cost, *COVARIANCE_DRAWS)), len(log_lam))
    roots = problem.covariance.drawn_roots(count, seed)
    values = rng.standard_normal((len(log_lam), problem.size))
    # In a wide model, several draws share one smoothness and so one factorisation.
    shared_by = int(np.clip(problem.size**3 // 500_000, 1, max(len(log_lam) // 250, 1)))

    def draw(index: int) -> None:
        own, *shared = (root[index] @ root[index].T for root in roots)
        given = problem.given(
            replace(problem.covariance, own=own, shared=shared[0] if shared else None)
        )
        noise = values[index::count]
        own_lam = np.repeat(log_lam[index :: count * shared_by], shared_by, axis=0)[: len(noise)]
        values[index::count] = given.draws_at(own_lam, noise)

    for_each(draw, range(count), "Coefficients")
    return values


class VaryingDensity(CollapsedDensity):
    """The smoothness is sampled at the estimated covariance, the coefficients at draws of it."""

    tune, target_accept = 100, 0.7  # these taus are near enough to normal for long steps

    def __init__(self, mode: Mode, seed: int) -> None:
        super().__init__(mode)
        self.seed = seed

    def unknowns(self, points: Array, rng: np.random.Generator) -> Array | None:
        if self.has_series and super().unknowns(points[::10], rng) is None:
            return None
        return redrawn(self.mode, self.warp(points), self.seed, rng)
