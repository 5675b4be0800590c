"""The compiled log densities. They call each other, so numba's cache needs them in one file.

The dense coefficients theta have the prior precision D = fixed + sum_k lam_k penalties[k]. The log
likelihood is, exactly or roughly, quadratic in them and in the group effects u. With the largest
set of groups eliminated, theta's precision and linear term are the blocks of

    [[A, r], [r', c]] = within + D + sum_b between[b] lam / (h_b + lam),

where bucket b holds the groups whose information is h_b, and A = U'U with U upper triangular.
docs/mathematics.md derives the densities and their gradients.
"""

from functools import cache
from typing import Any

import numba
import numpy as np
from numba import types

from bayesfda.arrays import Array
from bayesfda.native import (
    DOUBLES,
    LOGP_SIGNATURE,
    call_address,
    dpotrf,
    dtrmm,
    dtrsm,
    helper,
    integers,
    kernel,
    matrix,
    pointer,
    vector,
)

# The slots of a Packet.
(
    WITHIN, BETWEEN, BUCKETS, PENALTIES, FIXED,
    HELD,  # log lam for every scale; those in FREE are overwritten
    FREE, WARP, HYPERPRIOR, RESIDUAL_DF,
    PRIMARY,  # the eliminated groups' scale, or -1
    CROSS, U_SCALE, U_INFORMATION, U_SCORE, COUPLING, GROUPS, GROUP_VALUES, GROUP_PREDICTORS,
    SERIES, BOX,
    COLUMNS,  # float32, in tiles of (columns, TILE rows)
    Y, EXTRA, WEIGHTS, OFFSET, PSI_MEAN, CONSTANTS,
    FAMILY,  # the kernel's address, the numbers of predictors and of columns, and a hook
    SLOTS,
) = range(30)  # fmt: skip
TILE = 512
PANEL = 32
WARP_STEP = 0.5
_COPY_SIGNATURE = types.int64(types.uint64, types.uint64, DOUBLES, DOUBLES, types.voidptr)
_LETTERS = np.frombuffer(b"LNRT", dtype=np.uint8).copy()


@helper
def _dot(a: Array, b: Array) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@helper
def _add(target: Array, weight: float, source: Array) -> None:
    for i in range(len(target)):
        target[i] += weight * source[i]


@helper
def _factor(table: Array, log_lam: Array) -> tuple[Array, Array, Array, float, float]:
    """U, D, w = U'^-1 r, log|A| - log|D| (NaN if A is not positive definite), and c - w'w."""
    within, penalties, fixed = matrix(table, WITHIN), matrix(table, PENALTIES), vector(table, FIXED)
    size = len(fixed)
    U, precision, w = np.zeros((size, size)), np.zeros(size), np.zeros(size)
    _add(precision, 1.0, fixed)
    for k in range(len(log_lam)):
        _add(precision, np.exp(log_lam[k]), penalties[k])
    buckets, between = matrix(table, BUCKETS), matrix(table, BETWEEN)
    rest = 0.0
    for b in range(-1, len(buckets)):
        source, share = within, 1.0
        if b >= 0:
            source = between[b * (size + 1) : (b + 1) * (size + 1)]
            share = 1 / (1 + buckets[b, 0] * np.exp(-log_lam[integers(table, PRIMARY)[0]]))
        for i in range(size):
            _add(U[i, i:], share, source[i, i:])
        _add(w, share, source[size])
        rest += share * source[size, size]
    for i in range(size):
        U[i, i] += precision[i]
    numbers = np.zeros(2, np.int32)
    numbers[0] = size
    dpotrf(_LETTERS.ctypes, numbers.ctypes, U.ctypes, numbers.ctypes, numbers[1:].ctypes)
    log_det = np.nan if numbers[1] else 0.0
    for i in range(size):
        log_det += np.log(U[i, i] * U[i, i] / (precision[i] if precision[i] > 0 else 1.0))
        w[i] /= U[i, i]
        _add(w[i + 1 :], -w[i], U[i, i + 1 :])
    return U, precision, w, log_det, rest - _dot(w, w)


@helper
def _back_substitute(U: Array, values: Array) -> None:
    for i in range(len(U) - 1, -1, -1):
        values[i] = (values[i] - _dot(U[i, i + 1 :], values[i + 1 :])) / U[i, i]


@helper
def _invert(U: Array) -> Array:
    """V = U^-1. Solving panel by panel skips the zeros, and is much faster than LAPACK's dtrtri."""
    size = len(U)
    V, numbers, one = np.zeros((size, size)), np.zeros(3, np.int32), np.ones(1)
    for i in range(size):
        V[i, i] = 1.0
    lower, no = _LETTERS.ctypes, _LETTERS[1:].ctypes
    for i in range(0, size, PANEL):
        numbers[0], numbers[1], numbers[2] = size - i, min(PANEL, size - i), size
        stride = numbers[2:].ctypes
        dtrsm(lower, lower, no, no, numbers.ctypes, numbers[1:].ctypes, one.ctypes,
              U[i, i:].ctypes, stride, V[i, i:].ctypes, stride)  # fmt: skip
    return V


@helper
def _group_change(table: Array, log_lam: float, V: Array, m: Array) -> tuple[Array, Array, float]:
    """As the eliminated groups' log lam grows: V' dA V, dr - dA m, and the change in c - w'w."""
    buckets, between, size = matrix(table, BUCKETS), matrix(table, BETWEEN), len(V)
    change, pull, corner = np.zeros((size, size)), np.zeros(size), 0.0
    for b in range(len(buckets)):
        share = 1 / (1 + buckets[b, 0] * np.exp(-log_lam))
        slope, first = share * (1 - share), b * (size + 1)
        for i in range(size):
            _add(change[i], slope, between[first + i])
        _add(pull, slope, between[first + size])
        corner += slope * between[first + size, size]
    corner -= _dot(pull, m)
    for i in range(size):
        pull[i] -= _dot(change[i], m)
    numbers, one = np.full(1, size, np.int32), np.ones(1)
    lower, no, n = _LETTERS.ctypes, _LETTERS[1:].ctypes, numbers.ctypes
    dtrmm(lower, lower, no, no, n, n, one.ctypes, V.ctypes, n, change.ctypes, n)
    right, transposed = _LETTERS[2:].ctypes, _LETTERS[3:].ctypes
    dtrmm(right, lower, transposed, no, n, n, one.ctypes, V.ctypes, n, change.ctypes, n)
    return change, pull, corner - _dot(pull, m)


@helper
def _groups_log_det(table: Array, log_lam: Array) -> float:
    buckets, total = matrix(table, BUCKETS), 0.0
    for b in range(len(buckets)):
        ratio = buckets[b, 0] * np.exp(-log_lam[integers(table, PRIMARY)[0]])
        total += buckets[b, 1] * np.log1p(ratio)
    return total


@kernel
def integrate(table: Array, log_lam: Array, slopes: Array) -> tuple[float, float]:
    """Integrate the coefficients out: the log determinant, and the penalised sum of squares.

    Their derivatives in log lam go to the two rows of `slopes`.
    """
    U, precision, m, log_det, squares = _factor(table, log_lam)
    _back_substitute(U, m)
    V, penalties = _invert(U), matrix(table, PENALTIES)
    excess, square = np.zeros(len(m)), np.zeros(len(m))
    for j in range(len(m)):
        if precision[j] > 0:
            excess[j], square[j] = _dot(V[j, j:], V[j, j:]) - 1 / precision[j], m[j] * m[j]
    for k in range(len(log_lam)):
        slopes[0, k] = np.exp(log_lam[k]) * _dot(penalties[k], excess)
        slopes[1, k] = np.exp(log_lam[k]) * _dot(penalties[k], square)
    k, buckets = integers(table, PRIMARY)[0], matrix(table, BUCKETS)
    if k >= 0:
        change, _, slopes[1, k] = _group_change(table, log_lam[k], V, m)
        for j in range(len(m)):
            slopes[0, k] += change[j, j]
        for b in range(len(buckets)):
            slopes[0, k] -= buckets[b, 1] * buckets[b, 0] / (buckets[b, 0] + np.exp(log_lam[k]))
    return log_det + _groups_log_det(table, log_lam), squares


@helper
def _couple(table: Array, source: Array, target: Array, transposed: bool) -> None:
    """Subtract the curvature between the eliminated groups and the others, times `source`."""
    coupling, groups = matrix(table, COUPLING), integers(table, GROUPS)
    rows = coupling.shape[1]
    for term in range(len(coupling)):
        for i in range(rows):
            own, other = groups[len(coupling) * rows + i], groups[term * rows + i]
            if transposed:
                own, other = other, own
            target[own] -= coupling[term, i] * source[other]


@helper
def _place(table: Array, log_lam: Array, U: Array, w: Array, z: Array, out: Array) -> None:
    """The coefficients that are `z` standard deviations from their mean under the quadratic."""
    size = len(w)
    for j in range(size):
        out[j] = w[j] + z[j]
    _back_substitute(U, out)
    scale, information = integers(table, U_SCALE), vector(table, U_INFORMATION)
    score, cross, u = vector(table, U_SCORE), matrix(table, CROSS), out[size:]
    lam, first = np.exp(log_lam), len(u) - len(cross)
    for g in range(len(u)):
        u[g] = score[g]
    for g in range(len(u)):
        if g == first:
            _couple(table, u, u, False)
        if g >= first:
            u[g] -= _dot(cross[g - first], out)
        total = information[g] + lam[scale[g]]
        u[g] = u[g] / total + z[size + g] / np.sqrt(total)


@kernel
def place(table: Array, log_lam: Array, z: Array, integrals: Array) -> None:
    """Turn each row of `z` into coefficients, in place, and record what `integrate` would give."""
    U, w, log_det, squares = np.zeros((0, 0)), np.zeros(0), 0.0, 0.0
    for s in range(len(z)):
        moved = s == 0
        for k in range(log_lam.shape[1]):
            moved = moved or log_lam[s, k] != log_lam[s - 1, k]
        if moved:
            U, _, w, log_det, squares = _factor(table, log_lam[s])
        integrals[s, 0], integrals[s, 1] = log_det + _groups_log_det(table, log_lam[s]), squares
        if z.shape[1]:
            _place(table, log_lam[s], U, w, z[s].copy(), z[s])


@helper
def _warp(control: Array, x: float) -> tuple[float, float, float]:
    """A uniform cubic B-spline, centred on x = 0 and straight at its ends, with two derivatives."""
    position, last = x / WARP_STEP + (len(control) - 1) / 2, len(control) - 1
    if not 0 < position < last:
        end, inner = (0, 1) if position <= 0 else (last, last - 1)
        slope = (control[end] - control[inner]) * (end - inner)
        return control[end] + slope * (position - end), slope / WARP_STEP, 0.0
    i, u = int(position), position % 1
    rise = control[i + 1] - control[i]
    before = rise - (control[i] - control[i - 1]) if i else 0.0  # second differences
    after = control[i + 2] - control[i + 1] - rise if i + 1 < last else 0.0
    value = control[i] + rise * u + (before * (1 - u) ** 3 + after * u**3) / 6
    slope = rise + (after * u**2 - before * (1 - u) ** 2) / 2
    return value, slope / WARP_STEP, (before * (1 - u) + after * u) / WARP_STEP**2


@kernel
def warp_all(control: Array, points: Array) -> None:
    for s in range(len(points)):
        for i in range(len(control)):
            points[s, i] = _warp(control[i], points[s, i])[0]


@helper
def _scales(table: Array, x: Array) -> tuple[Array, float]:
    """log lam, and log sigma if that is a hyperparameter."""
    log_lam, free, warp = vector(table, HELD).copy(), integers(table, FREE), matrix(table, WARP)
    log_sigma = _warp(warp[-1], x[len(free)])[0] if len(warp) > len(free) else 0.0
    for i in range(len(free)):
        log_lam[free[i]] = 2 * (log_sigma - _warp(warp[i], x[i])[0])
    return log_lam, log_sigma


@helper
def _pull_back_scales(table: Array, x: Array, gradient: Array) -> float:
    """The hyperparameters' prior and Jacobian, and the chain rule from them back to x."""
    prior, warp, logp = matrix(table, HYPERPRIOR), matrix(table, WARP), 0.0
    for i in range(len(prior)):
        value, slope, bend = _warp(warp[i], x[i])
        pull = (prior[i, 0] - value) * prior[i, 1]
        gradient[i] = (gradient[i] + pull) * slope + bend / slope
        logp += 0.5 * pull * (value - prior[i, 0]) + np.log(slope)
    return logp


@kernel
def interpolate(table: Array, log_lam: Array, slopes: Array) -> tuple[float, float]:
    """`integrate` from its Chebyshev series in up to two scales; NaN outside the series' box."""
    series, box, free = matrix(table, SERIES), matrix(table, BOX), integers(table, FREE)
    if not len(box):
        return np.nan, np.nan
    rows, columns = len(series) // 2, series.shape[1]
    value, slope = np.ones((2, max(rows, columns))), np.zeros((2, max(rows, columns)))
    for axis in range(len(box)):
        u = (log_lam[free[axis]] - box[axis, 0]) / box[axis, 1]
        if not abs(u) <= 1:
            return np.nan, np.nan
        T, dT = value[axis], slope[axis]
        T[1], dT[1] = u, 1 / box[axis, 1]
        for i in range(2, len(T)):
            T[i] = 2 * u * T[i - 1] - T[i - 2]
            dT[i] = 2 * (u * dT[i - 1] + T[i - 1] * dT[1]) - dT[i - 2]
    sums = np.zeros((2, 3))
    for part in range(2):
        for i in range(rows):
            row = series[part * rows + i]
            across = _dot(row, value[1])
            sums[part, 0] += across * slope[0, i]
            sums[part, 1] += _dot(row, slope[1]) * value[0, i]
            sums[part, 2] += across * value[0, i]
    squares = np.exp(sums[1, 2])
    for axis in range(len(box)):
        slopes[0, free[axis]], slopes[1, free[axis]] = sums[0, axis], squares * sums[1, axis]
    return sums[0, 2], squares


@kernel
def collapsed_density(table: Array, x: Array, gradient: Array) -> float:
    """The log posterior of the warped (log tau, log sigma), with the coefficients gone."""
    free, (log_lam, log_sigma) = integers(table, FREE), _scales(table, x)
    slopes = np.zeros((2, len(log_lam)))
    log_det, squares = interpolate(table, log_lam, slopes)
    if np.isnan(log_det):
        log_det, squares = integrate(table, log_lam, slopes)
    precision, residual_df = np.exp(-2 * log_sigma), vector(table, RESIDUAL_DF)[0]
    gradient[-1] = squares * precision - residual_df
    for i in range(len(free)):
        slope = slopes[0, free[i]] + precision * slopes[1, free[i]]
        gradient[i] = slope
        gradient[-1] -= slope
    logp = _pull_back_scales(table, x, gradient)
    logp -= 0.5 * (log_det + squares * precision) + residual_df * log_sigma
    return logp if squares > 0 and np.isfinite(logp) else -np.inf


@helper
def _log_likelihood(table: Array, values: Array, size: int, gradient: Array) -> float:
    """The exact log likelihood of all coefficients. Each tile of columns is read once."""
    address, count, width, hook, hooked = integers(table, FAMILY)[:5]
    y, extra, weights = vector(table, Y), vector(table, EXTRA), vector(table, WEIGHTS)
    offset, groups = vector(table, OFFSET), integers(table, GROUPS)
    group_values, predictors = matrix(table, GROUP_VALUES), integers(table, GROUP_PREDICTORS)
    tiles = numba.carray(pointer(table[COLUMNS, 0]), (table[COLUMNS, 1], width, TILE), np.float32)
    psi = vector(table, PSI_MEAN).copy()
    _add(psi, 1.0, values[count * width :])
    scratch, u, d_u = np.empty((2 * count + 1) * TILE), values[size:], gradient[size:]
    total = 0.0
    for tile in range(len(tiles)):
        start, stop = tile * TILE, min((tile + 1) * TILE, len(y))
        rows, Z = stop - start, tiles[tile]
        eta = scratch[: count * rows].reshape(count, rows)
        d_eta = scratch[count * rows : 2 * count * rows].reshape(count, rows)
        logp = scratch[2 * count * rows : (2 * count + 1) * rows]
        for q in range(count):
            target, b = eta[q], values[q * width :]
            target[:] = 0.0
            _add(target, 1.0, offset[start:])
            for j in range(0, width - 3, 4):
                b0, b1, b2, b3 = b[j], b[j + 1], b[j + 2], b[j + 3]
                z0, z1, z2, z3 = Z[j], Z[j + 1], Z[j + 2], Z[j + 3]
                for i in range(rows):
                    target[i] += b0 * z0[i] + b1 * z1[i] + b2 * z2[i] + b3 * z3[i]
            for j in range(width - width % 4, width):
                _add(target, b[j], Z[j])
        for term in range(len(predictors)):
            for i in range(rows):
                effect = u[groups[term * len(y) + start + i]]
                eta[predictors[term], i] += group_values[term, start + i] * effect
        data = (y[start:stop], extra[start:stop], weights[start:stop])
        results = (logp, d_eta, gradient[count * width : size])
        if hook:
            call_address(hook, (hooked, start, values, gradient, eta, psi, *results))
        else:
            call_address(address, (*data, eta, psi, vector(table, CONSTANTS), *results))
        for i in range(rows):
            total += logp[i]
        for q in range(count):
            for j in range(width):
                gradient[q * width + j] += _dot(d_eta[q], Z[j])
        for term in range(len(predictors)):
            for i in range(rows):
                slope = group_values[term, start + i] * d_eta[predictors[term], i]
                d_u[groups[term * len(y) + start + i]] += slope
    return total


@helper
def _pull_back_groups(
    table: Array, lam: Array, z: Array, values: Array, d_values: Array, d_z: Array, d_lam: Array
) -> float:
    """The groups' prior and Jacobian, and the chain rule from u back to z, lam and theta."""
    scale, information = integers(table, U_SCALE), vector(table, U_INFORMATION)
    cross, size = matrix(table, CROSS), len(values) - len(scale)
    u, d_u, first, logp = values[size:], d_values[size:], len(scale) - len(cross), 0.0
    for g in range(len(u) - 1, -1, -1):
        if g == first - 1:
            _couple(table, d_u, d_u, True)
        prior = lam[scale[g]]
        variance = 1 / (information[g] + prior)
        sd, slope = np.sqrt(variance), d_u[g] - prior * u[g]
        logp += 0.5 * (np.log(prior * variance) - prior * u[g] * u[g])
        d_z[size + g] = slope * sd
        moved = slope * (u[g] - 0.5 * z[size + g] * sd) + 0.5
        d_lam[scale[g]] += 0.5 - prior * (0.5 * u[g] * u[g] + variance * moved)
        d_u[g] = slope * variance
        if g >= first:
            _add(d_values[:size], -d_u[g], cross[g - first])
    return logp


@kernel
def whitened_density(table: Array, x: Array, gradient: Array) -> float:
    """The exact log posterior of the warped log tau and z, which `_place` makes coefficients."""
    free, penalties = integers(table, FREE), matrix(table, PENALTIES)
    log_lam, _ = _scales(table, x)
    U, precision, m, log_det, _ = _factor(table, log_lam)
    z, d_z, size, lam = x[len(free) :], gradient[len(free) :], len(m), np.exp(log_lam)
    values, d_values, d_lam = np.zeros(len(z)), np.zeros(len(z)), np.zeros(len(lam))
    _place(table, log_lam, U, m, z, values)
    logp = _log_likelihood(table, values, size, d_values) - 0.5 * log_det
    logp += _pull_back_groups(table, lam, z, values, d_values, d_z, d_lam)
    _back_substitute(U, m)
    V, v = _invert(U), d_z[:size]
    v[:] = 0.0
    for j in range(size):
        logp -= 0.5 * precision[j] * values[j] * values[j]
        _add(v[j:], d_values[j] - precision[j] * values[j], V[j, j:])
    d_precision, solved = np.zeros(size), np.zeros(size)
    for j in range(size):
        row, running, moved, norm = V[j], 0.0, 0.0, 0.0
        for i in range(j, size):
            moved += row[i] * z[i] * (running + 0.5 * row[i] * v[i])
            running += row[i] * v[i]
            norm += row[i] * row[i]
        solved[j] = running
        if precision[j] > 0:
            direct = 1 / precision[j] - values[j] * values[j] - norm
            d_precision[j] = 0.5 * direct - running * m[j] - moved
    for k in range(len(lam)):
        d_lam[k] += lam[k] * _dot(penalties[k], d_precision)
    k = integers(table, PRIMARY)[0]
    if k >= 0:
        change, pull, _ = _group_change(table, log_lam[k], V, m)
        d_lam[k] += _dot(solved, pull)
        for i in range(size):
            d_lam[k] -= z[i] * _dot(change[i, :i], v) + 0.5 * change[i, i] * (z[i] * v[i] + 1)
    for i in range(len(free)):
        gradient[i] = -2 * d_lam[free[i]]
    logp += _pull_back_scales(table, x, gradient)
    return logp if np.isfinite(logp + _dot(gradient, gradient)) else -np.inf


def _collapsed_entry(size: int, x: Any, gradient: Any, logp: Any, data: Any) -> int:
    table = numba.carray(data, (SLOTS, 3), np.int64)
    logp[0] = collapsed_density(table, numba.carray(x, size), numba.carray(gradient, size))
    return 0 if logp[0] > -np.inf else 1


def _whitened_entry(size: int, x: Any, gradient: Any, logp: Any, data: Any) -> int:
    table = numba.carray(data, (SLOTS, 3), np.int64)
    logp[0] = whitened_density(table, numba.carray(x, size), numba.carray(gradient, size))
    return 0 if logp[0] > -np.inf else 1


def _copy_entry(size: int, _: int, x: Any, out: Any, data: Any) -> int:
    for i in range(size):
        out[i] = x[i]
    return 0


@cache
def c_function(name: str) -> Any:
    """A C entry point with the signature that nutpie expects, compiled on first use."""
    entries = {"collapsed": _collapsed_entry, "whitened": _whitened_entry, "copy": _copy_entry}
    signature = _COPY_SIGNATURE if name == "copy" else LOGP_SIGNATURE
    return numba.cfunc(signature, cache=True)(entries[name])
