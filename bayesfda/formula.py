"""Parsing a formula into calls. Nothing in it is ever evaluated."""

import ast
import re
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import formulaic
from formulaic.errors import FormulaicError

from bayesfda.data.frame import FACTOR_FUNCTIONS, FUNCTIONS, Variable
from bayesfda.messages import listed

MAX_LENGTH = 20_000
MAX_DEPTH = 10
MAX_CROSSED = 8
LINEAR = ""
_VARIABLE_FUNCTIONS = (*FUNCTIONS, *FACTOR_FUNCTIONS)
_VARIABLE_OPTIONS = ("by",)


@dataclass(frozen=True)
class Call:
    """One term as written: ``s(w, k=10)``, or, with the function LINEAR, ``a`` or ``a:b``."""

    function: str
    variables: tuple[Variable, ...]
    options: dict[str, Any] = field(default_factory=dict)
    label: str = ""

    def written(self, options: list[str]) -> str:
        """The call as text, with only the named options."""
        if self.function == LINEAR:
            return ":".join(map(str, self.variables))
        shown = [f"{key}={_written(v)}" for key, v in self.options.items() if key in options]
        return f"{self.function}({', '.join([*map(str, self.variables), *shown])})"

    @property
    def columns(self) -> list[str]:
        """The variables that have a value in each row."""
        used = [*self.variables[: len(self.variables) - len(self.graphs)], *self.options.values()]
        return [variable.column for variable in used if isinstance(variable, Variable)]

    @property
    def graphs(self) -> list[str]:
        return [variable.column for variable in self.variables[1:] if self.function == "car"]


def _written(value: Any) -> str:
    return f'"{value}"' if isinstance(value, str) else str(value)


def parse_formula(text: str) -> tuple[tuple[Variable, ...], list[Call]]:
    """The responses and the labelled terms.

    >>> (response,), calls = parse_formula("log(y) ~ a*b + lf(X) + lf(X, deriv=1, k=9)")
    >>> str(response), [call.label for call in calls]
    ('log(y)', ['a', 'b', 'lf(X)', 'lf(X, deriv=1, k=9)', 'a:b'])
    """
    _check_size(text)
    example = 'Write it like "y ~ af(X) + s(age) + sex", with `backticks` around unusual names.'
    try:
        parsed = formulaic.Formula(text)
    except (FormulaicError, SyntaxError, ValueError, LookupError, AttributeError) as error:
        reason = str(error).splitlines()[0][:100] if str(error) else "a syntax error"
        hint = "A random effect is written re(group)." if "|" in text else example
        raise ValueError(f"Cannot read the formula {text!r}: {reason} {hint}") from None
    sides: list[Any] = [getattr(parsed, side, None) for side in ("lhs", "rhs")]
    if not all(isinstance(side, formulaic.SimpleFormula) for side in sides):
        raise ValueError(f"The formula {text!r} needs a response, one ~ and terms. {example}")
    left, right = sides
    responses = [_call(term) for term in left]
    if not responses or any(r.function != LINEAR or len(r.variables) != 1 for r in responses):
        raise ValueError(
            f"The left of ~ in {text!r} must be one variable, or a sum of them. Name a "
            "binomial's trials with trials=, and a lifetime's event indicator with event=."
        )
    if not any(str(term) == "1" for term in right):
        raise ValueError("Every model has an intercept. Remove '0 +' or '- 1' from the formula.")
    return tuple(r.variables[0] for r in responses), labelled(
        [_call(t) for t in right if str(t) != "1"]
    )


def parse_variable(text: str, role: str) -> Variable:
    """A column's name, or a function of one such as ``log(exposure)``."""
    if not isinstance(text, str):
        raise TypeError(f"{role} must be the name of a variable in the data, not {type(text)}.")
    match = re.fullmatch(r"(\w+)\((.+)\)", text)
    if match and match[1] in _VARIABLE_FUNCTIONS:
        return Variable(match[2].strip("`"), match[1])
    return Variable(text)


def _check_size(text: str) -> None:
    if not isinstance(text, str):
        raise TypeError(f'The formula must be text such as "y ~ af(X)", not {type(text)}.')
    if len(text) > MAX_LENGTH:
        raise ValueError(f"The formula has {len(text)} characters. The limit is {MAX_LENGTH}.")
    bare = re.sub(r"`[^`]*`|'[^']*'|\"[^\"]*\"", "", text)
    # Expanding products is exponential in their number, so count them for each top-level term.
    depth = crossed = 0
    for symbol in bare:
        depth += (symbol in "([{") - (symbol in ")]}")
        crossed = 0 if symbol == "+" and depth == 0 else crossed + (symbol in "*:/")
        if depth > MAX_DEPTH or crossed > MAX_CROSSED:
            raise ValueError(
                f"The formula is nested or crossed too deeply. The limits are {MAX_DEPTH} levels "
                f"of brackets, and {MAX_CROSSED} of * and : in one term."
            )
    if "**" in bare or "^" in bare:
        raise ValueError(
            "A formula has no powers. Write s(x) for a curved effect, a*b for an interaction, "
            "or add the power to the data as a column."
        )


def _call(term: Any) -> Call:
    parts = [_factor(factor.expr, factor.eval_method.value) for factor in term.factors]
    calls = [part for part in parts if isinstance(part, Call)]
    if not calls:
        return Call(LINEAR, tuple(part for part in parts if isinstance(part, Variable)))
    if len(parts) > 1:
        raise ValueError(
            f"{term} crosses {calls[0].written([])} with something else. Write "
            f"{calls[0].function}(..., by=other), or te(u, v) for a smooth interaction."
        )
    return calls[0]


def _factor(text: str, kind: str) -> Variable | Call:
    if kind == "lookup":
        return Variable(text)
    quoted: dict[str, str] = {}

    def stand_in(match: re.Match[str]) -> str:
        quoted[f"_quoted_{len(quoted)}"] = match[1]
        return f"_quoted_{len(quoted) - 1}"

    def variable(node: ast.expr) -> Variable:
        match node:
            case ast.Name(id=name):
                return Variable(quoted.get(name, name))
            case ast.Attribute(value=ast.Name() | ast.Attribute(), attr=last):
                return Variable(f"{variable(node.value).column}.{last}")
            case ast.Call(func=ast.Name(id=f), args=[inner], keywords=[]) if (
                f in _VARIABLE_FUNCTIONS and not isinstance(inner, ast.Call)
            ):
                return Variable(variable(inner).column, f)
        raise ValueError(
            f"Cannot use {ast.unparse(node)} in {text}: a formula is not evaluated. Name a "
            f"variable, alone or inside one of {listed(_VARIABLE_FUNCTIONS)}, or add a column."
        )

    def option(name: str | None, node: ast.expr) -> Any:
        if name in _VARIABLE_OPTIONS:
            named = isinstance(node, ast.Constant) and isinstance(node.value, str)
            return Variable(ast.literal_eval(node)) if named else variable(node)
        try:
            value = ast.literal_eval(node)
        except (ValueError, TypeError):
            raise ValueError(
                f"In {text}, the option {name} must be written out: a number, a quoted word, "
                "True, False, or a pair such as (6, 7)."
            ) from None
        return tuple(value) if isinstance(value, list) else value

    try:
        tree = ast.parse(re.sub(r"`([^`]*)`", stand_in, text), mode="eval").body
    except SyntaxError:
        raise ValueError(f"Cannot read the term {text}. Put `backticks` around a name.") from None
    match tree:
        case ast.Call(func=ast.Name(id=function)) if function not in _VARIABLE_FUNCTIONS:
            options = {str(word.arg): option(word.arg, word.value) for word in tree.keywords}
            return Call(function, tuple(map(variable, tree.args)), options)
    return variable(tree)


def labelled(calls: list[Call]) -> list[Call]:
    """Label each call without its options, but for those that tell it from a twin."""
    result = []
    for call in calls:
        options = dict(call.options)
        twins = [c for c in calls if c.written([]) == call.written([]) and "name" not in c.options]
        telling = [k for k, v in options.items() if any(c.options.get(k) != v for c in twins)]
        label = options.pop("name", call.written(telling))
        result.append(replace(call, options=options, label=str(label)))
    for label, count in Counter(call.label for call in result).items():
        if count > 1 or label in ("", "Intercept"):
            raise ValueError(f"The label {label!r} is taken. Rename the variable, or set name=.")
    return result
