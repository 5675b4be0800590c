"""The left side of a model whose response is a curve, or several scalars."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesfda.data.curves import Curves, Samples
from bayesfda.data.frame import Frame, Variable
from bayesfda.families import Family, Response
from bayesfda.messages import check_between
from bayesfda.outcome import Outcome
from bayesfda.responses.axis import Axis, ResponseAxis, TimeAxis
from bayesfda.responses.sums import Readings

MAX_RESPONSES = 50
_VALUES = Variable("response values")


@dataclass(frozen=True, eq=False)
class VaryingOutcome(Outcome):
    """`variables` are all the responses. `read` gives one entry for each reading."""

    variables: tuple[Variable, ...]
    axis: Axis

    @classmethod
    def of(
        cls, variables: tuple[Variable, ...], family: type[Family], link: str,
        roles: dict[str, Variable], frame: Frame, period: float | None,
    ) -> "VaryingOutcome":  # fmt: skip
        _check(variables, family, roles, frame)
        curves, name = _curves(variables, frame), " + ".join(map(str, variables))
        flat = _by_reading(curves, roles, frame)
        plain = Outcome(_VALUES, family.prepare(link, flat, _VALUES), roles)
        response = plain.given(flat)._replace(y=flat.numbers(_VALUES))
        plain.family.check(response, name)
        learned = plain.family.learn(response, name)
        axis: Axis
        if len(variables) > 1:
            values = (response.y - response.offset).reshape(len(curves), -1)
            if not (spans := np.ptp(values, axis=0)).all():
                raise ValueError(
                    f"The response {variables[spans.argmin()]} is always the same. Leave it out."
                )
            names = tuple(map(str, variables))
            axis = ResponseAxis(curves.grid, values.mean(axis=0), values.std(axis=0), names)
        else:
            grid, ones = curves.default_times, np.ones(curves.default_times.size)
            if grid.size < 2:
                raise ValueError(f"{name} has a single t. Use it as an ordinary variable.")
            period = None if period is None else check_between("period", period, 0)
            axis = TimeAxis(
                grid, learned.start(response) * ones, learned.unit * ones, curves.grid.size, period
            )
        return cls(variables[0], learned, roles, variables, axis)

    @property
    def name(self) -> str:
        return " + ".join(map(str, self.variables))

    @property
    def responses(self) -> tuple[Variable, ...]:
        return self.variables

    def curves(self, frame: Frame) -> Curves:
        return _curves(self.variables, frame)

    def read(self, frame: Frame) -> Response:
        """The offset includes the axis's level."""
        curves = self.curves(frame)
        flat = _by_reading(curves, self.roles, frame)
        response = self.given(flat)._replace(y=flat.numbers(_VALUES))
        self.family.check(response, self.name)
        level = self.axis.level(curves.grid)[curves.observations()[1]]
        return response._replace(offset=response.offset + level)

    def readings(self, frame: Frame) -> tuple[Readings, Response]:
        response = self.read(frame)
        return Readings(self.curves(frame), self.axis, response.y - response.offset), response


def _check(
    variables: tuple[Variable, ...], family: type[Family], roles: dict[str, Variable], frame: Frame
) -> None:
    if len(variables) > 1 and (not family.conjugate or any(map(frame.is_curves, variables))):
        raise ValueError(
            "Several responses must be scalars, in the gaussian family. Fit each alone."
        )
    if len(variables) > MAX_RESPONSES:
        raise ValueError(f"There are {len(variables)} responses; the limit is {MAX_RESPONSES}.")
    if family.name in ("cox", "categorical"):
        raise ValueError(
            f"The {family.name} family needs one value a row, but {variables[0]} holds curves."
        )
    if "weights" in roles:
        raise ValueError("weights= needs a single scalar response.")
    for role, variable in roles.items():
        if frame.is_curves(variable):
            raise ValueError(
                f"{role}={str(variable)!r} holds curves, but must be one number a row, which "
                "applies at every t."
            )


def _curves(variables: tuple[Variable, ...], frame: Frame) -> Curves:
    if len(variables) == 1:
        return frame.curves(variables[0])
    values = np.column_stack([frame.numbers(variable) for variable in variables])
    return Curves.from_samples(
        Samples(values, np.arange(float(len(variables)))), pd.Index(frame.index)
    )


def _by_reading(curves: Curves, roles: dict[str, Variable], frame: Frame) -> Frame:
    rows, _, values = curves.observations()
    given = {v.column: frame.numbers(Variable(v.column))[rows] for v in roles.values()}
    return Frame({_VALUES.column: values, **given}, rows)
