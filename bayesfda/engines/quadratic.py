"""The log likelihood as a quadratic in the unknowns: exact if Gaussian, else Laplace's."""

from dataclasses import dataclass

import numpy as np

from bayesfda.arrays import Array
from bayesfda.blocks import GroupBlock
from bayesfda.engines.design import row_chunks
from bayesfda.engines.problem import MAX_BUCKETS, Problem
from bayesfda.likelihood import Curvature

ROUGH_BUCKETS = 24


@dataclass(frozen=True, eq=False)
class Quadratic:
    """Minus twice the log likelihood is `constant` plus a quadratic form in (theta, u, -1).

    engines/kernels.py says what `within`, `between` and `buckets` (information, count) hold. Each
    u has an `information` and a linear term, `score`. The last set of groups is eliminated:
    `cross` and `coupling` are its curvature against theta and, row by row, against other groups.
    Those others are treated as independent of theta and of each other.
    """

    within: Array
    between: Array
    buckets: Array
    cross: Array
    information: Array
    score: Array
    coupling: Array
    constant: float = 0.0
    tilt: Array | float = 0.0  # what was added to psi's gradient


def exact_quadratic(problem: Problem) -> Quadratic:
    kept = np.append(problem.kept, -1)
    gram, cross = problem.cross_products
    gram, cross = gram[np.ix_(kept, kept)], cross[:, kept]
    # This keeps a fit to noise-free data within double precision.
    ridge = np.append(1e-12 * problem.penalties.any(axis=0), 1e-11)
    gram += np.diag(ridge * np.diag(gram))
    weights = problem.response.weights
    sums = [groups.block.sums(groups.block.value * weights) for groups in problem.groups]
    information = sums[0] if sums else np.zeros(0)
    within, between, buckets = _eliminate(gram, cross, information, MAX_BUCKETS)
    no_coupling = np.zeros((0, 0))
    return Quadratic(
        within, between, buckets, cross[:, :-1], information, cross[:, -1], no_coupling
    )


def laplace_quadratic(problem: Problem, values: Array, edf: float) -> Quadratic:
    """The expansion about `values`, where its sum of squares is the deviance.

    A dispersion is estimated as by REML, allowing for the `edf` degrees of freedom that are spent.
    """
    likelihood, (theta, u) = problem.likelihood_near(values), np.split(values, [problem.size])
    eta, psi = problem.predictors(values)
    at, curvature = likelihood(eta, psi), likelihood.curvature(eta, psi, psi.size).clipped()
    hessian = dense_curvature(problem.columns, curvature)
    tilt = np.zeros(psi.size)
    for j, step in enumerate(0.01 * np.eye(psi.size)[: len(problem.family.dispersions)]):
        weights = likelihood.curvature(eta, psi + step, 0).clipped().eta_eta.sum()
        tilt[j] = (
            -0.5 * edf * np.log((weights + 1e-300) / (curvature.eta_eta.sum() + 1e-300)) / 0.01
        )
    gradient = np.append(at.d_eta @ problem.columns, at.d_psi + tilt)
    problem.add_spread(values, likelihood, curvature, gradient, hessian)

    information, score = np.zeros((2, problem.group_count))
    for block, j, _, span in problem.groups:
        information[span] = block.sums(block.value * curvature.eta_eta[j, j])
        score[span] = block.sums(at.d_eta[j])
    last = problem.groups[-1].span if problem.groups else slice(0)
    cross = np.zeros((0, problem.size))
    if problem.groups:
        cross = cross_curvature(problem.columns, curvature, *problem.groups[-1][:2])
    if psi.size:
        hessian += positive_correction(hessian, cross, information[last])

    deviance = likelihood.deviances(eta, psi).sum()
    linear = gradient + hessian @ theta + u[last] @ cross
    own = score + information * u
    own[last] += cross @ theta
    corner = deviance + theta @ (linear + gradient) + u[last] @ (own + score)[last]
    others = slice(last.start or 0)
    constant = -2 * at.logp.sum() - deviance + u[others] @ (own + score)[others]
    square = np.block([[hessian, linear[:, None]], [linear, corner]])
    within, between, buckets = _eliminate(
        square, np.column_stack([cross, own[last]]), information[last], ROUGH_BUCKETS
    )
    coupling = np.zeros((max(len(problem.groups) - 1, 0), problem.design.rows))
    for term, (block, j, _, span) in enumerate(problem.groups[:-1]):
        primary = problem.groups[-1]
        row_curvature = block.value * curvature.eta_eta[primary.predictor, j]
        coupling[term] = primary.block.value * row_curvature
        own[last] += primary.block.sums(row_curvature * u[span][block.group])
    return Quadratic(within, between, buckets, cross, information, own, coupling, constant, tilt)


def dense_curvature(Z: Array, curvature: Curvature) -> Array:
    """In each predictor's coefficients of the columns Z, and then psi."""
    width, dense = Z.shape[1], Z.shape[1] * len(curvature.eta_eta)
    hessian = np.zeros((dense + len(curvature.psi_psi),) * 2)
    for j, row in enumerate(curvature.eta_eta):
        mine = slice(j * width, (j + 1) * width)
        for rows in row_chunks(*Z.shape):
            rooted = Z[rows] * np.sqrt(row[j, rows, None])
            hessian[mine, mine] += rooted.T @ rooted
            for i in range(j):
                hessian[mine, i * width : (i + 1) * width] += (Z[rows].T * row[i, rows]) @ Z[rows]
        hessian[dense:, mine] = curvature.psi_eta[:, j] @ Z
    hessian[dense:, dense:] = curvature.psi_psi
    return np.tril(hessian) + np.tril(hessian, -1).T


def cross_curvature(Z: Array, curvature: Curvature, block: GroupBlock, predictor: int) -> Array:
    """Between the block's groups in one predictor, and the unknowns of `dense_curvature`."""
    cross = np.zeros(
        (block.prior.size, Z.shape[1] * len(curvature.eta_eta) + len(curvature.psi_psi))
    )
    for rows in row_chunks(*Z.shape):
        parts = [Z[rows] * row[rows, None] for row in curvature.eta_eta[predictor]]
        groups, sums = block.occupied_sums(
            np.hstack([*parts, curvature.psi_eta[:, predictor, rows].T]), rows
        )
        cross[groups] += sums
    return cross


def _standardised(cross: Array, information: Array) -> Array:
    informed = information > 1e-200
    return cross * (informed / np.sqrt(np.where(informed, information, 1)))[:, None]


def _eliminate(square: Array, cross: Array, information: Array, most: int) -> tuple[Array, ...]:
    """Split a form into its parts within and between groups, in at most `most` buckets."""
    levels, bucket = np.unique(information, return_inverse=True)
    if levels.size > most:
        logs = np.log(np.maximum(information, 1e-6 * levels[-1]))
        steps = np.round((logs - logs.min()) / (np.ptp(logs) or 1) * (most - 1))
        bucket = np.unique(steps, return_inverse=True)[1]
    counts, scaled = np.bincount(bucket), _standardised(cross, information)
    between = np.zeros((counts.size, *square.shape))
    for b in range(counts.size):
        between[b] = scaled[bucket == b].T @ scaled[bucket == b]
    buckets = np.column_stack([np.bincount(bucket, information) / counts, counts])
    return square - between.sum(axis=0), between, buckets


def positive_correction(hessian: Array, cross: Array, information: Array) -> Array:
    """What to add to `hessian` so that no direction, u included, has negative curvature."""
    scaled = _standardised(cross, information)
    size = np.sqrt(np.abs(np.diag(hessian))) + 1e-150
    sizes = np.outer(size, size)
    eigenvalues, vectors = np.linalg.eigh((hessian - scaled.T @ scaled) / sizes)
    return (vectors * (2 * np.maximum(-eigenvalues, 0))) @ vectors.T * sizes
