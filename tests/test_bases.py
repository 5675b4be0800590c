"""Bases and penalties, against SciPy and the textbook penalised fit."""

import examples
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import make_smoothing_spline
from scipy.optimize import brentq

import bayesfda as bf
from bayesfda.bases import Basis, BasisKind

KINDS = [
    BasisKind(),
    BasisKind(degree=2, order=1),
    BasisKind(degree=5, penalty="derivative", order=3),
    BasisKind("cyclic"),
    BasisKind("cyclic", penalty="derivative"),
    BasisKind("fourier"),
]


@pytest.mark.parametrize("kind", KINDS)
def test_derivatives_match_finite_differences_inside_and_outside(kind):
    basis, x = Basis.build("x", 2, 7, kind, (11,)), np.random.default_rng(0).uniform(0, 9, 40)
    assert_allclose(basis(x)[:, 0], 1)
    for order in (0, 1):
        numeric = (basis(x + 1e-6, order) - basis(x - 1e-6, order)) / 2e-6
        assert_allclose(basis(x, order + 1), numeric, atol=1e-6)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind.periodic])
def test_periodic_bases_join_smoothly(kind):
    basis = Basis.build("x", 2, 7, kind, (9,))
    for order in range(3):
        start, end = basis(np.array([2 + 1e-9, 7 - 1e-9]), order)
        assert_allclose(start, end, atol=1e-6)


@pytest.mark.parametrize("kind", [KINDS[2], KINDS[4], KINDS[5]])
def test_derivative_penalties_are_the_integrated_square(kind):
    basis, x = Basis.build("x", 0, 1, kind, (11,)), (np.arange(20_000) + 0.5) / 20_000
    gram = basis(x, kind.order).T @ basis(x, kind.order)
    assert_allclose(gram / gram.max(), np.diag(basis.roughness / basis.roughness.max()), atol=1e-5)


@pytest.mark.parametrize("df", [2.5, 6])
def test_fixed_df_is_penalised_least_squares(df):
    w = np.linspace(0, 1, 60)
    y = np.random.default_rng(0).normal(np.sin(6 * w), 0.3)
    hat = examples.textbook_hat(w)
    expected = hat(brentq(lambda v: np.trace(hat(v)) - 1 - df, -10, 15)) @ y
    model = bf.Model(f"y ~ s(w, k=12, df={df})", {"y": y, "w": w})
    assert_allclose(model.fit("reml").predict()["mean"], expected, atol=1e-6)
    post = model.fit(seed=0)
    band = post.predict()
    assert post.edf["s(w)"] == pytest.approx(df, abs=1e-4)
    assert (abs(band["mean"] - expected) < 4.5 * band["sd"] / np.sqrt(4000)).all()


def test_knots_at_the_data_give_scipys_smoothing_spline():
    w = np.linspace(0, 1, 30)
    y = np.random.default_rng(1).normal(np.sin(6 * w), 0.3)
    hat = np.array([make_smoothing_spline(w, unit, lam=1e-3)(w) for unit in np.eye(30)])
    formula = f"y ~ s(w, k=32, penalty='derivative', df={np.trace(hat) - 1})"
    fitted = bf.Model(formula, {"y": y, "w": w}).fit("reml").predict()["mean"]
    assert_allclose(fitted, y @ hat, atol=1e-6)


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_uneven_bsplines_are_scipys_and_keep_lines_free(degree):
    spacing = np.linspace(0, 1, 201) ** 3
    basis = Basis.build("x", 2, 7, BasisKind(degree=degree), (12,), spacing)
    x = np.random.default_rng(0).uniform(0, 9, 200)
    inside = (x > 2) & (x < 7)
    assert_allclose(basis(x)[inside], basis._spline((x[inside] - 2) / 5), atol=1e-12)
    assert_allclose(basis(x, 1), (basis(x + 1e-7) - basis(x - 1e-7)) / 2e-7, atol=1e-4)
    assert np.corrcoef(basis(x)[:, 1], x)[0, 1] == pytest.approx(1, abs=1e-12)
