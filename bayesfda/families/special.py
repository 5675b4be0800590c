"""Special functions for likelihood kernels, written so that the compiler can vectorise them.

A call into the C library stops a loop from using SIMD, and then costs more than the rest of a
gradient. These agree with SciPy to about 1e-13. Kernels inline them: after editing this file,
delete the package's __pycache__ folders, since numba does not notice.
"""

from math import erfc, factorial, pi
from math import log as _log
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

FAST_MATH = {"contract", "reassoc", "arcp", "nsz"}
inline = numba.njit(forceinline=True, error_model="numpy", fastmath={"contract"})

LOG_2 = _log(2)
HALF_LOG_2PI = _log(2 * pi) / 2
_EXP_SERIES = tuple(1 / factorial(power) for power in range(12, -1, -1))
_ATANH_SERIES = tuple(2 / power for power in range(19, 0, -2))
_STIRLING = (-691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)
_DIGAMMA = (-691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12)


@intrinsic
def _reinterpret(_: Any, value: Any) -> Any:
    """The bits of a float as an integer, or the reverse."""
    result = numba.int64 if value == numba.float64 else numba.float64

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(result))

    return result(value), generate


@inline
def _polynomial(coefficients: tuple[float, ...], x: float) -> float:
    value = 0.0
    for coefficient in coefficients:
        value = value * x + coefficient
    return value


@inline
def exp(x: float) -> float:
    """exp(x), with x held within +-700."""
    x = min(max(x, -700.0), 700.0)
    twos = np.floor(x * (1 / LOG_2) + 0.5)
    scale = _reinterpret((np.int64(np.int32(twos)) + 1023) << 52)
    return _polynomial(_EXP_SERIES, x - twos * LOG_2) * scale


@inline
def log(x: float) -> float:
    """log(x), for a positive normal x."""
    bits = _reinterpret(x)
    twos = (bits - 0x3FE6A09E667F3BCD) >> 52  # leaves a mantissa between sqrt(1/2) and sqrt(2)
    mantissa = _reinterpret(bits - (twos << 52))
    ratio = (mantissa - 1) / (mantissa + 1)
    return np.int32(twos) * LOG_2 + ratio * _polynomial(_ATANH_SERIES, ratio * ratio)


@inline
def log1p(x: float) -> float:
    rounded = 1 + x
    return log(rounded) - ((rounded - 1) - x) / rounded


@inline
def log_gamma_and_digamma(x: float) -> tuple[float, float]:
    """For 0 < x < 1e30: Stirling's series at x + 8, stepped back down."""
    product, slope = 1.0, 0.0
    for step in range(8):
        slope = slope * (x + step) + product
        product *= x + step
    z = x + 8
    log_z, inverse = log(z), 1 / z
    square = inverse * inverse
    log_gamma = (z - 0.5) * log_z - z + HALF_LOG_2PI + inverse * _polynomial(_STIRLING, square)
    digamma = log_z - 0.5 * inverse - square * _polynomial(_DIGAMMA, square)
    return log_gamma - log(product), digamma - slope / product


@inline
def _log_normal_cdf(x: float) -> float:
    if x < -30:
        return -0.5 * x * x - log(-x) - HALF_LOG_2PI - 1 / x**2 + 2.5 / x**4
    return log(0.5 * erfc(-x * 0.5**0.5))


@inline
def logit_logs(eta: float) -> tuple[float, float, float, float]:
    """log(p), log(1 - p) and their derivatives in eta, for the logit link."""
    small = exp(-abs(eta))
    shared, share = log1p(small), 1 / (1 + small)
    p, q = (share, small * share) if eta > 0 else (small * share, share)
    return min(eta, 0.0) - shared, min(-eta, 0.0) - shared, q, -p


@inline
def other_link_logs(eta: float, probit: bool) -> tuple[float, float, float, float]:
    """`logit_logs` for the probit link, or else the complementary log-log."""
    if probit:
        log_p, log_q = _log_normal_cdf(eta), _log_normal_cdf(-eta)
        log_density = -0.5 * eta * eta - HALF_LOG_2PI
        return log_p, log_q, exp(log_density - log_p), -exp(log_density - log_q)
    rate = exp(eta)
    p = -np.expm1(-rate)
    return log(p), -rate, exp(eta - rate) / p, -rate
