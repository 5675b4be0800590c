"""Compiled loops over the readings. They call each other, so they share a file.

A spline is its uniform cubic B-spline coefficients. `margin` is how far the template's domain
reaches past [0, 1]; beyond that the template is constant.
"""

from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from bayesfda.arrays import Array
from bayesfda.families.special import FAST_MATH
from bayesfda.native import LOGP_SIGNATURE, integers, matrix, vector

type Data = tuple[Array, Array, Array, Array]

SLOTS = 21
(
    STARTS, TIMES, VALUES, WEIGHTS, BENDS, SHARES, GAIN_MAP, THETA, THETA_ROOT, THETA_SLOPE,
    THETA_PRECISION, ROOTS, CENTRES, COUPLINGS, PRIOR_SHARES, PRECISIONS, OFFSET_MAPS,
    OFFSET_SIZES, HYPER, HYPER_PRIOR, EXTRA,
) = range(SLOTS)  # fmt: skip
HYPERS = 3  # the logs of the noise sd, and of factors on the offsets' and the warps' prior sds

_compiled = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath=FAST_MATH)
_inlined = numba.njit(forceinline=True, error_model="numpy", fastmath=FAST_MATH)


@_inlined
def _locate(u: float, size: int) -> tuple[int, float]:
    """The first of the four B-splines that cover u, and how far along their step it lies."""
    position = min(max(u, 0.0), 1.0) * (size - 3)
    first = max(min(int(position), size - 4), 0)
    return first, position - first


# numba does not vectorise across the four B-splines of a point, so the helpers below spell it out.
_FOUR = ir.VectorType(ir.DoubleType(), 4)
_WEIGHTS = types.UniTuple(types.float64, 4)
_FUSE = ("contract",)
_VALUES = np.array([[-1, 3, -3, 1], [3, -6, 3, 0], [-3, 0, 3, 0], [1, 4, 1, 0]]) / 6
_SLOPES = _VALUES[:3] * [[3], [2], [1]]


def _packed(builder: Any, values: Any) -> Any:
    """A vector from a tuple of four numbers, or from one number."""
    result = ir.Constant(_FOUR, ir.Undefined)
    for k in range(4):
        item = values if values.type == ir.DoubleType() else builder.extract_value(values, k)
        result = builder.insert_element(result, item, ir.IntType(32)(k))
    return result


def _unpacked(builder: Any, values: Any) -> list[Any]:
    return [builder.extract_element(values, ir.IntType(32)(k)) for k in range(4)]


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Of four entries of the first argument, a contiguous array, from the second argument on."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _FOUR.as_pointer())


def _polynomials(coefficients: Array) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        f = _packed(builder, arguments[0])
        result, *rows = (ir.Constant(_FOUR, row) for row in coefficients.tolist())
        for row in rows:
            result = builder.fadd(builder.fmul(result, f, flags=_FUSE), row, flags=_FUSE)
        return context.make_tuple(builder, _WEIGHTS, _unpacked(builder, result))

    return intrinsic(lambda _, f: (_WEIGHTS(types.float64), generate))


_weights, _slope_weights = _polynomials(_VALUES), _polynomials(_SLOPES)


@intrinsic
def _value(_: Any, c: Any, first: Any, b: Any) -> Any:
    """``c.flat[first : first + 4] @ b``."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        own = builder.load(_address(context, builder, signature, arguments), align=8)
        w, x, y, z = _unpacked(builder, builder.fmul(own, _packed(builder, arguments[2])))
        return builder.fadd(builder.fadd(w, y), builder.fadd(x, z))

    return (types.float64(c, types.intp, _WEIGHTS), generate) if c.layout == "C" else None


@intrinsic
def _scatter(_: Any, c: Any, first: Any, b: Any, amount: Any) -> Any:
    """``c.flat[first : first + 4] += amount * b``."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments)
        added = builder.fmul(*(_packed(builder, value) for value in arguments[2:]), flags=_FUSE)
        total = builder.fadd(builder.load(address, align=8), added, flags=_FUSE)
        builder.store(total, address, align=8)

    signature = types.void(c, types.intp, _WEIGHTS, types.float64)
    return (signature, generate) if c.layout == "C" else None


@_inlined
def _template(theta: Array, margin: float, g: float) -> float:
    first, f = _locate((g + margin) / (1 + 2 * margin), len(theta))
    return _value(theta, first, _weights(f))


@_compiled
def misfits(data: Data, parts: tuple[Array, Array, Array], theta: Array, margin: float) -> Array:
    """Each curve's residual sum of squares."""
    starts, u, y, weights = data
    result = np.zeros(len(starts) - 1)
    for i in range(len(result)):
        warp, gain, offset = parts[0][i], parts[1][i], parts[2][i]
        for j in range(starts[i], starts[i + 1]):
            at, f = _locate(u[j], len(warp))
            b = _weights(f)
            fitted = _value(gain, at, b) * _template(theta, margin, _value(warp, at, b))
            result[i] += weights[j] * (y[j] - fitted - _value(offset, at, b)) ** 2
    return result


@_compiled
def matches(data: Data, table: Array) -> Array:
    """Sums of f, f * f and f * y for each curve and each column f of a table over even steps."""
    starts, u, y, weights = data
    result = np.zeros((len(starts) - 1, 3, table.shape[1]))
    for i in range(len(result)):
        for j in range(starts[i], starts[i + 1]):
            row, w, wy = int(u[j] * (len(table) - 1) + 0.5), weights[j], weights[j] * y[j]
            for k in range(table.shape[1]):
                f = table[row, k]
                result[i, 0, k] += w * f
                result[i, 1, k] += w * f * f
                result[i, 2, k] += wy * f
    return result


@_compiled
def cross_products(
    data: Data,
    parts: tuple[Array, Array, Array],
    maps: tuple[Array, Array, Array],
    theta: Array,
    margin: float,
) -> tuple[Array, Array, Array, Array]:
    """[J r]'[J r] and J'B for each curve, and B'B and B'r in all.

    J holds the fit's derivatives in the curve's effects, B those in the template's coefficients,
    and r the residuals.
    """
    starts, u, y, weights = data
    count, size, width = len(starts) - 1, len(theta), 1 + 2 * margin
    gains = maps[0].shape[2]
    offsets = gains + maps[1].shape[1]
    last = offsets + maps[2].shape[1]
    own, mixed = np.empty((count, last + 1, last + 1)), np.zeros((count, last, size))
    shared, rows = np.zeros((size, size)), np.empty((np.diff(starts).max(), last + 1))
    clock, pull = len(maps[1]), np.zeros(size)
    splines = np.empty((last, clock))  # what each effect adds to its spline
    splines[gains:offsets], splines[offsets:] = maps[1].T, maps[2].T
    for i in range(count):
        warp, gain, offset, own_mixed = parts[0][i], parts[1][i], parts[2][i], mixed[i]
        length, splines[:gains] = starts[i + 1] - starts[i], maps[0][i].T
        for p in range(length):
            j = starts[i] + p
            at, f = _locate(u[j], clock)
            b, root = _weights(f), np.sqrt(weights[j])
            g, scale = (_value(warp, at, b) + margin) / width, _value(gain, at, b) * root
            first, f = _locate(g, size)
            c = _weights(f)
            level, slope = _value(theta, first, c), _value(theta, first, _slope_weights(f))
            slope *= scale * (size - 3) / width if 0 <= g <= 1 else 0.0
            for k in range(last):
                factor = slope if k < gains else root * level if k < offsets else root
                rows[p, k] = derivative = factor * _value(splines, k * clock + at, b)
                _scatter(own_mixed, k * size + first, c, scale * derivative)
            rows[p, last] = root * (y[j] - _value(offset, at, b)) - scale * level
            _scatter(pull, first, c, scale * rows[p, last])
            for k in range(4):
                _scatter(shared, (first + k) * size + first, c, scale * scale * c[k])
        np.dot(rows[:length].T, rows[:length], own[i])
    return own, mixed, shared, pull


@_inlined
def _multiply(out: Array, table: Array, start: int, x: Array) -> None:
    """out = T x, where T is the rows of `table` from `start` on."""
    for k in range(len(out)):
        total = 0.0
        for j in range(len(x)):
            total += table[start + k, j] * x[j]
        out[k] = total


@_inlined
def _add_transposed(out: Array, table: Array, start: int, x: Array) -> None:
    """out += T'x."""
    for k in range(len(x)):
        factor = x[k]
        for j in range(len(out)):
            out[j] += table[start + k, j] * factor


@_compiled
def log_density(table: Array, z: Array, gradient: Array) -> float:
    """The log posterior, with the offsets integrated out. `sampling.py` describes z."""
    starts, u = integers(table, STARTS), vector(table, TIMES)
    y, weights = vector(table, VALUES), vector(table, WEIGHTS)
    bends, shares, gain_map = matrix(table, BENDS), vector(table, SHARES), matrix(table, GAIN_MAP)
    roots, centres = matrix(table, ROOTS), matrix(table, CENTRES)
    couplings, prior_shares = matrix(table, COUPLINGS), matrix(table, PRIOR_SHARES)
    offset_maps, offset_sizes = matrix(table, OFFSET_MAPS), matrix(table, OFFSET_SIZES)
    precisions, theta_root = vector(table, PRECISIONS), matrix(table, THETA_ROOT)
    hyper, hyper_prior = matrix(table, HYPER), matrix(table, HYPER_PRIOR)
    count, size, clock = len(starts) - 1, len(theta_root), len(gain_map)
    curved, warps = len(precisions), bends.shape[1]

    h = hyper[0] + hyper[1] * z[:HYPERS]
    d_h = (hyper_prior[0] - h) / hyper_prior[1] ** 2
    value = 0.5 * (d_h * (h - hyper_prior[0])).sum()
    precision, ratio, tightness = np.exp(-2 * h[0]), np.exp(2 * (h[0] - h[1])), np.exp(-2 * h[2])

    z_theta, d_z_theta = z[HYPERS : HYPERS + size], gradient[HYPERS : HYPERS + size]
    theta, d_theta, tilt = np.empty(size), np.zeros(size), vector(table, THETA_SLOPE)
    _multiply(theta, theta_root, 0, z_theta)
    theta += vector(table, THETA)
    _multiply(d_z_theta, matrix(table, THETA_PRECISION), 0, z_theta)
    for k in range(size):
        value -= z_theta[k] * (0.5 * d_z_theta[k] + tilt[k])
        d_z_theta[k] = -d_z_theta[k] - tilt[k]

    x, d_x, mean = np.empty(curved), np.empty(curved), np.empty(curved)
    sd, v, d_v = np.empty(curved), np.empty(curved), np.empty(curved)
    x_warp, x_gain, d_x_warp, d_x_gain = x[:warps], x[warps:], d_x[:warps], d_x[warps:]
    steps, d_steps = np.empty(clock - 1), np.empty(clock - 1)
    warp, gain, offset, q = np.empty(clock), np.empty(clock), np.empty(clock), np.empty(clock)
    d_warp, d_gain = np.empty(clock), np.empty(clock)
    most = np.diff(starts).max()
    clock_at, moved_at = np.empty(most, np.int64), np.empty(most, np.int64)
    clock_f, moved_f, moved, scales = np.empty(most), np.empty(most), np.empty(most), np.empty(most)
    levels, slopes, residuals = np.empty(most), np.empty(most), np.empty(most)
    squares = vector(table, EXTRA)[0]
    for i in range(count):
        own = HYPERS + size + i * curved
        _multiply(mean, couplings, i * curved, z_theta)
        volume = 1.0
        for k in range(curved):
            variance = 1 / (1 + (tightness - 1) * prior_shares[i, k])
            mean[k], sd[k] = variance * (centres[i, k] - mean[k]), np.sqrt(variance)
            v[k] = mean[k] + sd[k] * z[own + k]
            volume *= sd[k]
        _multiply(x, roots, i * curved, v)

        _multiply(steps, bends, 0, x_warp)
        total = 0.0
        for k in range(clock - 1):
            steps[k] = np.exp(steps[k])
            total += steps[k] * shares[k]
        if not 0 < total < np.inf:
            return -np.inf
        warp[0] = -(5 * steps[0] + steps[1]) / (6 * total)
        for k in range(clock - 1):
            steps[k] /= total
            warp[k + 1] = warp[k] + steps[k]
        _multiply(gain, gain_map, 0, x_gain)

        # Short loops let the processor work on several readings at once.
        begin, length = np.uint32(starts[i]), np.uint32(starts[i + 1] - starts[i])
        for p in range(length):
            clock_at[p], clock_f[p] = _locate(u[begin + p], clock)
        for p in range(length):
            b = _weights(clock_f[p])
            moved[p], scales[p] = _value(warp, clock_at[p], b), 1 + _value(gain, clock_at[p], b)
        for p in range(length):
            moved_at[p], moved_f[p] = _locate(moved[p], size)
        for p in range(length):
            levels[p] = _value(theta, moved_at[p], _weights(moved_f[p]))
            slopes[p] = _value(theta, moved_at[p], _slope_weights(moved_f[p]))
        for p in range(length):
            residuals[p] = y[begin + p] - scales[p] * levels[p]
        offset[:] = 0.0
        for p in range(length):
            _scatter(offset, clock_at[p], _weights(clock_f[p]), weights[begin + p] * residuals[p])

        # The offset's conditional mean, in directions where its prior and its fit are diagonal.
        _multiply(q, offset_maps, i * clock, offset)
        shrinkage = 1.0
        for k in range(clock):
            inverse = 1 / (ratio + offset_sizes[i, k])
            q[k] *= inverse
            shrinkage *= ratio * inverse
            pull = offset_sizes[i, k] * inverse - q[k] ** 2 * ratio * precision
            d_h[0] += pull
            d_h[1] -= pull
            squares += ratio * q[k] ** 2
        value += 0.5 * np.log(shrinkage * volume * volume)
        offset[:] = 0.0
        _add_transposed(offset, offset_maps, i * clock, q)

        for p in range(length):
            residuals[p] -= _value(offset, clock_at[p], _weights(clock_f[p]))
        for p in range(length):
            squares += weights[begin + p] * residuals[p] ** 2
            pull = weights[begin + p] * residuals[p] * precision
            levels[p] *= pull
            scales[p] *= pull
            slopes[p] *= scales[p] * (size - 3)
        d_warp[:], d_gain[:] = 0.0, 0.0
        for p in range(length):
            b = _weights(clock_f[p])
            _scatter(d_warp, clock_at[p], b, slopes[p])
            _scatter(d_gain, clock_at[p], b, levels[p])
            _scatter(d_theta, moved_at[p], _weights(moved_f[p]), scales[p])

        later, along = 0.0, 0.0
        for k in range(clock - 2, -1, -1):
            later += d_warp[k + 1]
            d_steps[k] = later
        later += d_warp[0]
        d_steps[0] -= later * 5 / 6
        d_steps[1] -= later / 6
        for k in range(clock - 1):
            along += d_steps[k] * steps[k]
        for k in range(clock - 1):
            d_steps[k] = steps[k] * (d_steps[k] - along * shares[k])
        for k in range(curved):
            d_x[k] = -x[k] * precisions[k] * (tightness if k < warps else 1.0)
            value += 0.5 * d_x[k] * x[k]
            if k < warps:
                d_h[2] -= d_x[k] * x[k]
        _add_transposed(d_x_warp, bends, 0, d_steps)
        _add_transposed(d_x_gain, gain_map, 0, d_gain)
        d_v[:] = 0.0
        _add_transposed(d_v, roots, i * curved, d_x)
        for k in range(curved):
            gradient[own + k] = d_v[k] * sd[k]
            loosening = tightness * prior_shares[i, k] * sd[k] ** 2
            d_h[2] += loosening * (1 + d_v[k] * (mean[k] + v[k]))
            d_v[k] *= -(sd[k] ** 2)
        _add_transposed(d_z_theta, couplings, i * curved, d_v)

    _add_transposed(d_z_theta, theta_root, 0, d_theta)
    d_h[0] += squares * precision - len(y)
    d_h[2] -= count * warps
    for k in range(HYPERS):
        gradient[k] = d_h[k] * hyper[1, k]
    return value - 0.5 * squares * precision - len(y) * h[0] - count * warps * h[2]


def _entry(size: int, x: Any, gradient: Any, logp: Any, data: Any) -> int:
    table = numba.carray(data, (SLOTS, 3), np.int64)
    logp[0] = log_density(table, numba.carray(x, size), numba.carray(gradient, size))
    return 0 if np.isfinite(logp[0]) else 1


@cache
def c_function() -> Any:
    return numba.cfunc(LOGP_SIGNATURE, cache=True)(_entry)


@numba.guvectorize(["void(f8[:], f8[:], f8[:], f8[:])"], "(q),(p),(p)->(q)", cache=True)
def _interpolate(x: Array, nodes: Array, values: Array, out: Array) -> None:
    k = 0
    for j in range(len(x)):
        while k < len(nodes) - 2 and nodes[k + 1] <= x[j]:
            k += 1
        while k > 0 and nodes[k] > x[j]:
            k -= 1
        out[j] = values[k] + (x[j] - nodes[k]) * (values[k + 1] - values[k]) / (
            nodes[k + 1] - nodes[k]
        )


def interpolate(x: Array, nodes: Array, values: Array) -> Array:
    """``np.interp`` along the last axes, with broadcasting, and straight on past the ends."""
    return _interpolate(x, nodes, values)
