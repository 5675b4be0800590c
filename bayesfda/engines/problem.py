"""A design, a family and a response, with every unknown given its place in one vector."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from bayesfda.arrays import Array
from bayesfda.blocks import Block, GroupBlock
from bayesfda.engines.design import Design, check_width, independent_columns, unit_penalties
from bayesfda.families import Family, Response
from bayesfda.families.base import TAU_LOG_SD
from bayesfda.likelihood import Curvature, Likelihood
from bayesfda.messages import listed

WIDE_SD = 2.5  # of a standardised unpenalised effect, where a flat prior will not do
MAX_BUCKETS = 256


class Scale(NamedTuple):
    """One tau. `block` is None for the family's own."""

    block: Block | None
    predictor: int
    name: str
    median: float


class Groups(NamedTuple):
    """A sparse block in one predictor, with its tau's row and its place among the u."""

    block: GroupBlock
    predictor: int
    scale: int
    span: slice


class Hook(NamedTuple):
    """A compiled likelihood that stands in for the family's kernel."""

    addresses: tuple[int, int] = (0, 0)
    finish: Callable[[Array], None] = lambda draws: None  # from its coordinates, in place
    owner: Any = None  # of the memory that it reads


@dataclass(eq=False)
class Problem:
    """The unknowns are theta (each predictor's dense coefficients, then psi), followed by u.

    Aliased columns have no place in theta. The intercept and psi are measured from a rough start.
    """

    design: Design
    family: Family
    response: Response
    scales: list[Scale] = field(init=False, default_factory=list)
    groups: list[Groups] = field(init=False, default_factory=list)
    penalties: Array = field(init=False)  # (scales, theta)
    fixed: Array = field(init=False)  # the part of the prior precision that no tau scales
    separated: bool = field(init=False, default=False)

    longest_step: ClassVar[float] = 2.0  # in psi, on the way to the mode

    def __post_init__(self) -> None:
        centre = self.family.centre
        self.start = self.family.start(self.response) if centre is None else centre
        gram = self.plain_gram
        self.moments = gram / gram[0, 0]
        self.variances = np.maximum(np.diag(self.moments) - self.moments[0] ** 2, 0)
        self._drop_aliased()
        check_width(self.size)
        self._lay_out_priors()
        if self.is_proper:  # a collapsed precision is relative to sigma's
            median = self.family.dispersions[0].median if self.collapsed else 1.0
            self.fixed += median**2 * self.wide_precision

    @property
    def is_proper(self) -> bool:
        """Whether the unpenalised coefficients have the wide prior from the start."""
        return self.family.centre is not None

    @cached_property
    def collapsed(self) -> bool:
        """Whether the coefficients can be integrated out exactly."""
        if not self.family.conjugate or len(self.design.grouped) > 1:
            return False
        weights = self.response.weights
        sizes = [np.unique(b.sums(b.value * weights)).size for b in self.design.grouped]
        return max(sizes, default=0) <= MAX_BUCKETS

    @property
    def plain_gram(self) -> Array:
        """The columns' cross-products, by which they are scaled and found to be aliased."""
        if self.collapsed:
            return self.cross_products[0][:-1, :-1]
        return self._all_columns.T @ self._all_columns

    def as_rows(self) -> "Problem":
        """The problem with `columns` and a `response` that have a row for each observation."""
        return self

    @property
    def offset(self) -> Array:
        return self.response.offset + self.start

    @cached_property
    def cross_products(self) -> tuple[Array, Array]:
        return self.design.cross_products(self.response.y - self.offset, self.response.weights)

    @cached_property
    def _all_columns(self) -> Array:
        return self.design.matrix()

    @cached_property
    def columns(self) -> Array:
        everything = self.kept.size == self.design.width
        return self._all_columns if everything else self._all_columns[:, self.kept]

    @cached_property
    def likelihood(self) -> Likelihood:
        return Likelihood(self.family, self.response)

    def likelihood_near(self, values: Array) -> Likelihood:
        """The likelihood of the predictors, where all the unknowns are about `values`."""
        return self.likelihood

    def log_likelihood(self, values: Array, near: Likelihood) -> float:
        return float(near(*self.predictors(values)).logp.sum())

    def add_spread(
        self, values: Array, near: Likelihood, curvature: Curvature, gradient: Array, hessian: Array
    ) -> None:
        """Add to theta's derivatives whatever does not pass through the predictors or psi."""

    def hook(self, values: Array, precision: Callable[[], Array]) -> Hook:
        """Given the unknowns' mode, and a way to theta's precision there."""
        return Hook()

    def with_response(self, response: Response) -> "Problem":
        """The same model and priors for another response."""
        other = copy(self)
        other.response = response
        for stale in ("cross_products", "likelihood"):
            vars(other).pop(stale, None)
        return other

    def _drop_aliased(self) -> None:
        flat, excluded = np.ones((2, self.design.width), dtype=bool)
        excluded[0] = False
        for block, span in self.design.spans.items():
            flat[span] = ~block.prior.penalties.any(axis=0) & (block.prior.fixed == 0)
            excluded[span] = block.prior.excluded
        self._excluded = excluded
        self.unpenalised = independent_columns(self.moments, np.flatnonzero(flat & ~excluded))
        self.kept = np.union1d(np.flatnonzero(~flat), self.unpenalised)
        if self.unpenalised.size >= self.design.rows:
            names = [block.name for block, span in self.design.spans.items() if flat[span].any()]
            raise ValueError(
                f"{self.design.rows} rows are too few for the unpenalised coefficients of "
                f"{listed(['the intercept', *names])}. Remove terms, or use re() for a factor."
            )

    @cached_property
    def aliases(self) -> Array:
        """For each aliased column, its difference from the kept ones, in units of its own size."""
        base, moments = self.unpenalised, self.moments
        dropped = np.setdiff1d(np.flatnonzero(~self._excluded), self.kept)
        result = np.eye(len(moments))[:, dropped]
        result[base] = -np.linalg.solve(moments[np.ix_(base, base)], moments[np.ix_(base, dropped)])
        sizes = np.sqrt(np.diag(moments)[dropped])
        return result / np.where(sizes > 1e-12, sizes, 1)

    def _lay_out_priors(self) -> None:
        rows: list[Array] = []

        def add(scale: Scale, where: Array | slice, penalty: Array | float) -> None:
            self.scales.append(scale)
            rows.append(np.zeros(self.size))
            rows[-1][where] = penalty

        unit, self.fixed = self.family.unit, np.zeros(self.size)
        for predictor in range(self.family.predictors):
            for block, span in self.design.spans.items():
                penalties, median = block.prior.penalties, unit
                if isinstance(block, GroupBlock):
                    median = unit / block.typical_value
                else:
                    penalties = unit_penalties(penalties, self.variances[span])
                own, places = self.places(span, predictor)
                self.fixed[places] = np.broadcast_to(block.prior.fixed, block.prior.size)[own]
                for name, penalty in zip(block.prior.scales, penalties, strict=True):
                    add(Scale(block, predictor, name, median), places, penalty[own])
        if not self.collapsed:
            prior = self.family.psi_prior
            self.fixed[self.psi] = prior.fixed
            for name, penalty in zip(prior.scales, prior.penalties, strict=True):
                add(Scale(None, 0, name, 1.0), self.psi, penalty)
        for sparse in self.design.grouped:
            for predictor in range(self.family.predictors):
                span = slice(self.group_count, self.group_count + sparse.prior.size)
                self.groups.append(Groups(sparse, predictor, len(rows), span))
                add(Scale(sparse, predictor, "", unit / sparse.typical_value), slice(0), 0.0)
        self.penalties = np.reshape(rows, (len(rows), self.size))
        self.free = np.flatnonzero([s.block is None or not s.block.prior.df for s in self.scales])

    @property
    def psi(self) -> slice:
        first = self.kept.size * self.family.predictors
        return slice(first, first + (0 if self.collapsed else self.family.psi_mean.size))

    @property
    def size(self) -> int:
        """The length of theta."""
        return self.psi.stop

    @property
    def group_count(self) -> int:
        return self.groups[-1].span.stop if self.groups else 0

    def places(self, span: slice, predictor: int) -> tuple[Array, Array]:
        """Which of the design's columns in `span` are kept, and where they lie in theta."""
        places = np.flatnonzero((self.kept >= span.start) & (self.kept < span.stop))
        return self.kept[places] - span.start, places + predictor * self.kept.size

    def flat_count(self, block: Block) -> int:
        """How many of a block's unpenalised coefficients are kept."""
        span = self.design.spans.get(block, slice(0, 0))
        return int(((self.unpenalised >= span.start) & (self.unpenalised < span.stop)).sum())

    @cached_property
    def hyperprior(self) -> Array:
        """The mean and precision of each free log tau, and then of a collapsed log sigma."""
        rows = []
        for block, _, _, median in (self.scales[k] for k in self.free):
            is_smooth = block is not None and not isinstance(block, GroupBlock)
            rows.append(
                (np.log(median), (self.family.tau_log_sd if is_smooth else TAU_LOG_SD) ** -2)
            )
        if self.collapsed:
            rows += [(np.log(d.median), d.log_sd**-2) for d in self.family.dispersions]
        return np.reshape(rows, (len(rows), 2))

    @property
    def spreads(self) -> Array:
        """The variance of each column, as far as a wide prior on it goes."""
        return self.variances

    @property
    def wide_precision(self) -> Array:
        """A wide proper prior for the coefficients of theta that have a flat one."""
        spread = np.where(self.kept == 0, 1 / 4, self.spreads[self.kept])
        precision = (
            np.isin(self.kept, self.unpenalised) * spread / (WIDE_SD * self.family.unit) ** 2
        )
        return np.append(np.tile(precision, self.family.predictors), np.zeros(self.size)[self.psi])

    def name_of(self, stem: str, *parts: str, predictor: int | None = None) -> str:
        """A scalar's name, such as ``tau[af(X), t]``. netCDF and PyMC allow no slash in it."""
        if predictor is not None and self.family.classes:
            parts = (*parts, self.family.classes[predictor + 1])
        inside = ", ".join(part for part in parts if part)
        return (f"{stem}[{inside}]" if inside else stem).replace("/", "_")

    @cached_property
    def scale_names(self) -> list[str]:
        return [
            self.name_of("tau", s.block.name, s.name, predictor=s.predictor)
            if s.block
            else self.name_of("tau", s.name)
            for s in self.scales
        ]

    @property
    def hyperparameter_names(self) -> list[str]:
        names = [self.scale_names[k] for k in self.free]
        return names + [d.name for d in self.family.dispersions if self.collapsed]

    @cached_property
    def named_coefficients(self) -> dict[str, int]:
        """The place in theta of each coefficient that the summary lists, the intercepts aside."""
        taken = {"chain", "draw", *(d.name for d in self.family.dispersions)}
        named: dict[str, int] = {}
        for block, span in self.design.spans.items():
            for predictor in range(self.family.predictors if block.coefficient_names else 0):
                for own, place in zip(*self.places(span, predictor), strict=True):
                    name = self.name_of(block.coefficient_names[own], predictor=predictor)
                    while name in taken or name in named:
                        name += " effect"
                    named[name] = place
        return named

    def intercepts(self, theta: Any) -> dict[str, Any]:
        """The intercept to which the reported effects add, from theta along the last axis."""
        weights = np.ones(self.design.width)
        for block, span in self.design.spans.items():
            weights[span] = -block.shift
        width = self.kept.size
        return {
            self.name_of("Intercept", predictor=j): self.start
            + theta[..., j * width : (j + 1) * width] @ weights[self.kept]
            for j in range(self.family.predictors)
        }

    def predictors(self, values: Array) -> tuple[Array, Array]:
        """eta, of shape (predictors, rows), and psi, from one vector of all unknowns."""
        dense = values[: self.psi.start].reshape(self.family.predictors, -1)
        eta = dense @ self.columns.T + self.offset
        for groups in self.groups:
            u = values[self.size :][groups.span]
            eta[groups.predictor] += groups.block.value * u[groups.block.group]
        return eta, self.family.psi_mean + (0 if self.collapsed else values[self.psi])
