"""The most probable warps and template, by Gauss-Newton steps on all curves at once.

Each step linearises the model. In the linear mixed model that results, the curves' effects are
integrated out, and the variances take a scoring step on their marginal posterior.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import softmax

from bayesfda.arrays import Array
from bayesfda.data.curves import Curves
from bayesfda.toolbox.registration import kernels
from bayesfda.toolbox.registration.model import WarpModel
from bayesfda.toolbox.registration.readings import Readings

MAX_STEPS = 100
TOLERANCE = 0.1  # the root mean square of a step, in posterior sds
NOISE_FLOOR = 0.01  # of the values' sd: no spline fits noiseless curves exactly
COARSE_OFFSETS = 8
MAX_CHANGE = 3.0  # of a log variance, in one step
MAX_SEARCHES = 12
CANDIDATES = np.linspace(-0.35, 0.35, 48)  # how far the warps that are searched move t
CANDIDATE_STEP = CANDIDATES[1] - CANDIDATES[0]
FIRST_SPREAD = 0.1  # the prior sd of those moves, in the first search
READINGS_A_SPLINE = 4  # more than this in a curve are averaged, at next to no loss
RIDGE = 1e-6


@dataclass(frozen=True, eq=False)
class State:
    """A point in the search, and the linear model about it."""

    model: WarpModel
    readings: Readings
    theta: Array  # the template's B-spline coefficients
    effects: Array  # (curves, effects)
    log_variances: Array
    noise: float  # a variance
    stiffness: float  # the weight of the template's penalty
    last_bound: float = np.inf  # `least_noise` may only fall, or the search could cycle
    converged: bool = False

    @cached_property
    def products(self) -> tuple[Array, Array, Array, Array]:
        model = self.model
        maps = model.jacobian(self.effects), model.gain_map, model.offset_map
        return kernels.cross_products(
            self.readings.arrays, model.parts(self.effects), maps, self.theta, -model.template.low
        )

    @cached_property
    def precisions(self) -> Array:
        return np.exp(-self.log_variances)

    @cached_property
    def covariances(self) -> Array:
        """Of each curve's effects, given the template."""
        return np.linalg.inv(self.products[0][:, :-1, :-1] / self.noise + np.diag(self.precisions))

    @cached_property
    def couplings(self) -> Array:
        """How far each curve's effects fall as each of the template's coefficients rises."""
        return (self.covariances / self.noise) @ self.products[1]

    @cached_property
    def theta_prior(self) -> Array:
        return self.stiffness * self.model.penalty + RIDGE * np.eye(len(self.theta))

    @cached_property
    def theta_precision(self) -> Array:
        """With the effects integrated out."""
        _, mixed, shared, _ = self.products
        explained = mixed.reshape(-1, len(shared)).T @ self.couplings.reshape(-1, len(shared))
        return (shared - explained) / self.noise + self.theta_prior

    @cached_property
    def informed(self) -> Array:
        """For each curve, the identity less its posterior covariance in units of the prior."""
        scales = np.sqrt(self.precisions)
        return np.eye(len(scales)) - self.covariances * np.outer(scales, scales)

    @cached_property
    def variance_precision(self) -> Array:
        """Of the log variances: Fisher's information and the prior's."""
        return 0.5 * np.einsum("ijk,ijk->jk", *[self.informed] * 2) + self.model.hyperprior[1]

    @cached_property
    def residual_df(self) -> float:
        return max(len(self.readings.y) - float(np.einsum("ijj->", self.informed)) - 2, 1.0)

    @cached_property
    def white_noise(self) -> float:
        """The variance that the residuals alone suggest."""
        return min(float(self.products[0][:, -1, -1].sum()) / self.residual_df, self.noise)

    @cached_property
    def least_noise(self) -> float:
        """Detail too fine for the offsets is taken to be as strong as the finest that they hold.

        Curves that were smoothed beforehand have next to no white noise. Without this bound, their
        warps would chase every ripple.
        """
        if self.model.offsets <= COARSE_OFFSETS:
            return NOISE_FLOOR**2
        first = self.model.curved + COARSE_OFFSETS
        own = self.products[0][:, first:-1, first:]
        # Unshrunk, these projections hold as much noise as shape when the bound is just met.
        found = own[:, :, -1] + np.einsum("ijk,ik->ij", own[:, :, :-1], self.effects[:, first:])
        strength = np.sum(found**2) / np.einsum("ijj->", own[:, :, :-1])
        return max(min(0.5 * float(strength), self.last_bound), NOISE_FLOOR**2)

    def misfits(self, effects: Array, theta: Array) -> Array:
        parts = self.model.parts(effects)
        return kernels.misfits(self.readings.arrays, parts, theta, -self.model.template.low)


def fit_curves(model: WarpModel, curves: Curves) -> State:
    readings = Readings.of(curves, READINGS_A_SPLINE * max(model.template.size, 30))
    state = _rough_alignment(model, readings)
    paces = _Pace(len(readings)), _Pace(model.size + 1)
    for _ in range(MAX_STEPS):
        moved, distance = _step(state, *paces)
        if distance < TOLERANCE:
            vars(state)["converged"] = True  # a copy would lose its linearisation
            return state
        state = moved
    return state


class _Pace:
    """Step lengths that shrink for rows which turn back, as they do after overshooting."""

    def __init__(self, rows: int) -> None:
        self.lengths, self.last = np.ones(rows), np.zeros(1)

    def __call__(self, steps: Array) -> Array:
        turned, self.last = (steps * self.last).sum(axis=1) < 0, steps
        self.lengths = np.where(turned, 0.6 * self.lengths, np.minimum(1.3 * self.lengths, 1))
        return self.lengths.copy()


def _step(state: State, curves: _Pace, variances: _Pace) -> tuple[State, float]:
    """The next state, and how far off it is in posterior sds."""
    own, _, _, pull = state.products
    model, count = state.model, len(state.effects)
    slopes = own[:, :-1, -1] / state.noise - state.effects * state.precisions
    theta_slope = pull / state.noise - state.theta_prior @ state.theta
    theta_slope -= np.tensordot(slopes, state.couplings, 2)
    theta_covariance = np.linalg.inv(state.theta_precision)
    theta_step = theta_covariance @ theta_slope
    steps = np.einsum("ijk,ik->ij", state.covariances, slopes)
    lengths, following = curves(steps * np.sqrt(state.precisions)), state.couplings @ theta_step
    change, gain = _variance_step(state, state.effects - following + steps)

    theta = state.theta + lengths.mean() * theta_step
    start = state.effects - lengths.mean() * following
    before = state.misfits(start, theta) / state.noise + start**2 @ state.precisions
    for shorter in (0.3, 0.3, 0.0, 0.0):
        effects = start + lengths[:, None] * steps
        misfits = state.misfits(effects, theta)
        worse = misfits / state.noise + effects**2 @ state.precisions > before + 0.1
        if not worse.any():
            break
        lengths[worse] *= shorter

    wiggles = len(theta) - 2 - state.stiffness * float(np.vdot(theta_covariance, model.penalty))
    stiffness = (max(wiggles, 0) + 0.1) / (theta @ model.penalty @ theta + 1e-7)
    noise = misfits.sum() / max(state.residual_df - wiggles, 1.0)
    noise = max(noise, state.least_noise)
    change = np.append(change, np.log(noise / state.noise))
    change *= variances(change[:, None])
    log_variances, noise = state.log_variances + change[:-1], state.noise * np.exp(change[-1])

    moves = np.minimum(lengths**2 * (steps * slopes).sum(axis=1) / model.curved, 1).mean()
    settling = 0.02 * gain * variances.lengths.mean() / max(count / 50, 1)
    distance = max(np.sqrt(max(moves, settling)), 2 * abs(change[-1]))
    estimates = theta, effects, log_variances, noise, stiffness, state.least_noise
    return State(model, state.readings, *estimates), distance


def _variance_step(state: State, effects: Array) -> tuple[Array, float]:
    """A step in the log variances and its squared length, given the linear model's `effects`."""
    centre, hyper_precision = state.model.hyperprior
    # The template takes up the effects' mean, and one curve's worth of freedom with it.
    freedom = np.einsum("ijj->j", state.informed) * (1 - 1 / len(effects))
    score = 0.5 * ((effects**2).sum(axis=0) * state.precisions - freedom)
    # Effects larger than expected add curvature, which Fisher's information leaves out.
    curvature = state.variance_precision + np.diag(score.clip(0))
    score -= hyper_precision @ (state.log_variances - centre)
    change = np.linalg.solve(curvature, score)
    # A variance that is far out moves only about 1 a step on the log scale, so hurry it.
    return (change * (1 + change**2)).clip(-MAX_CHANGE, MAX_CHANGE), float(change @ score)


def _rough_alignment(model: WarpModel, readings: Readings) -> State:
    """Alternate a template with a search along the smoothest warp, which may jump over peaks."""
    count, plain = len(readings), replace(model, gains=1, offsets=1)
    effects, theta = np.zeros((count, plain.size)), np.zeros(model.template.size)
    state = _refit(State(plain, readings, theta, effects, plain.hyperprior[0], 1.0, 1.0))
    for search in range(MAX_SEARCHES if model.warps else 0):
        last = state
        state = _refit(replace(state, effects=_best_matches(state, learns_spread=search > 0)))
        moves = np.abs(state.effects - last.effects)[:, 0] * np.sqrt(model.reach[0])
        if search and np.quantile(moves, 0.95) < CANDIDATE_STEP:
            break
    effects, log_variances = np.zeros((count, model.size)), model.hyperprior[0].copy()
    effects[:, : model.warps + 1] = state.effects[:, :-1]
    effects[:, model.curved] = state.effects[:, -1]
    gain, level = np.log(
        state.effects[:, -2:].var(axis=0) + state.noise / np.mean(np.diff(readings.starts))
    )
    log_variances[model.warps : model.curved] += gain - log_variances[model.warps]
    # Shape starts as large as all that is unexplained, so the warps must earn their variance.
    log_variances[model.curved :] += np.log(state.noise) - log_variances[model.curved + 1]
    log_variances[model.curved] = level
    if model.bends is None:  # the search has seen all there is to a shift
        log_variances[0] = np.log(effects[:, 0].var() + CANDIDATE_STEP**2)
    return replace(state, model=model, effects=effects, log_variances=log_variances)


def _refit(state: State) -> State:
    """The template that best fits, given the effects."""
    own, _, shared, slope = state.products
    theta = np.linalg.solve(shared + state.theta_prior, slope + shared @ state.theta)
    step = theta - state.theta
    squares = own[:, -1, -1].sum() - step @ (2 * slope - shared @ step)
    return replace(state, theta=theta, noise=max(squares / len(state.readings.y), NOISE_FLOOR**2))


def _best_matches(state: State, learns_spread: bool) -> Array:
    """Each curve's posterior mean over a range of warps, each with its best scale and level."""
    model, (starts, _, y, weights) = state.model, state.readings.arrays
    candidates = np.zeros((len(CANDIDATES), model.size))
    candidates[:, 0] = CANDIDATES / np.sqrt(model.reach[0])
    times = model.clock.unrotated(np.linspace(0, 1, 201)) @ model.inverse_warp(candidates).T
    sums = kernels.matches(state.readings.arrays, model.template_at(state.theta, times))
    f, ff, fy = sums.swapaxes(0, 1)
    n, total = (np.add.reduceat(v, starts[:-1])[:, None] for v in (weights, weights * y))
    # Misfit is shared by neighbouring readings, so a dense curve counts for only so many.
    noise = state.noise * np.maximum(n / 20, 1)
    a, c = ff + noise * state.precisions[-2], n + noise * state.precisions[-1]
    along, above = fy - ff, total - f
    gain = np.maximum((c * along - f * above) / (a * c - f * f), -0.9)
    level = (above - f * gain) / c
    loss = ff - 2 * fy + gain * (a * gain - 2 * along) - c * level**2
    variance = FIRST_SPREAD**2
    for _ in range(5 if learns_spread else 1):  # EM for the prior's variance
        chances = softmax(-0.5 * (loss / noise + CANDIDATES**2 / variance), axis=1)
        variance = np.mean(chances @ CANDIDATES**2)
    effects = chances @ candidates
    effects[:, -2], effects[:, -1] = (chances * gain).sum(axis=1), (chances * level).sum(axis=1)
    return effects - effects.mean(axis=0)
