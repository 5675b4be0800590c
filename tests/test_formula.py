"""Formulas are parsed, never evaluated, and mistakes in them are named."""

import examples
import numpy as np
import pytest

import bayesfda as bf
from bayesfda.formula import parse_formula


@pytest.mark.parametrize(
    ("formula", "labels"),
    [
        ("y ~ af(cca, k=(6, 7)) + sex", ["af(cca)", "sex"]),
        ("y ~ a*b - a", ["b", "a:b"]),
        ("y ~ lf(X) + lf(X, deriv=2)", ["lf(X)", "lf(X, deriv=2)"]),
        ("y ~ s(w, k=9) + s(w, k=9, by=g)", ["s(w)", "s(w, by=g)"]),
        ("y ~ s(w, name='trend') + s(w, by=g)", ["trend", "s(w)"]),
        ("`a b` ~ s(`c+d`) + log(e) + visit.time", ["s(c+d)", "log(e)", "visit.time"]),
        ("y ~ 1", []),
    ],
)
def test_labels(formula, labels):
    assert [call.label for call in parse_formula(formula)[1]] == labels


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y", "needs a response"),
        ("~ w", "needs a response"),
        ("y ~ s(w", "Cannot read"),
        ("y ~ w - 1", "intercept"),
        ("y ~ (1|id)", r"re\(group\)"),
        ("y ~ w**2", "no powers"),
        ("y ~ ss(w)", "Did you mean 's'"),
        ("y ~ s(w, knots=3)", "no option 'knots'"),
        ("y ~ s(w, k=2)", "k is 2"),
        ("y ~ s(w, k=10000000000)", "from 4 to 1000"),
        ("y ~ af(X, k=900)", "limit is 2500"),
        ("y ~ af(X, k=(5, 5, 5))", "one a margin"),
        ("y ~ s(w, df=500, k=10)", "df=500"),
        ("y ~ s(w, basis='tp')", "bspline"),
        ("y ~ lf(X, w)", "number of variables"),
        ("y ~ s(w):g", "by="),
        ("y ~ s(X)", r"lf\(X\)"),
        ("y ~ X", r"lf\(X\)"),
        ("y ~ lf(w)", "curves are needed"),
        ("y ~ s(g)", "real numbers"),
        ("y ~ sitee", "Did you mean 'site'"),
        ("y ~ log(z)", "not finite"),
        ("y ~ s(y)", "also a predictor"),
        ("y:w ~ z", "one variable"),
        ("y ~ " + "*".join("abcdefghijklmnopqrstuvw"), "too deeply"),
        ("y ~ " + "(" * 500 + "w" + ")" * 500, "too deeply"),
    ],
)
def test_mistakes_are_named(formula, message):
    with pytest.raises(ValueError, match=message):
        bf.Model(formula, examples.table(40)).fit()


@pytest.mark.parametrize("form", ["y ~ {}", "y ~ s({})", "y ~ s(w, k={})", "y ~ {{{}}}", "{} ~ w"])
def test_nothing_is_evaluated(form, tmp_path):
    trace = tmp_path / "ran"
    with pytest.raises(ValueError):
        bf.Model(form.format(f"open('{trace.as_posix()}', 'w')"), examples.table(40))
    assert not trace.exists()


def test_random_text_is_parsed_or_refused_with_a_value_error():
    pieces = [*"yw~+-*:(),=`'[]{}.|/ 01\\", "s(", "af(", "log(", "k=", "by=", "%in%"]
    rng, parsed = np.random.default_rng(0), 0
    for _ in range(3000):
        try:
            parse_formula("y ~ " + "".join(rng.choice(pieces, rng.integers(1, 8))))
            parsed += 1
        except ValueError:
            pass
    assert 0 < parsed < 3000
