"""Public data, against what mgcv and refund give."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayesfda as bf

pytestmark = pytest.mark.filterwarnings("ignore::bayesfda.ExtrapolationWarning")


def cross_validated_error(formula, data, folds, **options):
    errors = []
    for fold in np.unique(folds):
        post = bf.Model(formula, data[folds != fold]).fit(seed=fold, **options)
        held = data[folds == fold]
        errors.extend(post.predict(held)["mean"].values - held[formula.split()[0]])
    return np.sqrt(np.mean(np.square(errors)))


def first_visits(dti):
    return dti.query("visit == 1 and case == 1").dropna(subset=dti.filter(like="cca_").columns)


@pytest.mark.parametrize(
    ("name", "case", "formula", "method"),
    [
        ("lidar", "reml", "logratio ~ s(range, k=40)", "reml"),
        ("lidar", "gcv", "logratio ~ s(range, k=40)", "gcv"),
        ("trawl", "reml", "score1 ~ s(longitude, k=20)", "reml"),
        ("trawl", "gcv", "score1 ~ s(longitude, k=20)", "gcv"),
    ],
)
def test_smooths_match_mgcv(dataset, reference, name, case, formula, method):
    expected = reference[name][case]
    post = bf.Model(formula, dataset(name)).fit(method, seed=0)
    band = post.predict(expected["at"])
    assert 1 + post.edf.sum() == pytest.approx(expected["edf"], rel=0.01)
    assert post.summary().loc["sigma", "mean"] == pytest.approx(expected["sigma"], rel=0.001)
    assert_allclose((band["mean"] - expected["fit"]) / expected["se"], 0, atol=0.02)
    assert_allclose(band["sd"], expected["se"], rtol=4 / np.sqrt(4000))


def test_the_default_lidar_fit_is_close_to_mgcv(dataset, reference):
    expected = reference["lidar"]["reml"]
    band = bf.Model("logratio ~ s(range)", dataset("lidar")).fit(seed=0).predict(expected["at"])
    assert_allclose((band["mean"] - expected["fit"]) / expected["se"], 0, atol=0.3)


@pytest.mark.parametrize(
    ("name", "response", "curve", "k"),
    [
        ("gasoline", "octane", "nir", 20),
        ("medfly25", "remaining_eggs", "eggs", 10),
        ("medfly30", "lifetime", "eggs", 10),
    ],
)
def test_linear_functionals_match_refund(dataset, reference, name, response, curve, k):
    data, expected = dataset(name), reference[name]["flm"]
    post = bf.Model(f"{response} ~ lf({curve}, k={k})", data).fit("reml", seed=0)
    beta = post.effect(f"lf({curve})", at={"t": expected["at"]})
    assert 1 + post.edf.sum() == pytest.approx(expected["edf"], rel=0.01)
    assert post.summary().loc["Intercept", "mean"] == pytest.approx(expected["intercept"], rel=0.01)
    assert_allclose((beta["mean"] - expected["beta"]) / expected["se"], 0, atol=0.1)
    error = cross_validated_error(f"{response} ~ lf({curve})", data, np.arange(len(data)) % 5)
    assert error < 1.03 * expected["cv5_rmse"]


def test_dti_matches_refund(dataset, reference):
    data, expected = first_visits(dataset("dti")), reference["dti"]["reml"]["fgam"]
    post = bf.Model("pasat ~ af(cca, k=(6, 7))", data).fit("reml", seed=0)
    assert 1 + post.edf.sum() == pytest.approx(expected["edf"], rel=0.01)
    assert post.summary().loc["sigma", "mean"] == pytest.approx(expected["sigma"], rel=0.001)
    error = cross_validated_error(
        "pasat ~ af(cca)", data, np.arange(len(data)), method="advi", draws=100
    )
    assert error < 1.03 * expected["loo_rmse"]


def test_the_whole_dti_table_fits_as_it_comes(dataset):
    with pytest.warns(bf.DataWarning, match="pasat in 42"):
        post = bf.Model("pasat ~ af(cca) + lf(rcst) + sex + re(id)", dataset("dti")).fit(seed=0)
    assert "gaps filled" in str(post.summary())
