"""From a kernel as written in a formula to a Covariance, with priors that follow the inputs."""

import ast
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from bayesfda.arrays import Array
from bayesfda.fields import correlations
from bayesfda.fields.correlations import REGISTERED, Correlation
from bayesfda.fields.covariance import Covariance
from bayesfda.fields.parameters import TAU, Parameter
from bayesfda.messages import check_between, check_choice, listed

OPTIONS = {
    "squared_exponential": ("lengthscale", "ard"),
    "exponential": ("lengthscale", "ard"),
    "powered_exponential": ("lengthscale", "ard", "gamma"),
    "matern": ("lengthscale", "ard", "nu"),
    "periodic": ("lengthscale", "period"),
    "neural_network": (),
}
MAX_FACTORS = 8
MIXED_UNITS = 20
NU = Parameter("nu", "", 1.5, 0.8, upper=20.0)
GAMMA = Parameter("gamma", "", 1.4, 1.5, upper=2.0)

type Written = tuple[str, list[str], dict[str, Any]]  # a kernel's name, variables and options


def register_kernel(name: str, covariance: Any, **medians: float) -> None:
    """Make a PyMC covariance available as ``gp(..., kernel=name)``. It is multiplied by tau**2.

    To learn its parameters, pass a function of them that returns the covariance, and each one's
    prior median by name. They are log-normal with sd 1.
    """
    if not isinstance(name, str) or not name.isidentifier() or name in OPTIONS:
        raise ValueError(f"A kernel's name must be one word, and not {listed(OPTIONS)}.")
    if not callable(covariance) or hasattr(covariance, "full") == bool(medians):
        raise ValueError(
            "Pass a pm.gp.cov object, or a function that makes one and its parameters' medians."
        )
    checked = {key: check_between(key, value, 0) for key, value in medians.items()}
    REGISTERED[name] = (covariance if medians else lambda: covariance, checked)


def build_covariance(
    text: str, shared: dict[str, Any], columns: dict[str, list[int]], points: Array, centre: Array
) -> Covariance:
    """`columns` gives each variable's columns in `points`, from which `centre` was taken.

    `shared` holds the options that were given to the term, for every kernel that takes them.
    """
    products = _parse(text)
    names = [name for product in products for name, _, _ in product]
    for name in names:
        check_choice("kernel", name, [*OPTIONS, *REGISTERED])
    for option in shared.keys() - {"tau", *(o for name in names for o in OPTIONS.get(name, ()))}:
        raise ValueError(f"The kernel {text!r} has no option {option}.")
    built, seen = [], Counter[str]()
    for product in products:
        factors = []
        for name, variables, own in product:
            seen[name] += 1
            label = f"{name} {seen[name]}" if names.count(name) > 1 else name
            if unknown := {*variables} - {*columns} | {*own} - {*OPTIONS.get(name, ())}:
                raise ValueError(f"{name} takes no {listed(sorted(unknown))}.")
            used = {variable: columns[variable] for variable in variables or columns}
            factor = _correlation(name, shared | own, used, points, centre)
            factors.append(_qualified(factor, label) if len(names) > 1 else factor)
        built.append(tuple(factors))
    if {i for product in built for f in product for i in f.inputs} != set(range(points.shape[1])):
        raise ValueError(f"The kernel {text!r} must use each of {listed(columns)}.")
    tau = TAU.fixed_at(shared.get("tau"))
    qualifiers = [f"part {i + 1}" if len(built) > 1 else "" for i in range(len(built))]
    return Covariance(tuple(replace(tau, qualifier=q) for q in qualifiers), tuple(built))


def _parse(text: str) -> list[list[Written]]:
    def expand(node: ast.expr) -> list[list[Written]]:
        match node:
            case ast.BinOp(left, ast.Add(), right):
                return expand(left) + expand(right)
            case ast.BinOp(left, ast.Mult(), right):
                return [a + b for a in expand(left) for b in expand(right)]
            case ast.Name(name):
                return [[(name, [], {})]]
            case ast.Call(ast.Name(name), arguments, words):
                options = {str(word.arg): ast.literal_eval(word.value) for word in words}
                return [[(name, [ast.unparse(a).strip("'") for a in arguments], options)]]
        raise ValueError

    try:
        if text.count("+") + text.count("*") >= MAX_FACTORS or len(text) > 1000:
            raise ValueError
        return expand(ast.parse(text, mode="eval").body)
    except (SyntaxError, ValueError, TypeError, AttributeError):
        raise ValueError(
            f"Cannot read the kernel {text!r}. Write a name, or up to {MAX_FACTORS} joined by + "
            'and *, as in "matern(x, y) * exponential(t)".'
        ) from None


def _qualified(factor: Correlation, label: str) -> Correlation:
    parameters = tuple(
        replace(p, qualifier=f"{label}, {p.qualifier}" if p.qualifier else label)
        for p in factor.parameters
    )
    return replace(factor, parameters=parameters)


def _lengthscale(points: Array, qualifier: str = "") -> Parameter:
    """Log-normal, with 95% of its mass between the points' spacing and twice their extent."""
    points = np.unique(points, axis=0)
    extent = float(np.linalg.norm(points - points.mean(axis=0), axis=1).max()) * 2
    some = points[:: 1 + len(points) // 500]
    spacing = float(np.median(KDTree(points).query(some, 2)[0][:, 1]))
    low, high = np.log([max(spacing, 1e-6 * extent), 2 * extent])
    return Parameter("lengthscale", qualifier, np.exp((low + high) / 2), max((high - low) / 4, 0.7))


def _correlation(
    name: str, options: dict[str, Any], used: dict[str, list[int]], points: Array, centre: Array
) -> Correlation:
    inputs = tuple(column for columns in used.values() for column in columns)
    own, given = points[:, inputs], options.get("lengthscale")
    if name in REGISTERED:
        parameters = tuple(Parameter(k, "", v, 1.0) for k, v in REGISTERED[name][1].items())
        probe, shift = points[:4], centre[list(inputs)]
        kernel = correlations.Registered(
            inputs, parameters, name, shift, probe[:, inputs] + shift, np.zeros(0)
        )
        return replace(kernel, fingerprint=kernel(probe, probe, [p.median for p in parameters]))
    if name == "neural_network":
        scales = np.ones(len(inputs))
        for columns in used.values():
            scales[[inputs.index(c) for c in columns]] = np.sqrt(
                points[:, columns].var(axis=0).sum()
            )
        weights = (Parameter("weight", "", 2.0, 1.5), Parameter("bias", "", 1.0, 1.5))
        return correlations.NeuralNetwork(inputs, weights, scales)
    if name == "periodic":
        if "period" not in options:
            raise ValueError("The periodic kernel needs period=, in the units of its input.")
        length = Parameter("lengthscale", "", 1.0, 1.0).fixed_at(given)
        return correlations.Periodic(
            inputs, (length,), check_between("period", options["period"], 0)
        )
    check_choice("ard", options.get("ard", False), (False, True))
    # Inputs of very different sizes cannot be in the same units.
    sizes = np.ptp(own, axis=0)
    mixed = given is None and len(inputs) == len(used) and sizes.max() > MIXED_UNITS * sizes.min()
    if (options.get("ard", mixed) or isinstance(given, tuple)) and len(inputs) > 1:
        values = given if isinstance(given, tuple) else (given,) * len(used)
        if not len(values) == len(inputs) == len(used):
            raise ValueError("One length-scale an input needs scalar inputs, and one value each.")
        spread = own.std(axis=0)
        common = _lengthscale(own / spread)
        lengths = tuple(
            replace(common, qualifier=variable, median=common.median * size).fixed_at(value)
            for variable, size, value in zip(used, spread, values, strict=True)
        )
    else:
        lengths = (_lengthscale(own).fixed_at(given),)
    shapes = {
        "exponential": (NU.fixed_at(0.5),),
        "matern": (NU.fixed_at(options.get("nu", 1.5)),),
        "powered_exponential": (GAMMA.fixed_at(options.get("gamma")),),
    }
    return correlations.Radial(inputs, (*lengths, *shapes.get(name, ())), name)
