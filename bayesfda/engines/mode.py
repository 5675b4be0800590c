"""Finding the smoothness that a criterion prefers, and the coefficients that go with it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.linalg import eigvalsh
from scipy.optimize import brentq, minimize

from bayesfda.arrays import Array
from bayesfda.engines.problem import Problem
from bayesfda.engines.quadratic import exact_quadratic, laplace_quadratic
from bayesfda.engines.system import Integral, System

REACH = 16.0  # how far a log tau may stray from its prior mean
SCAN = (-3.0, 3.0, 6.0, 9.0)  # changes in log tau that are tried as other starts
MAX_ROUNDS = 100
WORST = 1e30


@dataclass(frozen=True)
class Criterion:
    """The log posterior of the scales, or "reml" (the same with no prior), or "gcv"."""

    name: str = "posterior"
    gamma: float = 1.0


POSTERIOR = Criterion()


@dataclass(frozen=True, eq=False)
class Mode:
    """The scales at their best, and the system that is expanded about their coefficients."""

    system: System
    log_lam: Array
    log_sigma: float  # zero unless the problem is collapsed
    score: float  # the criterion, signed so that higher is better
    converged: bool = True

    @property
    def problem(self) -> Problem:
        return self.system.problem

    @property
    def hyperparameters(self) -> Array:
        """The free log taus, and then a collapsed log sigma."""
        log_tau = self.log_sigma - self.log_lam[self.problem.free] / 2
        return np.append(log_tau, self.log_sigma) if self.problem.collapsed else log_tau

    @property
    def edf(self) -> float:
        return self.system.total_edf(self.system.integrate(self.log_lam))

    @property
    def evidence(self) -> float:
        """The score, made comparable between bases however their flat columns are scaled."""
        flat = np.ix_(self.problem.unpenalised, self.problem.unpenalised)
        volume = np.linalg.slogdet(self.problem.moments[flat])[1]
        return self.score + 0.5 * self.problem.family.predictors * volume

    def log_lams(self, hyperparameters: Array) -> Array:
        """log lam for all scales, along the last axis."""
        free = self.problem.free
        result = np.tile(self.log_lam, (*hyperparameters.shape[:-1], 1))
        log_sigma = hyperparameters[..., -1:] if self.problem.collapsed else 0
        result[..., free] = 2 * (log_sigma - hyperparameters[..., : free.size])
        return result

    def log_posterior(self, hyperparameters: Array, prior: bool = True) -> tuple[float, Array]:
        """Under the quadratic likelihood, with its gradient."""
        problem = self.problem
        at = self.system.integrate(self.log_lams(hyperparameters))
        log_sigma = hyperparameters[-1] if problem.collapsed else 0.0
        precision, spare = np.exp(-2 * log_sigma), residual_df(problem)
        gradient = (at.d_log_det + precision * at.d_squares)[problem.free]
        if problem.collapsed:
            gradient = np.append(gradient, at.squares * precision - spare - gradient.sum())
        squares = at.squares * precision + self.system.quadratic.constant
        value = -0.5 * (at.log_det + squares) - spare * log_sigma
        mean, weight = problem.hyperprior.T * [[1], [prior]]
        value -= 0.5 * weight @ (hyperparameters - mean) ** 2
        if not np.isfinite(value) or (problem.collapsed and at.squares <= 0):
            return -WORST, np.zeros_like(gradient)
        return value, gradient - weight * (hyperparameters - mean)

    @cached_property
    def covariance(self) -> Array:
        """A rough posterior covariance of the hyperparameters, no wider than their prior."""
        centre = self.hyperparameters
        gradient = self.log_posterior(centre)[1]
        rows = [gradient - self.log_posterior(centre + h)[1] for h in 1e-3 * np.eye(centre.size)]
        hessian = np.reshape(rows, (centre.size, centre.size)) / 1e-3
        eigenvalues, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
        floor = self.problem.hyperprior[:, 1].min(initial=1)
        return (vectors / np.maximum(eigenvalues, floor)) @ vectors.T


def residual_df(problem: Problem) -> int:
    return problem.design.rows - (0 if problem.is_proper else problem.unpenalised.size)


def find_mode(problem: Problem, criterion: Criterion = POSTERIOR, near: Mode | None = None) -> Mode:
    """`near` is the mode of a problem with the same scales, from which to start."""
    medians = np.array([scale.median for scale in problem.scales])
    log_sigma = problem.family.psi_mean[0] if problem.collapsed else 0.0
    log_lam = 2 * (log_sigma - np.log(medians))
    if near is not None:
        log_lam, log_sigma = near.log_lam, near.log_sigma
    same_response = near is not None and near.problem.response is problem.response
    if problem.collapsed:
        start = Mode(System(problem, exact_quadratic(problem)), log_lam, log_sigma, -np.inf)
        is_refit = same_response and near is not None and near.problem.design is problem.design
        return _choose_scales(start, criterion, scan=not is_refit)
    if near is not None and same_response:
        problem.separated = near.problem.separated
    else:
        problem.separated = _is_separated(problem)
    fixed = problem.fixed + problem.separated * problem.wide_precision
    return _iterate(problem, fixed, log_lam, partial(_choose_scales, criterion=criterion))


def _choose_scales(mode: Mode, criterion: Criterion, scan: bool) -> Mode:
    """Optimise the free scales, in turn with those that `df` fixes."""
    problem = mode.problem
    for _ in range(1 if problem.free.size == len(problem.scales) else 4):
        mode = _meet_df(mode)
        mode = _optimise(mode, criterion, _start_at(mode, 0.0)[0])
    if scan and problem.free.size:
        # A fine ripple shows only at a far larger tau, so each block's scales are moved in turn.
        owners = [problem.scales[k][:2] for k in problem.free]
        moves = [
            s * np.array([o == own for o in owners]) for own in dict.fromkeys(owners) for s in SCAN
        ]
        start, level = max((_start_at(mode, move) for move in moves), key=lambda found: found[1])
        if level > _start_at(mode, 0.0)[1] + 0.1:
            mode = max(mode, _optimise(mode, criterion, start), key=lambda m: m.score)
    if criterion.name != "gcv":
        return mode
    starts = (0.0, -3.0, 3.0) if scan and problem.collapsed else (0.0,)
    return max((_minimise_gcv(mode, criterion.gamma, s) for s in starts), key=lambda m: m.score)


def _start_at(mode: Mode, move: Array | float) -> tuple[Array, float]:
    """Hyperparameters with the taus moved and sigma at its best, and their log posterior."""
    problem, start = mode.problem, mode.hyperparameters
    start[: problem.free.size] += move
    if problem.collapsed:
        squares = mode.system.integrate(mode.log_lams(start)).squares
        if squares > 0:
            start += 0.5 * np.log(squares / residual_df(problem)) - start[-1]
    return start, mode.log_posterior(start)[0]


def likelihood_ratio(mode: Mode, scales: Array) -> float:
    """Twice the restricted log likelihood that is lost when these scales' taus are zero."""
    reml, start = Criterion("reml"), mode.hyperparameters
    held = np.flatnonzero(np.isin(mode.problem.free, scales))
    full = _optimise(mode, reml, start).score
    start[held] = mode.problem.hyperprior[held, 0] - REACH
    return max(2 * (full - _optimise(mode, reml, start, held).score), 0.0)


def _optimise(mode: Mode, criterion: Criterion, start: Array, held: Array | None = None) -> Mode:
    problem = mode.problem
    # sigma is far better known than the taus: even out their scales for the optimiser.
    units = np.where(np.arange(start.size) < problem.free.size, 1, problem.design.rows**-0.5)
    bounds = (problem.hyperprior[:, :1] + [-REACH, REACH]) / units[:, None]
    if held is not None:
        bounds[held] = (start / units)[held, None]

    def loss(x: Array) -> tuple[float, Array]:
        value, gradient = mode.log_posterior(x * units, prior=criterion.name == "posterior")
        return -value, -gradient * units

    best = start
    if start.size:
        tolerance = {"ftol": 1e-13, "gtol": 1e-2 if criterion.name == "posterior" else 1e-4}
        result = minimize(
            loss, start / units, jac=True, method="L-BFGS-B", bounds=bounds, options=tolerance
        )
        best = result.x * units
    log_sigma = best[-1] if problem.collapsed else 0.0
    return Mode(mode.system, mode.log_lams(best), log_sigma, -loss(best / units)[0])


def _residual_squares(at: Integral) -> float:
    return max(at.squares - float(at.d_squares.sum()), 1e-300)


def _minimise_gcv(mode: Mode, gamma: float, shift: float) -> Mode:
    """Minimise n RSS / (n - gamma edf)**2, starting near the REML fit."""
    free, rows, log_lam = mode.problem.free, mode.problem.design.rows, mode.log_lam.copy()

    def loss(x: Array) -> float:
        log_lam[free] = x
        at = mode.system.integrate(log_lam)
        spare = rows - gamma * mode.system.total_edf(at)
        return rows * np.log(rows * _residual_squares(at) / spare**2) if spare > 0 else WORST

    best = mode.log_lam[free]
    if free.size:
        centre = 2 * (mode.log_sigma - mode.problem.hyperprior[: free.size, :1])
        bounds = centre + np.array([-2 * REACH, 2 * REACH])
        options = {"eps": 1e-5, "ftol": 1e-12}
        best = minimize(loss, best - shift, method="L-BFGS-B", bounds=bounds, options=options).x
    score = -loss(best)
    at = mode.system.integrate(log_lam)
    variance = _residual_squares(at) / max(rows - mode.system.total_edf(at), 1e-8)
    return Mode(mode.system, log_lam, 0.5 * np.log(variance) * mode.problem.collapsed, score)


def _meet_df(mode: Mode) -> Mode:
    """Set the scales of each block with `df`, all alike, so that it has that many."""
    problem, log_lam = mode.problem, mode.log_lam.copy()
    held = [(s.block, s.predictor) for s in problem.scales if s.block and s.block.prior.df]
    for block, predictor in dict.fromkeys(held):
        own = [k for k, scale in enumerate(problem.scales) if scale[:2] == (block, predictor)]
        flat = problem.flat_count(block)
        centre = 2 * (mode.log_sigma - np.log(problem.family.unit))

        def edf(value: float, own: list[int] = own, flat: int = flat) -> float:
            log_lam[own] = value
            return flat + float(mode.system.integrate(log_lam).edf[own].sum())

        low, high, df = centre - 20, centre + 40, float(block.prior.df or 0)
        while np.isnan(most := edf(low)) and low < high:
            low += 2
        if not flat <= df <= most + 0.01:
            raise ValueError(
                f"{block.name} has df={df:g}, but on these data its degrees of freedom can only "
                f"lie between {flat} and {most:.1f}. Change df, or raise k."
            )
        target = np.clip(df, edf(high) + 1e-9, most - 1e-9)
        log_lam[own] = brentq(lambda v, edf=edf, t=target: edf(v) - t, low, high, xtol=1e-8)
    return replace(mode, log_lam=log_lam)


def _iterate(problem: Problem, fixed: Array, log_lam: Array, choose: Callable[..., Mode]) -> Mode:
    """Penalised IRLS, with the scales chosen anew on each quadratic."""
    values, edf = np.zeros(problem.size + problem.group_count), 0.0
    for step in range(MAX_ROUNDS):
        system = System(problem, laplace_quadratic(problem, values, edf), fixed)
        mode = Mode(system, log_lam, 0.0, -np.inf)
        if step >= 3:  # the first quadratics are too rough to judge smoothness by
            mode = choose(mode, scan=step == 3)
            # Damping ends any cycle between two smoothnesses.
            share = 1.0 if step < 15 else 0.3
            mode = replace(mode, log_lam=log_lam + share * (mode.log_lam - log_lam))
        log_lam, edf = mode.log_lam, mode.edf
        values, gain = _improve(mode, values)
        if step >= 3 and gain < 1e-3:
            return mode
    return replace(mode, converged=False)


def _improve(mode: Mode, values: Array) -> tuple[Array, float]:
    """Step towards the quadratic's mode, halving until the penalised likelihood rises."""
    problem, precision = mode.problem, mode.system.precision(mode.log_lam)
    tilt, near = mode.system.quadratic.tilt, problem.likelihood_near(values)

    def objective(point: Array) -> float:
        logp = problem.log_likelihood(point, near)
        return logp + np.sum(tilt * point[problem.psi]) - 0.5 * precision @ point**2

    before, step = objective(values), mode.system.mean(mode.log_lam) - values
    step /= max(1.0, np.abs(step[problem.psi]).max(initial=0) / problem.longest_step)
    with np.errstate(all="ignore"):
        for _ in range(30):
            if (gain := objective(values + step) - before) >= 0:
                return values + step, gain
            step /= 2
    return values, 0.0


def _is_separated(problem: Problem) -> bool:
    """Whether the likelihood is flat towards infinity along some unpenalised direction.

    The unpenalised columns are fitted alone, with next to no prior. If the fit runs away, almost
    no information is left in that direction.
    """
    if problem.is_proper or not problem.family.can_separate:
        return False
    wide, stiff = problem.wide_precision, np.full(len(problem.scales), 30.0)
    mode = _iterate(problem, problem.fixed + 1e-6 * wide, stiff, lambda mode, scan: mode)
    count, flat = problem.family.predictors, problem.unpenalised
    curvature = mode.system.curvature(stiff)[np.ix_(wide > 0, wide > 0)]
    moments = np.kron(np.eye(count), problem.moments[np.ix_(flat, flat)])
    return bool(eigvalsh(curvature, moments)[0] < 0.05)
