"""Fitting a response along an axis: the mean and the residuals' covariance, in turn."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bayesfda.arrays import Array
from bayesfda.data.frame import Frame
from bayesfda.engines.density import Density
from bayesfda.engines.mode import Mode, find_mode
from bayesfda.engines.varying import VaryingDensity, VaryingProblem
from bayesfda.fit import Fit
from bayesfda.responses.axis import Indicators
from bayesfda.responses.block import VaryingBlock
from bayesfda.responses.covariance import CurveCovariance, Residuals
from bayesfda.responses.outcome import VaryingOutcome
from bayesfda.responses.sites import Sites
from bayesfda.terms.base import Term
from bayesfda.terms.varying import RandomCurves
from bayesfda.training.search import Trainer

PROBES = 12  # draws that stand for the coefficients' uncertainty in the covariance
SETTLED = 0.02
MAX_ROUNDS = 40
MAX_SEARCHES = 3
EM_STEPS = 20  # in a round


class VaryingTrainer(Trainer):
    """It holds the covariance and, unless the family is Gaussian, the sites, as they stand."""

    outcome: VaryingOutcome
    most_coefficients = 400

    def __init__(self, terms: Sequence[Term], outcome: VaryingOutcome, frame: Frame) -> None:
        self.outcome, self.frame, self.family = outcome, frame, outcome.family
        self.inputs = [term.read(frame) for term in terms]
        self.readings, self.response = outcome.readings(frame)
        pairs = zip(terms, self.inputs, strict=True)
        self.codes = next((own[0] for term, own in pairs if isinstance(term, RandomCurves)), None)
        self.sites, self.typical = None, float(np.median(self.readings.curves.counts))
        if not self.family.conjugate:
            self.sites = Sites.first(self.family, self.response, self.family.psi_mean)
            self.readings = self.sites.readings(self.readings)
            # Readings that say little, such as binary ones, support fewer residual functions.
            worth = float(np.log2(1 + self.sites.weights.mean())) / 2
            self.typical = min(self.typical, worth * self.typical + 16)
        basis = outcome.axis.residual_functions(min(13, self.typical), self.typical)
        self.covariance = CurveCovariance.first(
            basis, self.codes is not None, 1.0 if self.sites else 0.1, 0.5
        )

    def _varying_blocks(self, terms: Sequence[Term]) -> list[VaryingBlock]:
        return [block for block in self.blocks(terms) if isinstance(block, VaryingBlock)]

    def mode(
        self, terms: Sequence[Term], near: Mode | None = None, dense_groups: Any = None
    ) -> Mode:
        given = self.readings, self.covariance, self.codes, self.family.can_separate
        return find_mode(VaryingProblem.of(self._varying_blocks(terms), *given), near=near)

    def search(self, terms: tuple[Term, ...]) -> tuple[tuple[Term, ...], Mode]:
        mode = self._settled(terms, self.mode(terms))
        for _ in range(MAX_SEARCHES):
            grown, mode = self._grow(terms, mode)
            if grown is terms:
                break
            terms = grown
            least = max(block.functions.size for block in self._varying_blocks(terms))
            basis = self.outcome.axis.residual_functions(min(least, self.typical), self.typical)
            if basis.size > self.covariance.basis.size:
                self.covariance = self.covariance.on(basis)
                mode = self.mode(terms, mode)
            mode = self._settled(terms, mode)
        self.covariance = replace(self.covariance, spare=self._spare(mode))
        _problem(mode).covariance = self.covariance
        return terms, mode

    def _relearned(self, mode: Mode) -> CurveCovariance:
        """The covariance of the residuals from a fit that ignores its correlations.

        A fit that used them would feed on its own error: where the mean misses rough features,
        they would shift its smooth part, and that shift would pass for more correlation.
        """
        problem, last = _problem(mode), self.covariance
        is_curve = self.outcome.axis.name == "t"
        noise = np.random.default_rng(0).standard_normal((1 + PROBES, problem.size))
        noise[0] = 0
        plain = problem.given(last.uncorrelated()) if is_curve else problem
        draws = problem.coefficients(plain.draws_at(np.tile(mode.log_lam, (len(noise), 1)), noise))
        sums = problem.sums.of_residuals(draws[0], draws[1:])
        readings = problem.design.rows if is_curve and self.sites is None else None
        return last.learned(sums, self.codes, readings, EM_STEPS)

    def _settled(self, terms: tuple[Term, ...], mode: Mode) -> Mode:
        for _ in range(MAX_ROUNDS):
            problem, last = _problem(mode), self.covariance
            self.covariance = self._relearned(mode)
            change = self.covariance.change_from(last)
            if self.sites is None:
                mode = find_mode(problem.given(self.covariance), near=mode)
            else:
                theta = problem.coefficients(mode.system.mean(mode.log_lam))
                given = self._varying_blocks(terms), theta, self.covariance, self.codes
                self.sites = self.sites.updated(self.readings, *given, learn_psi=True)
                self.readings = self.sites.readings(self.readings)
                mode = self.mode(terms, mode)
                change = max(change, self.sites.change, _moved(theta, mode))
            if change < SETTLED:
                return mode
        return replace(mode, converged=False)

    def _spare(self, mode: Mode) -> tuple[float, float]:
        """The curves, and the groups, less those that the mean's smoothest part uses up."""
        problem, edf = _problem(mode), mode.system.integrate(mode.log_lam).edf
        used = 0.0
        for block in problem.design.blocks:
            assert isinstance(block, VaryingBlock)
            own = [scale.block is block for scale in problem.scales]
            total = problem.flat_count(block) + edf[own].sum()
            many = isinstance(block.functions, Indicators)
            used += total / self.covariance.basis.size if many else min(block.width, total / 2)
        groups = 1 if self.codes is None else self.codes.max() + 1
        rows = len(self.frame) - (used if self.codes is None else groups)
        return max(rows, len(self.frame) / 4, 3), max(groups - used, groups / 2, 3)

    def density(self, mode: Mode, seed: int) -> Density:
        return VaryingDensity(mode, seed)

    def finished(self, fit: Fit, mode: Mode) -> Fit:
        """With the residuals, and the scalars that describe them."""
        problem, covariance, rng = _problem(mode), self.covariance, np.random.default_rng(fit.seed)
        axis, groups = self.outcome.axis, covariance.form(problem.sums, self.codes)[1]
        spare = max(
            problem.design.rows - len(self.frame) * min(covariance.basis.size, self.typical) / 2, 4
        )
        noise = np.sqrt(covariance.noise * spare / rng.chisquare(spare, fit.count))
        psi = np.log(axis.units[:1, None] * noise)
        scalars: dict[str, Array] = {}
        if self.sites is not None:
            spread = rng.standard_normal((self.sites.psi.size, fit.count))
            psi = self.sites.psi[:, None] + spread / np.sqrt(self.sites.psi_precision)[:, None]
        if isinstance(covariance.basis, Indicators):
            drawn = covariance.drawn_roots(fit.count, fit.seed)
            for stem, roots in zip(("", "group "), drawn, strict=False):
                scalars |= _sds_and_correlations(stem, roots * axis.units[:, None], self.outcome)
        else:
            scalars = self.family.parameters(psi)
        residuals = Residuals(covariance, noise, *(groups or ()))
        diagnostics = fit.diagnostics if mode.converged else {**fit.diagnostics, "settled": False}
        return replace(
            fit,
            psi=psi,
            scalars=fit.scalars | scalars,
            residuals=residuals,
            diagnostics=diagnostics,
        )


def _problem(mode: Mode) -> VaryingProblem:
    assert isinstance(mode.problem, VaryingProblem)
    return mode.problem


def _moved(theta: Array, mode: Mode) -> float:
    """How far the mode's predictor lies from theta's, as a root mean square in the axis's units."""
    problem = _problem(mode)
    step = problem.coefficients(mode.system.mean(mode.log_lam)) - theta
    squares = step @ problem.sums.square[:-1, :-1] @ step
    return float(np.sqrt(max(squares, 0) / (problem.design.rows * problem.mean_weight)))


def _sds_and_correlations(stem: str, roots: Array, outcome: VaryingOutcome) -> dict[str, Array]:
    names = [str(variable).replace("/", "_") for variable in outcome.variables]
    covariances = (roots @ roots.mT).transpose(1, 2, 0)
    sds = np.sqrt(np.einsum("iis->is", covariances))
    found = {f"{stem}sigma[{name}]": sd for name, sd in zip(names, sds, strict=True)}
    for i, j in zip(*np.triu_indices(len(names), 1), strict=True):
        found[f"{stem}correlation[{names[i]}, {names[j]}]"] = covariances[i, j] / (sds[i] * sds[j])
    return found
