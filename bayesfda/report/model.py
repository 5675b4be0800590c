"""The model in words and in mathematics.

In the templates, ``_{...}`` is a subscript and ``^{...}`` a superscript. ``#`` numbers the term.
"""

# ruff: noqa: RUF001

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayesfda.data.frame import Variable
from bayesfda.formula import LINEAR, Call, parse_formula
from bayesfda.messages import listed
from bayesfda.report.markup import Html, bullets, joined, note, table, tag

if TYPE_CHECKING:
    from bayesfda.posterior.posterior import Posterior
    from bayesfda.terms.base import Term

MOST_TERMS = 40


class Wording(NamedTuple):
    maths: str  # $ stands for the variables, and @ for the response's own axis if it has one
    words: str
    prior: str = ""


_SPLINE = "Penalised spline"
_TERMS = {
    LINEAR: Wording("β_{#}(@) $_{i}", "A straight-line effect of $.", "Flat"),
    "factor": Wording("β_{#}[$_{i}](@)", "A separate effect for each level of $.", "Flat"),
    "product": Wording("β_{#}($_{i}, @)", "The interaction of $.", "Flat"),
    "s": Wording("f_{#}($_{i}, @)", "A smooth function of $.", _SPLINE),
    "te": Wording("f_{#}($_{i}, @)", "A smooth function of $ together.", _SPLINE),
    "lf": Wording(
        "∫ β_{#}(t, @) $_{i}(t) dt",
        "The curve $, weighted by a smooth function and integrated. Where the weight is positive, "
        "a higher curve raises the predictor.",
        _SPLINE,
    ),
    "af": Wording(
        "∫ F_{#}($_{i}(t), t, @) dt",
        "A smooth surface F(x, t), integrated along the curve $. Its effect need not be linear.",
        _SPLINE,
    ),
    "fpc": Wording("Σ_{k} f_{#k}(ξ_{ik}, @)", "Effects of the principal component scores ξ of $."),
    "ff": Wording(
        "∫ β_{#}(t, @) $_{i}(t) dt",
        "Every part of the curve $ acts on every part of the response.",
        _SPLINE,
    ),
    "concurrent": Wording(
        "β_{#}(@) $_{i}(@)", "The curve $ acts on the response at the same t.", _SPLINE
    ),
    "re": Wording("b_{#}[$_{i}](@)", "A random effect for each $.", "Normal, sd τ"),
    "gp": Wording(
        "g_{#}($_{i}, @)",
        "A Gaussian process over $: rows that are close in it have similar effects.",
        "Normal, by the kernel",
    ),
    "car": Wording(
        "u_{#}[$_{i}](@)",
        "An effect for each $, similar to those of its neighbours.",
        "Conditional autoregression",
    ),
}
_FAMILIES = {
    "gaussian": Wording("Normal(μ_{i}, σ^{2})", "is normal around its mean"),
    "student_t": Wording("Student-t(ν, μ_{i}, σ)", "has heavy tails around its centre"),
    "bernoulli": Wording("Bernoulli(μ_{i})", "is one of two outcomes"),
    "binomial": Wording("Binomial(n_{i}, μ_{i})", "counts successes in n trials"),
    "poisson": Wording("Poisson(μ_{i})", "is a count whose variance equals its mean"),
    "negative_binomial": Wording("NegativeBinomial(μ_{i}, α)", "is a count with variance μ + μ²/α"),
    "gamma": Wording("Gamma(mean μ_{i}, shape)", "is positive, with variance μ²/shape"),
    "beta": Wording("Beta(μ_{i} φ, (1 − μ_{i}) φ)", "is a share between 0 and 1"),
    "categorical": Wording(
        "Categorical(p_{i})", "is one of several classes, each with its own copy of the effects"
    ),
    "cox": Wording(
        "Lifetime(hazard h_{0}(t) μ_{i})",
        "is a lifetime whose hazard is a smooth baseline times a risk μ",
    ),
}
_ROLES = {
    "offset": "$ is an offset: it is added to the predictor as it is.",
    "weights": "Rows are weighted by $.",
    "trials": "The number of trials n is $.",
    "event": "The lifetime is censored where $ is 0.",
}
_METHODS = {
    "nuts": "The posterior was sampled by NUTS.",
    "advi": "The posterior was approximated by variational inference (ADVI).",
    "reml": "The smoothness was estimated by REML.",
    "gcv": "The smoothness was chosen by generalized cross-validation (GCV).",
    "prior": "These are draws from the prior: the response has not been fitted.",
}


def describe(post: "Posterior", response: str, along: str | None) -> Html:
    """`along` is the response's second axis: "t", "response" or None."""
    calls = {call.label: call for call in parse_formula(post.formula)[1]}
    terms = [term for term in post.terms if term.variables]  # an intercept may be a term
    shown = terms[:MOST_TERMS]
    parts = [_term(post, term, calls.get(term.label), i + 1, along) for i, term in enumerate(shown)]
    family = _FAMILIES.get(post.family.name, Wording(post.family.name, "follows its family"))
    roles, link = post.outcome.roles, post.family.link
    scale = "Its mean" if link == "identity" else f"On the {link} scale, μ"
    if post.family.classes:
        scale = f"The log odds of each class c against the first, {post.family.classes[0]!r},"
    sentences = [
        f"{response} {family.words} (the {post.family.name} family).",
        f"{scale} is an intercept{' plus the terms below' if parts else ' alone'}.",
        {
            "t": "It is a curve: every term varies over t, and residuals are correlated along it.",
            None: "",
        }.get(along, "Each response r has its own effects, and their residuals are correlated."),
        *(_ROLES[role].replace("$", str(v)) for role, v in roles.items() if role in _ROLES),
        _METHODS.get(post.method, ""),
    ]
    edf, more = post.edf, [Html("…")] * (len(terms) > MOST_TERMS)
    rows = [
        (
            tag("code", term.label),
            tag("span", maths, class_="maths"),
            words,
            prior,
            f"{edf[term.label]:.1f}",
        )
        for term, (maths, words, prior) in zip(shown, parts, strict=True)
    ]
    heads = ("Term", "Adds", "Meaning", "Default prior", "edf")
    return joined(
        tag("p", " ".join(filter(None, sentences))),
        *_equations(post, family, response, [part[0] for part in parts] + more, along),
        table(heads, rows, text_columns=4) if rows else "",
        note(
            "edf is a term's effective degrees of freedom: 1 for a straight line, and more the "
            "more it bends. A penalised spline has a flat prior on its straight part, and a normal "
            "one with sd τ on the rest. Each τ has a wide log-normal prior, scaled to the data."
        ),
        bullets(_curves(post) + [f"{name} has your own prior." for name in post.fit.priors]),
    )


def _equations(
    post: "Posterior", family: Wording, response: str, terms: list[Html], along: str | None
) -> list[Html]:
    roles, link = post.outcome.roles, post.family.link
    law, mean = family.maths, "μ_{i}(@)" if link == "identity" else f"{link}(μ_{{i}}(@))"
    if "weights" in roles and post.family.conjugate:
        law = law.replace("σ^{2}", "σ^{2}/w_{i}")
    if along and post.family.conjugate:
        law = "Normal(μ_{i}, Σ)"
    if post.family.classes:
        mean = "log(p_{ic} / p_{i1})"
    summands = [_maths("α_{0}(@)", [], along), *terms]
    if along and not post.family.conjugate:
        summands.append(_maths("e_{i}(@)", [], along))
    if "offset" in roles:
        summands.append(_maths("$_{i}", [str(roles["offset"])], along))
    added = (joined(" ", tag("span", "+ ", summand)) for summand in summands[1:])
    return [
        tag(
            "p",
            _maths(f"$_{{i}} ~ {law}", ["y" if along == "response" else response], along),
            class_="maths",
        ),
        tag("p", _maths(f"{mean} = ", [], along), summands[0], *added, class_="maths"),
    ]


def _term(
    post: "Posterior", term: "Term", call: Call | None, number: int, along: str | None
) -> tuple[Html, str, str]:
    """A term's mathematics, its meaning and its prior."""
    call = call or Call(LINEAR, term.variables)  # a main effect that by= brought with it
    variables, kind = call.variables[: len(call.variables) - len(call.graphs)], call.function
    if kind == LINEAR and len(variables) > 1:
        kind = "product"
    elif kind == LINEAR and post.frame.is_factor(variables[0]):
        kind = "factor"
    maths, words, prior = _TERMS.get(kind, Wording("f_{#}($_{i}, @)", "An effect of $."))
    names = list(map(str, variables))
    if kind == "fpc" and not call.options.get("smooth"):
        maths = "Σ_{k} β_{#k}(@) ξ_{ik}"
    if order := call.options.get("deriv"):
        maths = maths.replace("$_{i}", f"$_{{i}}^{{({order})}}")
        words += f" The curve's derivative of order {order} is used."
    if call.options.get("transform") == "quantile":
        maths = maths.replace("$_{i}", "G_{t}($_{i}").replace("(t), t", "(t)), t")
        words += " G turns each value into its quantile among the curves at that t."
    if term.is_latent:
        words += " The curve is seen with noise, and is inferred together with the model."
    if along == "t":
        maths = maths.replace("dt", "ds").replace("(t", "(s").replace(" t,", " s,")
        prior = "Smooth over t" if prior == "Flat" else prior
    written = _maths(maths.replace("#", str(number)), names, along)
    words = words.replace("$", " and ".join(names))
    if isinstance(by := call.options.get("by"), Variable):
        if post.frame.is_factor(by):
            written = joined(written, _maths(" [$_{i}]", [str(by)], along))
            words += f" Each level of {by} has its own."
        else:
            written = joined(_maths("$_{i} ", [str(by)], along), written)
            words += f" It multiplies {by}."
    return written, words, prior


def _maths(template: str, names: Sequence[str], along: str | None) -> Html:
    if along is None:
        template = template.replace("(@)", "").replace(", @", "")
    template = template.replace("@", "t" if along == "t" else "r")
    template = template.replace("$_{i}", ", ".join(["$_{i}"] * len(names)))
    pending, parts = iter(names), []
    for piece in re.split(r"([_^]\{[^}]*\}|\$)", template):
        if piece[1:2] == "{":
            parts.append(tag("sub" if piece[0] == "_" else "sup", piece[2:-1]))
        else:
            parts.append(tag("var", next(pending)) if piece == "$" else joined(piece))
    return joined(*parts)


def _curves(post: "Posterior") -> list[str]:
    lines = []
    for variable in filter(post.frame.is_curves, map(Variable, post.frame.columns)):
        curves = post.frame.curves(variable)
        points = listed(np.unique([curves.counts.min(), curves.counts.max()])).replace(",", " to")
        low, high = curves.domain
        lines.append(
            f"{variable}: {len(curves):,} curves of {points} points, t from {low:g} to {high:g}."
        )
    return lines
