"""Bases of one variable, rotated so that their roughness penalty is diagonal."""

from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from math import factorial

import numba
import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import BSpline

from bayesfda.arrays import Array
from bayesfda.messages import check_between, check_choice, check_whole
from bayesfda.stored import Stored

MAX_SIZE = 1000
CROWDED = 0.2  # knots are uneven if 90% of the values lie in less than this share of the range
# A penalty between first and second differences leaves more room for a narrow feature that the data
# barely show. Bands then cover better, at about the same error.
LENIENT = 0.75
PENALTIES = ("difference", "derivative", "harmonic")
_legendre = cache(np.polynomial.legendre.leggauss)


@dataclass(frozen=True)
class BasisKind(Stored):
    """A kind of basis and penalty. `degree` is the spline's, `order` the penalty's.

    The penalty's eigenvalues are raised to `power`.
    """

    basis: str = "bspline"
    degree: int = 3
    penalty: str = "difference"
    order: int = 2
    power: float = 1.0

    def __post_init__(self) -> None:
        check_choice("basis", self.basis, ("bspline", "cyclic", "fourier"))
        check_choice("penalty (whose order is set by order=)", self.penalty, PENALTIES)
        if self.penalty == "harmonic" and self.basis != "fourier":
            raise ValueError('penalty="harmonic" needs basis="fourier".')
        check_between("power", self.power, 0.25, 2)
        check_whole("degree", self.degree, 1, 7)
        check_whole("order", self.order, 1, min(self.degree + (self.penalty == "difference"), 4))

    @property
    def periodic(self) -> bool:
        return self.basis != "bspline"

    @property
    def smallest(self) -> int:
        return 3 if self.basis == "fourier" else max(self.degree, self.order) + 1


@dataclass(frozen=True, eq=False)
class Basis(Stored):
    """Functions on [low, high] whose coefficients have the penalty ``sum(roughness * c**2)``.

    Function 0 is the constant 1. Unless the basis is periodic, the next ``order - 1`` are
    polynomials with no roughness, and every function continues as a straight line outside.
    `larger` lists the other sizes that a search may still try.

    >>> Basis.build("t", 0, 1, BasisKind(), sizes=(6,)).roughness > 0
    array([False, False,  True,  True,  True,  True])
    """

    axis: str
    low: float
    high: float
    kind: BasisKind
    rotation: Array  # from these functions to B-splines, or to sines and cosines
    roughness: Array
    larger: tuple[int, ...] = ()
    spacing: Array | None = None  # see `uneven_spacing`

    @classmethod
    def build(
        cls, axis: str, low: float, high: float, kind: BasisKind, sizes: tuple[int, ...],
        spacing: Array | None = None,
    ) -> "Basis":  # fmt: skip
        size = check_whole("k", sizes[0], kind.smallest, MAX_SIZE)
        rotation, roughness = _diagonalise(kind, size, None if spacing is None else tuple(spacing))
        return cls(
            axis, float(low), float(high), kind, rotation, roughness**kind.power, sizes[1:], spacing
        )

    def grown(self, steps: int = 1) -> "Basis":
        sizes = self.larger[steps - 1 :]
        return Basis.build(self.axis, self.low, self.high, self.kind, sizes, self.spacing)

    @property
    def size(self) -> int:
        return self.rotation.shape[1]

    def outside(self, x: Array) -> bool:
        slack = 1e-9 * (self.high - self.low)
        beyond = x.min() < self.low - slack or x.max() > self.high + slack
        return bool(beyond) and not self.kind.periodic

    def __call__(self, x: Array, deriv: int = 0) -> Array:
        """The functions, or their derivatives, at `x`: shape (points, size)."""
        width = self.high - self.low
        if self.kind.basis == "fourier":
            return _fourier((x - self.low) / width, self.size, deriv) / width**deriv
        if not deriv:
            return self.unrotated(x) @ self.rotation
        if self.kind.periodic:
            x = self.low + (x - self.low) % width
        check_whole(f"The derivative in {self.axis}", deriv, 0, self.kind.degree)
        u = (x - self.low) / width
        values = self._spline(np.clip(u, 0, 1), nu=deriv) / width**deriv
        return values if deriv == 1 else values * (np.abs(u - 0.5) < 0.5 + 1e-9)[:, None]

    def unrotated(self, x: Array) -> Array:
        """The functions that `rotation` combines, at `x`: shape (points, functions)."""
        if self.kind.basis == "fourier":
            return self(x)
        if self.kind.periodic:
            x = self.low + (x - self.low) % (self.high - self.low)
        return self.bsplines(x[None])[0].T

    @cached_property
    def overlaps(self) -> tuple[Array, Array]:
        """The pairs of unrotated functions whose product is not zero everywhere."""
        first, second = np.triu_indices(len(self.rotation))
        near = (second - first <= self.kind.degree) | (self.kind.basis == "fourier")
        return first[near], second[near]

    @cached_property
    def inner_products(self) -> Array:
        """The mean over [low, high] of the product of each two functions."""
        if self.kind.basis == "fourier":
            return np.eye(self.size)
        degree = self.kind.degree
        knots = self._spline.t[degree:-degree]
        nodes, weights = _legendre(degree + 1)
        steps = np.diff(knots)[:, None]
        values = self._spline((knots[:-1, None] + steps * (nodes + 1) / 2).ravel())
        return values.T @ (values * (steps * weights / 2).reshape(-1, 1))

    def bsplines(self, x: Array) -> Array:
        """The unrotated B-splines at a matrix of points: shape (rows, B-splines, columns)."""
        return self._accumulate(x, len(x))

    def bspline_sums(self, x: Array) -> Array:
        """`bsplines`, summed over the rows."""
        return self._accumulate(x, 1)[0]

    def _accumulate(self, x: Array, rows: int) -> Array:
        values = np.zeros((rows, len(self.rotation), x.shape[1]))
        points = np.ascontiguousarray(x, dtype=float).view()
        points.flags.writeable = False  # one array type, so the kernel compiles once
        if self.spacing is None:
            _add_bsplines(points, self.low, self.high, _pieces(self.kind.degree), values)
        else:
            knots = self.low + (self.high - self.low) * self._spline.t
            _add_uneven_bsplines(points, knots, self.kind.degree, values)
        return values

    @cached_property
    def _spline(self) -> BSpline:
        return _unit_spline(self.rotation, self.kind.degree, self.spacing)


def uneven_spacing(values: Array, low: float, high: float, kind: BasisKind) -> Array | None:
    """Where knots should lie in [0, 1], if skew or outliers leave most of the range nearly empty.

    They follow a blend of the values' quantiles and of steps that grow away from the median.
    """
    some = (values[:: 1 + values.size // 50_000].ravel() - low) / (high - low)
    bottom, lower, median, upper, top = np.quantile(some, [0.05, 0.25, 0.5, 0.75, 0.95])
    if kind.periodic or kind.penalty != "difference" or kind.order > 2 or top - bottom > CROWDED:
        return None
    scale = (upper - lower) / 2 or (top - bottom) / 2 or 1.0
    ends = np.arcsinh([-median / scale, (1 - median) / scale])
    growing = median + scale * np.sinh(np.linspace(ends[0], ends[1], 400))
    quantiles = np.quantile(np.unique(some), np.linspace(0, 1, 600))
    return np.quantile(np.unique(np.append(growing, quantiles).clip(0, 1)), np.linspace(0, 1, 201))


def _unit_spline(coefficients: Array, degree: int, spacing: ArrayLike | None = None) -> BSpline:
    inner = np.linspace(0, 1, len(coefficients) - degree + 1)
    if spacing is not None:
        inner = np.interp(inner, np.linspace(0, 1, np.size(spacing)), np.asarray(spacing))
    outside, steps = np.arange(1, degree + 1), np.diff(inner)
    knots = [inner[0] - outside[::-1] * steps[0], inner, inner[-1] + outside * steps[-1]]
    return BSpline(np.concatenate(knots), coefficients, degree)


def _fourier(u: Array, size: int, deriv: int) -> Array:
    index = np.arange(size)
    frequency = 2 * np.pi * ((index + 1) // 2)
    phase = np.pi / 2 * (deriv - index % 2)
    return (
        np.where(index, np.sqrt(2), 1) * frequency**deriv * np.cos(u[:, None] * frequency + phase)
    )


@lru_cache(maxsize=64)
def _diagonalise(
    kind: BasisKind, size: int, spacing: tuple[float, ...] | None
) -> tuple[Array, Array]:
    if kind.basis == "fourier":
        size += 1 - size % 2  # sines and cosines come in pairs
        cycles = (np.arange(size) + 1.0) // 2
        root = cycles**3 - cycles if kind.penalty == "harmonic" else cycles**kind.order
        return np.eye(size), root**2
    wrap = kind.degree if kind.periodic else 0
    tied = np.eye(size)[np.arange(size + wrap) % size]
    centres = np.linspace(-1, 1, size)
    if spacing is not None:
        # Changes of slope, each over its own step: lines stay free, and long steps stay smooth.
        knots = _unit_spline(tied, kind.degree, spacing).t
        centres = np.convolve(knots[1:-1], np.ones(kind.degree) / kind.degree, "valid")
        root, steps = np.diff(tied, axis=0), np.diff(centres)[:, None]
        if kind.order == 2:
            root = np.diff(root / steps, axis=0) * np.sqrt(steps[1:] * steps[:-1])
    elif kind.penalty == "difference":
        ring = np.eye(size)[np.arange(size + kind.periodic * kind.order) % size]
        root = np.diff(ring, kind.order, axis=0)
    else:
        segments = len(tied) - kind.degree
        nodes, weights = _legendre(kind.degree + 1)
        u = (np.arange(segments)[:, None] + (nodes + 1) / 2).ravel() / segments
        root = _unit_spline(tied, kind.degree)(u, nu=kind.order) / segments**kind.order
        root *= np.sqrt(np.tile(weights, segments) / 2)[:, None]
    free = 1 if kind.periodic else kind.order
    polynomials, triangle = np.linalg.qr(np.vander(centres, free, increasing=True))
    _, singular, directions = np.linalg.svd(root, full_matrices=False)
    rough = slice(size - free - 1, None, -1)
    rotation = np.hstack([polynomials * np.sign(np.diag(triangle)), directions[rough].T])
    return tied @ rotation * np.sqrt(size), np.append(np.zeros(free), singular[rough] ** 2)


@cache
def _pieces(degree: int) -> tuple[tuple[float, ...], ...]:
    """Polynomial coefficients, highest power first, of the B-splines that cover one step.

    As a tuple its size is known at compile time, so the kernel's loops unroll.
    """
    spline = _unit_spline(np.eye(degree + 1), degree)
    powers = [spline(0.0, nu=power) / factorial(power) for power in range(degree, -1, -1)]
    return tuple(map(tuple, np.transpose(powers).tolist()))


@numba.njit(cache=True, nogil=True, fastmath={"contract"})
def _add_bsplines(
    x: Array, low: float, high: float, pieces: tuple[tuple[float, ...], ...], out: Array
) -> None:
    degree = len(pieces) - 1
    segments = out.shape[1] - degree
    per_unit = segments / (high - low)
    for row in range(x.shape[0]):
        target = min(row, out.shape[0] - 1)
        for column in range(x.shape[1]):
            position = (x[row, column] - low) * per_unit
            inside = min(max(position, 0.0), float(segments))
            segment = max(min(int(inside), segments - 1), 0)
            u, excess = inside - segment, position - inside
            for j in range(degree + 1):
                value = slope = 0.0
                for coefficient in pieces[j]:
                    slope = slope * u + value
                    value = value * u + coefficient
                out[target, segment + j, column] += value + excess * slope


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _add_uneven_bsplines(x: Array, knots: Array, degree: int, out: Array) -> None:
    """By the Cox-de Boor recursion, carrying slopes for the straight continuation."""
    last, value, slope = len(knots) - degree - 1, np.zeros(degree + 2), np.zeros(degree + 2)
    for row in range(x.shape[0]):
        target = min(row, out.shape[0] - 1)
        for column in range(x.shape[1]):
            inside = min(max(x[row, column], knots[degree]), knots[last])
            span = max(min(np.searchsorted(knots, inside) - 1, last - 1), degree)
            value[:], slope[:] = 0.0, 0.0
            value[0] = 1.0
            for order in range(1, degree + 1):
                for j in range(order - 1, -1, -1):
                    left, right = knots[span + j + 1 - order], knots[span + j + 1]
                    share = value[j] / (right - left)
                    value[j + 1] += share * (inside - left)
                    value[j] = share * (right - inside)
                    if order == degree:
                        slope[j + 1] += degree * share
                        slope[j] -= degree * share
            for j in range(degree + 1):
                excess = x[row, column] - inside
                out[target, span - degree + j, column] += value[j] + excess * slope[j]
