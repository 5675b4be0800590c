"""Draws of a model with fields, by each method, and their translation into a Fit."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesfda.arrays import Array, balanced_cells
from bayesfda.blocks import GroupBlock
from bayesfda.engines.advi import sample_advi
from bayesfda.engines.fields.conditional import Conditional, Point
from bayesfda.engines.fields.emulator import emulate
from bayesfda.engines.fields.peak import Peak, empirical_peak, likelihood_ratio
from bayesfda.engines.nuts import sample_density
from bayesfda.engines.options import Options
from bayesfda.engines.prior import draw_from, sample_prior
from bayesfda.engines.sample import Sample
from bayesfda.fit import BlockFit, Fit
from bayesfda.runtime import chunks, in_parallel

ANCHORS = 64
FEW_ANCHORS, MANY_SITES = 16, 5000  # with many sites, the fit hardly moves with the hyperparameters
MAX_FIELD_VALUES = 200_000_000  # sites times draws; above a tenth of it they are single precision


@dataclass(frozen=True, eq=False)
class FieldSample:
    """`base` holds the other terms' draws. Each field's `values` are (sites, predictors, draws).

    `settings` are the parameters under which those were drawn, and then their white noise.
    """

    peak: Peak
    base: Sample
    h: Array
    values: list[Array]
    settings: list[Array]
    notes: tuple[str, ...] = ()

    def to_fit(self, method: str, seed: int) -> Fit:
        peak, layout = self.peak, self.peak.layout
        problem, at = layout.problem, peak.marginal.at(peak.h)
        scale_edf, field_edf = _degrees_of_freedom(at, peak.h)
        ratios = {
            block: np.array(
                [
                    likelihood_ratio(peak, [i], [])
                    for i, k in enumerate(problem.free)
                    if problem.scales[k].block is block
                ]
            )
            for block in problem.design.blocks
            if isinstance(block, GroupBlock)
        }
        fit = self.base.to_fit(method, seed, scale_edf, ratios)
        blocks, scalars, count = list(fit.blocks), dict(fit.scalars), problem.family.predictors
        for k, block in enumerate(layout.fields):
            taus, others = layout.own(k, "tau"), layout.own(k)
            # Under the null the other parameters mean nothing, which costs about one more df.
            ratio = [likelihood_ratio(peak, taus, others), 0.0] if taus else [np.nan]
            values = self.values[k].reshape(block.field_prior.size, -1)
            edf, no_aliases = np.full((count, 1), field_edf[k] / count), np.zeros((0, 0))
            settings = np.tile(self.settings[k], count)
            blocks.append(
                BlockFit(block.term, values, settings, 0, edf, no_aliases, np.array(ratio))
            )
            scalars |= {
                layout.names[i]: p.value(self.h[:, i]) for p, i in layout.places[k] if i is not None
            }
        return replace(fit, blocks=tuple(blocks), scalars=scalars, notes=(*fit.notes, *self.notes))


def _degrees_of_freedom(at: Conditional, h: Array) -> tuple[Array, Array]:
    """Of each of the other terms' scales, and of each field."""
    layout, problem, dense = at.layout, at.problem, at.dense_edf()
    own, extra = _split(at, dense)
    precision = layout.dense_precision(h)
    shares = np.exp(layout.log_lam(h))[:, None] * problem.penalties[:, : own.size]
    fields = np.zeros(len(layout.fields))
    for k, part in extra.items():
        fields[k] = part.sum()
    if at.primary is not None:
        fields[at.primary] = at.gaussian.field_edf()
    return shares @ (own / np.where(precision > 0, precision, 1)), fields


def _split(at: Conditional, theta: Array) -> tuple[Array, dict[int, Array]]:
    """The base problem's part of theta, and each dense field's: (predictors, sites, ...)."""
    count, rest = at.problem.family.predictors, theta.shape[1:]
    ends = np.cumsum([at.problem.kept.size, *(root.shape[1] for root in at.roots.values())])
    own, *parts = np.split(theta[: at.dense].reshape(count, -1, *rest), ends[:-1], axis=1)
    own = np.concatenate([own.reshape(-1, *rest), theta[at.dense :]])
    return own, dict(zip(at.roots, parts, strict=True))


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


def sample_fields(peak: Peak, options: Options, rng: np.random.Generator) -> FieldSample:
    """The hyperparameters first. Then their draws are grouped, and each group shares one anchor."""
    layout, notes = peak.layout, route_notes(peak)
    if options.bands != "bayesian":
        raise ValueError('With gp or car, bands must be "bayesian".')
    sites = (
        sum(block.field_prior.size for block in layout.fields) * layout.problem.family.predictors
    )
    if sites * options.count > MAX_FIELD_VALUES:
        options = replace(
            options, draws=max(MAX_FIELD_VALUES // (sites * options.chains * 4) * 4, 4)
        )
        notes += (f"draws is cut to {options.draws}, so that the field's values fit in memory.",)
    statistics: dict[str, Array] = {}
    diagnostics: dict[str, Any] = {
        "route_error": peak.route_error,
        "far_from_normal": peak.is_far_from_normal,
    }
    emulator, points = None, np.zeros((options.count, 0))
    if options.is_empirical:
        peak = empirical_peak(peak, options.method, options.gamma or 1.0)
        diagnostics["converged"] = peak.converged
    elif layout.size:
        emulator = emulate(peak, rng)
        if options.method == "nuts":
            points, statistics = sample_density(emulator, options, rng)
        else:
            points, found = sample_advi(emulator, options, rng)
            diagnostics |= found
    h = emulator.hyperparameters(points) if emulator else np.tile(peak.h, (options.count, 1))
    cells, anchors = _anchors(points, FEW_ANCHORS if sites > MANY_SITES else ANCHORS)
    theta, values, settings = _storage(peak, options.count)
    generators = rng.spawn(len(cells))

    def work(cell: int) -> float:
        at, members = peak.finest.at(h[anchors[cell]]), cells[cell]
        is_centred = options.is_empirical or peak.marginal.factors is not None
        mode = at.mode if is_centred else _skew_corrected(at, generators[cell])
        # Opposite pairs; the last of an odd number is the mode itself.
        for part in chunks(members.size, 2 * max(2_000_000 // sites, 1)):
            own = members[part]
            signs = np.append(np.tile([1, -1], own.size // 2), [0] * (own.size % 2))
            half = at.gaussian.deviations(generators[cell], (own.size + 1) // 2)
            drawn = Point(
                *(
                    m[:, None] + np.repeat(d, 2, axis=1)[:, : own.size] * signs
                    for m, d in zip(mode, half, strict=True)
                )
            )
            base, extra = _split(at, drawn.theta)
            theta[own, : len(base)] = base.T
            for k, whitened in extra.items():
                values[k][..., own] = (at.roots[k] @ whitened).transpose(1, 0, 2)
            if at.primary is not None:
                values[at.primary][:, 0, own] = drawn.field
        for k, parameters in enumerate(at.values):
            white = np.max(at.form.residual) if at.form and k == at.primary else 0.0
            settings[k][:, members] = np.append(parameters, white)[:, None]
        return at.log_marginal + layout.log_prior(h[anchors[cell]])

    exact = np.array(list(in_parallel(work, range(len(cells)), "Drawing the field")))
    if emulator:
        diagnostics["emulator_error"] = emulator.error(points[anchors], exact)
    if not layout.problem.collapsed and layout.problem.family.dispersions:
        theta[:, layout.problem.psi] = layout.log_dispersions(h) - layout.problem.family.psi_mean
    base = Sample(
        layout.base, layout.base_hyperparameters(h), theta, options.chains, statistics, diagnostics
    )
    return FieldSample(peak, base, h, values, settings, notes)


def _anchors(points: Array, count: int) -> tuple[list[Array], Array]:
    """Cells of similar draws, and the most central draw of each."""
    cells = balanced_cells(points, max(len(points) // count + 4, 16))
    spreads = [((points[cell] - points[cell].mean(axis=0)) ** 2).sum(axis=1) for cell in cells]
    return cells, np.array([cell[s.argmin()] for cell, s in zip(cells, spreads, strict=True)])


def _storage(peak: Peak, count: int) -> tuple[Array, list[Array], list[Array]]:
    problem, priors = peak.layout.problem, [block.field_prior for block in peak.layout.fields]
    kinds = [np.float32 if p.size * count > MAX_FIELD_VALUES / 10 else float for p in priors]
    values = [
        np.zeros((p.size, problem.family.predictors, count), kind)
        for p, kind in zip(priors, kinds, strict=True)
    ]
    return (
        np.zeros((count, problem.size)),
        values,
        [np.zeros((len(p.parameters) + 1, count)) for p in priors],
    )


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
    for parameter, i in (place for places in layout.places for place in places):
        if i is not None and layout.names[i] in priors:
            h[:, i] = parameter.unconstrained(draw_from(priors[layout.names[i]], count, rng))
    _, values, settings = _storage(peak, count)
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
