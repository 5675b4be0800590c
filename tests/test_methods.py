"""ADVI, REML, GCV, the kinds of band, tests and prior draws."""

import examples
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import minimize_scalar

import bayesfda as bf

# Pareto k is a noisy estimate, and these tests judge the approximation directly.
pytestmark = pytest.mark.filterwarnings("ignore:The variational approximation has a Pareto k")


@pytest.mark.parametrize("family", examples.FAMILIES)
def test_advi_and_reml_are_close_to_nuts(family):
    model = examples.model("y ~ z + s(w) + re(id)", family, examples.table(500, family))
    nuts = model.fit(seed=0).predict(kind="link")
    post = model.fit("advi", seed=0)
    assert post.diagnostics["converged"]
    # REML takes the variances as known and has no prior on them, which tells most for classes.
    looser = 0.6 if family == "categorical" else 0.25
    for method, tolerance in ((post, 0.1), (model.fit("reml", seed=0), looser)):
        band = method.predict(kind="link")
        assert (abs(band["mean"] - nuts["mean"]) / nuts["sd"]).mean() < tolerance
        assert abs(band["sd"] / nuts["sd"] - 1).mean() < tolerance


@pytest.mark.parametrize(
    "options",
    [
        {"method": "advi", "approximation": "meanfield"},
        {"method": "advi", "approximation": "fullrank"},
        {"method": "advi", "bands": "bootstrap", "replicates": 40},
        {"method": "reml", "bands": "sandwich"},
        {"method": "gcv", "gamma": 1.4, "bands": "bootstrap", "replicates": 40},
    ],
)
@pytest.mark.parametrize("family", ["gaussian", "poisson", "cox"])
def test_every_method_gives_a_whole_posterior(family, options, tmp_path):
    model = examples.model("y ~ z + s(w)", family)
    model.fit(seed=0, **options).save(tmp_path / "fit.nc")
    post = bf.load(tmp_path / "fit.nc")
    assert post.method == options["method"] == post.idata.posterior.attrs["method"]
    assert options["method"].upper() in str(post.summary())
    band, nuts = post.predict(kind="link"), model.fit(seed=0).predict(kind="link")
    assert (abs(band["mean"] - nuts["mean"]) / nuts["sd"]).mean() < 0.7
    assert (band["sd"] / nuts["sd"]).mean() == pytest.approx(1, abs=0.3)


def test_advi_warns_when_it_is_stopped_early():
    data = examples.table(100).assign(y=lambda d: np.sin(7 * d.w) > 0)
    model = bf.Model("y ~ s(w)", data, "bernoulli")
    assert model.fit("advi", seed=0).diagnostics["steps"] > 2
    with pytest.warns(bf.ConvergenceWarning, match="not converged"):
        model.fit("advi", seed=0, max_steps=2)


@pytest.mark.parametrize("gamma", [1.0, 1.4])
def test_gcv_and_both_covariances_match_dense_algebra(gamma):
    w = np.linspace(0, 1, 80)
    y = np.random.default_rng(0).normal(np.sin(6 * w), 0.3)
    hat = examples.textbook_hat(w)

    def gcv(log_lam):
        return np.sum((y - hat(log_lam) @ y) ** 2) / (80 - gamma * np.trace(hat(log_lam))) ** 2

    H = hat(minimize_scalar(gcv, bounds=(-5, 5)).x)
    variance = np.sum((y - H @ y) ** 2) / (80 - np.trace(H))
    model = bf.Model("y ~ s(w, k=12)", {"y": y, "w": w})
    for bands, covariance in {"bayesian": H, "sandwich": H @ H}.items():
        band = model.fit("gcv", gamma=gamma, bands=bands, draws=10_000, seed=0).predict()
        assert_allclose(band["mean"], H @ y, atol=1e-4)
        assert_allclose(band["sd"], np.sqrt(variance * np.diag(covariance)), rtol=4 / 200)


def test_the_gaussian_bootstrap_follows_uneven_noise():
    w = np.linspace(0, 1, 400)
    y = np.random.default_rng(0).normal(np.sin(3 * w), np.where(w < 0.5, 0.05, 1))
    post = bf.Model("y ~ s(w, df=6)", {"y": y, "w": w}).fit("reml", bands="bootstrap", seed=0)
    quiet, loud = post.predict({"w": [0.2, 0.8]})["sd"].values
    assert loud > 2 * quiet


def test_tests_find_what_is_there():
    post = examples.model("y ~ z + g + s(w) + re(id)", data=examples.table(400)).fit(seed=0)
    assert max(post.test(label).p for label in post.edf.index) < 0.001
    assert post.test("s(w)", null="linear").p < 0.001
    hill = bf.Model("y ~ af(X)", bf.simulate.fgam(seed=0).data).fit(seed=0)
    assert hill.test("af(X)", null="linear").p < 0.001


def test_the_test_of_a_factor_is_the_f_test():
    data = examples.table(90)
    expected = stats.f_oneway(*(part for _, part in data.y.groupby(data.g)))
    result = bf.Model("y ~ g", data).fit("reml", draws=20_000, seed=0).test("g")
    assert result.statistic / result.df == pytest.approx(expected.statistic, rel=0.03)
    assert result.p == pytest.approx(expected.pvalue, rel=0.15)


def test_true_nulls_are_rarely_rejected():
    rejected = []
    for seed in range(60):
        data = examples.table(100, seed=seed)
        data["y"] = np.random.default_rng(seed + 1000).normal(data.w)
        post = bf.Model("y ~ s(w) + lf(X) + re(id)", data).fit("reml", seed=seed)
        tests = [post.test("s(w)", "linear"), post.test("lf(X)"), post.test("re(id)")]
        rejected.append([test.p < 0.05 for test in tests])
    assert np.mean(rejected, axis=0).max() <= 0.07 + 2 * np.sqrt(0.07 * 0.93 / 60)


@pytest.mark.parametrize("family", examples.FAMILIES)
def test_prior_predictive_draws_are_finite(family):
    band = examples.model("y ~ z + s(w) + re(id)", family).prior_predictive(200, seed=0)
    assert band["draws"].shape[:3] == (1, 200, 200)
    assert np.isfinite(band["draws"]).all()


def test_the_prior_is_the_documented_one():
    data = examples.table()
    prior = bf.Model("y ~ z + s(w)", data).sample_prior(4000, seed=0).idata.prior
    spread = data.y.std(ddof=0)
    expected = {
        "tau[s(w)]": stats.lognorm(2.5, scale=spread),
        "sigma": stats.lognorm(1.5, scale=spread / 2),
        "z": stats.norm(0, 2.5 * spread / data.z.std(ddof=0)),
    }
    for name, distribution in expected.items():
        assert stats.kstest(prior[name].values.ravel(), distribution.cdf).pvalue > 0.001


def test_gcv_never_mistakes_an_unsmoothed_fit_for_a_line():
    for seed in range(8):
        rng = np.random.default_rng(seed)
        w = rng.random(150)
        post = bf.Model("y ~ s(w, k=8)", {"y": rng.normal(np.sin(6 * w), 0.3), "w": w}).fit("gcv")
        assert post.edf["s(w)"] > 3


def test_an_outer_group_is_not_blamed_for_its_inner_groups():
    inner, rejected = np.repeat(np.arange(40), 5), []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        data = {"y": rng.normal(rng.normal(0, 2, 40)[inner]), "a": inner // 4, "b": inner}
        rejected.append(bf.Model("y ~ re(a) + re(b)", data).fit("reml").test("re(a)").p < 0.05)
    assert np.mean(rejected) <= 0.07 + 2 * np.sqrt(0.07 * 0.93 / 60)
