"""Draws in an engine's own layout, and their translation into a Fit."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayesfda.arrays import Array
from bayesfda.blocks import Block, GroupBlock
from bayesfda.engines.mode import Mode, likelihood_ratio
from bayesfda.engines.problem import WIDE_SD, Problem
from bayesfda.fit import BlockFit, Fit
from bayesfda.messages import listed

EDF_DRAWS = 100


@dataclass(frozen=True, eq=False)
class Sample:
    """One row a draw, chain after chain."""

    mode: Mode
    hyperparameters: Array
    unknowns: Array
    chains: int
    statistics: dict[str, Array] = field(default_factory=dict)
    diagnostics: dict[str, Any] = field(default_factory=dict)

    @property
    def psi(self) -> Array:
        problem = self.mode.problem
        if problem.collapsed:
            return self.hyperparameters[:, -1:].T
        return (problem.family.psi_mean + self.unknowns[:, problem.psi]).T

    def to_fit(
        self,
        method: str,
        seed: int,
        edf: Array | None = None,
        ratios: dict[Any, Array] | None = None,
    ) -> Fit:
        """Each scale's `edf` and each GroupBlock's `ratios` are by default the mode's."""
        problem, log_lam = self.mode.problem, self.mode.log_lams(self.hyperparameters)
        log_sigma = self.psi.T if problem.collapsed else 0.0
        taus = np.exp(log_sigma - log_lam / 2).T
        if edf is None:
            some = np.unique(log_lam[:: -(-len(log_lam) // EDF_DRAWS)], axis=0)
            edf = np.asarray(
                np.nanmean([self.mode.system.integrate(row).edf for row in some], axis=0)
            )
        scalars = {
            **problem.intercepts(self.unknowns),
            **{name: self.unknowns[:, i].copy() for name, i in problem.named_coefficients.items()},
            **problem.family.parameters(self.psi),
            **{problem.scale_names[k]: taus[k] for k in problem.free},
        }
        return Fit(
            method=method,
            chains=self.chains,
            intercept=problem.start + self.unknowns[:, : problem.psi.start : problem.kept.size].T,
            aliases=problem.aliases[0],
            blocks=tuple(
                self._block_fit(block, taus, edf, (ratios or {}).get(block))
                for block in problem.design.blocks
            ),
            psi=self.psi,
            scalars=scalars,
            statistics=self.statistics,
            diagnostics=self.diagnostics,
            notes=_notes(problem),
            seed=seed,
        )

    def _block_fit(self, block: Block, taus: Array, edf: Array, ratios: Array | None) -> BlockFit:
        problem = self.mode.problem
        count = problem.family.predictors
        coefficients = np.zeros((block.prior.size, count, len(self.unknowns)))
        if block in problem.design.spans:
            for j in range(count):
                own, places = problem.places(problem.design.spans[block], j)
                coefficients[own, j] = self.unknowns[:, places].T
        for groups in problem.groups:
            if groups.block is block:
                coefficients[:, groups.predictor] = self.unknowns[:, problem.size :][
                    :, groups.span
                ].T
        rows = np.flatnonzero([s.block is block for s in problem.scales]).reshape(count, -1)
        flattened = (-1, count * len(self.unknowns))
        scales = taus[rows.T].reshape(flattened)
        flat = problem.flat_count(block)
        aliases = problem.aliases[problem.design.spans.get(block, slice(0))]
        if ratios is None:
            tested = rows if isinstance(block, GroupBlock) else rows[:0]
            ratios = np.array([likelihood_ratio(self.mode, own) for own in tested])
        values = coefficients.reshape(flattened)
        return BlockFit(block.term, values, scales, flat, edf[rows], aliases, ratios)


def _notes(problem: Problem) -> tuple[str, ...]:
    notes = []
    for block, span in problem.design.spans.items():
        dropped = np.setdiff1d(np.arange(block.prior.size), problem.places(span, 0)[0])
        if dropped.size:
            names = [block.coefficient_names[i] for i in dropped if block.coefficient_names]
            what = listed(names) or f"{dropped.size} unpenalised direction(s)"
            notes.append(
                f"{block.name}: dropped {what}, aliased with the intercept or other terms."
            )
    if problem.separated:
        notes.append(
            "The outcomes are separated, so a flat prior gives no posterior: unpenalised effects "
            f"have a normal prior with an sd of {WIDE_SD:g} for each sd of their column."
        )
    return tuple(notes)
