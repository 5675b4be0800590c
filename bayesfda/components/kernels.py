"""The likelihood of a mean, a few components and noise, with the scores integrated out.

With X = [W, mean], a curve enters only by X'B'BX, X'B'y and y'y. In the coordinates of a chart,
the components span F = [I; E]. Then W = F T diag(s), with T unit lower triangular, and the mean is
an origin plus [0; e] + F c. So the span, which the data fix closely, is kept apart from the place
and spread of the curves within it, which they know only as well as their number allows.

    theta = (E column by column, e, T below its diagonal, c, log s, log sigma)
"""

import numba
import numpy as np

from bayesfda.arrays import Array
from bayesfda.families.special import log
from bayesfda.native import helper, integers, kernel, matrix, pointer, vector

(
    SETTINGS,  # see `log_likelihood`
    ORIGIN, UNROTATE, FIRST, SECOND,
    TILES,  # (tiles, pairs + size, lanes): the other curves' bands, and then their B'y
    COMPLETE,  # the complete curves' B'B, the scatter of their B'y, and its mean
    SLOTS,
) = range(8)  # fmt: skip
MOST_LANES = 128
RIDGE = 1.0  # the prior precision of each entry of E and T
MEAN_RIDGE = 0.01
LOG_SD = 2.0  # of the priors on s and sigma


@helper
def _eliminate(Q: Array, linear: Array, variance: float, work: Array) -> tuple[float, float, float]:
    """For curves along the last axis: replace Q = X'B'BX (its lower triangle) and `linear` by the
    log likelihood's derivatives in them. Returns the sums of log|A|, of what the fit takes from
    y'y, and of sigma**2 tr(A^-1) + z'z, where A = sigma**2 + W'B'BW and z are the scores."""
    M, lanes = len(linear) - 1, linear.shape[1]
    z, sums, volume = work[: M + 1], work[M + 1], work[M + 2]
    log_det = taken = spread = 0.0
    last = M * (M + 1) // 2
    for i in range(lanes):
        taken += 2 * linear[M, i] - Q[last + M, i]
        volume[i], z[M, i] = 1.0, 1.0
    for a in range(M):
        for i in range(lanes):
            linear[a, i] -= Q[last + a, i]
            Q[a * (a + 3) // 2, i] += variance
    for k in range(M):  # sweep each pivot, which leaves minus the inverse
        pivot = Q[k * (k + 3) // 2]
        for i in range(lanes):
            volume[i] *= pivot[i]
            sums[i] = 1 / pivot[i]
        for a in range(M):
            if a != k:
                first, scaled = Q[max(a, k) * (max(a, k) + 1) // 2 + min(a, k)], z[a]
                for i in range(lanes):
                    scaled[i] = first[i] * sums[i]
                for b in range(a + 1):
                    if b != k:
                        target, other = Q[a * (a + 1) // 2 + b], z[b]
                        for i in range(lanes):
                            target[i] -= first[i] * other[i]
                for i in range(lanes):
                    first[i] = scaled[i]
        for i in range(lanes):
            pivot[i] = -sums[i]
    for a in range(M):
        scores = z[a]
        for i in range(lanes):
            scores[i] = 0.0
        for b in range(M):
            entry, other = Q[max(a, b) * (max(a, b) + 1) // 2 + min(a, b)], linear[b]
            for i in range(lanes):
                scores[i] -= entry[i] * other[i]
        own, diagonal = linear[a], Q[a * (a + 3) // 2]
        for i in range(lanes):
            taken += scores[i] * own[i]
            spread += scores[i] * scores[i] - variance * diagonal[i]
    for i in range(lanes):
        log_det += log(volume[i])
    precision = 1 / variance
    for a in range(M + 1):
        scores, own, kept = z[a], linear[a], 0.5 if a < M else 0.0
        for i in range(lanes):
            own[i] = precision * scores[i]
        for b in range(a + 1):
            target, other = Q[a * (a + 1) // 2 + b], z[b]
            for i in range(lanes):
                target[i] = kept * target[i] - 0.5 * own[i] * other[i]
    return log_det, taken, spread


@helper
def _others(table: Array, X: Array, variance: float, d_X: Array) -> tuple[float, float, float]:
    """The curves that are not complete. X has one function a row. Sums are as in `_eliminate`."""
    unrotate = matrix(table, UNROTATE)
    first, second = integers(table, FIRST), integers(table, SECOND)
    rows, pairs, size = len(X), len(first), X.shape[1]
    lanes = table[TILES, 2] // (pairs + size)
    tiles = numba.carray(
        pointer(table[TILES, 0]), (table[TILES, 1], pairs + size, lanes), np.float64
    )
    raw = X @ unrotate
    left, right = np.empty((rows, pairs)), np.empty((rows, pairs))
    for a in range(rows):
        for q in range(pairs):
            left[a, q], right[a, q] = raw[a, first[q]], raw[a, second[q]]
    products = np.empty((rows * (rows + 1) // 2, pairs))
    for a in range(rows):
        for b in range(a + 1):
            for q in range(pairs):
                products[a * (a + 1) // 2 + b, q] = (
                    left[a, q] * right[b, q] + right[a, q] * left[b, q]
                )
    Q, linear = np.empty((len(products), lanes)), np.empty((rows, lanes))
    work = np.empty((rows + 2, lanes))
    d_products, log_det, taken, spread = np.zeros(products.shape), 0.0, 0.0, 0.0
    for tile in range(len(tiles)):
        bands, projected = tiles[tile, :pairs], tiles[tile, pairs:]
        np.dot(products, bands, Q)
        np.dot(X, projected, linear)
        sums = _eliminate(Q, linear, variance, work)
        log_det, taken, spread = log_det + sums[0], taken + sums[1], spread + sums[2]
        _add(d_products, Q @ bands.T)
        _add(d_X, linear @ projected.T)
    d_raw, d_left, d_right = np.zeros(raw.shape), np.empty(pairs), np.empty(pairs)
    for a in range(rows):
        d_left[:], d_right[:] = 0.0, 0.0
        for b in range(rows):
            slopes = d_products[max(a, b) * (max(a, b) + 1) // 2 + min(a, b)]
            for q in range(pairs):
                d_left[q] += 2 * slopes[q] * right[b, q]
                d_right[q] += 2 * slopes[q] * left[b, q]
        for q in range(pairs):
            d_raw[a, first[q]] += d_left[q]
            d_raw[a, second[q]] += d_right[q]
    _add(d_X, d_raw @ unrotate.T)
    return log_det, taken, spread


@helper
def _add(target: Array, source: Array) -> None:
    for a in range(target.shape[0]):
        for k in range(target.shape[1]):
            target[a, k] += source[a, k]


@helper
def _complete(
    table: Array, count: float, X: Array, variance: float, d_X: Array
) -> tuple[float, float, float]:
    """The complete curves, by their mean and their scatter about it."""
    M, size, stacked = len(X) - 1, X.shape[1], matrix(table, COMPLETE)
    pulled, scattered, mean = X @ stacked[:size], X[:M] @ stacked[size : 2 * size], stacked[-1]
    inner, W, d_W = pulled @ X.T, X[:M], d_X[:M]
    A, own = np.empty((M, M)), np.zeros(M + 1)
    for a in range(M + 1):
        for k in range(size):
            own[a] += X[a, k] * mean[k]
    taken = count * (2 * own[M] - inner[M, M])
    for a in range(M):
        own[a] -= inner[a, M]
        for b in range(M):
            A[a, b] = inner[a, b] + (variance if a == b else 0.0)
        for k in range(size):  # now the scatter is about the fitted mean
            scattered[a, k] += count * own[a] * (mean[k] - pulled[M, k])
    log_det, column = 0.0, np.empty(M)
    for k in range(M):  # Gauss-Jordan
        pivot = A[k, k]
        log_det += count * np.log(pivot)
        for a in range(M):
            column[a], A[a, k] = A[a, k], 0.0
        column[k], A[k, k] = 0.0, 1.0
        for b in range(M):
            A[k, b] /= pivot
        for a in range(M):
            for b in range(M):
                A[a, b] -= column[a] * A[k, b]
    solved, spread = A @ scattered, 0.0
    explained = solved @ W.T
    squares = explained @ A
    for a in range(M):
        taken += explained[a, a]
        spread += squares[a, a] + count * variance * A[a, a]
        score = 0.0
        for b in range(M):
            score += A[a, b] * own[b]
            squares[a, b] = -count * A[a, b] - squares[a, b] / variance
        for k in range(size):
            d_W[a, k] += solved[a, k] / variance
            d_X[M, k] -= count * score * pulled[a, k] / variance
    _add(d_W, squares @ pulled[:M])
    for k in range(size):
        d_X[M, k] += count * (mean[k] - pulled[M, k]) / variance
    return log_det, taken, spread


@kernel
def log_likelihood(table: Array, theta: Array, out: Array) -> None:
    """With the priors that no tau scales."""
    rank, complete, readings, squares, log_scale = vector(table, SETTINGS)[:5]
    M, origin = int(rank), vector(table, ORIGIN)
    size, logs = len(origin), len(theta) - M - 1
    start = (M + 1) * (size - M)
    F, L = np.zeros((M + 1, size)), np.zeros((M + 1, M + 1))
    L[M, M] = 1.0
    for j in range(M + 1):
        for k in range(size - M):
            F[j, M + k] = theta[j * (size - M) + k]
    for j in range(M):
        F[j, j], L[j, j], L[M, j] = 1.0, np.exp(theta[logs + j]), theta[logs - M + j]
        for i in range(j + 1, M):
            L[j, i] = L[j, j] * theta[start + i * (i - 1) // 2 + j]
    X = L @ F
    for k in range(size):
        X[M, k] += origin[k]
    variance, d_X = np.exp(2 * theta[-1]), np.zeros(X.shape)
    a = _complete(table, complete, X, variance, d_X) if complete else (0.0, 0.0, 0.0)
    b = _others(table, X, variance, d_X) if table[TILES, 1] else (0.0, 0.0, 0.0)
    spare = readings - M * (complete + table[TILES, 1] * vector(table, SETTINGS)[5])
    rest = squares - a[1] - b[1]
    logp = -0.5 * (a[0] + b[0] + rest / variance) - spare * theta[-1]
    out[-2] = rest / variance - spare - a[2] - b[2]
    d_F, d_L = L.T @ d_X, d_X @ F.T
    for j in range(M + 1):
        for k in range(size - M):
            out[j * (size - M) + k] = d_F[j, M + k]
    for j in range(M):
        out[logs + j], out[logs - M + j] = d_L[j, j] * L[j, j], d_L[M, j]
        for i in range(j + 1, M):
            out[start + i * (i - 1) // 2 + j] = d_L[j, i] * L[j, j]
            out[logs + j] += d_L[j, i] * L[j, i]
    for i in range(len(theta)):
        of_mean = start - (size - M) <= i < start or logs - M <= i
        precision = LOG_SD**-2 if i >= logs else MEAN_RIDGE if of_mean else RIDGE
        away = theta[i] - (log_scale if i >= logs else 0.0)
        out[i] -= precision * away
        logp -= 0.5 * precision * away * away
    out[-1] = logp if rest > 0 else -np.inf


def entry(address: int, theta: Array, out: Array) -> None:
    log_likelihood(numba.carray(pointer(address), (SLOTS, 3), np.int64), theta, out)
