"""The hyperparameters of a model with fields, as one unconstrained vector h."""

from functools import cached_property

import numpy as np

from bayesfda.arrays import Array
from bayesfda.engines.mode import Mode
from bayesfda.fields.block import FieldBlock
from bayesfda.fields.parameters import Parameter

LEAST_NOISE = 1e-4  # of sigma without the fields: below this, rounding spoils the algebra
OFF = -30.0  # a log tau this far below its prior mean stands for no term at all


class Layout:
    """h holds the other terms' free log taus, the log dispersions, then each field's parameters.

    `base` is the fit without the fields. With several predictors, each has its own copy of a field,
    and they share its parameters.
    """

    def __init__(self, base: Mode, fields: list[FieldBlock]) -> None:
        self.base, self.problem, self.fields = base, base.problem, fields
        problem, family = self.problem, self.problem.family
        # A Gaussian response is judged by what the other terms leave of it.
        left = np.exp(base.log_sigma) / np.sqrt(problem.response.weights.mean())
        effect = left if problem.collapsed else family.unit
        self.taus = slice(0, problem.free.size)
        self.dispersions = slice(self.taus.stop, self.taus.stop + len(family.dispersions))
        rows = [
            *problem.hyperprior[self.taus],
            *((np.log(d.median), d.log_sd**-2) for d in family.dispersions),
        ]
        self.names = [
            *(problem.scale_names[k] for k in problem.free),
            *(d.name for d in family.dispersions),
        ]
        self.is_tau = [True] * self.taus.stop + [False] * len(family.dispersions)
        # For each field, each parameter with its place in h, or None if it is fixed.
        self.places: list[list[tuple[Parameter, int | None]]] = []
        for block in fields:
            self.places.append([])
            for parameter in block.field_prior.parameters:
                self.places[-1].append((parameter, None if parameter.fixed else len(rows)))
                if not parameter.fixed:
                    self.is_tau.append(parameter.name == "tau")
                    unit = effect / block.index.typical_value if self.is_tau[-1] else 1
                    rows.append(
                        (parameter.unconstrained(parameter.median * unit), parameter.spread**-2)
                    )
                    self.names.append(
                        problem.name_of(parameter.name, block.name, parameter.qualifier)
                    )
        self.mean, self.precision = np.reshape(rows, (len(rows), 2)).T
        self.size = len(rows)
        sizes = [block.field_prior.size for block in fields]
        self.sites = sum(sizes) * family.predictors
        self.primary = int(np.argmax(sizes)) if family.predictors == 1 else None

    def log_prior(self, h: Array) -> float:
        return float(-0.5 * self.precision @ (h - self.mean) ** 2)

    def own(self, field: int, name: str | None = None) -> list[int]:
        """The places in h of a field's parameters, or of those with one name."""
        return [i for p, i in self.places[field] if i is not None and name in (None, p.name)]

    @property
    def learned(self) -> list[tuple[Parameter, int]]:
        """The fields' parameters that are not fixed, each with its place in h."""
        return [(p, i) for places in self.places for p, i in places if i is not None]

    def is_off(self, field: int, h: Array) -> bool:
        taus = self.own(field, "tau")
        return bool(taus) and bool((h[taus] <= self.mean[taus] + OFF + 1).all())

    def field_values(self, h: Array) -> list[Array]:
        """Each field's parameters, fixed ones included, along the first axis."""
        return [
            np.array(
                [
                    np.full(h.shape[:-1], p.median) if i is None else p.value(h[..., i])
                    for p, i in places
                ]
            )
            for places in self.places
        ]

    def log_dispersions(self, h: Array) -> Array:
        values, family = h[..., self.dispersions], self.problem.family
        if family.conjugate:
            return 0.5 * np.logaddexp(2 * values, 2 * (np.log(LEAST_NOISE) + self.base.log_sigma))
        return values

    def psi(self, h: Array, free: Array) -> Array:
        """The family's parameters: its `free` coefficients if it has any, else its dispersions."""
        return self.problem.family.psi_mean + free if free.size else self.log_dispersions(h)

    def base_hyperparameters(self, h: Array) -> Array:
        parts = [h[..., self.taus], *([self.log_dispersions(h)] if self.problem.collapsed else [])]
        return np.concatenate(parts, axis=-1)

    @cached_property
    def theta_size(self) -> int:
        """The base problem's theta, without the dispersions that h now holds."""
        return self.problem.psi.start if self.problem.family.dispersions else self.problem.size

    def log_lam(self, h: Array) -> Array:
        """The log weight of each of the base problem's penalties, in absolute units."""
        own = self.base_hyperparameters(h)
        return self.base.log_lams(own) - (2 * own[-1] if self.problem.collapsed else 0)

    def dense_precision(self, h: Array) -> Array:
        return self.base.system.precision(self.log_lam(h))[: self.theta_size]

    @cached_property
    def is_even(self) -> bool:
        """Whether every site of the largest field has the same information, whatever h is."""
        if self.primary is None or not self.problem.family.conjugate:
            return False
        index = self.fields[self.primary].index
        information = index.sums(index.value * self.problem.response.weights)
        return bool(np.ptp(information) <= 1e-12 * information.max())
