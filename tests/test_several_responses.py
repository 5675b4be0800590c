"""Several scalar responses, against the closed forms of multivariate regression."""

from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, stats

import bayesfda as bf

pytestmark = [
    pytest.mark.filterwarnings("ignore:The chains disagree"),  # they are short
    pytest.mark.filterwarnings("ignore:The smallest effective sample size"),
]
NAMES, ROWS, DRAWS = ["y1", "y2", "y3"], 80, 2000
SCALES = np.array([1e-6, 1, 1e7])


def fit(formula, table, **options):
    model = bf.Model(formula, table, **options)
    return model.fit(draws=DRAWS // 2, chains=2, seed=1, progress=False)


@cache
def regression():
    rng = np.random.default_rng(0)
    x, mixing = rng.normal(2, 1, (ROWS, 2)), np.array([[1, 0.9, 0], [0, 0.4, 0.5], [0, 0, 1]])
    Y = (x @ rng.standard_normal((2, 3)) + rng.standard_normal((ROWS, 3)) @ mixing) * SCALES
    table = pd.DataFrame(np.c_[x, Y], columns=["a", "b", *NAMES])
    return table, fit("y1 + y2 + y3 ~ a + b", table)


def test_coefficients_and_covariance_match_least_squares():
    table, post = regression()
    X, Y, summary = np.c_[np.ones(ROWS), table[["a", "b"]]], table[NAMES].values, post.summary()
    estimate = linalg.lstsq(X, Y)[0]
    errors = Y - X @ estimate
    variances = (errors**2).sum(axis=0) / (ROWS - 3 - 2)  # the posterior's mean
    sds = np.sqrt(np.outer(np.diag(linalg.inv(X.T @ X)), variances))
    found = summary.loc[[f"{term}[{y}]" for term in ("Intercept", "a", "b") for y in NAMES]]
    assert (np.abs(found["mean"] - estimate.ravel()) < 4 * sds.ravel() / np.sqrt(DRAWS)).all()
    assert_allclose(found["sd"], sds.ravel(), rtol=0.1)
    sigmas = summary.loc[[f"sigma[{y}]" for y in NAMES], "mean"]
    assert_allclose(sigmas, np.sqrt(variances), rtol=0.04)
    correlation = summary.loc["correlation[y1, y2]"]
    assert abs(correlation["mean"] - np.corrcoef(errors.T)[0, 1]) < correlation["sd"] / 2


def test_new_rows_have_a_multivariate_normal_density():
    table, post = regression()
    units, found = post.outcome.axis.units, post.fit.residuals.covariance
    errors = (table[NAMES][:3].values - post.predict(table[:3], draws=True)["draws"][0, 0]) / units
    expected = stats.multivariate_normal(cov=found.own).logpdf(errors) - np.log(units).sum()
    assert_allclose(post.log_likelihood(table[:3])[0, 0], expected, atol=1e-4)


def test_new_responses_are_correlated():
    table, post = regression()
    drawn = post.predict(table[:1], "predictive", draws=True)["draws"].values.reshape(DRAWS, 3)
    expected = post.summary().loc["correlation[y1, y2]", "mean"]
    assert np.corrcoef(drawn.T)[0, 1] == pytest.approx(expected, abs=0.03)
    assert list(post.predict(table[:1], at="y2")["response"]) == ["y2"]
    with pytest.raises(ValueError, match="no response y4"):
        post.predict(at="y4")


def test_a_precise_response_beside_a_noisy_one():
    table = regression()[0].assign(exact=lambda rows: 2 * rows["a"] + 1e-3 * rows["b"])
    sigma = fit("y2 + exact ~ a", table).summary().loc["sigma[exact]"]
    assert abs(sigma["mean"] - 1e-3 * table["b"].std()) < 2 * sigma["sd"]


def test_curves_factors_and_groups_as_predictors(tmp_path):
    rng, t = np.random.default_rng(0), np.linspace(0, 1, 30)
    X = rng.standard_normal((120, 6)) @ np.cos(np.pi * np.arange(6)[:, None] * t)
    g, subject, beta = np.array(list("ab") * 60), np.arange(120) // 6, np.array([np.sin(3 * t), t])
    Y = np.trapezoid(X[:, None] * beta, t) + rng.normal(0, 0.5, (20, 2))[subject]
    Y += rng.normal(0, 0.2, Y.shape) + np.outer(g == "b", [0, 1])
    data = {"u": Y[:, 0], "v": Y[:, 1], "X": bf.Curves(X, t), "g": g, "id": subject}
    post = fit("u + v ~ lf(X) + g + re(id)", data)
    band = post.effect("lf(X)", {"t": t})
    assert (np.abs(band["mean"] - beta.T) < 4 * band["sd"]).all()
    assert band["sd"].mean() < 0.15
    assert post.differences("g").values.tolist() == [["b", "a", "v"]]
    sigma = post.summary().loc["group sigma[u]"]
    assert abs(sigma["mean"] - 0.5) < 4 * sigma["sd"]
    post.save(tmp_path / "fit.nc")
    assert_allclose(bf.load(tmp_path / "fit.nc").predict()["mean"], post.predict()["mean"])


def test_each_response_has_its_own_panels():
    titles = [ax.get_title("left") for ax in regression()[1].plot("a").axes]
    assert titles == [f"a\nresponse = {name}" for name in NAMES]
    assert fit("y1 + y2 ~ 1", regression()[0]).plot().axes
    plt.close("all")


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y1 + same ~ a", {}, "same is always the same"),
        ("y1 + y2 ~ a", {"family": "student_t"}, "Fit each alone"),
        ("y1 + y2 ~ s(a, kt=5)", {}, "needs curves"),
    ],
)
def test_bad_input(formula, options, message):
    with pytest.raises(ValueError, match=message):
        bf.Model(formula, regression()[0].assign(same=0.1), **options)
