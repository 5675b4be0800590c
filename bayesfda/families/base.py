"""What every likelihood provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, ClassVar, NamedTuple, Self

import numba
import numpy as np

from bayesfda.arrays import Array, Rows
from bayesfda.blocks import DiagonalPrior
from bayesfda.data.frame import Frame, Variable
from bayesfda.families.links import LINKS
from bayesfda.families.special import FAST_MATH
from bayesfda.messages import listed
from bayesfda.stored import Stored

type Distribution = tuple[Any, dict[str, Any]]

TAU_LOG_SD = 2.5
WEAK_TAU_LOG_SD = 1.25
FAMILIES: dict[str, type["Family"]] = {}

_VECTOR, _MATRIX = numba.float64[::1], numba.float64[:, ::1]
KERNEL_SIGNATURE = numba.void(*[_VECTOR] * 3, _MATRIX, *[_VECTOR] * 3, _MATRIX, _VECTOR)


class Response(NamedTuple):
    """The response as numbers. `extra` is a binomial's trials, or a lifetime's event indicator."""

    y: Array
    extra: Array
    weights: Array
    offset: Array

    def take(self, rows: Rows) -> "Response":
        return Response(*(values[rows] for values in self))


class Dispersion(NamedTuple):
    """A positive parameter. Its excess over `floor` has a log-normal prior."""

    name: str
    median: float
    log_sd: float
    floor: float = 0.0


@dataclass(frozen=True, eq=False)
class Family(Stored, ABC):
    """A likelihood for the response, given predictors eta and its own parameters psi.

    eta has shape (predictors, rows, draws), and psi (parameters, draws). psi holds the logarithms
    of the `dispersions`. `unit` is the size of a large effect on the scale of the predictor.
    With a `centre` for the intercept, every prior is proper and owes nothing to the response.
    """

    link: str
    unit: float = 1.0
    centre: float | None = field(default=None, kw_only=True)

    name: ClassVar[str]
    links: ClassVar[tuple[str, ...]]  # the default comes first
    support: ClassVar[tuple[float, float]] = (-np.inf, np.inf)  # of the mean
    extra_role: ClassVar[str | None] = None  # the argument of Model that names `Response.extra`
    conjugate: ClassVar[bool] = False  # Gaussian, with precision weights
    can_separate: ClassVar[bool] = False  # whether the likelihood can be flat towards infinity
    # Of the prior on a smooth's log tau. Where a row says little, a wide one would hold weak
    # effects to a line, and their bands would not cover.
    tau_log_sd: ClassVar[float] = TAU_LOG_SD

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" in vars(cls):
            FAMILIES[cls.name] = cls

    @staticmethod
    @abstractmethod
    def kernel(
        y: Array, extra: Array, weights: Array, eta: Array, psi: Array, constants: Array,
        logp: Array, d_eta: Array, d_psi: Array,
    ) -> None:  # fmt: skip
        """For one draw, fill in each row's weighted log density and its derivatives in eta, and
        add to the derivatives in psi. This is compiled by numba."""

    @classmethod
    def prepare(cls, link: str, frame: Frame, variable: Variable) -> Self:
        """The family, knowing enough to `encode` the response."""
        return cls(link)

    def encode(self, frame: Frame, variable: Variable) -> Array:
        if frame.is_curves(variable):
            raise ValueError(f"The response {variable} holds curves; it must be one value a row.")
        if frame.is_factor(variable):
            levels = frame.factor(variable).used_levels()
            if not set(levels) <= {"False", "True"} and all(level.isalpha() for level in levels):
                raise ValueError(
                    f"The response {variable} holds the labels {listed(map(repr, levels))}. Use "
                    f'family="{"bernoulli" if len(levels) == 2 else "categorical"}".'
                )
        return frame.numbers(variable)

    def learn(self, response: Response, name: str) -> Self:
        """The family, with the scales of its priors taken from the training response."""
        return self

    def fixed_at(self, centre: float, unit: float) -> Self:
        """In place of `learn`."""
        return replace(self, centre=centre, unit=unit)

    def check(self, response: Response, name: str) -> None:
        """Raise an error if the response is outside the support."""

    def require(self, valid: Array, y: Array, name: str, expected: str, way_out: str) -> None:
        if not valid.all():
            raise ValueError(
                f"The {self.name} family needs {expected}, but {name} is "
                f"{listed((f'{value:g}' for value in np.unique(y[~valid])), most=3)} in "
                f"{(~valid).sum()} of its rows. {way_out}"
            )

    @property
    def classes(self) -> tuple[str, ...]:
        """The outcomes, if the mean has one entry for each. The first has no predictor."""
        return ()

    @property
    def predictors(self) -> int:
        return max(len(self.classes) - 1, 1)

    @property
    def dispersions(self) -> tuple[Dispersion, ...]:
        return ()

    @property
    def psi_mean(self) -> Array:
        return np.log([dispersion.median for dispersion in self.dispersions])

    @property
    def psi_prior(self) -> DiagonalPrior:
        precisions = np.array([dispersion.log_sd**-2.0 for dispersion in self.dispersions])
        return DiagonalPrior(np.zeros((0, precisions.size)), fixed=precisions)

    def parameters(self, psi: Any, exp: Callable[[Any], Any] = np.exp) -> dict[str, Any]:
        return {d.name: d.floor + exp(psi[i]) for i, d in enumerate(self.dispersions)}

    @property
    def constants(self) -> Array:
        """What the kernel needs besides the data: by default, the link's position in `links`."""
        return np.array([float(self.links.index(self.link))])

    def kernel_data(self, response: Response) -> tuple[Array, Array]:
        """The kernel's y and extra."""
        return response.y, response.extra

    def log_constant(self, response: Response) -> Array | float:
        """The part of each row's weighted log density that the kernel leaves out."""
        return 0.0

    @property
    def kernel_address(self) -> int:
        return _compiled(type(self).kernel).address

    def start(self, response: Response) -> float:
        """A rough intercept."""
        mean = np.average(response.y, weights=response.weights)
        return float(LINKS[self.link].of_mean(mean) - response.offset.mean())

    def saturated(self, response: Response, psi: Array) -> Array:
        """The predictors that fit each row best: shape (predictors, rows)."""
        low, high = self.support
        return LINKS[self.link].of_mean(np.clip(response.y, low + 1e-12, high - 1e-12))[None]

    def mean(self, eta: Array, psi: Array) -> Array:
        return LINKS[self.link].inverse(eta[0])

    @property
    def mean_range(self) -> tuple[float, float]:
        """The bounds of what `mean` returns."""
        return self.support

    @abstractmethod
    def sample(self, eta: Array, psi: Array, given: Response, rng: np.random.Generator) -> Array:
        """New responses, of shape (rows, draws). `given` supplies the trials and weights."""

    def resample(
        self, eta: Array, psi: Array, data: Response, rng: np.random.Generator
    ) -> Response:
        """One bootstrap data set, from a single draw."""
        return data._replace(y=self.sample(eta, psi, data, rng)[:, 0].astype(float))

    @abstractmethod
    def distribution(self, pm: Any, eta: Any, psi: Any, data: Response) -> Distribution:
        """The PyMC distribution and its arguments. eta is (predictors, rows)."""

    def survival_function(self, psi: Array, times: Array) -> Callable[[Array], Array]:
        """From eta to the chance of living past each time: shape (rows, times, draws)."""
        raise ValueError(f'Survival curves need family="cox", but this fit is {self.name}.')

    def pymc_mean(self, pm: Any, eta: Any) -> Any:
        return LINKS[self.link].inverse_in_pymc(pm.math, eta[0])

    def notes(self) -> list[str]:
        return []


@cache
def _compiled(kernel: Callable[..., None]) -> Any:
    return numba.cfunc(KERNEL_SIGNATURE, cache=True, error_model="numpy", fastmath=FAST_MATH)(
        kernel
    )


def spread_of(response: Response, name: str) -> float:
    """The standard deviation of a response on the real line, less its offset."""
    y = response.y - response.offset
    if np.ptp(y) == 0:
        raise ValueError(f"The response {name} is always {y[0]:g}, so there is nothing to explain.")
    return float(np.sqrt(np.cov(y, aweights=response.weights, ddof=0)))
