"""A family's likelihood, with the uncertainty of each row's predictor integrated out.

Given a curve's readings, its row's predictors are taken as eta + C e, with e standard normal. For
a Gaussian response e may be a mixture of normals too, and the integral is closed. For one
predictor it is a trapezoid rule in the hyperbolic sine of e, placed by a normal `site` that stands
in for the row's likelihood. Several predictors have broad likelihoods, and use fixed nodes.
"""

from functools import cache
from typing import Any

import numba
import numpy as np
from numba import types

from bayesfda.arrays import Array
from bayesfda.families import Family, Response
from bayesfda.families.special import exp, log
from bayesfda.latent.curves import normal_nodes
from bayesfda.likelihood import Evaluation, Likelihood
from bayesfda.native import Packet, call_address, helper, integers, kernel, matrix, pointer, vector

(
    FAMILY,  # the kernel's address, and whether it is Gaussian
    DATA,  # y, extra, weights, and the sites' precisions and linear terms
    CONSTANTS,
    TILT,  # psi where the sites were found, and their log precision's slope in it
    NODES,
    SHAPES,  # those of a Spread
    FACTORS,  # float32: (rows, factors, latent columns)
    PLACES,  # in theta, of each predictor's latent columns
    STRETCH,  # the slope in theta of the log of C
    BEND,  # see `bend`
    SLOTS,
) = range(11)  # fmt: skip
_U = np.linspace(-4.8, 4.8, 15)
_X = 2.5 * np.sinh(_U / 2.5)
_LOG_WEIGHTS = np.log(np.cosh(_U / 2.5) / (np.cosh(_U / 2.5) @ np.exp(-_X * _X / 2)))
JOINT_NODES = 64
_VECTOR, _MATRIX = types.float64[::1], types.float64[:, ::1]
_SIGNATURE = types.void(
    *[types.int64] * 2, _VECTOR, _VECTOR, _MATRIX, *[_VECTOR] * 2, _MATRIX, _VECTOR
)


class IntegratedLikelihood(Likelihood):
    """`spread` is C, of shape (draws or 1, predictors, factors, rows)."""

    def __init__(
        self,
        family: Family,
        response: Response,
        eta: Array,
        psi: Array,
        spread: Array,
        shapes: Array | None = None,
    ) -> None:
        """The sites are placed for one draw: `eta`, `psi` and the first of `spread`."""
        super().__init__(family, response)
        self.spread, self.packet = spread, Packet(SLOTS)
        sites, self.slopes = np.zeros((2, eta.shape[1])), np.zeros(psi.size)
        plain = Likelihood(family, response._replace(weights=np.ones(eta.shape[1])))
        if family.conjugate:
            self.slopes[0] = -2
        elif len(eta) == 1:
            sites, self.slopes = _sites(plain, eta, psi, (spread[0, 0] ** 2).sum(axis=0))
        self.packet.put(FAMILY, [family.kernel_address, family.conjugate], np.int64)
        self.packet.put(DATA, [*self.data, *sites])
        self.packet.put(CONSTANTS, self.constants)
        self.packet.put(SHAPES, np.zeros(0) if shapes is None else shapes)
        self.packet.put(TILT, [psi, self.slopes])
        self.packet.put(NODES, normal_nodes(JOINT_NODES, spread.shape[2]) if len(eta) > 1 else [[]])

    def with_slopes(self, eta: Array, psi: Array) -> tuple[Evaluation, Array]:
        """`of_draws`, and the derivatives in C."""
        eta, psi = np.array(eta, order="C"), np.array(psi, order="C")
        slopes = np.array(
            np.broadcast_to(self.spread, (len(eta), *self.spread.shape[1:])), order="C"
        )
        result = Evaluation(np.empty(eta.shape[::2]), np.empty_like(eta), np.zeros_like(psi))
        _run(self.packet.table, eta, psi, slopes, *result)
        return result._replace(logp=result.logp + self.log_constant), slopes

    def of_draws(self, eta: Array, psi: Array) -> Evaluation:
        return self.with_slopes(eta, psi)[0]

    def hook(self, factors: Array, places: Array, stretch: Array, bent: Array) -> tuple[int, int]:
        """The addresses through which a compiled density reaches `_of_coefficients`."""
        self.packet.put(FACTORS, factors, np.float32)
        self.packet.put(PLACES, places, np.int64)
        self.packet.put(STRETCH, stretch)
        self.packet.put(BEND, bent)
        return _c_function().address, self.packet.table.ctypes.data


def _sites(plain: Likelihood, mean: Array, psi: Array, variance: Array) -> tuple[Array, Array]:
    """Each row's curvature and linear term at its best predictor, and their slopes in psi."""
    eta, reach, precision = mean.copy(), np.sqrt(variance), 1 / (variance + 1e-300)

    def level(at: Array) -> Array:
        return plain(at, psi).logp - 0.5 * precision * (at - mean)[0] ** 2

    with np.errstate(all="ignore"):
        for _ in range(30):
            weights, score = (
                plain.curvature(eta, psi, 0).clipped().eta_eta[0, 0],
                plain(eta, psi).d_eta,
            )
            step = (score - precision * (eta - mean)) / (weights + precision)
            if not np.nanmax(step**2 * (weights + precision)) > 1e-3:
                break
            step = np.clip(step, -reach, reach)
            better = level(eta + step) >= level(eta)
            eta, reach = (
                eta + np.where(better, step, 0),
                np.where(better, reach, np.abs(step[0]) / 2),
            )
    slopes = np.zeros(psi.size)
    for j, shift in enumerate(0.01 * np.eye(psi.size)[: len(plain.family.dispersions)]):
        moved = plain.curvature(eta, psi + shift, 0).clipped().eta_eta.sum()
        slopes[j] = np.log((moved + 1e-300) / (weights.sum() + 1e-300)) / 0.01
    return np.nan_to_num([weights, weights * eta[0] + score[0] * (weights > 0)]), slopes


@helper
def _gaussian(
    data: Array, eta: Array, psi: Array, sd: Array, logp: Array, d_eta: Array, d_psi: Array
) -> None:
    variance, total = np.exp(2 * psi[0]), 0.0
    y, weights = data[0], data[2]
    for i in range(len(sd)):
        whole = variance + weights[i] * sd[i] * sd[i]
        d_eta[0, i] = weights[i] * (y[i] - eta[0, i]) / whole
        square = d_eta[0, i] * (y[i] - eta[0, i])
        logp[i] = -0.5 * (square + log(whole))
        total += variance * (square - 1) / whole
        sd[i] *= weights[i] * (square - 1) / whole
    d_psi[0] += total


@helper
def _gaussian_mixture(
    data: Array, shapes: Array, start: int, eta: Array, psi: Array, C: Array, logp: Array,
    d_eta: Array, d_psi: Array,
) -> None:  # fmt: skip
    """Component j has the mean eta + m_j'C, and the variance within + change_j along**2, where
    `within` is what the components' means leave of C'C, and `along` its covariance with e[0]."""
    count, (factors, rows), variance = len(shapes), C.shape, np.exp(2 * psi[0])
    shifts, levels, slopes, bends = np.zeros((4, count, rows))
    within, along, top, total, d_within, d_along = np.zeros((6, rows))
    for r in range(factors):
        for i in range(rows):
            within[i] += C[r, i] * C[r, i]
        for j in range(count):
            means, shift = shapes[j, 2 + r, start:], shifts[j]
            for i in range(rows):
                shift[i] += means[i] * C[r, i]
    for i in range(rows):
        along[i], top[i], d_eta[i] = C[0, i], -1e300, 0.0
    for j in range(count):
        weight, first = shapes[j, 0, start:], shapes[j, 2, start:]
        for i in range(rows):
            within[i] -= weight[i] * shifts[j, i] * shifts[j, i]
            along[i] -= weight[i] * shifts[j, i] * first[i]
    for j in range(count):
        weight, change = shapes[j, 0, start:], shapes[j, 1, start:]
        for i in range(rows):
            whole = variance + data[2, i] * max(within[i] + change[i] * along[i] * along[i], 0.0)
            away = data[0, i] - eta[i] - shifts[j, i]
            slopes[j, i] = data[2, i] * away / whole
            bends[j, i] = (slopes[j, i] * away - 1) / whole
            levels[j, i] = -0.5 * (slopes[j, i] * away + log(whole / (weight[i] * weight[i])))
            top[i] = max(top[i], levels[j, i])
    for j in range(count):
        for i in range(rows):
            levels[j, i] = exp(max(levels[j, i] - top[i], -200.0))
            total[i] += levels[j, i]
    d_variance = 0.0
    for j in range(count):
        change = shapes[j, 1, start:]
        for i in range(rows):
            share = levels[j, i] / total[i]
            slopes[j, i] *= share
            d_eta[i] += slopes[j, i]
            d_variance += share * bends[j, i]
            d_within[i] += share * bends[j, i] * data[2, i]  # twice the derivative
            d_along[i] += share * bends[j, i] * data[2, i] * change[i] * along[i]
    d_psi[0] += variance * d_variance
    for r in range(factors):
        for i in range(rows):
            C[r, i] *= d_within[i]
    for i in range(rows):
        logp[i] = top[i] + log(total[i])
        C[0, i] += d_along[i]
    for j in range(count):
        weight, first, slope = shapes[j, 0, start:], shapes[j, 2, start:], slopes[j]
        for i in range(rows):
            slope[i] -= weight[i] * (d_within[i] * shifts[j, i] + d_along[i] * first[i])
        for r in range(factors):
            means = shapes[j, 2 + r, start:]
            for i in range(rows):
                C[r, i] += slope[i] * means[i]


@helper
def _over_nodes(
    table: Array, data: Array, nodes: Array, psi: Array, shares: Array, logp: Array, d_psi: Array
) -> Array:
    """Sum over `nodes` (predictors, nodes * rows), whose log weights `shares` become each node's
    share times its row's weight. Returns the family's derivatives in the predictors."""
    count, rows = shares.shape
    tiled = np.ones((3, count * rows))
    for s in range(count):
        for i in range(rows):
            tiled[0, s * rows + i], tiled[1, s * rows + i] = data[0, i], data[1, i]
    levels, slopes, unused = np.empty(count * rows), np.empty(nodes.shape), np.zeros(len(psi))
    address, given = integers(table, FAMILY)[0], (nodes, psi, vector(table, CONSTANTS), levels)
    call_address(address, (tiled[0], tiled[1], tiled[2], *given, slopes, unused))
    top, total = np.full(rows, -1e300), np.zeros(rows)
    for s in range(count):
        for i in range(rows):
            shares[s, i] += levels[s * rows + i]
            top[i] = max(top[i], shares[s, i])
    for s in range(count):
        for i in range(rows):
            shares[s, i] = exp(max(shares[s, i] - top[i], -200.0))
            total[i] += shares[s, i]
    for i in range(rows):
        logp[i] = data[2, i] * (top[i] + log(total[i]))
    for s in range(count):
        for i in range(rows):
            tiled[2, s * rows + i] = shares[s, i] = shares[s, i] * data[2, i] / total[i]
    if len(psi):
        call_address(address, (tiled[0], tiled[1], tiled[2], *given, np.empty(nodes.shape), d_psi))
    return slopes


@helper
def _one_predictor(
    table: Array,
    data: Array,
    eta: Array,
    psi: Array,
    sd: Array,
    logp: Array,
    d_eta: Array,
    d_psi: Array,
) -> None:
    """Node s is eta + sd (middle + width x_s), and the derivatives allow for its moving."""
    tilt, rows, scale = matrix(table, TILT), len(sd), 1.0
    for j in range(len(psi)):
        scale *= np.exp(tilt[1, j] * (psi[j] - tilt[0, j]))
    width, pull = np.empty(rows), np.empty(rows)
    for i in range(rows):
        width[i] = 1 / np.sqrt(1 + scale * data[3, i] * sd[i] * sd[i])
        pull[i] = scale * (data[4, i] - data[3, i] * eta[0, i]) * width[i] * width[i]
    nodes, shares = np.empty((1, len(_X) * rows)), np.empty((len(_X), rows))
    for s in range(len(_X)):
        for i in range(rows):
            z = sd[i] * pull[i] + width[i] * _X[s]
            nodes[0, s * rows + i], shares[s, i] = (
                eta[0, i] + sd[i] * z,
                _LOG_WEIGHTS[s] - z * z / 2,
            )
    slopes, sums = _over_nodes(table, data, nodes, psi, shares, logp, d_psi), np.zeros((4, rows))
    for s in range(len(_X)):
        for i in range(rows):
            z = sd[i] * pull[i] + width[i] * _X[s]
            slope = shares[s, i] * slopes[0, s * rows + i] if shares[s, i] > 1e-60 else 0.0
            sums[0, i] += slope
            sums[1, i] += slope * z
            sums[2, i] += sd[i] * slope - shares[s, i] * z
            sums[3, i] += (sd[i] * slope - shares[s, i] * z) * _X[s]
    d_scale = 0.0
    for i in range(rows):
        logp[i] += data[2, i] * log(width[i])
        kept, d_log_width = width[i] * width[i], sums[3, i] * width[i] + data[2, i]
        narrowing = scale * data[3, i] * sd[i] * kept
        d_eta[0, i] = sums[0, i] - sums[2, i] * narrowing
        d_scale += sums[2, i] * sd[i] * pull[i] * kept - 0.5 * d_log_width * (1 - kept)
        sd[i] = sums[1, i] + sums[2, i] * pull[i] * (2 * kept - 1) - d_log_width * narrowing
    for j in range(len(psi)):
        d_psi[j] += d_scale * tilt[1, j]


@helper
def _several_predictors(
    table: Array,
    data: Array,
    eta: Array,
    psi: Array,
    C: Array,
    logp: Array,
    d_eta: Array,
    d_psi: Array,
) -> None:
    e, (count, _, rows) = matrix(table, NODES), C.shape
    nodes, shares = np.empty((count, len(e) * rows)), np.full((len(e), rows), -np.log(len(e)))
    for j in range(count):
        moved = e @ C[j]
        for s in range(len(e)):
            for i in range(rows):
                nodes[j, s * rows + i] = eta[j, i] + moved[s, i]
    slopes = _over_nodes(table, data, nodes, psi, shares, logp, d_psi)
    for j in range(count):
        own = slopes[j].reshape(len(e), rows)
        d_eta[j] = 0.0
        for s in range(len(e)):
            for i in range(rows):
                own[s, i] *= shares[s, i]
                d_eta[j, i] += own[s, i]
        np.dot(e.T, own, C[j])


@helper
def _integrate(
    table: Array,
    start: int,
    eta: Array,
    psi: Array,
    C: Array,
    logp: Array,
    d_eta: Array,
    d_psi: Array,
) -> None:
    """As a family's kernel, for the rows from `start`. C is replaced by the derivatives in it."""
    (count, factors, rows), everything = C.shape, matrix(table, DATA)
    data = np.empty((len(everything), rows))
    for k in range(len(data)):
        for i in range(rows):
            data[k, i] = everything[k, start + i]
    if count > 1:
        _several_predictors(table, data, eta, psi, C, logp, d_eta, d_psi)
        return
    if table[SHAPES, 1]:
        shapes = matrix(table, SHAPES).reshape(table[SHAPES, 1], 2 + factors, -1)
        _gaussian_mixture(data, shapes, start, eta[0], psi, C[0], logp, d_eta[0], d_psi)
        return
    sd = np.full(rows, 1e-200)
    for r in range(factors):
        for i in range(rows):
            sd[i] += C[0, r, i] * C[0, r, i]
    for i in range(rows):
        sd[i] = np.sqrt(sd[i])
    slopes = sd.copy()
    if integers(table, FAMILY)[1]:
        _gaussian(data, eta, psi, slopes, logp, d_eta, d_psi)
    else:
        _one_predictor(table, data, eta, psi, slopes, logp, d_eta, d_psi)
    for i in range(rows):
        slopes[i] /= sd[i]
    for r in range(factors):
        for i in range(rows):
            C[0, r, i] *= slopes[i]


@kernel
def _run(
    table: Array, eta: Array, psi: Array, C: Array, logp: Array, d_eta: Array, d_psi: Array
) -> None:
    for s in range(len(eta)):
        _integrate(table, 0, eta[s], psi[s], C[s], logp[s], d_eta[s], d_psi[s])


@kernel
def bend(settings: Array, x: float) -> tuple[float, float, float]:
    """The first dispersion's logarithm from its coordinate, its slope, and the log slope's slope.

    The data fix the sum of the response's own variance and the curves' share, so the first may be
    anywhere down to zero. The coordinate is linear in it, but for a soft floor. `settings` holds
    psi at the mode, the log variance's slope in psi, and the height above the floor.
    """
    mode, slope, height = settings[0], settings[1], settings[2]
    first = np.logaddexp(0, height)
    speed = slope * first * (1 + np.exp(-height))
    level = max(height + speed * (x - mode), -600.0)
    soft, share = np.logaddexp(0, level), 1 / (1 + np.exp(-level))
    rate = speed * share / soft
    return mode + np.log(soft / first) / slope, rate / slope, speed * (1 - share) - rate


@helper
def _of_coefficients(
    table: Array, start: int, theta: Array, d_theta: Array, eta: Array, psi: Array, logp: Array,
    d_eta: Array, d_psi: Array,
) -> None:  # fmt: skip
    """`_integrate`, with C = exp(stretch' theta) F theta."""
    (count, rows), stretch = eta.shape, vector(table, STRETCH)
    places = integers(table, PLACES).reshape(count, -1)
    width = places.shape[1]
    factors = table[FACTORS, 2] // width
    tiles = numba.carray(
        pointer(table[FACTORS, 0]), (table[FACTORS, 1], factors, width), np.float32
    )
    F = tiles[start : start + rows].reshape(rows * factors, width)
    scale, d_log_scale = 1.0, 0.0
    for k in range(len(stretch)):
        scale *= np.exp(stretch[k] * theta[k]) if stretch[k] else 1.0
    own, flat = np.empty(width, np.float32), np.empty(rows * factors, np.float32)
    C = np.empty((count, factors, rows))
    for j in range(count):
        for k in range(width):
            own[k] = scale * theta[places[j, k]]
        np.dot(F, own, flat)
        for r in range(factors):
            for i in range(rows):
                C[j, r, i] = flat[i * factors + r]
    bent, actual, slopes = vector(table, BEND), psi.copy(), np.zeros(len(psi))
    if len(bent):
        actual[0], rate, curl = bend(bent, psi[0])
    _integrate(table, start, eta, actual, C, logp, d_eta, slopes)
    if len(bent):
        slopes[0] *= rate
        if start == 0:  # the density gives the coordinate the prior that belongs to psi
            mean, precision = bent[3], bent[4]
            logp[0] += np.log(rate) + 0.5 * precision * (
                (psi[0] - mean) ** 2 - (actual[0] - mean) ** 2
            )
            slopes[0] += curl + precision * (psi[0] - mean - (actual[0] - mean) * rate)
    for j in range(len(psi)):
        d_psi[j] += slopes[j]
    for j in range(count):
        for r in range(factors):
            for i in range(rows):
                flat[i * factors + r] = scale * C[j, r, i]
        np.dot(flat, F, own)
        for k in range(width):
            d_theta[places[j, k]] += own[k]
            d_log_scale += own[k] * theta[places[j, k]]
    for k in range(len(stretch)):
        d_theta[k] += stretch[k] * d_log_scale


def _entry(
    address: int, start: int, theta: Array, d_theta: Array, eta: Array, psi: Array, logp: Array,
    d_eta: Array, d_psi: Array,
) -> None:  # fmt: skip
    table = numba.carray(pointer(address), (SLOTS, 3), np.int64)
    _of_coefficients(table, start, theta, d_theta, eta, psi, logp, d_eta, d_psi)


@cache
def _c_function() -> Any:
    return numba.cfunc(_SIGNATURE, cache=True)(_entry)
