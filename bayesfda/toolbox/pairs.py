"""The posterior of a low-rank link between two sets of scores, by conjugate Gibbs updates.

With x ~ N(0, S), y given x is N(K x, R), where K is the sum over pairs of ``scale * b a'``. A scale
may be exactly zero, and the number of pairs that are switched on has a geometric prior.
"""

from math import comb

import numpy as np
from scipy.linalg import block_diag

from bayesfda.arrays import Array
from bayesfda.native import helper, kernel
from bayesfda.runtime import in_parallel
from bayesfda.toolbox.evidence import Evidence

SCALES = (0.4, 1.0)
DECAYS = np.array([0.0, 0.5, 1.0])  # the prior variance of a weight goes as its eigenvalue to these
OFF = 1e-5  # a scale that stands for zero, and leaves the pair its prior direction
LEAST_RESIDUAL = 0.01
TUNE = 200


def sample_pairs(
    sets: tuple[Evidence, Evidence], variances: tuple[Array, Array], pairs: int, chains: int,
    draws: int, thin: int, rng: np.random.Generator,
) -> tuple[Array, Array]:  # fmt: skip
    """The covariances of both sets' scores together, and the number of pairs, draw by draw."""
    x, y = sets
    if _unknown(x) > _unknown(y):  # regress on the set that is read better
        joint, on = sample_pairs((y, x), variances[::-1], pairs, chains, draws, thin, rng)
        return np.roll(joint, x.size, (1, 2)), on
    size, patterns = x.size + y.size, max(len(x.covariances), len(y.covariances))
    precisions = np.zeros((patterns, size, size))
    precisions[:, : x.size, : x.size] = x.precisions
    precisions[:, x.size :, x.size :] = y.precisions
    linear = np.hstack([x.linear, y.linear])
    if patterns == 1:  # only the scatter matters, so a few rows can stand for all the curves
        linear = np.linalg.qr(linear - linear.mean(axis=0), mode="r")[: len(x) - 1]
    # One curve's worth of prior. A residual far below either set's error of measurement cannot be
    # seen, and a prior that favoured one would pass y off as the unknown part of x.
    residual = y.covariances.mean(axis=0) + (_unknown(x) + LEAST_RESIDUAL) * np.eye(y.size)
    scatter = block_diag(np.eye(x.size), residual)
    priors = [v ** DECAYS[:, None] for v in variances]
    priors = [prior / prior.sum(axis=1, keepdims=True) for prior in priors]
    chances = 0.5 ** np.arange(pairs + 1)
    chances[0] = chances[1:].sum()
    log_odds = np.diff(np.log(chances / [comb(pairs, on) for on in range(pairs + 1)]))
    fixed = precisions, np.ascontiguousarray(linear), len(x) - (patterns == 1), scatter, *priors

    def run(own: np.random.Generator) -> tuple[Array, Array]:
        return _chain(*fixed, log_odds, draws, thin, own)

    joints, counts = zip(*in_parallel(run, rng.spawn(chains), "Sampling"), strict=True)
    return np.linalg.inv(np.concatenate(joints)), np.concatenate(counts)


def _unknown(evidence: Evidence) -> float:
    """The largest share of a score's variance that the readings leave open."""
    return float(np.linalg.eigvalsh(evidence.covariances.mean(axis=0))[-1])


# The matrices are so small that plain loops beat LAPACK.


@helper
def _cholesky(matrix: Array) -> None:
    """In place, in the lower triangle."""
    for i in range(len(matrix)):
        for j in range(i + 1):
            value = matrix[i, j]
            for k in range(j):
                value -= matrix[i, k] * matrix[j, k]
            matrix[i, j] = np.sqrt(value) if i == j else value / matrix[j, j]


@helper
def _forward(factor: Array, vector: Array) -> None:
    for i in range(len(vector)):
        value = vector[i]
        for k in range(i):
            value -= factor[i, k] * vector[k]
        vector[i] = value / factor[i, i]


@helper
def _backward(factor: Array, vector: Array) -> None:
    for i in range(len(vector) - 1, -1, -1):
        vector[i] /= factor[i, i]
        for k in range(i):
            vector[k] -= factor[i, k] * vector[i]


@helper
def _add_outer(matrix: Array, left: Array, right: Array, times: float) -> None:
    for i in range(len(left)):
        for j in range(len(right)):
            matrix[i, j] += times * left[i] * right[j]


@helper
def _add_wishart(total: Array, factor: Array, df: int, rng: np.random.Generator) -> None:
    """Add the scatter of `df` normal vectors, given the Cholesky factor of their precision."""
    column = np.empty(len(factor))
    for j in range(min(len(factor), df)):
        for i in range(len(column)):
            column[i] = rng.standard_normal() if i > j else 0.0
        column[j] = np.sqrt(rng.chisquare(df - j))
        _backward(factor, column)
        _add_outer(total, column, column, 1.0)


@helper
def _choose(log_chances: Array, rng: np.random.Generator) -> int:
    best, highest = 0, -np.inf  # Gumbel's trick
    for option in range(len(log_chances)):
        value = log_chances[option] - np.log(-np.log(rng.random()))
        if value > highest:
            best, highest = option, value
    return best


@helper
def _draw_scatter(
    joint: Array, precisions: Array, linear: Array, count: int, rng: np.random.Generator
) -> Array:
    """The scatter of the true scores, given their `joint` precision and each curve's readings."""
    size = len(joint)
    total, factor, scores = np.zeros((size, size)), np.empty((size, size)), np.empty(size)
    for curve in range(len(linear)):
        if curve < len(precisions):
            for i in range(size):
                for j in range(i + 1):
                    factor[i, j] = joint[i, j] + precisions[curve, i, j]
            _cholesky(factor)
        for i in range(size):
            scores[i] = linear[curve, i]
        _forward(factor, scores)
        for i in range(size):
            scores[i] += rng.standard_normal()
        _backward(factor, scores)
        _add_outer(total, scores, scores, 1.0)
    _add_wishart(total, factor, count - len(linear), rng)
    return total


@helper
def _draw_side(
    vector: Array, precision: Array, times: float, linear: Array, prior: Array, log_odds: float,
    rng: np.random.Generator,
) -> float:  # fmt: skip
    """A pair's scale with `vector` integrated out, and then `vector` itself, in place."""
    size = len(vector)
    factors, whites = np.zeros((len(SCALES) + 1, size, size)), np.empty((len(SCALES) + 1, size))
    log_chances = np.zeros(len(SCALES) + 1)
    for option in range(len(SCALES) + 1):
        scale = SCALES[option - 1] if option else 0.0
        factor, white = factors[option], whites[option]
        for i in range(size):
            white[i] = scale * linear[i]
            for j in range(i + 1):
                factor[i, j] = scale**2 * times * precision[i, j] + (i == j) / prior[i]
        _cholesky(factor)
        _forward(factor, white)
        log_chances[option] = log_odds - np.log(len(SCALES)) if option else 0.0
        for i in range(size):
            log_chances[option] += white[i] ** 2 / 2 - np.log(factor[i, i])
    option = _choose(log_chances, rng)
    for i in range(size):
        vector[i] = whites[option, i] + rng.standard_normal()
    _backward(factors[option], vector)
    return SCALES[option - 1] if option else 0.0


@helper
def _draw_prior(vectors: Array, scales: Array, priors: Array, rng: np.random.Generator) -> Array:
    """How fast the weights decay, from the pairs that are on. The others are drawn afresh."""
    log_chances = np.zeros(len(priors))
    for option in range(len(priors)):
        for pair in range(len(scales)):
            for i in range(priors.shape[1] if scales[pair] else 0):
                variance = priors[option, i]
                log_chances[option] -= (np.log(variance) + vectors[pair, i] ** 2 / variance) / 2
    prior = priors[_choose(log_chances, rng)]
    for pair in range(len(scales)):
        for i in range(0 if scales[pair] else len(prior)):
            vectors[pair, i] = np.sqrt(prior[i]) * rng.standard_normal()
    return prior


@helper
def _shear(
    a: Array, b: Array, scales: Array, a_prior: Array, b_prior: Array, rng: np.random.Generator
) -> None:
    """Trade between pairs in ways that leave K alone. Without it a spare pair is slow to go."""
    for j in range(len(scales)):
        for k in range(len(scales)):
            if j == k or not (scales[j] and scales[k]):
                continue
            ratio, precision, pull = scales[j] / scales[k], 0.0, 0.0
            for i in range(len(a_prior)):
                precision += a[k, i] ** 2 / a_prior[i]
                pull -= a[j, i] * a[k, i] / a_prior[i]
            for i in range(len(b_prior)):
                precision += (ratio * b[j, i]) ** 2 / b_prior[i]
                pull += ratio * b[j, i] * b[k, i] / b_prior[i]
            step = pull / precision + rng.standard_normal() / np.sqrt(precision)
            for i in range(len(a_prior)):
                a[j, i] += step * a[k, i]
            for i in range(len(b_prior)):
                b[k, i] -= step * ratio * b[j, i]


@helper
def _draw_precision(scatter: Array, df: int, rng: np.random.Generator) -> Array:
    factor, precision = scatter.copy(), np.zeros(scatter.shape)
    _cholesky(factor)
    _add_wishart(precision, factor, df, rng)
    return precision


@kernel
def _chain(
    precisions: Array, linear: Array, count: int, scatter: Array, a_priors: Array, b_priors: Array,
    log_odds: Array, draws: int, thin: int, rng: np.random.Generator,
) -> tuple[Array, Array]:  # fmt: skip
    p, q, pairs = a_priors.shape[1], b_priors.shape[1], len(log_odds)
    a, b, scales = np.zeros((pairs, p)), np.zeros((pairs, q)), np.zeros(pairs)
    joint, inverse = np.eye(p + q), np.eye(q)
    mixing = np.eye(p + q)  # takes (x, y) to (x, y - K x)
    to_x, to_residual = mixing[:p], mixing[p:]
    kept, counts = np.empty((draws, p + q, p + q)), np.empty(draws, np.int64)
    for step in range(-TUNE * thin, draws * thin):
        total = _draw_scatter(joint, precisions, linear, count, rng)
        with_x = total @ to_x.T
        a_prior = _draw_prior(a, scales, a_priors, rng)
        b_prior = _draw_prior(b, scales, b_priors, rng)
        _shear(a, b, scales, a_prior, b_prior, rng)
        for k in range(pairs):
            _add_outer(to_residual, b[k], a[k], scales[k])
            odds = log_odds[np.count_nonzero(scales) - (scales[k] > 0)]
            cross, reach = inverse @ (to_residual @ with_x), a[k] @ (with_x[:p] @ a[k])
            _draw_side(b[k], inverse, reach, cross @ a[k], b_prior, odds, rng)
            reach = b[k] @ (inverse @ b[k])
            scales[k] = _draw_side(a[k], with_x[:p], reach, b[k] @ cross, a_prior, odds, rng)
            _add_outer(to_residual, b[k], a[k], -scales[k])
        total = mixing @ total @ mixing.T + scatter
        inverse = _draw_precision(total[p:, p:].copy(), count + q, rng)
        own = _draw_precision(total[:p, :p].copy(), count + p, rng)
        joint = to_x.T @ own @ to_x + to_residual.T @ inverse @ to_residual
        if step >= 0 and step % thin == 0:
            nudged = to_residual.copy()
            for k in range(pairs):
                _add_outer(nudged, b[k], a[k], 0.0 if scales[k] else -OFF)
            _copy(kept[step // thin], to_x.T @ own @ to_x + nudged.T @ inverse @ nudged)
            counts[step // thin] = np.count_nonzero(scales)
    return kept, counts


@helper
def _copy(target: Array, source: Array) -> None:
    for i in range(len(source)):
        for j in range(len(source)):
            target[i, j] = source[i, j]
