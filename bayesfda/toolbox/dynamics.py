"""Principal differential analysis: the linear differential equation that some curves obey."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayesfda.arrays import Array
from bayesfda.bases import Basis, BasisKind
from bayesfda.components.projection import level_and_unit
from bayesfda.data.sources import as_curves
from bayesfda.engines.options import Options
from bayesfda.fit import Run
from bayesfda.messages import ConvergenceWarning, check_choice, check_whole, warn
from bayesfda.posterior.diagnostics import checked
from bayesfda.runtime import chunks, job
from bayesfda.toolbox.equation import Equation
from bayesfda.toolbox.equation_fit import SIZES, find_mode
from bayesfda.toolbox.result import Result, Seed, labels_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SETTLED_NATS = 0.5
SIGNAL_NATS = 10.0


@dataclass(frozen=True, eq=False)
class Dynamics(Result):
    """A linear differential equation, in the user's units of t and y."""

    equation: Equation
    parameters: Array  # (draws, the equation's parameters)
    disturbed: float  # the share of the curves' variance, over curves and t, that chance causes

    @property
    def order(self) -> int:
        return self.equation.order

    def coefficients(
        self, at: Any = None, prob: float = 0.95, simultaneous: bool = False, draws: bool = False
    ) -> xr.Dataset:
        """b_j(t), which multiplies derivative j: a Band over `derivative` and `t`."""
        t, weights = self._times(at), _coefficients(self.equation, self.parameters)
        shapes = self.equation.shapes(t)[:, : weights.shape[1]]
        axes = {"derivative": np.arange(self.order), "t": t}
        quantity = self._quantity(axes, lambda rows: shapes @ weights[rows])
        return quantity.band(prob, simultaneous, draws)

    def forcing(
        self, at: Any = None, prob: float = 0.95, simultaneous: bool = False, draws: bool = False
    ) -> xr.Dataset:
        """f(t): a Band over `t`."""
        if not self.equation.forcing_size:
            raise ValueError("This equation has no forcing function. Fit it with forcing=True.")
        t, weights = self._times(at), _forcing(self.equation, self.parameters)
        shapes = self.equation.shapes(t)[:, : len(weights)]
        quantity = self._quantity({"t": t}, lambda rows: shapes[rows] @ weights)
        return quantity.band(prob, simultaneous, draws)

    def solutions(
        self, at: Any = None, prob: float = 0.95, simultaneous: bool = False, draws: bool = False
    ) -> xr.Dataset:
        """The unforced solutions: a Band over `solution` and `t`.

        At the start of the domain, solution j has derivative j equal to 1, and the others 0.
        """
        equation, t = self.equation, self._times(at)
        starts = np.eye(equation.size, self.order) / equation.rate ** np.arange(self.order)
        parts = (self.parameters[some] for some in chunks(self.run.count, 200))
        with job():
            weights = np.vstack([np.linalg.solve(equation.operator(p), starts) for p in parts]).T
        values, axes = equation.basis(t), {"solution": np.arange(self.order), "t": t}
        quantity = self._quantity(axes, lambda rows: values @ weights[rows])
        return quantity.band(prob, simultaneous, draws)

    def notes(self) -> list[str]:
        equation = self.equation
        varies = "(t)" * (equation.coefficient_size > 1)
        terms = [f"b{j}{varies} x" + "'" * j for j in reversed(range(self.order))]
        right = {0: "0", 1: "f"}.get(equation.forcing_size, "f(t)")
        notes = [
            f"{' + '.join(['x' + chr(39) * self.order, *terms])} = {right}, "
            f"fitted to {len(self.ids)} curves.",
            f"Random disturbance, which the equation leaves unexplained, causes "
            f"{self.disturbed:.0%} of their variance.",
        ]
        if varies or equation.forcing_size > 1:
            notes.append("A function of t is listed by its average over the domain.")
        return notes

    def plot(self) -> "Figure":
        """The coefficients, any forcing, and the unforced solutions."""
        from bayesfda.plots.dynamics import plot_dynamics

        forcing = self.forcing() if self.equation.forcing_size else None
        return plot_dynamics(self.notes()[0], self.coefficients(), forcing, self.solutions())


def _coefficients(equation: Equation, parameters: Array) -> Array:
    """Weights on the equation's shapes, in the user's units: (derivatives, shapes, draws)."""
    weights = parameters.T[: equation.operator_size].reshape(equation.order, -1, len(parameters))
    return weights * equation.rate ** np.arange(equation.order, 0, -1)[:, None, None]


def _forcing(equation: Equation, parameters: Array) -> Array:
    weights = parameters.T[equation.operator_size : equation.linear_size] * equation.unit
    shared = min(equation.coefficient_size, equation.forcing_size)
    weights[:shared] += equation.level * parameters.T[:shared]
    return weights * equation.rate**equation.order


def dynamics(
    X: Any, order: int = 2, *, varying: bool = False, forcing: bool | str = False, k: int = 12,
    size: int | None = None, draws: int = 4000, seed: Seed = None,
) -> Dynamics:  # fmt: skip
    r"""Find the equation :math:`D^m x + b_{m-1}(t) D^{m-1} x + \dots + b_0(t) x = f(t)`.

    Each curve has its own starting state, from a normal distribution that is learned. It may also
    be disturbed by white noise on the right-hand side, and is read with error. The curves are
    integrated out, so no derivative is estimated from noisy readings. The posterior is Laplace's
    approximation, averaged over the smoothness of any function of t.

    `order` is m, from 1 to 4. With `varying` the coefficients are P-splines of size `k`, and
    otherwise constants. `forcing` is False (f = 0), ``"constant"`` or True (a P-spline). `size`
    fixes the number of splines in a curve, so that finer detail counts as noise.

    >>> import bayesfda as bf
    >>> t, rng = np.linspace(0, 10, 60), np.random.default_rng(0)
    >>> values = rng.normal(size=(20, 2)) @ [np.sin(2 * t), np.cos(2 * t)]
    >>> fit = dynamics(bf.Curves(rng.normal(values, 0.1), t), order=2, seed=0)
    >>> print(f"{fit.summary().loc['b0', 'mean']:.1f}")
    4.0
    """
    curves, rng = as_curves(X), np.random.default_rng(seed)
    order, count = check_whole("order", order, 1, 4), Options(draws=draws, chains=1).count
    check_choice("varying", varying, (False, True))
    check_choice("forcing", forcing, (False, True, "constant"))
    k, (level, unit) = check_whole("k", k, 4, 40), level_and_unit(curves)
    if curves.grid.size < order + 2 or curves.counts.sum() < 5 * (order + 1):
        raise ValueError(
            f"X has {curves.counts.sum()} readings at {curves.grid.size} distinct t. An equation "
            f"of order {order} needs {5 * (order + 1)} at {order + 2}. Lower order, or add data."
        )
    if np.nanmin(curves.samples.values) == np.nanmax(curves.samples.values):
        raise ValueError("Every reading of X is the same, so it has no dynamics to fit.")
    shapes = Basis.build("t", *curves.domain, BasisKind(), (k,))
    used = k if varying else 1, k if forcing is True else int(bool(forcing))
    sizes = SIZES if size is None else (check_whole("size", size, order + 4, 200),)
    with job(progress=None):
        wanted = Equation(order, sizes[0], shapes, *used, 1.0, level, unit)
        mode, resolved = find_mode(wanted, curves, sizes)
        equation, parameters = mode.equation, mode.draw(count, rng)
        # White noise about the level has a log likelihood of -1/2 a reading, in standard units.
        signal = mode.likelihood(mode.theta)[0] + curves.counts.sum() / 2
    if signal < SIGNAL_NATS:
        warn(
            "The curves can hardly be told from noise about a constant, so the coefficients mean "
            "nothing. More curves or closer readings are needed.",
            ConvergenceWarning,
        )
    elif not resolved:
        warn(
            f"The curves have finer detail than {equation.size} splines can follow, so the "
            "coefficients may be biased. Pass a larger size to follow it, or a small one, such "
            "as size=12, to count it as noise.",
            ConvergenceWarning,
        )
    averages = shapes.inner_products[0]
    weights = _coefficients(equation, parameters)
    scalars = {f"b{j}": averages[: used[0]] @ weights[j] for j in range(order)}
    if forcing:
        scalars["f"] = averages[: used[1]] @ _forcing(equation, parameters)
    scalars["sigma"] = unit * np.exp(parameters[:, -1])
    found = {"converged": mode.gain(mode.theta) < SETTLED_NATS}
    run = checked(Run("laplace", 1, count, int(rng.integers(2**63)), scalars, diagnostics=found))
    disturbed = equation.disturbed(mode.theta)
    return Dynamics(run, curves.samples, labels_of(curves), equation, parameters, disturbed)
