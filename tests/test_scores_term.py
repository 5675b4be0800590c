"""The term fpc, against least squares on NumPy's principal components and simulated truths."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from test_fpca import GRID, dense, rms, sparse, waves

import bayesfda as bf

TERMS = ["fpc(X)", "fpc(X, n_components=2)", "fpc(X, smooth=True)"]
SLOPES = np.array([1, -1])


def fit(term, X, signal):
    y = np.random.default_rng(1).normal(signal, 0.3)
    data = {"y": y, "X": X}
    return bf.Model(f"y ~ {term}", data).fit("reml", seed=0), y


def test_linear_fit_is_least_squares_on_principal_components():
    X, scores = dense(noise=0.01)
    post, y = fit("fpc(X, n_components=2)", X, scores @ SLOPES)
    left = np.linalg.svd(X.values - X.values.mean(axis=0))[0][:, :2]
    band = post.predict()
    assert rms(band["mean"] - y.mean() - left @ left.T @ y) < 0.1 * band["sd"].mean()
    beta = post.effect("fpc(X)", at={"t": GRID})
    assert (abs(beta["mean"] - SLOPES @ waves(GRID)) < 4 * beta["sd"]).all()


@pytest.mark.parametrize("term", TERMS)
def test_new_curves(term, tmp_path):
    X, scores = dense(40, 50)
    post, _ = fit(term, X, scores @ SLOPES)
    fitted = post.predict()["mean"].values
    post.save(tmp_path / "fit.nc")
    loaded = bf.load(tmp_path / "fit.nc")
    assert_allclose(loaded.predict({"X": X})["mean"], fitted, atol=1e-8)
    assert_allclose(loaded.predict({"X": X[3:4]})["mean"], fitted[3:4], atol=1e-8)
    grids = X.grid, np.linspace(0, 1, 37), np.linspace(0, 1, 50) ** 1.5
    found = [post.predict({"X": dense(10, t, 0, seed=2)[0]})["mean"].values for t in grids]
    assert np.ptp(found, axis=0).max() < 0.02 * fitted.std()
    assert post.plot().axes
    plt.close("all")


@pytest.mark.parametrize("term", TERMS)
def test_units(term):
    X, scores = dense(40)
    moved = bf.Curves(1e-6 * X.values + 1, 1000 * X.grid + 1.7e9)
    bands = [fit(term, curves, scores @ SLOPES)[0].predict() for curves in (X, moved)]
    assert rms((bands[0]["mean"] - bands[1]["mean"]) / bands[0]["sd"]) < 0.1


def test_smooth_scores_find_a_bend():
    X, scores = dense(200)
    signal = scores[:, 0] ** 2 / 4 + scores[:, 1]
    post, _ = fit("fpc(X, smooth=True)", X, signal)
    assert rms(post.predict()["mean"] - signal) < 0.3
    assert post.test("fpc(X)", null="linear").p < 0.001
    assert post.effect("fpc(X)")["mean"].dims == ("component", "score")


def test_smooth_scores_allow_for_turned_eigenfunctions():
    """Each sample's scores are mixed by an angle of 0.15, so the truth is not additive in them."""
    rng, covered = np.random.default_rng(0), []
    turn = np.array([[np.cos(0.15), np.sin(0.15)], [-np.sin(0.15), np.cos(0.15)]])
    for _ in range(5):
        white = np.linalg.qr(np.c_[np.ones(100), rng.standard_normal((100, 2))])[0][:, 1:]
        scores = 10 * white * [2, 1.4]
        signal = (scores @ turn)[:, 1] ** 2
        X = bf.Curves(rng.normal(scores @ waves(GRID), 0.01), GRID)
        band = fit("fpc(X, smooth=True)", X, signal)[0].predict()
        assert rms(band["mean"] - signal) < 0.3  # the best additive fit is off by 0.8
        covered.append(((band["lower"] < signal) & (signal < band["upper"])).mean())
    assert np.mean(covered) > 0.9


def test_sparse_curves_predict():
    (X, scores), (new, new_scores) = sparse(), sparse(seed=1)
    y = pd.Series(np.random.default_rng(1).normal(scores @ SLOPES, 0.3), X.ids)
    post = bf.Model("y ~ fpc(X)", {"y": y, "X": X}).fit("reml", seed=0)
    assert rms(post.predict({"X": new})["mean"] - new_scores @ SLOPES) < y.std() / 2


def test_components_that_are_not_there_leave_beta_on_its_scale():
    X, scores = dense(40)
    beta = fit("fpc(X, n_components=8)", X, scores @ SLOPES)[0].effect("fpc(X)")
    assert beta["sd"].max() < 100


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("fpc(X, k=5)", "smooth=True"),
        ("fpc(X, smooth=True, k=0)", "k is 0"),
        ("fpc(X, n_components=0)", "n_components is 0"),
        ("fpc(X, n_components=19)", "1 to 18"),
    ],
)
def test_bad_input(term, message):
    with pytest.raises(ValueError, match=message):
        fit(term, dense(20)[0], np.zeros(20))
