"""What the reader is told: how a file is laid out, and which variables are wanted of it."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from bayesfda.data.frame import FACTOR_FUNCTIONS, Factor, Frame, Variable
from bayesfda.formula import parse_formula, parse_variable
from bayesfda.messages import check_choice

CURVE_TERMS = ("lf", "af", "fpc", "ff", "concurrent")
GROUP_TERMS = ("re", "car")
_ATTRIBUTE = "bayesfda_file"


@dataclass(frozen=True)
class Settings:
    """See `read`. None is left for the file to show."""

    layout: str | None = None
    id: str | None = None
    t: str | None = None
    sheet: str | None = None
    encoding: str | None = None
    sep: str | None = None
    decimal: str | None = None
    dates: str | None = None
    missing: tuple[str, ...] = ()
    dated: tuple[str, ...] | None = None  # of a file that was read: the variables that held dates

    def __post_init__(self) -> None:
        check_choice("layout", self.layout, (None, "wide", "long"))
        check_choice("decimal", self.decimal, (None, ".", ","))
        check_choice("dates", self.dates, (None, "dmy", "mdy"))
        if self.sep is not None and len(self.sep) != 1:
            raise ValueError(f"sep is {self.sep!r}, but must be one character.")

    def store(self, attrs: dict[Any, Any]) -> None:
        """Record these among the attributes of a fit's `idata`, which are saved with it."""
        attrs[_ATTRIBUTE] = json.dumps(asdict(self))

    @classmethod
    def stored(cls, attrs: dict[Any, Any]) -> "Settings":
        found = json.loads(attrs.get(_ATTRIBUTE, "{}"))
        return cls(**{f.name: found[f.name] for f in fields(cls) if f.name in found})


@dataclass(frozen=True)
class Needs:
    """The wanted variables, none meaning all. The other fields say what some of them must be."""

    names: tuple[str, ...] = ()
    responses: tuple[str, ...] = ()
    curves: tuple[str, ...] = ()
    either: tuple[str, ...] = ()  # predictors that may be curves or scalars
    labels: tuple[str, ...] = ()  # factors, even if some of their levels look like numbers
    graphs: tuple[str, ...] = ()
    levels: dict[str, tuple[str, ...]] = field(default_factory=dict)  # as a fit spells them

    @classmethod
    def of(cls, formula: str, others: Iterable[str] = ()) -> "Needs":
        responses, calls = parse_formula(formula)
        extra = [parse_variable(text, "variables") for text in others]
        options = [v for call in calls for v in call.options.values() if isinstance(v, Variable)]
        variables = [*responses, *(v for call in calls for v in call.variables), *options, *extra]
        graphs = tuple(name for call in calls for name in call.graphs)

        def first_in(functions: tuple[str, ...]) -> list[str]:
            return [v.column for c in calls if c.function in functions for v in c.variables[:1]]

        factors = [v.column for v in variables if v.function in FACTOR_FUNCTIONS]
        return cls(
            names=tuple(dict.fromkeys(v.column for v in variables if v.column not in graphs)),
            responses=tuple(v.column for v in responses),
            curves=tuple(first_in(CURVE_TERMS)),
            either=tuple(v.column for c in calls if c.function == "gp" for v in c.variables),
            labels=(*factors, *first_in(GROUP_TERMS)),
            graphs=graphs,
        )

    def to_predict(self, training: Frame, others: Iterable[str]) -> "Needs":
        """The predictors and `others`, each of the kind that it had in the fit."""
        kept = [*(name for name in self.names if name not in self.responses), *others]
        names = tuple(dict.fromkeys(kept))
        columns = {name: training.columns[name] for name in names}
        return replace(
            self,
            names=names,
            responses=(),
            curves=tuple(name for name in names if training.is_curves(Variable(name))),
            either=(),
            graphs=(),
            levels={name: c.levels for name, c in columns.items() if isinstance(c, Factor)},
        )

    @property
    def scalars(self) -> list[str]:
        """Those that cannot be curves."""
        return [n for n in self.names if n not in (*self.responses, *self.curves, *self.either)]
