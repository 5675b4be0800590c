"""Proportional hazards for right-censored lifetimes, with a smooth baseline."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from bayesfda.arrays import Array
from bayesfda.bases import Basis, BasisKind
from bayesfda.blocks import DiagonalPrior
from bayesfda.families.base import WEAK_TAU_LOG_SD, Distribution, Family, Response
from bayesfda.families.links import LINKS
from bayesfda.families.special import exp, log
from bayesfda.native import kernel as compiled

BASELINE_SIZE = 10
STEPS = 40


@dataclass(frozen=True, eq=False)
class Cox(Family):
    """The hazard is exp(eta + b(t)), where b is a P-spline in log t with coefficients psi.

    Its smoothest form is the Weibull hazard. b is held constant between `breaks`, up to 80 of
    them, so that the cumulative hazard is exact; `baseline` holds its basis on each step. After
    the last observed time, the hazard stays as it was.

    Many tied times mean that they were rounded. An event is then taken to lie within the last
    `resolution` before its time, which is given for each step as a share of it.
    """

    breaks: Array = field(default_factory=lambda: np.zeros(0))
    baseline: Array = field(default_factory=lambda: np.zeros(0))
    resolution: Array = field(default_factory=lambda: np.zeros(0))
    roughness: Array = field(default_factory=lambda: np.zeros(0))

    name = "cox"
    links = ("log",)
    support = (0.0, np.inf)
    extra_role = "event"
    can_separate = True
    tau_log_sd = WEAK_TAU_LOG_SD

    @staticmethod
    def kernel(
        y: Array, extra: Array, weights: Array, eta: Array, psi: Array, constants: Array,
        logp: Array, d_eta: Array, d_psi: Array,
    ) -> None:  # fmt: skip
        # y is a step's number plus the fraction of it lived. constants holds, for each step, its
        # width, its resolution and its basis.
        size = len(psi) + 2
        steps = len(constants) // size
        log_hazard, mass, before = np.zeros(steps), np.empty(steps), np.zeros(steps + 1)
        for step in range(steps):
            for j in range(len(psi)):
                log_hazard[step] += constants[step * size + 2 + j] * psi[j]
            mass[step] = constants[step * size] * exp(log_hazard[step])
            before[step + 1] = before[step] + mass[step]
        for i in range(len(y)):
            d_eta[0, i] = exp(eta[0, i])
        d_step, leaving = np.zeros(steps), np.zeros(steps)
        for i in range(len(y)):
            step = min(max(int(np.ceil(y[i])) - 1, 0), steps - 1)
            risk, partial = weights[i] * d_eta[0, i], mass[step] * (y[i] - step)
            event, expected = weights[i] * extra[i], risk * (before[step] + partial)
            logp[i] = event * (log_hazard[step] + eta[0, i]) - expected
            d_eta[0, i] = event - expected
            d_step[step] += event - risk * partial
            share = min(constants[step * size + 1], y[i] - step)
            within = risk / weights[i] * mass[step] * share
            if event > 0 and within > 1e-12:
                dying = -np.expm1(-within)
                logp[i] += event * (within + log(dying / within))
                d_eta[0, i] += event * (within / dying - 1)
                d_step[step] += event * (within / dying - 1)
            leaving[step] += risk
        surviving = 0.0
        for step in range(steps - 1, -1, -1):
            slope = d_step[step] - surviving * mass[step]
            for j in range(len(psi)):
                d_psi[j] += constants[step * size + 2 + j] * slope
            surviving += leaving[step]

    def check(self, response: Response, name: str) -> None:
        way_out = "Measure time from the start of follow-up, and drop rows with none."
        self.require(response.y > 0, response.y, name, "positive times", way_out)

    def learn(self, response: Response, name: str) -> Self:
        deaths = response.y[response.extra == 1]
        if not deaths.size:
            raise ValueError(
                f"Every time in {name} is censored. event= is 1 for an observed event."
            )
        breaks, resolution = _steps(deaths, response.y.max())
        log_times, steps = np.log(breaks[:-1] + breaks[1:]), _step_of(breaks, deaths)
        # Before the first event there is nothing to bend the baseline, so it is straight there.
        first = min(steps.min(), log_times.size - 3)
        basis = Basis.build("t", log_times[first], log_times[-1], BasisKind(), (BASELINE_SIZE,))
        columns = basis(log_times)[:, 1:]
        columns -= columns[steps].mean(axis=0)
        spread = (columns[first:].var(axis=0)[1:] / basis.roughness[2:]).sum()
        return replace(
            self,
            breaks=breaks,
            baseline=columns,
            resolution=resolution,
            roughness=spread * basis.roughness[1:],
        )

    def fixed_at(self, centre: float, unit: float) -> Self:
        raise ValueError("The cox family lays its baseline on the times, so it takes no scale=.")

    def notes(self) -> list[str]:
        tied = "Many times are tied, so each event is taken to lie in the interval before its time."
        return [tied] if self.resolution.any() else []

    @property
    def psi_mean(self) -> Array:
        return np.zeros(self.roughness.size)

    @property
    def psi_prior(self) -> DiagonalPrior:
        trend = np.where(self.roughness, 0, 10.0**-2)
        return DiagonalPrior(self.roughness[None], ("baseline",), fixed=trend)

    @property
    def constants(self) -> Array:
        return np.column_stack([np.diff(self.breaks), self.resolution, self.baseline]).ravel()

    def kernel_data(self, response: Response) -> tuple[Array, Array]:
        step = _step_of(self.breaks, response.y)
        fraction = (response.y - self.breaks[step]) / np.diff(self.breaks)[step]
        return step + np.maximum(fraction, 1e-12), response.extra

    def exposure(self, times: Array) -> Array:
        """How long a life of each length spends in each step."""
        widths = np.append(np.diff(self.breaks)[:-1], np.inf)
        return np.clip(times[:, None] - self.breaks[:-1], 0, widths)

    def hazards(self, psi: Array) -> Array:
        """The baseline hazard on each step."""
        return LINKS["log"].inverse(self.baseline @ psi)

    def survival_function(self, psi: Array, times: Array) -> Callable[[Array], Array]:
        cumulative = self.exposure(times) @ self.hazards(psi)
        return lambda eta: np.exp(-LINKS["log"].inverse(eta[0])[:, None] * cumulative)

    def start(self, response: Response) -> float:
        at_risk = response.weights @ (response.y * np.exp(response.offset))
        return float(np.log((response.weights @ response.extra + 0.5) / at_risk))

    def saturated(self, response: Response, psi: Array) -> Array:
        cumulative = self.exposure(response.y) @ self.hazards(psi)
        return np.log(np.maximum(response.extra, 1e-12) / np.maximum(cumulative, 1e-300))[None]

    def mean(self, eta: Array, psi: Array) -> Array:
        """The expected lifetime, counted up to the last observed time."""
        risk = np.ascontiguousarray(super().mean(eta, psi))
        return _expected_lives(risk, np.ascontiguousarray(self.hazards(psi)), np.diff(self.breaks))

    @property
    def mean_range(self) -> tuple[float, float]:
        return 0.0, float(self.breaks[-1])

    def sample(self, eta: Array, psi: Array, given: Response, rng: np.random.Generator) -> Array:
        remaining = rng.exponential(size=eta[0].shape) / np.maximum(super().mean(eta, psi), 1e-100)
        return _lifetimes(remaining, np.maximum(self.hazards(psi), 1e-100), self.breaks)

    def resample(
        self, eta: Array, psi: Array, data: Response, rng: np.random.Generator
    ) -> Response:
        """A censored row keeps its limit. Another borrows the limit of a row that outlived it."""
        limits = data.y.copy()
        order = np.lexsort((-data.extra, data.y))
        for rank in np.flatnonzero(data.extra[order])[::-1]:
            later = order[rank + 1 :]
            limits[order[rank]] = limits[rng.choice(later)] if later.size else data.y.max()
        lifetimes = self.sample(eta, psi, data, rng)[:, 0]
        step = _step_of(self.breaks, lifetimes)
        if self.resolution.any():
            unit = (self.resolution * np.diff(self.breaks))[step]
            lifetimes = self.breaks[step] + unit * np.ceil((lifetimes - self.breaks[step]) / unit)
            lifetimes *= 1 - 1e-13
        return data._replace(y=np.minimum(lifetimes, limits), extra=1.0 * (lifetimes <= limits))

    def distribution(self, pm: Any, eta: Any, psi: Any, data: Response) -> Distribution:
        exposure, step = self.exposure(data.y), _step_of(self.breaks, data.y)
        window = (self.resolution * np.diff(self.breaks))[step]
        window = np.minimum(window, data.y - self.breaks[step])

        def logp(value: Any, eta: Any, log_hazard: Any) -> Any:
            cumulative = pm.math.dot(exposure, pm.math.exp(log_hazard))
            event = log_hazard[step] + eta
            if self.resolution.any():
                within = pm.math.exp(event) * window
                event = within + pm.math.log1mexp(-within) - np.log(window)
            return data.extra * event - pm.math.exp(eta) * cumulative

        def lifetimes(name: str, observed: Array) -> Any:
            log_hazard = pm.math.dot(self.baseline, psi)
            return pm.CustomDist(
                name, eta[0], log_hazard, logp=logp, signature="(n),(m)->(n)", observed=observed
            )

        return lifetimes, {}


def _steps(deaths: Array, end: float) -> tuple[Array, Array]:
    """The breaks, and each step's resolution."""
    distinct = np.unique(deaths)
    if distinct.size > 0.8 * deaths.size:
        shares = np.append(
            np.quantile(deaths, np.arange(1, STEPS) / STEPS) / end, np.linspace(0, 1, STEPS + 1)
        )
        breaks = end * np.unique(shares.round(12))
        return breaks, np.zeros(breaks.size - 1)
    if distinct.size < 3:
        raise ValueError(
            f"Events happen at only {distinct.size} distinct time(s), too few for a hazard. Model "
            'the event itself, with family="bernoulli".'
        )
    kept = np.unique(np.linspace(0, distinct.size - 1, 2 * STEPS - 1).round().astype(int))
    breaks = np.unique([0, *distinct[kept], end])
    finest = np.inf if kept.size == distinct.size else np.diff(distinct).min()
    return breaks, np.minimum(finest / np.diff(breaks), 1)


def _step_of(breaks: Array, times: Array) -> Array:
    """Steps are open on the left, and the last has no end."""
    return np.clip(np.searchsorted(breaks, times * (1 - 1e-11)) - 1, 0, breaks.size - 2)


@compiled
def _expected_lives(risk: Array, hazards: Array, widths: Array) -> Array:
    """risk is (rows, draws), and hazards (steps, draws)."""
    total, alive = np.zeros(risk.shape), np.empty(risk.shape[1])
    for row in range(len(risk)):
        alive[:] = 1.0
        own, lived = risk[row], total[row]
        for step in range(len(widths)):
            hazard, width = hazards[step], widths[step]
            for s in range(len(alive)):
                mass = min(width * own[s] * hazard[s], 600.0)
                left = exp(-mass)
                share = 1 - mass / 2 if mass < 1e-5 else (1 - left) / mass
                lived[s] += alive[s] * width * share
                alive[s] *= left if alive[s] > 1e-30 else 0.0
    return total


@compiled
def _lifetimes(masses: Array, hazards: Array, breaks: Array) -> Array:
    """The times at which each draw's cumulative hazard reaches `masses` (rows, draws)."""
    times, before = np.empty(masses.shape), np.zeros(len(hazards))
    for s in range(masses.shape[1]):
        for step in range(1, len(before)):
            before[step] = before[step - 1] + hazards[step - 1, s] * (
                breaks[step] - breaks[step - 1]
            )
        for row in range(len(masses)):
            step = max(np.searchsorted(before, masses[row, s]) - 1, 0)
            times[row, s] = breaks[step] + (masses[row, s] - before[step]) / hazards[step, s]
    return times
