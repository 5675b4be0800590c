"""The tuned engine: each method, from a mode to draws."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from bayesfda.arrays import Array
from bayesfda.engines.advi import fit_advi, sample_advi
from bayesfda.engines.density import Density, density_at
from bayesfda.engines.mode import POSTERIOR, Criterion, Mode, find_mode
from bayesfda.engines.nuts import sample_density
from bayesfda.engines.options import Options
from bayesfda.engines.sample import Sample
from bayesfda.runtime import in_parallel

CHECKED_DRAWS = 60
STAND_IN_TOLERANCE = 0.15  # the sd of its error in the log density


def sample_fast(
    mode: Mode, options: Options, rng: np.random.Generator,
    density_of: Callable[[Mode], Density] = density_at,
) -> Sample:  # fmt: skip
    if options.is_empirical:
        sample = _empirical_bayes(mode, options, rng)
    else:
        sample = _posterior(mode, density_of(mode), options, rng)
    return _bootstrap(sample, options, rng) if options.bands == "bootstrap" else sample


def _posterior(mode: Mode, density: Density, options: Options, rng: np.random.Generator) -> Sample:
    unknowns = None
    statistics: dict[str, Array] = {}
    diagnostics: dict[str, Any] = {}
    while unknowns is None:
        if options.method == "nuts":
            points, statistics = _nuts(density, options, rng)
        else:
            points, diagnostics = sample_advi(density, options, rng)
        unknowns = density.unknowns(points, rng)
    hyperparameters = density.warp(points)
    return Sample(mode, hyperparameters, unknowns, options.chains, statistics, diagnostics)


def _nuts(
    density: Density, options: Options, rng: np.random.Generator
) -> tuple[Array, dict[str, Array]]:
    """On the density's stand-in, unless it has none or fresh draws show that to be off."""
    if emulator := density.stand_in(rng):
        points, statistics = sample_density(emulator, options, rng)
        some = rng.permutation(points)[:CHECKED_DRAWS]
        if emulator.error(some, density(emulator.hyperparameters(some))[0]) <= STAND_IN_TOLERANCE:
            return emulator.hyperparameters(points), statistics
    return sample_density(density, options, rng)


def _criterion(options: Options) -> Criterion:
    return Criterion(options.method, options.gamma or 1.0) if options.is_empirical else POSTERIOR


def _empirical_bayes(mode: Mode, options: Options, rng: np.random.Generator) -> Sample:
    """Normal draws at the chosen smoothness, in opposite pairs so that their mean is the fit."""
    mode = find_mode(mode.problem, _criterion(options))
    problem, system = mode.problem, mode.system
    half = rng.standard_normal((options.count // 2, problem.size + problem.group_count))
    if options.bands == "sandwich":
        half[:, : problem.size] = half[:, : problem.size] @ _sandwich_root(mode)
    half *= np.exp(mode.log_sigma)
    mean = system.mean(mode.log_lam)
    system.place(np.tile(mode.log_lam, (len(half), 1)), half)
    unknowns = np.vstack([half, 2 * mean - half, mean])[: options.count]
    hyperparameters = np.tile(mode.hyperparameters, (options.count, 1))
    return Sample(
        mode, hyperparameters, unknowns, options.chains, {}, {"converged": mode.converged}
    )


def _sandwich_root(mode: Mode) -> Array:
    """R such that noise z R, once placed, has the covariance A^-1 H A^-1 and not A^-1."""
    curvature = mode.system.curvature(mode.log_lam)
    lower = cholesky(curvature + np.diag(mode.system.precision(mode.log_lam)[: len(curvature)])).T
    inner = solve_triangular(lower, solve_triangular(lower, curvature, lower=True).T, lower=True)
    eigenvalues, vectors = np.linalg.eigh(inner)
    return (vectors * np.sqrt(np.maximum(eigenvalues, 0))).T


def _bootstrap(sample: Sample, options: Options, rng: np.random.Generator) -> Sample:
    """Refit to data simulated from each draw, and lay the errors around the estimate.

    Simulating from draws, and not from the smoothed estimate, puts smoothing bias into the errors.
    """
    mode, problem = sample.mode, sample.mode.problem
    estimate, family = sample.unknowns.mean(axis=0), problem.family
    generators = rng.spawn(options.count)

    def error(draw: int) -> Array:
        truth, own = sample.unknowns[draw], generators[draw]
        eta, psi = problem.predictors(truth)
        response = family.resample(eta[..., None], psi[:, None], problem.response, own)
        refit = find_mode(problem.with_response(response), _criterion(options), near=mode)
        if options.is_empirical:
            return refit.system.mean(refit.log_lam) - truth
        density = density_at(refit)
        half = own.standard_normal((32, density.size))
        points = fit_advi(density, options, own)[0].points(np.vstack([half, -half]))
        return density.means(points).mean(axis=0) - truth

    errors = np.array(list(in_parallel(error, range(options.count), "Bootstrap")))
    return replace(sample, unknowns=estimate - (errors - errors.mean(axis=0)), chains=1)
