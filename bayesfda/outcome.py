"""The left side of a model: the response, its family, and the variables that go with it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bayesfda.arrays import Array
from bayesfda.data.frame import Frame, Variable
from bayesfda.families import FAMILIES, Family, Response
from bayesfda.messages import check_choice, listed
from bayesfda.stored import Stored

_RULES: dict[str, tuple[Callable[[Array], Array], str]] = {
    "weights": (lambda values: values > 0, "positive (rows of weight zero are left out of a fit)"),
    "trials": (lambda values: (values >= 1) & (values % 1 == 0), "whole numbers from 1 up"),
    "event": (lambda values: np.isin(values, (0, 1)), "1 for an event and 0 for a censored time"),
}


def find_family(
    name: str, link: str | None, roles: dict[str, Variable]
) -> tuple[type[Family], str]:
    check_choice("family", name, sorted(FAMILIES))
    family = FAMILIES[name]
    check_choice(f"For the {name} family, link", link or family.links[0], family.links)
    for role in roles.keys() - {"offset", "weights", family.extra_role}:
        users = [other.name for other in FAMILIES.values() if other.extra_role == role]
        raise ValueError(f"{role}= belongs to the {listed(users)} family, not to {name}.")
    return family, link or family.links[0]


@dataclass(frozen=True, eq=False)
class Outcome(Stored):
    """`roles` holds the variables that were named as offset, weights, trials or event."""

    variable: Variable
    family: Family
    roles: dict[str, Variable]

    @classmethod
    def learn(
        cls, variable: Variable, family: type[Family], link: str, roles: dict[str, Variable],
        frame: Frame, fixed: tuple[float, float] | None = None,
    ) -> "Outcome":  # fmt: skip
        """`fixed` is a centre and a scale for the priors, which then ignore the response."""
        outcome = cls(variable, family.prepare(link, frame, variable), roles)
        if fixed is not None:
            outcome.read(frame)
            return replace(outcome, family=outcome.family.fixed_at(*fixed))
        return replace(outcome, family=outcome.family.learn(outcome.read(frame), str(variable)))

    @property
    def name(self) -> str:
        return str(self.variable)

    @property
    def responses(self) -> tuple[Variable, ...]:
        return (self.variable,)

    def needed(self, predictive: bool) -> list[str]:
        """The columns that a prediction reads, besides those of the terms."""
        roles = ["offset"]
        if predictive:
            roles += ["trials", "weights"] if self.family.conjugate else ["trials"]
        return [self.roles[role].column for role in roles if role in self.roles]

    def given(self, frame: Frame) -> Response:
        """Everything but the response itself, as far as the frame has it."""

        def column(role: str | None, default: float) -> Array:
            if role not in self.roles or self.roles[role].column not in frame.columns:
                return np.full(len(frame), default)
            values = frame.numbers(self.roles[role])
            if role in _RULES and not (valid := _RULES[role][0](values)).all():
                raise ValueError(
                    f"{role}={str(self.roles[role])!r} has the value "
                    f"{listed(np.unique(values[~valid]), most=3)}, but must be {_RULES[role][1]}."
                )
            return values

        extra = column(self.family.extra_role, 1.0)
        return Response(np.zeros(len(frame)), extra, column("weights", 1.0), column("offset", 0.0))

    def read(self, frame: Frame) -> Response:
        response = self.given(frame)._replace(y=self.family.encode(frame, self.variable))
        self.family.check(response, self.name)
        return response
