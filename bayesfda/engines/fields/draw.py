"""Drawing a model with fields: by each method, and from its prior."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayesfda.arrays import Array, balanced_cells
from bayesfda.engines.advi import sample_advi
from bayesfda.engines.emulator import Emulator, emulate
from bayesfda.engines.fields.conditional import Conditional, Point
from bayesfda.engines.fields.layout import Layout
from bayesfda.engines.fields.peak import Peak, empirical_peak, evaluate
from bayesfda.engines.fields.sample import FieldSample
from bayesfda.engines.nuts import sample_density
from bayesfda.engines.options import Options
from bayesfda.engines.prior import draw_from, sample_prior
from bayesfda.engines.sample import Sample
from bayesfda.fit import MAX_EMULATOR_ERROR
from bayesfda.runtime import chunks, in_parallel

ANCHORS = 64
FEW_ANCHORS, MANY_SITES = 16, 5000  # with many sites, the fit hardly moves with the hyperparameters
MAX_FIELD_VALUES = 150_000_000  # sites times draws; above a tenth of it they are single precision


def route_notes(peak: Peak) -> tuple[str, ...]:
    layout, route, notes = peak.layout, peak.finest.route, []
    for k, block in enumerate(layout.fields):
        note = (
            f"{block.name}: route {route.description if route and k == layout.primary else 'exact'}"
        )
        if route and k == layout.primary and not route.is_exact:
            note += f"; a finer one moves no fitted value over {peak.route_error:.3f} posterior sd"
        notes.append(f"{note}.")
    if not layout.problem.family.conjugate:
        notes.append(
            'Given the hyperparameters the posterior is taken as normal; engine="pymc" is exact.'
        )
    return tuple(notes)


class Storage(NamedTuple):
    """Where draws go: the other terms' unknowns, and each field's values and settings."""

    theta: Array
    values: list[Array]
    settings: list[Array]

    @classmethod
    def empty(cls, layout: Layout, count: int) -> "Storage":
        values, settings = [], []
        for prior in (block.field_prior for block in layout.fields):
            kind = np.float32 if prior.size * count > MAX_FIELD_VALUES / 10 else float
            values.append(np.zeros((prior.size, layout.problem.family.predictors, count), kind))
            settings.append(np.zeros((len(prior.parameters) + 1, count)))
        return cls(np.zeros((count, layout.problem.size)), values, settings)

    def fill(
        self, at: Conditional, centre: Point, members: Array, rng: np.random.Generator
    ) -> None:
        """Draw in opposite pairs about `centre`. The last of an odd number is the centre itself."""
        for part in chunks(members.size, 2 * max(2_000_000 // at.layout.sites, 1)):
            own = members[part]
            signs = np.append(np.tile([1, -1], own.size // 2), [0] * (own.size % 2))
            half = at.gaussian.deviations(rng, (own.size + 1) // 2)
            theta, field = (
                mean[:, None] + np.repeat(deviations, 2, axis=1)[:, : own.size] * signs
                for mean, deviations in zip(centre, half, strict=True)
            )
            base, extra = at.split(theta)
            self.theta[own, : len(base)] = base.T
            for k, whitened in extra.items():
                self.values[k][..., own] = (at.roots[k] @ whitened).transpose(1, 0, 2)
            if at.primary is not None:
                self.values[at.primary][:, 0, own] = field
        for k, parameters in enumerate(at.values):
            white = np.max(at.form.residual) if at.form and k == at.primary else 0.0
            self.settings[k][:, members] = np.append(parameters, white)[:, None]


def sample_fields(peak: Peak, options: Options, rng: np.random.Generator) -> FieldSample:
    """If fresh draws show the emulator to be off, it is built once more, from more points."""
    sample = _sample(peak, options, rng, first=5)
    if sample.base.diagnostics.get("emulator_error", 0) > MAX_EMULATOR_ERROR and peak.finer is None:
        del sample  # its values may be large
        sample = _sample(peak, options, rng, first=15)
    return sample


def _sample(peak: Peak, options: Options, rng: np.random.Generator, first: int) -> FieldSample:
    """The hyperparameters first. Then their draws are grouped, and each group shares one anchor."""
    layout, problem, notes, asked = (
        peak.layout,
        peak.layout.problem,
        route_notes(peak),
        options.draws,
    )
    if layout.sites * options.count > MAX_FIELD_VALUES:
        most = MAX_FIELD_VALUES // (layout.sites * options.chains)
        options = replace(options, draws=max(most // 4 * 4, 4))
        notes += (f"draws is cut to {options.draws}, so that the field's values fit in memory.",)
    statistics: dict[str, Array] = {}
    found: dict[str, Any] = {}
    emulator, points = None, np.zeros((options.count, 0))
    if options.is_empirical:
        peak = empirical_peak(peak, options.method, options.gamma or 1.0)
        found = {"converged": peak.converged}
    elif layout.size:
        log_posterior = partial(evaluate, peak.marginal.log_posterior)
        emulator = emulate(log_posterior, peak.h, peak.root, rng, first)
        if options.method == "nuts":
            points, statistics = _thinned_nuts(emulator, options, asked // options.draws, rng)
        else:
            points, found = sample_advi(emulator, options, rng)
    h = emulator.hyperparameters(points) if emulator else np.tile(peak.h, (options.count, 1))
    cells, anchors = _anchors(points, FEW_ANCHORS if layout.sites > MANY_SITES else ANCHORS)
    storage, generators = Storage.empty(layout, options.count), rng.spawn(len(cells))
    is_centred = options.is_empirical or peak.marginal.factors is not None

    def work(cell: int) -> float:
        at, own = peak.finest.at(h[anchors[cell]]), generators[cell]
        storage.fill(at, at.mode if is_centred else _skew_corrected(at, own), cells[cell], own)
        return at.log_marginal + layout.log_prior(h[anchors[cell]])

    exact = np.array(list(in_parallel(work, range(len(cells)), "Drawing the field")))
    found |= {"route_error": peak.route_error, "far_from_normal": peak.is_far_from_normal}
    if emulator:
        found["emulator_error"] = emulator.error(points[anchors], exact)
    if not problem.collapsed and problem.family.dispersions:
        storage.theta[:, problem.psi] = layout.log_dispersions(h) - problem.family.psi_mean
    own = layout.base_hyperparameters(h)
    base = Sample(layout.base, own, storage.theta, options.chains, statistics, found)
    return FieldSample(peak, base, h, storage.values, storage.settings, notes)


def _thinned_nuts(
    emulator: Emulator, options: Options, thin: int, rng: np.random.Generator
) -> tuple[Array, dict[str, Array]]:
    """Where draws had to be cut, the cheap sampler still runs as long as was asked."""
    points, statistics = sample_density(emulator, replace(options, draws=options.draws * thin), rng)
    diverged = statistics["diverging"].reshape(options.chains, -1, thin).any(axis=-1)
    return points[::thin], {k: v[:, ::thin] for k, v in statistics.items()} | {
        "diverging": diverged
    }


def _anchors(points: Array, count: int) -> tuple[list[Array], Array]:
    """Cells of similar draws, and the most central draw of each."""
    cells = balanced_cells(points, max(len(points) // count + 4, 16))
    spreads = [((points[cell] - points[cell].mean(axis=0)) ** 2).sum(axis=1) for cell in cells]
    return cells, np.array([cell[s.argmin()] for cell, s in zip(cells, spreads, strict=True)])


def _skew_corrected(at: Conditional, rng: np.random.Generator, pairs: int = 16) -> Point:
    """The mean, which lies where the score averages out over the posterior, and not at the mode."""
    problem, (linear, free) = at.problem, at.state
    if problem.family.conjugate:
        return at.mode
    deviations = np.moveaxis(at.linear_part(at.gaussian.deviations(rng, pairs)), -1, 0)
    deviations = np.clip(
        np.concatenate([deviations, -deviations]), *np.array([-3, 3]) * problem.family.unit
    )
    mean = at.mode
    for _ in range(5):
        psi = np.tile(at.psi_of(free), (2 * pairs, 1))
        scores = problem.likelihood.of_draws(linear + problem.offset + deviations, psi)
        target = at.gaussian.solve(
            at.pull(scores.d_eta.mean(axis=0), scores.d_psi.mean(axis=0), linear, free)
        )
        mean = Point(*(old + 0.5 * (new - old) for old, new in zip(mean, target, strict=True)))
        linear, free = at.linear_part(mean), mean.theta[at.dense :]
    return mean


def sample_field_prior(
    peak: Peak, priors: Mapping[str, Any], count: int, rng: np.random.Generator
) -> FieldSample:
    layout, problem = peak.layout, peak.layout.problem
    points = rng.standard_normal((count, layout.size))
    h = layout.mean + points * layout.precision**-0.5
    for parameter, i in layout.learned:
        if layout.names[i] in priors:
            h[:, i] = parameter.unconstrained(draw_from(priors[layout.names[i]], count, rng))
    _, values, settings = Storage.empty(layout, count)
    for cell in balanced_cells(h[:, layout.dispersions.stop :], max(count // ANCHORS, 2)):
        # A random member, and not the most central, keeps the prior's tails.
        for k, parameters in enumerate(layout.field_values(h[rng.choice(cell)])):
            prior, columns = layout.fields[k].field_prior, cell.size * problem.family.predictors
            if k == layout.primary:
                silent = np.zeros(prior.size)
                form = prior.route(
                    parameters, silent + parameters[0] ** -2, layout.is_even, 0
                ).form(parameters)
                drawn, white = form.condition(silent).draw(rng, columns), np.max(form.residual)
            else:
                drawn, white = (
                    prior.root(parameters) @ rng.standard_normal((prior.size, columns)),
                    0.0,
                )
            values[k][..., cell] = drawn.reshape(prior.size, -1, cell.size)
            settings[k][:, cell] = np.append(parameters, white)[:, None]
    return FieldSample(peak, sample_prior(layout.base, priors, count, rng), h, values, settings)
