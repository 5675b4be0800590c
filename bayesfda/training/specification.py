"""From a formula and its data to the outcome and the terms, and the trainer that suits them."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bayesfda.arrays import Array
from bayesfda.data.chunked import Chunked, chunked_curves
from bayesfda.data.frame import Frame, Variable
from bayesfda.formula import Call, parse_formula, parse_variable
from bayesfda.messages import DataWarning, check_between, warn
from bayesfda.outcome import Outcome, find_family
from bayesfda.responses.outcome import VaryingOutcome
from bayesfda.runtime import job
from bayesfda.terms import check_call, learn_terms, sizes_along_t
from bayesfda.terms.base import Term
from bayesfda.terms.varying import vary
from bayesfda.training.chunked import ChunkedTrainer
from bayesfda.training.search import Trainer
from bayesfda.training.varying import VaryingTrainer


@dataclass(frozen=True, eq=False)
class Specification:
    """`frame` has the `rows` that are used or, if their curves stay with Dask, a sample of them."""

    outcome: Outcome
    terms: tuple[Term, ...]
    frame: Frame
    rows: int
    notes: tuple[str, ...]
    trainer: Callable[[], Trainer]


def specify(
    formula: str, data: Any, family: str, link: str | None, named: dict[str, str | None],
    period: float | None, fixed: tuple[float, float] | None, may_chunk: bool,
) -> Specification:  # fmt: skip
    """`named` gives the variable for each role, such as the offset."""
    responses, calls = parse_formula(formula)
    roles = {role: parse_variable(v, role) for role, v in named.items() if v is not None}
    family_class, link = find_family(family, link, roles)
    for call, response in itertools.product(calls, responses):
        check_call(call)
        if response.column in call.columns:
            raise ValueError(f"The response {response} is also a predictor, in {call.label}.")
    columns = [variable.column for variable in responses]
    columns += [name for call in calls for name in call.columns]
    columns = list(dict.fromkeys([*columns, *(variable.column for variable in roles.values())]))

    lazy = chunked_curves(data, columns, columns[0]) if may_chunk and len(responses) == 1 else {}
    if (
        lazy
        and family_class.conjugate
        and not any(c.function in ("gp", "car", "fpc") for c in calls)
    ):
        chunked = Chunked.read(data, columns, lazy)
        usable, notes = _usable_rows(chunked.scalars, roles.get("weights"))
        chunked = chunked.keeping(usable) if notes else chunked
        outcome = Outcome.learn(responses[0], family_class, link, roles, chunked.scalars, fixed)
        sample = chunked.sample()
        terms = _terms(calls, outcome, chunked.scalars, period, fixed, sample)
        if not any(term.is_latent for term in terms):
            trainer = partial(ChunkedTrainer, terms, outcome, chunked, sample)
            return Specification(outcome, terms, sample, len(chunked.scalars), notes, trainer)

    frame = Frame.read(data, columns, [name for call in calls for name in call.graphs])
    usable, notes = _usable_rows(frame, roles.get("weights"))
    frame = frame.take(usable) if notes else frame
    kind: Callable[..., Trainer] = Trainer
    if frame.is_curves(responses[0]) or len(responses) > 1:
        outcome = VaryingOutcome.of(responses, family_class, link, roles, frame, period)
        kind = VaryingTrainer
    else:
        outcome = Outcome.learn(responses[0], family_class, link, roles, frame, fixed)
    terms = _terms(calls, outcome, frame, period, fixed)
    return Specification(
        outcome, terms, frame, len(frame), notes, partial(kind, terms, outcome, frame)
    )


def _terms(
    calls: list[Call], outcome: Outcome, frame: Frame, period: float | None,
    fixed: tuple[float, float] | None, sample: Frame | None = None,
) -> tuple[Term, ...]:  # fmt: skip
    has_curves = frame.is_curves(outcome.variable)
    sizes = sizes_along_t(calls, has_curves)
    if period is not None and not has_curves:
        raise ValueError("period= makes a curve response's t cyclic, but this response is not one.")
    with job(progress=None):
        terms = learn_terms(calls, frame, sample)
        if isinstance(outcome, VaryingOutcome):
            terms = vary(terms, outcome.axis, sizes, frame)
    if fixed and (
        isinstance(outcome, VaryingOutcome) or any(t.field_axes or t.is_latent for t in terms)
    ):
        raise ValueError("scale= needs one scalar response, and no gp, car or latent curves.")
    return terms


def fixed_priors(centre: float | None, scale: float | None) -> tuple[float, float] | None:
    if scale is None and centre is not None:
        raise ValueError("centre= goes with scale=, the size of a large effect on the predictor.")
    if scale is None:
        return None
    return check_between("centre", centre or 0, -np.inf), check_between("scale", scale, 0)


def _usable_rows(frame: Frame, weights: Variable | None) -> tuple[Array, tuple[str, ...]]:
    unusable, missing = frame.incomplete()
    notes = [f"{missing} They are left out."] if missing else []
    if weights is not None and (weightless := (frame.numbers(weights) == 0) & ~unusable).any():
        notes.append(f"{weightless.sum()} rows are left out as their weight is zero.")
        unusable |= weightless
    if len(frame) - unusable.sum() < 2:
        raise ValueError(" ".join(["A model needs at least 2 complete rows.", *notes]))
    if missing:
        warn(notes[0], DataWarning)
    return ~unusable, tuple(notes)
