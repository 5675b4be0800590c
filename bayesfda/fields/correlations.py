"""Correlation functions, written once for NumPy and PyTensor: `xp` is one or the other.

Points have shape (..., count, inputs), and two sets of them give (..., count, count).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from threading import Lock
from typing import Any, ClassVar

import numpy as np
from scipy import special
from scipy.interpolate import CubicSpline

from bayesfda.arrays import Array
from bayesfda.fields.parameters import Parameter
from bayesfda.stored import Stored

DIRECT_BESSEL = 5000  # more values than this are read off a spline


@dataclass(frozen=True, eq=False)
class Correlation(Stored, ABC):
    """A kernel on some of a term's `inputs`, before its variance."""

    inputs: tuple[int, ...]
    parameters: tuple[Parameter, ...]

    is_local: ClassVar[bool] = False  # whether near points screen off far ones

    @abstractmethod
    def __call__(self, a: Array, b: Array, values: Sequence[Any], xp: Any = np) -> Any: ...

    def diagonal(self, points: Array, values: Sequence[Any]) -> Array:
        return self(points[:, None], points[:, None], values)[:, 0, 0]

    def lengths(self, values: Sequence[float]) -> Array:
        """The distance over which it changes, along each of its inputs."""
        return np.full(len(self.inputs), np.inf)

    @property
    def derivatives(self) -> int:
        """How many times its functions can be differentiated."""
        return 2

    @property
    def separates(self) -> bool:
        """Whether it is a product over its inputs."""
        return False


def _differences(a: Array, b: Array, column: int) -> Array:
    return a[..., :, None, column] - b[..., None, :, column]


def _distances(a: Array, b: Array) -> Array:
    if a.shape[-1] == 1:
        return np.abs(_differences(a, b, 0))
    if a.shape[-1] <= 4:
        return np.sqrt(sum(_differences(a, b, j) ** 2 for j in range(a.shape[-1])))
    sizes = (a**2).sum(axis=-1)[..., :, None] + (b**2).sum(axis=-1)[..., None, :]
    squares = sizes - 2 * a @ b.mT
    return np.sqrt(np.where(squares > 1e-13 * sizes, squares, 0))


@dataclass(frozen=True, eq=False)
class Radial(Correlation):
    """A function of r, the distance in length-scales. They come first, then any shape parameter."""

    profile: str

    is_local = True

    @property
    def _count(self) -> int:
        return sum(parameter.name == "lengthscale" for parameter in self.parameters)

    def __call__(self, a: Array, b: Array, values: Sequence[Any], xp: Any = np) -> Any:
        a, b = a[..., self.inputs], b[..., self.inputs]
        if self._count == 1:
            r = _distances(a, b) / values[0]
        else:
            squares = sum((_differences(a, b, j) / values[j]) ** 2 for j in range(self._count))
            r = xp.sqrt(squares + 1e-200)
        if self.profile == "squared_exponential":
            return xp.exp(-0.5 * r * r)
        if self.profile == "powered_exponential":
            return xp.exp(-((r + 1e-200) ** values[-1]))
        return _matern(
            r, self.parameters[-1].median if self.parameters[-1].fixed else values[-1], xp
        )

    def lengths(self, values: Sequence[float]) -> Array:
        return np.broadcast_to(values[: self._count], len(self.inputs))

    @property
    def derivatives(self) -> int:
        shape = self.parameters[-1]
        if self.separates:
            return 2
        return int(np.ceil(shape.median)) - 1 if shape.fixed and shape.name == "nu" else 0

    @property
    def separates(self) -> bool:
        shape = self.parameters[-1]
        is_square = shape.name == "gamma" and shape.fixed and shape.median == 2
        return self.profile == "squared_exponential" or is_square


def _matern(r: Any, nu: Any, xp: Any) -> Any:
    if isinstance(nu, float) and nu in (0.5, 1.5, 2.5):
        z = (2 * nu) ** 0.5 * r
        return xp.exp(-z) if nu == 0.5 else xp.exp(-z) * (1 + z if nu == 1.5 else 1 + z + z * z / 3)
    if xp is not np:
        # PyTensor's Bessel function has no gradient in nu: use a gamma mixture of Gaussians.
        log_u = np.arange(-40, 5, 0.4)
        weights = xp.special.softmax(nu * log_u - np.exp(log_u), axis=0)
        return xp.dot(xp.exp(-0.5 * nu * (r * r)[..., None] * np.exp(-log_u)), weights)

    def bessel(log_z: Array) -> Array:
        z = np.exp(log_z)
        with np.errstate(over="ignore"):
            logs = (
                (1 - nu) * np.log(2) - special.gammaln(nu) + nu * log_z + np.log(special.kve(nu, z))
            )
        return np.exp(np.minimum(logs - z, 0))

    log_z = np.log(np.clip(np.sqrt(2 * nu) * r, 1e-15, 200))
    if log_z.size <= DIRECT_BESSEL:
        return np.where(r > 1e-50, bessel(log_z), 1)
    nodes = np.log(1e-15) + 0.01 * np.arange(4000)
    index, u = np.divmod(log_z - nodes[0], 0.01)
    c = CubicSpline(nodes, bessel(nodes)).c[:, index.astype(int)]
    return np.where(r > 1e-50, ((c[0] * u + c[1]) * u + c[2]) * u + c[3], 1)


@dataclass(frozen=True, eq=False)
class Periodic(Correlation):
    """exp(-2 sum sin(pi d / period)**2 / lengthscale**2)."""

    period: float

    def __call__(self, a: Array, b: Array, values: Sequence[Any], xp: Any = np) -> Any:
        sines = sum(np.sin(np.pi / self.period * _differences(a, b, j)) ** 2 for j in self.inputs)
        return xp.exp(-2 * sines / values[0] ** 2)

    def lengths(self, values: Sequence[float]) -> Array:
        return np.full(len(self.inputs), self.period * min(values[0], 1) / (2 * np.pi))


@dataclass(frozen=True, eq=False)
class NeuralNetwork(Correlation):
    """One infinitely wide layer of erf units, on centred inputs divided by `scales`."""

    scales: Array

    def __call__(self, a: Array, b: Array, values: Sequence[Any], xp: Any = np) -> Any:
        a, b = a[..., self.inputs] / self.scales, b[..., self.inputs] / self.scales

        def activation(products: Array) -> Any:
            return 2 * (values[1] ** 2 + values[0] ** 2 * products)

        norms = [1 + activation((x**2).sum(axis=-1)) for x in (a, b)]
        cosine = activation(a @ b.mT) / xp.sqrt(norms[0][..., :, None] * norms[1][..., None, :])
        return 2 / np.pi * xp.arcsin(xp.clip(cosine, -1, 1))

    def lengths(self, values: Sequence[float]) -> Array:
        return self.scales / max(values[0], 1)


REGISTERED: dict[str, tuple[Callable[..., Any], dict[str, float]]] = {}


@dataclass(frozen=True, eq=False)
class Registered(Correlation):
    """A user's PyMC covariance. Only its name is saved, with a `fingerprint` of its values."""

    name: str
    centre: Array  # undoes the term's centring, since the covariance need not be stationary
    probe: Array
    fingerprint: Array

    def _functions(self) -> Any:
        if self.name not in REGISTERED:
            raise ValueError(
                f"This fit uses your kernel {self.name!r}. Call bf.register_kernel as you did "
                "before fitting it."
            )
        compiled = _compiled(
            REGISTERED[self.name][0], tuple(p.name for p in self.parameters), len(self.inputs)
        )
        medians = [parameter.median for parameter in self.parameters]
        if self.fingerprint.size and not np.allclose(
            compiled[0](self.probe, self.probe, *medians), self.fingerprint
        ):
            raise ValueError(
                f"The kernel registered as {self.name!r} is not the one that was fitted."
            )
        return compiled

    def __call__(self, a: Array, b: Array, values: Sequence[Any], xp: Any = np) -> Any:
        a, b = a[:, self.inputs] + self.centre, b[:, self.inputs] + self.centre
        if xp is not np:
            named = {p.name: value for p, value in zip(self.parameters, values, strict=True)}
            return REGISTERED[self.name][0](**named)(a, b)
        with _LOCK:
            return self._functions()[0](a, b, *values)

    def diagonal(self, points: Array, values: Sequence[Any]) -> Array:
        with _LOCK:
            return self._functions()[1](points[:, self.inputs] + self.centre, *values)


_LOCK = Lock()  # a compiled PyTensor function has one set of buffers


@cache
def _compiled(make: Callable[..., Any], names: tuple[str, ...], inputs: int) -> tuple[Any, Any]:
    import pytensor
    import pytensor.tensor as pt

    a, b = (pt.matrix(shape=(None, inputs)) for _ in range(2))
    values = {name: pt.dscalar() for name in names}
    covariance, options = make(**values), {"on_unused_input": "ignore", "mode": "FAST_COMPILE"}
    full = pytensor.function([a, b, *values.values()], covariance(a, b), **options)
    return full, pytensor.function([a, *values.values()], covariance(a, diag=True), **options)
