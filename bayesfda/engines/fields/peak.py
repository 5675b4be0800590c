"""Finding the hyperparameters' mode, and a route that is accurate there."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize

from bayesfda.arrays import Array
from bayesfda.engines.fields import propagation
from bayesfda.engines.fields.layout import OFF, Layout
from bayesfda.engines.fields.marginal import Marginal
from bayesfda.fields.routes import Route
from bayesfda.runtime import in_parallel

REACH = 9.0  # in prior sds
SCAN = (-2.0, -1.3, -0.6, 0.0, 0.7, 1.4)  # starting length-scales, in prior sds
ROUTE_TOLERANCE = 0.07  # the largest change in a fitted value on refining, in posterior sds
WORKING_TOLERANCE = 0.04  # the same as a root mean square, which is all the likelihood feels
MAX_LEVEL = 5
LAPLACE_VARIANCE = 0.8  # of a predictor: beyond it a one-sided likelihood is far from quadratic

type Objective = Callable[[Array], float]


@dataclass(frozen=True, eq=False)
class Peak:
    """h + root z, for a standard normal z, is roughly the posterior.

    `marginal` serves for the hyperparameters. The field is drawn on `finer`, if that is needed.
    """

    marginal: Marginal
    h: Array
    root: Array
    finer: Route | None = None
    route_error: float = 0.0
    converged: bool = True
    is_far_from_normal: bool = False

    @property
    def layout(self) -> Layout:
        return self.marginal.layout

    @property
    def finest(self) -> Marginal:
        return replace(self.marginal, route=self.finer or self.marginal.route)


def evaluate(objective: Objective, points: Array) -> Array:
    return np.array(list(in_parallel(objective, list(points), "Fitting the field")))


def find_peak(layout: Layout) -> Peak:
    peak, family = _laplace_peak(layout), layout.problem.family
    if not family.can_separate:
        return peak
    at = peak.marginal.at(peak.h)
    variances = at.row_variances(np.random.default_rng(0))
    if np.quantile(variances, 0.9) <= LAPLACE_VARIANCE:
        return peak
    sites = max(block.field_prior.size for block in layout.fields)
    if family.predictors > 1 or at.state[1].size or sites > propagation.MAX_SITES:
        return replace(
            peak, is_far_from_normal=bool(np.quantile(variances, 0.9) > 3 * LAPLACE_VARIANCE)
        )
    marginal = replace(peak.marginal, factors=at.row_factors()).started_at(peak.h)
    climbed = _climb(replace(peak, marginal=marginal))
    return replace(peak, marginal=climbed.marginal, h=climbed.h, root=climbed.root)


def _laplace_peak(layout: Layout) -> Peak:
    marginal, h = _scan(layout)
    rows = layout.problem.design.rows
    units = np.where(np.isin(np.arange(layout.size), np.r_[layout.dispersions]), 3 / rows**0.5, 0.5)
    peak = Peak(marginal, h, np.diag(units))
    for _ in range(5):
        before, peak = peak.h, _climb(peak)
        if peak.marginal.route is None or peak.marginal.route.is_exact:
            if np.abs(peak.h - before).max(initial=0) < 3:
                return peak
        elif np.abs(peak.h - before).max(initial=0) < 0.7:
            break
        peak = replace(peak, marginal=_routed(peak.marginal, peak.h, 0))
    return _refine(peak)


def _routed(marginal: Marginal, h: Array, level: int) -> Marginal:
    """With a route that serves h, and somewhat shorter length-scales too."""
    layout = marginal.layout
    if layout.primary is None:
        return marginal
    problem, block = layout.problem, layout.fields[layout.primary]
    linear, free = marginal.start
    psi = layout.psi(h, free)
    weights = problem.likelihood.curvature(linear + problem.offset, psi, 0).clipped().eta_eta[0, 0]
    shorter = h.copy()
    shorter[layout.own(layout.primary, "lengthscale")] -= 0.2
    values = layout.field_values(shorter)[layout.primary]
    information = block.index.sums(block.index.value * weights)
    return replace(
        marginal, route=block.field_prior.route(values, information, layout.is_even, level)
    )


def _scan(layout: Layout) -> tuple[Marginal, Array]:
    """The best of starts from short length-scales to long, each on a route that can resolve it."""
    base, problem = layout.base, layout.problem
    values = base.system.mean(base.log_lam)
    eta, psi = problem.predictors(values)
    marginal = Marginal(
        layout, None, (eta - problem.offset, values[problem.psi.start : layout.theta_size])
    )
    h = layout.mean.copy()
    h[layout.taus] = np.minimum(base.hyperparameters[layout.taus], h[layout.taus] + 3)
    h[layout.dispersions] = (
        base.log_sigma - 0.5 if problem.collapsed else psi[: len(problem.family.dispersions)]
    )
    h[layout.dispersions.stop :] -= 0.5 * np.array(layout.is_tau[layout.dispersions.stop :])
    # Rougher starts come first, and a tie goes to them: from there a search can still smooth.
    for field in range(len(layout.fields)):
        lengths = layout.own(field, "lengthscale")
        for moved in [lengths, *([i] for i in lengths if len(lengths) > 1)]:
            starts = np.tile(h, (len(SCAN) if moved else 1, 1))
            starts[:, moved] = layout.mean[moved] + np.outer(
                SCAN[: len(starts)], layout.precision[moved] ** -0.5
            )
            h = starts[
                evaluate(lambda x: _routed(marginal, x, -1).log_posterior(x), starts).argmax()
            ]
    return _routed(marginal, h, 0).started_at(h), h


def maximise(
    objective: Objective, peak: Peak, held: list[int] | None = None
) -> tuple[Array, float, bool]:
    """The best h, the objective there, and whether the search converged. `held` places stay put."""
    layout, moving = peak.layout, np.setdiff1d(np.arange(peak.h.size), held or [])
    covariance = (peak.root @ peak.root.T)[np.ix_(moving, moving)]
    root = np.eye(peak.h.size)[:, moving] @ np.linalg.cholesky(covariance)
    steps, reach = 1e-3 * np.eye(moving.size + 1, moving.size, -1), REACH * layout.precision**-0.5

    def within(z: Array) -> Array:
        h = peak.h + root @ z
        h[moving] = np.clip(h, layout.mean - reach, layout.mean + reach)[moving]
        return h

    def loss(z: Array) -> tuple[float, Array]:
        values = evaluate(lambda x: objective(within(x)), z + steps)
        if not np.isfinite(values).all():
            return 1e12, np.zeros(z.size)
        return -values[0], (values[0] - values[1:]) / 1e-3

    if not moving.size:
        return peak.h, objective(peak.h), True
    options = {"gtol": 0.02, "ftol": 1e-11, "maxiter": 60, "maxls": 8}
    result = minimize(loss, np.zeros(moving.size), jac=True, method="L-BFGS-B", options=options)
    return within(result.x), -result.fun, bool(result.fun < 1e12 and np.abs(result.jac).max() < 1)


def _climb(peak: Peak) -> Peak:
    h = maximise(peak.marginal.log_posterior, peak)[0]
    marginal, size = peak.marginal.started_at(h), h.size
    # The curvature, from second differences a fraction of a posterior sd long.
    first, second = np.triu_indices(size)
    steps = 0.2 * peak.root.T
    points = np.vstack(
        [np.zeros((1, size)), steps, -steps, (steps[first] + steps[second])[first < second]]
    )
    values = evaluate(marginal.log_posterior, h + points)
    if not np.isfinite(values).all():
        return Peak(marginal, h, peak.root / 2)
    up, down, both = np.split(values[0] - values[1:], [size, 2 * size])
    hessian = np.diag(up + down)
    i, j = first[first < second], second[first < second]
    hessian[i, j] = hessian[j, i] = both - up[i] - up[j]
    inverse, prior_sd = np.linalg.inv(steps), peak.layout.precision**-0.5
    bends, axes = np.linalg.eigh(inverse @ hessian @ inverse.T * np.outer(prior_sd, prior_sd))
    return Peak(marginal, h, prior_sd[:, None] * axes / np.sqrt(np.maximum(np.abs(bends), 1)))


def _refine(peak: Peak) -> Peak:
    """Move to finer routes until the next one changes the fit by little."""
    rng, is_settled, error = np.random.default_rng(0), False, 0.0
    current = _routed(peak.marginal, peak.h, 1)
    fitted = current.at(peak.h).state[0]
    for level in range(2, MAX_LEVEL + 2):
        if current.route is None or current.route.is_exact:
            error = 0.0
            break
        finer = _routed(peak.marginal, peak.h, level)
        at = finer.at(peak.h)
        variances = at.row_variances(rng)
        squares = (fitted - at.state[0]) ** 2 / variances
        error = float(np.sqrt(squares.max()))
        if not is_settled and squares.mean() <= WORKING_TOLERANCE**2:
            h, peak, is_settled = peak.h, _climb(replace(peak, marginal=current)), True
            if error > ROUTE_TOLERANCE and not np.array_equal(h, peak.h):
                at = finer.at(peak.h)
        if error <= ROUTE_TOLERANCE or level > MAX_LEVEL:
            break
        current, fitted = finer, at.state[0]
    if not is_settled:
        peak = _climb(replace(peak, marginal=current))
    return replace(peak, finer=current.route, route_error=error)


def empirical_peak(peak: Peak, method: str, gamma: float) -> Peak:
    """Where the restricted likelihood, or GCV, is best."""
    marginal, layout = peak.marginal, peak.layout
    h, _, converged = maximise(marginal.log_likelihood, peak)
    peak = replace(peak, h=h, converged=converged)
    if method == "reml":
        return peak
    problem, rows = layout.problem, layout.problem.design.rows

    def deviance_and_edf(h: Array) -> tuple[float, float]:
        at = marginal.at(h)
        linear, free = at.state
        return problem.likelihood.deviances(
            linear + problem.offset, at.psi_of(free)
        ).sum(), at.total_edf()

    def score(h: Array) -> float:
        deviance, edf = deviance_and_edf(h)
        spare = rows - gamma * edf
        return -0.5 * rows * np.log(deviance / spare**2) if spare > 1 and deviance > 0 else -np.inf

    h, _, converged = maximise(score, peak, held=list(np.r_[layout.dispersions]))
    if problem.family.conjugate:  # GCV sees only ratios to sigma: now scale everything together
        deviance, edf = deviance_and_edf(h)
        scaled = np.array(layout.is_tau)
        scaled[layout.dispersions] = True
        h = h + scaled * 0.5 * np.log(deviance / (rows - edf))
    return replace(peak, h=h, converged=converged)


def likelihood_ratio(peak: Peak, full: float, taus: list[int], unused: list[int]) -> float:
    """Twice the fall from the `full` log likelihood without the term whose taus lie at `taus`."""
    layout, h = peak.layout, peak.h.copy()
    h[taus] = layout.mean[taus] + OFF
    rough = replace(peak, h=h, root=np.diag(np.sqrt((peak.root**2).sum(axis=1))))
    without = maximise(peak.marginal.log_likelihood, rough, held=[*taus, *unused])[1]
    return max(2 * (full - without), 0.0)
