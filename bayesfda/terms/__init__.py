"""Terms learn from the training data once, and then turn any data into Blocks."""

import inspect
from collections.abc import Callable
from typing import Any

from bayesfda.data.frame import Frame, Variable
from bayesfda.formula import LINEAR, Call
from bayesfda.messages import listed, suggestion
from bayesfda.terms.areal import ConditionalAutoregression
from bayesfda.terms.base import Term
from bayesfda.terms.by import By
from bayesfda.terms.functional import AdditiveFunctional, LinearFunctional
from bayesfda.terms.linear import Linear
from bayesfda.terms.pointwise import Concurrent, function_on_function
from bayesfda.terms.process import GaussianProcess
from bayesfda.terms.random import RandomEffect
from bayesfda.terms.scores import ScoreTerm
from bayesfda.terms.smooth import Smooth
from bayesfda.terms.spline import per_margin

TERMS: dict[str, Callable[..., Term]] = {
    "s": Smooth.learn,
    "te": Smooth.learn,
    "lf": LinearFunctional.learn,
    "af": AdditiveFunctional.learn,
    "fpc": ScoreTerm.learn,
    "ff": function_on_function,
    "concurrent": Concurrent.learn,
    "re": RandomEffect.learn,
    "gp": GaussianProcess.learn,
    "car": ConditionalAutoregression.learn,
}


def check_call(call: Call) -> None:
    """Refuse an unknown term or option before any data are read."""
    if call.function == LINEAR:
        return
    if call.function not in TERMS:
        raise ValueError(
            f"{call.function}() is not a term.{suggestion(call.function, TERMS)} The terms are "
            f"{listed(TERMS, most=20)}. To transform a variable, add a column to the data."
        )
    signature = inspect.signature(TERMS[call.function])
    known = [p.name for p in signature.parameters.values() if p.kind is p.KEYWORD_ONLY]
    known += ["by", "name", "kt"]
    for option in call.options:
        if option not in known:
            raise ValueError(
                f"{call.label} has no option {option!r}.{suggestion(option, known)} Its options "
                f"are {listed(known, most=20)}."
            )
    try:
        signature.bind(call.label, None, *call.variables)
    except TypeError:
        raise ValueError(f"{call.label} has the wrong number of variables.") from None


def sizes_along_t(calls: list[Call], has_curves: bool) -> dict[str, Any]:
    """By label, the number of functions of the response's t that a call asks for."""
    sizes = {}
    for call in calls:
        size, own = call.options.get("kt"), call.function in ("ff", "concurrent")
        if not has_curves and (own or size is not None):
            what = call.label if own else f"kt, in {call.label},"
            raise ValueError(
                f"{what} needs curves on the left of ~. For a scalar response, use lf."
            )
        if own and size is None:
            size = per_margin("k", call.options.get("k"), 2)[1]
        sizes[call.label] = size
    return sizes


def learn_terms(calls: list[Call], frame: Frame, sample: Frame | None = None) -> tuple[Term, ...]:
    """The terms, linear ones first: of two that say the same, the later is the one dropped.

    If `frame` lacks its curves, a term that reads them learns from `sample`.
    """

    def source(call: Call) -> Frame:
        return sample if sample and any(map(sample.is_curves, call.variables)) else frame

    linear = [call for call in calls if call.function == LINEAR]
    present = {frozenset(call.variables) for call in linear}
    others = [_learn(call, source(call)) for call in calls if call.function != LINEAR]
    for term in others:
        # Each level's copy is centred, so the levels need a main effect to differ in height.
        if isinstance(term, By) and term.coding.levels:
            factor: Variable = term.coding.variable
            if frozenset([factor]) not in present:
                present.add(frozenset([factor]))
                linear.append(Call(LINEAR, (factor,), label=str(factor)))
    linear.sort(key=lambda call: len(call.variables))
    return (*(Linear.learn(c.label, source(c), c.variables, present) for c in linear), *others)


def _learn(call: Call, frame: Frame) -> Term:
    options = dict(call.options)
    by, _ = options.pop("by", None), options.pop("kt", None)
    try:
        term = TERMS[call.function](call.label, frame, *call.variables, **options)
        return term if by is None else By.around(term, frame, by)
    except ValueError as error:
        raise ValueError(f"In {call.label}: {error}") from None
