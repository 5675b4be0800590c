"""The PyMC model, sampled. tests/test_densities.py compares its density for every family."""

import examples
import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayesfda as bf


@pytest.mark.parametrize(
    ("family", "formula"),
    [
        ("gaussian", "y ~ g + af(X, k=5) + re(id)"),
        ("negative_binomial", "y ~ z + s(w)"),
        ("cox", "y ~ z"),
    ],
)
def test_both_engines_give_the_same_posterior(family, formula):
    model = examples.model(formula, family)
    ours, theirs = model.fit(seed=0), model.fit(seed=1, engine="pymc")
    examples.assert_same_posterior(ours.predict(), theirs.predict(), ess=1000)
    assert list(ours.summary().index) == list(theirs.summary().index)
    assert ours.edf.values == pytest.approx(theirs.edf.values, rel=0.1)


def test_users_priors_give_the_conjugate_posterior():
    data = examples.table(40)
    priors = {"z": pm.Normal.dist(2, 0.1), "sigma": pm.LogNormal.dist(0, 0.001)}
    model = bf.Model("y ~ z", data, priors=priors)
    z = data.z - data.z.mean()
    precision = z @ z + 100
    for method in ("nuts", "advi"):
        slope = model.fit(method, seed=0).summary().loc["z"]
        assert slope["mean"] == pytest.approx(
            (z @ data.y + 200) / precision, abs=0.1 / precision**0.5
        )
        assert slope["sd"] == pytest.approx(precision**-0.5, rel=0.1)
    assert model.sample_prior(seed=0).summary().loc["z", "mean"] == pytest.approx(2, abs=0.02)


def test_a_prior_on_the_smoothness_is_obeyed():
    post = examples.model("y ~ s(w)", priors={"tau[s(w)]": pm.Uniform.dist(0, 1e-4)}).fit(seed=0)
    assert post.edf["s(w)"] < 1.01


@pytest.mark.parametrize(
    ("priors", "message"),
    [({"sgima": pm.HalfNormal.dist()}, "'sigma'"), ({"z": 3}, "distribution")],
)
def test_bad_priors_are_named(priors, message):
    with pytest.raises(ValueError, match=message):
        examples.model("y ~ z", priors=priors)


def test_stock_advi_works_on_the_pymc_model():
    model = examples.model("y ~ z + s(w)")
    with model.to_pymc():
        idata = pm.fit(
            10_000, obj_optimizer=pm.adam(learning_rate=0.003), random_seed=0, progressbar=False
        ).sample(2000, random_seed=0)
    examples.assert_same_posterior(model.posterior(idata).predict(), model.fit(seed=0).predict())


def test_terms_inside_the_users_own_model():
    data = examples.table(400)
    data["y"] = np.sin(6 * data.w) + np.random.default_rng(0).normal(0, 0.3, 400)
    model = bf.Model("y ~ s(w)", data)
    with pm.Model():
        rate = pm.HalfNormal("rate", 10)
        pm.AsymmetricLaplace("y", mu=model.predictor(), b=rate, q=0.8, observed=data.y)
        idata = pm.sample(chains=4, random_seed=0, progressbar=False, target_accept=0.9)
    post = model.posterior(idata)
    truth = np.sin(6 * data.w) + 0.3 * stats.norm.ppf(0.8)
    assert np.abs(post.predict()["mean"] - truth.values).mean() < 0.08
    assert set(post.summary().index) == {"Intercept", "rate", "tau[s(w)]"}
    with pytest.raises(ValueError, match="your own likelihood"):
        post.loo()
