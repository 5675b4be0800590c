"""Each likelihood against SciPy, and each family end to end."""

import examples
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import bayesfda as bf
from bayesfda.families import FAMILIES
from bayesfda.families import special as ours

DENSITIES = {
    "gaussian": lambda d, mean, p: stats.norm(mean, p["sigma"]).logpdf(d.y),
    "student_t": lambda d, mean, p: stats.t(p["nu"], mean, p["sigma"]).logpdf(d.y),
    "bernoulli": lambda d, mean, p: stats.bernoulli(mean).logpmf(d.y),
    "binomial": lambda d, mean, p: stats.binom(d.trials, mean).logpmf(d.y),
    "poisson": lambda d, mean, p: stats.poisson(mean).logpmf(d.y),
    "negative_binomial": lambda d, mean, p: stats.nbinom(
        p["alpha"], p["alpha"] / (p["alpha"] + mean)
    ).logpmf(d.y),
    "gamma": lambda d, mean, p: stats.gamma(p["shape"], scale=mean / p["shape"]).logpdf(d.y),
    "beta": lambda d, mean, p: stats.beta(mean * p["phi"], (1 - mean) * p["phi"]).logpdf(d.y),
    "categorical": lambda d, mean, p: np.log(mean[d.index, pd.Categorical(d.y).codes]),
}
LINKED = [(name, link) for name in DENSITIES for link in FAMILIES[name].links]


def test_every_family_is_covered():
    assert set(FAMILIES) == set(examples.FAMILIES)


def test_special_functions_match_scipy():
    x = np.exp(np.random.default_rng(0).uniform(-25, 25, 300))
    assert_allclose([ours.log(v) for v in x], np.log(x), rtol=1e-14)
    assert_allclose([ours.log1p(v) for v in x], np.log1p(x), rtol=1e-13)
    assert_allclose([ours.exp(v) for v in np.log(x) * 20], np.exp(np.log(x) * 20), rtol=1e-12)
    expected = np.c_[special.gammaln(x), special.digamma(x)]
    assert_allclose([ours.log_gamma_and_digamma(v) for v in x], expected, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize(("family", "link"), LINKED)
def test_log_likelihood_matches_scipy(family, link):
    data = examples.table(family=family)
    post = examples.model("y ~ z + s(w)", family, data, link=link).fit(seed=0)
    draw = {"chain": 2, "draw": 7}
    mean = post.predict(draws=True)["draws"].isel(draw).values
    parameters = {name: v.item() for name, v in post.idata.posterior.isel(draw).data_vars.items()}
    expected = DENSITIES[family](data, mean, parameters)
    assert_allclose(post.log_likelihood().isel(draw), expected, atol=1e-8)


@pytest.mark.parametrize("family", examples.FAMILIES)
def test_family_recovers_the_truth_and_simulates_like_it(family):
    data = examples.table(800, family, seed=3)
    post = examples.model("y ~ z + g + s(w, k=10) + af(X, k=5) + re(id)", family, data).fit(seed=0)
    summary = post.summary()
    slope = summary.loc["z[b]" if family == "categorical" else "z"]
    assert abs(slope["mean"] - 0.3) < 4 * slope["sd"]
    truth = {"sigma": 0.5, "nu": 4, "alpha": 3, "shape": 4, "phi": 15}
    for name in summary.index.intersection(truth):
        assert abs(summary.loc[name, "mean"] - truth[name]) < 4 * summary.loc[name, "sd"]
    if family != "cox":  # its observed times are censored
        simulated = post.sample_predictive()["posterior_predictive"]["y"][0]
        observed = post.idata.observed_data["y"]
        assert abs(simulated.mean() - observed.mean()) < 4 * simulated.mean("obs").std()


def test_survival_curves_cover_the_weibull_truth():
    data = examples.table(800, "cox")
    post = examples.model("y ~ eta", "cox", data).fit(seed=0)
    t, new = np.linspace(0.2, 2, 10), {"eta": [-0.5, 0.5]}
    band = post.survival(new, at=t, simultaneous=True, prob=0.999)
    truth = np.exp(-(t**1.5) * np.exp([[-0.5], [0.5]]))
    assert ((band["lower"] < truth) & (truth < band["upper"])).all()
    lifetimes = post.predict(new, kind="predictive", draws=True)["draws"]
    alive = (lifetimes.values[..., None] > t).mean(axis=(0, 1))
    assert_allclose(alive, band["mean"], atol=4 * 0.5 / np.sqrt(4000))
    restricted = np.minimum(lifetimes, data.y.max())
    error = restricted.mean(("chain", "draw")) - post.predict(new)["mean"]
    assert (abs(error) < 4 * restricted.std() / np.sqrt(4000)).all()


def test_weights_are_precisions_for_gaussian_and_frequencies_otherwise():
    data = examples.table(family="poisson").assign(weight=4.0)
    post = bf.Model("y ~ z", data, weights="weight").fit(seed=0)
    mean, sigma = post.predict(draws=True)["draws"][0, 0], post.idata.posterior["sigma"][0, 0]
    assert_allclose(post.log_likelihood()[0, 0], stats.norm(mean, sigma / 2).logpdf(data.y))
    weighted = bf.Model("y ~ z", data, "poisson", weights="weight").fit(seed=0)
    repeated = bf.Model("y ~ z", pd.concat([data] * 4), "poisson").fit(seed=1)
    examples.assert_same_posterior(weighted.predict(data), repeated.predict(data), ess=1500)
    with pytest.raises(ValueError, match=r"weights='z'.*positive"):
        bf.Model("y ~ w", data, weights="z")


def test_doubling_the_exposure_doubles_the_mean():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"w": rng.random(80), "exposure": rng.uniform(10, 20, 80)})
    data["y"] = rng.poisson(data.exposure * np.exp(data.w))
    post = bf.Model("y ~ s(w)", data, "poisson", offset="log(exposure)").fit(seed=0)
    assert np.isfinite(post.loo().elpd)
    doubled = post.predict(data.assign(exposure=2 * data.exposure), draws=True)["draws"]
    assert_allclose(doubled, 2 * post.predict(draws=True)["draws"], rtol=1e-12)
    with pytest.raises(ValueError, match="exposure"):
        post.predict(data[["w"]])


@pytest.mark.parametrize(
    ("family", "response"),
    [
        ("bernoulli", lambda d: d.z > 0),
        ("bernoulli", lambda d: d.y * (d.g != "c")),
        ("bernoulli", lambda d: 0 * d.y),
        ("poisson", lambda d: d.y * (d.g != "c")),
        ("categorical", lambda d: d.g),
    ],
)
def test_separation_gives_a_finite_fit_and_says_so(family, response):
    data = examples.table(90, family)
    post = bf.Model("y ~ z + g", data.assign(y=response(data)), family).fit(seed=0)
    assert "separated" in str(post.summary())
    assert post.summary()["mean"].abs().max() < 30


def test_ordinary_data_keep_the_flat_prior():
    assert "separated" not in str(examples.model("y ~ z + g", "bernoulli").fit(seed=0).summary())


@pytest.mark.parametrize(
    ("family", "y", "message"),
    [
        ("poisson", [0, 0, 0, 0], "Every count in y is zero"),
        ("negative_binomial", [1, 2, -1, 0], "whole numbers.*-1"),
        ("poisson", [1, 2.5, 1, 0], "whole numbers.*2.5"),
        ("bernoulli", [0, 1, 2, 1], "0 or 1.*2"),
        ("bernoulli", ["a", "b", "c", "a"], "categorical"),
        ("binomial", [0, 3, 1, 1], "trials="),
        ("gamma", [1, 0, 2, 3], "positive.*0"),
        ("beta", [0.2, 1, 0.3, 0.5], "between 0 and 1"),
        ("cox", [1, 0, 2, 3], "positive times"),
        ("gaussian", [2, 2, 2, 2], "always 2"),
        ("categorical", ["a"] * 4, "2 to 50 classes"),
        ("normal", [1, 2, 3, 4], "gaussian"),
    ],
)
def test_a_response_outside_the_support_is_named(family, y, message):
    with pytest.raises(ValueError, match=message):
        bf.Model("y ~ x", {"y": y, "x": [1.0, 2, 3, 5]}, family)


def test_a_labelled_binary_response_models_its_second_level():
    data = examples.table(family="bernoulli")
    coded = bf.Model("y ~ z", data, "bernoulli").fit(seed=0)
    named = bf.Model("y ~ z", data.assign(y=np.where(data.y, "yes", "no")), "bernoulli").fit(seed=0)
    assert_allclose(named.predict()["mean"], coded.predict()["mean"])
    assert "probability of 'yes'" in str(named.summary())


@pytest.mark.parametrize(("per_unit", "last"), [(3, 5), (12, 24), (100, 300)])
def test_rounded_lifetimes_give_unbiased_effects_and_curves(per_unit, last):
    rng = np.random.default_rng(0)
    z = rng.standard_normal(2000)
    time = np.ceil(per_unit * rng.exponential(np.exp(-z)))
    data = {"t": np.minimum(time, last), "seen": pd.array(time <= last), "z": z}
    post = bf.Model("t ~ z", data, "cox", event="seen").fit(seed=0)
    slope, band = post.summary().loc["z"], post.survival({"z": [0]}, at=[1, 2, last])
    assert abs(slope["mean"] - 1) < 3.5 * slope["sd"]
    assert (abs(band["mean"] - np.exp(-band.t / per_unit)) < 3.5 * band["sd"]).all()


def test_lifetimes_far_from_zero():
    rng = np.random.default_rng(0)
    z = rng.standard_normal(400)
    post = bf.Model("t ~ z", {"t": 80 * rng.exponential(np.exp(-z)) ** 0.1, "z": z}, "cox").fit(
        seed=0
    )
    assert abs(post.summary().loc["z", "mean"] - 1) < 3.5 * post.summary().loc["z", "sd"]


@pytest.mark.parametrize(("family", "inverse"), [("bernoulli", special.expit), ("poisson", np.exp)])
def test_a_simultaneous_band_of_the_mean_is_that_of_the_link(family, inverse):
    sim = bf.simulate.regression("s", family, seed=1)
    post = sim.fit(method="advi", seed=1, draws=250)
    mean, link = (post.predict(kind=k, simultaneous=True, draws=True) for k in ("mean", "link"))
    for end in ("lower", "upper"):
        np.testing.assert_allclose(mean[end], inverse(link[end]), rtol=1e-6)
    np.testing.assert_allclose(mean["mean"], mean["draws"].mean(("chain", "draw")))


def test_yes_and_no_mark_events_and_ask_for_the_bernoulli_family():
    data = bf.simulate.regression("linear", "cox", seed=1).data
    worded = data | {"event": np.where(data["event"], "Yes", "No")}
    fits = [bf.Model("y ~ z", d, "cox", event="event").fit("reml", seed=1) for d in (data, worded)]
    assert fits[0].summary().equals(fits[1].summary())
    with pytest.raises(ValueError, match='family="bernoulli"'):
        bf.Model("event ~ z", worded)
