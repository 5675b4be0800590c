import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import bayesfda as bf
from bayesfda.engines.density import density_at
from bayesfda.families import FAMILIES, Response
from bayesfda.latent.quadrature import IntegratedLikelihood
from bayesfda.likelihood import Likelihood
from bayesfda.posterior.latent import LatentRows

pytestmark = pytest.mark.filterwarnings(
    "ignore::bayesfda.ConvergenceWarning", "ignore::bayesfda.ExtrapolationWarning"
)
QUICK = {"draws": 250, "chains": 2, "seed": 1}


def inside(band, truth):
    return float(((band["lower"].values <= truth) & (truth <= band["upper"].values)).mean())


def by_position(X):
    return bf.Curves.from_samples(X.samples, pd.RangeIndex(len(X)), "position")


@pytest.fixture(scope="module")
def hill():
    return bf.simulate.sparse_fgam(250, "hill", seen=5, noise=1.5, test=200, seed=4)


@pytest.fixture(scope="module")
def post(hill):
    return bf.Model("y ~ af(X)", hill.data).fit(**QUICK)


@pytest.mark.parametrize(
    ("family", "y", "psi", "density"),
    [
        ("gaussian", 0.4, [-2.0], lambda eta: stats.norm.pdf(0.4, eta, np.exp(-2))),
        ("bernoulli", 1.0, [], lambda eta: stats.logistic.cdf(eta)),
        ("poisson", 0.0, [], lambda eta: stats.poisson.pmf(0, np.exp(eta))),
        ("poisson", 40.0, [], lambda eta: stats.poisson.pmf(40, np.exp(eta))),
        ("gamma", 2.0, [4.0], lambda eta: stats.gamma.pdf(2, np.exp(4), scale=np.exp(eta - 4))),
    ],
)
@pytest.mark.parametrize("sd", [0.05, 1.5])
def test_the_quadrature_matches_scipy(family, y, psi, density, sd):
    kind, one = FAMILIES[family], np.ones(1)
    eta, psi, spread = np.array([[1.0]]), np.array(psi), np.full((1, 1, 1, 1), sd)
    found = IntegratedLikelihood(
        kind(kind.links[0]), Response(y * one, one, one, 0 * one), eta, psi, spread
    )
    grid = np.linspace(-10, 12, 40_001)
    exact = integrate.trapezoid(density(grid) * stats.norm.pdf(grid, 1, sd), grid)
    assert found(eta, psi).logp[0] == pytest.approx(np.log(exact), abs=5e-3)


def outcomes(z, rng):
    share = 1 / (1 + np.exp(-z))
    return {
        "gaussian": rng.normal(z, 0.5),
        "bernoulli": rng.uniform(size=z.size) < share,
        "poisson": rng.poisson(np.exp(2 + z)),
        "negative_binomial": rng.negative_binomial(5, 5 / (5 + np.exp(2 + z))),
        "gamma": rng.gamma(10, np.exp(z) / 10),
        "beta": rng.beta(20 * share, 20 * (1 - share)),
        "student_t": z + 0.4 * rng.standard_t(4, z.size),
        "cox": rng.exponential(np.exp(-z)),
        "categorical": np.argmax(rng.gumbel(size=(z.size, 3)) + np.outer(z, [0, 1.5, -1]), axis=1),
    }


@pytest.mark.parametrize("family", outcomes(np.zeros(1), np.random.default_rng(0)))
def test_every_family_has_its_gradient_and_finds_the_effect(hill, family):
    rng, z = np.random.default_rng(0), stats.zscore(hill.mean)
    data = {
        "y": outcomes(z, rng)[family],
        "X": by_position(hill.data["X"]),
        "g": np.arange(250) % 7,
    }
    model = bf.Model("y ~ af(X, k=(6, 5)) + re(g)", data, family)
    density = density_at(model._joint)
    x, step = rng.normal(0, 0.5, (1, density.size)), rng.normal(0, 0.005, density.size)
    change = (density(x + step)[0] - density(x - step)[0]) / 2
    assert change == pytest.approx(density(x)[1] @ step, rel=5e-3, abs=2e-4)
    fit = model.fit("advi", **QUICK)
    link = fit.predict(kind="link")["mean"].values.reshape(250, -1)[:, 0]
    assert np.corrcoef(link, z)[0, 1] > 0.5 and np.isfinite(fit.log_likelihood()).all()


def test_the_joint_fit_recovers_the_noise_and_the_functional(hill, post):
    sigma = post.summary().loc["sigma"]
    assert abs(sigma["mean"] - hill.mean.std() / 2) < 3.5 * sigma["sd"]
    truth, ask = hill.extra["complete"]
    plugged = bf.Model("y ~ af(X, latent=False)", hill.data).fit("reml", seed=1)
    errors = [float((ask(fit)["mean"] - truth).std()) for fit in (post, plugged)]
    assert errors[0] < 0.7 * errors[1] and inside(ask(post), truth.values) > 0.8
    assert "inferred jointly" in str(post) and "plugged in" in str(plugged)


def test_new_sparse_curves_carry_their_uncertainty(hill, post):
    new = {"X": hill.test.data["X"]}
    error = 3 * np.sqrt(0.95 * 0.05 / 200)
    assert inside(post.predict(new), hill.test.mean) > 0.95 - error
    assert inside(post.predict(new, kind="predictive"), hill.test.y) > 0.95 - error
    alone, among = (
        post.predict({"X": new["X"][rows]}, draws=True)["draws"] for rows in ([3], slice(9))
    )
    np.testing.assert_allclose(alone[..., 0], among[..., 3], atol=1e-8)


def test_reconstructions_cover_and_training_curves_gain_from_their_responses(hill, post):
    truth = hill.latent["X"]
    informed, plain = (post.reconstruct(data, at=truth.grid) for data in (None, hill.data))
    assert 0.9 < inside(plain, truth.values) < 0.99 and 0.9 < inside(informed, truth.values) < 0.99
    assert np.std(informed["mean"] - truth.values) < np.std(plain["mean"] - truth.values)
    drawn = post.reconstruct({"X": hill.data["X"][:3]}, at=[0.5], draws=True)
    np.testing.assert_allclose(drawn["draws"].std(("chain", "draw")), drawn["sd"], rtol=0.15)


@pytest.mark.filterwarnings("ignore:Estimated shape")
def test_loo_is_as_hard_as_predicting_new_rows(hill, post):
    """Had a row's response shaped its own scores, its density would be far higher."""
    loo = post.loo().elpd_i.values
    new = np.log(np.exp(post.log_likelihood(hill.test.data)).mean(("chain", "draw")).values)
    assert abs(loo.mean() - new.mean()) < 3 * np.hypot(stats.sem(loo), stats.sem(new))


def test_the_likelihood_is_the_average_over_each_curves_draws(hill, post):
    rows = hill.test[:60].data
    eta, sigma = post.predict(rows, draws=True)["draws"], post.idata["posterior"]["sigma"]
    simulated = stats.norm.pdf(np.asarray(rows["y"]), eta, sigma.values[..., None]).mean(
        axis=(0, 1)
    )
    found = np.exp(post.log_likelihood(rows)).mean(("chain", "draw")).values
    assert np.median(np.abs(np.log(found / simulated))) < 0.05


def test_awkward_curves_two_of_them_and_a_saved_fit(tmp_path):
    """Single points, repeated times, no noise, and an end that few curves reach."""
    rng, n = np.random.default_rng(1), 120
    ids = np.repeat(np.arange(n), rng.integers(1, 7, n))

    def curves(noise):
        t, scores = np.round(rng.beta(1, 2.5, ids.size), 1), rng.normal(size=(n, 2))
        values = rng.normal(scores[ids, 0] + scores[ids, 1] * np.cos(3 * t), noise)
        return bf.Curves.from_long(pd.DataFrame({"id": ids, "t": t, "value": values})), scores[:, 0]

    (X, a), (V, b), age = curves(0), curves(0.3), rng.normal(size=n)
    data = {"y": pd.Series(rng.normal(a - b + age, 0.3)), "X": X, "V": V, "age": pd.Series(age)}
    post = bf.Model("y ~ af(X) + lf(V) + age", data).fit(**QUICK)
    slope = post.summary().loc["age"]
    assert abs(slope["mean"] - 1) < 3.5 * slope["sd"] and not post.diagnostics["divergences"]
    widths = post.reconstruct(curve="V")["sd"].mean("t").values
    assert widths[V.counts == 1].mean() > widths[V.counts > 3].mean()
    with pytest.raises(ValueError, match="Name one of 'V', 'X'"):
        post.reconstruct()
    post.save(tmp_path / "fit.nc")
    assert bf.load(tmp_path / "fit.nc").predict().equals(post.predict())


def test_latent_dense_curves_undo_the_attenuation_of_noise():
    rng, t = np.random.default_rng(2), np.linspace(0, 1, 8)
    level = rng.normal(size=600)
    data = {"y": rng.normal(level, 0.3), "X": bf.Curves(rng.normal(level[:, None], 2, (600, 8)), t)}
    ones = {"X": bf.Curves([np.ones(8), np.zeros(8)], t)}

    def slope(formula):
        draws = (
            bf.Model(formula, data)
            .fit("advi", **QUICK)
            .predict(ones, latent=False, draws=True)["draws"]
        )
        return draws[..., 0] - draws[..., 1]

    joint, plugged = slope("y ~ lf(X, latent=True)"), slope("y ~ lf(X)")
    assert abs(joint.mean() - 1) < 3 * joint.std() and plugged.mean() < 0.75


def test_pymc_with_every_score_gives_the_same_posterior():
    sim = bf.simulate.sparse_fgam(60, seen=4, noise=1.5, complete=20, seed=2)
    model = bf.Model("y ~ af(X, k=(5, 5))", sim.data)
    fast, exact = (
        model.fit(engine=engine, seed=1, draws=500, chains=2) for engine in ("fast", "pymc")
    )
    ours, theirs = (sim.extra["complete"].ask(fit) for fit in (fast, exact))
    assert np.abs((ours["mean"] - theirs["mean"]) / theirs["sd"]).max() < 0.35
    assert float((ours["sd"] / theirs["sd"]).mean()) == pytest.approx(1, abs=0.1)


def test_methods_that_cannot_integrate_curves_say_so(hill):
    with pytest.raises(ValueError, match="latent=False"):
        bf.Model("y ~ lf(X)", hill.data).fit("gcv")


def test_reconstructing_beyond_the_domain_warns(post):
    with pytest.warns(bf.ExtrapolationWarning, match=r"asked for \[0.5, 2\]"):
        post.reconstruct(at=[0.5, 2])


def test_constant_readings_are_refused(hill):
    X = bf.Curves.from_long(hill.data["X"].to_long().assign(value=3.0))
    with pytest.raises(ValueError, match="Every reading of 'X' is 3"):
        bf.Model("y ~ lf(X)", {"y": np.asarray(hill.data["y"]), "X": by_position(X)})


def test_residuals_that_allow_for_the_curves_have_unit_spread():
    sim = bf.simulate.sparse_fgam(300, "linear", seen=4, noise=2, seed=2)
    weights = np.random.default_rng(0).uniform(0.5, 2, 300)
    data = {"y": np.asarray(sim.data["y"]), "X": by_position(sim.data["X"]), "w": weights}
    post = bf.Model("y ~ lf(X)", data, weights="w").fit("reml", **QUICK)
    response, psi = post.outcome.read(post.frame), post.fit.psi.mean(axis=1)
    eta = post.residuals()["fitted"].values[None]
    plain = Likelihood(post.family, response).signed_deviances(eta, psi)
    rows = LatentRows(post._predictor, post.family, post.frame, response.offset)
    scaled = plain / rows.inflation(response, eta, psi)
    assert scaled.std() == pytest.approx(1, abs=3 / np.sqrt(2 * 300)) and plain.std() > 1.3


@pytest.mark.parametrize("seed", range(3))
def test_the_mode_is_not_stranded_where_sigma_is_near_zero(seed):
    sim = bf.simulate.sparse_fgam(400, "hill", seen=4, noise=2, test=0, seed=seed)
    sigma = bf.Model("y ~ af(X)", sim.data).fit("reml", seed=0).summary().loc["sigma", "mean"]
    assert 0.5 < sigma / (sim.mean.std() / 2) < 2


def test_reconstruction_needs_only_the_curves():
    sim = bf.simulate.regression("sparse lf + linear", n=60, seed=1)
    post, new = sim.fit(method="advi", seed=1, draws=100), sim.test.data
    assert post.reconstruct({"X": new["X"]}).equals(post.reconstruct(new))
