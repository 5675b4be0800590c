"""Gaussian processes and areal effects, against the conditional-Gaussian formulas and PyMC."""

import examples
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from scipy.spatial.distance import cdist

import bayesfda as bf


def matern(a, b, lengthscale, nu=1.5):
    z = np.sqrt(2 * nu) * np.maximum(cdist(a / lengthscale, b / lengthscale), 1e-12)
    return 2 ** (1 - nu) / special.gamma(nu) * z**nu * special.kv(nu, z)


def scattered(n, lengthscale=0.25, nu=1.5, noise=0.2, seed=0, inputs=2):
    rng = np.random.default_rng(seed)
    x = rng.random((n, inputs))
    f = np.linalg.cholesky(matern(x, x, lengthscale, nu) + 1e-9 * np.eye(n)) @ rng.normal(size=n)
    return x, pd.DataFrame(
        {**dict(zip("uv", x.T, strict=False)), "f": f, "y": rng.normal(f, noise)}
    )


def kriged(among, cross, prior, y, sigma):
    """The mean and covariance at new points, with a flat prior on a constant."""
    inverse = np.linalg.inv(among + sigma**2 * np.eye(len(y)))
    weights = cross @ inverse
    spare = 1 - weights.sum(axis=1)
    mean = weights @ y + spare * (inverse @ y).sum() / inverse.sum()
    return mean, prior - weights @ cross.T + np.outer(spare, spare) / inverse.sum()


def sigma_of(post):
    return post.summary().loc["sigma", "mean"]


def covariance_of(formula, data):
    term = bf.Model(formula, data)._terms[-1]
    covariance = term.prior.covariance
    return covariance, term, np.array([parameter.median for parameter in covariance.parameters])


cov = pm.gp.cov


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("kernel='squared_exponential', lengthscale=(0.2, 0.5)", cov.ExpQuad(2, ls=[0.2, 0.5])),
        ("kernel='exponential', lengthscale=0.3", cov.Matern12(2, 0.3)),
        ("lengthscale=0.3", cov.Matern32(2, 0.3)),
        ("nu=2.5, lengthscale=0.3", cov.Matern52(2, 0.3)),
        ("kernel='powered_exponential', gamma=1, lengthscale=0.3", cov.Matern12(2, 0.3)),
        ("kernel='periodic', period=0.4, lengthscale=2", cov.Periodic(2, 0.4, ls=1)),
        (
            "kernel='matern(u) * exponential(v) + squared_exponential', lengthscale=0.3",
            cov.Matern32(2, 0.3, active_dims=[0]) * cov.Matern12(2, 0.3, active_dims=[1])
            + cov.ExpQuad(2, 0.3),
        ),
    ],
)
def test_kernels_match_pymcs(options, expected):
    x, data = scattered(20)
    covariance, _, values = covariance_of(f"y ~ gp(u, v, tau=1, {options})", data)
    assert_allclose(covariance(x, x, values), expected(x).eval(mode="FAST_COMPILE"), atol=1e-5)


@pytest.mark.parametrize("n", [20, 120])
@pytest.mark.parametrize("nu", [0.3, 1.0, 3.7])
def test_matern_of_any_smoothness(nu, n):
    x, data = scattered(n)
    covariance, _, values = covariance_of(f"y ~ gp(u, v, tau=1, lengthscale=0.3, nu={nu})", data)
    assert_allclose(covariance(x, x, values), matern(x, x, 0.3, nu), atol=1e-8)
    symbolic = covariance(x, x, list(pt.as_tensor(values)), pt).eval(mode="FAST_COMPILE")
    assert_allclose(symbolic, matern(x, x, 0.3, nu), atol=1e-4)


def test_the_neural_network_kernel_is_the_limit_of_a_wide_layer():
    x, data = scattered(8)
    covariance, term, values = covariance_of("y ~ gp(u, v, kernel='neural_network', tau=1)", data)
    rng = np.random.default_rng(0)
    standard = (x - x.mean(axis=0)) / x.std(axis=0)
    units = special.erf(standard @ rng.normal(0, 2, (2, 200_000)) + rng.normal(0, 1, 200_000))
    centred = x - term.centre
    assert_allclose(covariance(centred, centred, values), units @ units.T / 200_000, atol=0.01)


def test_the_exact_route_is_the_conditional_gaussian():
    x, data = scattered(60)
    x, data = np.vstack([x, x[:5]]), pd.concat([data, data[:5].assign(y=0.0)], ignore_index=True)
    post = bf.Model("y ~ gp(u, v, lengthscale=0.25, tau=1)", data).fit("reml", draws=5000, seed=0)
    assert "route exact" in str(post.summary())
    new = np.vstack([x[:3], [[0.5, 0.5], [0.52, 0.5], [1.3, 0.2], [1.35, 0.2]]])
    kernels = (matern(a, b, 0.25) for a, b in ((x, x), (new, x), (new, new)))
    mean, covariance = kriged(*kernels, data.y, sigma_of(post))
    band = post.predict({"u": new[:, 0], "v": new[:, 1]}, draws=True)
    assert_allclose(band["mean"], mean, atol=1e-8)
    sds = np.sqrt(np.diag(covariance))
    drawn = np.cov(band["draws"].values.reshape(-1, 7).T)
    assert_allclose(
        drawn / np.outer(sds, sds), covariance / np.outer(sds, sds), atol=4 * np.sqrt(2 / 10_000)
    )


@pytest.mark.parametrize("kept", [1.0, 0.85])
def test_the_kronecker_route_is_the_conditional_gaussian(kept):
    rng = np.random.default_rng(0)
    stations, times = rng.random((9, 2)), np.linspace(0, 5, 12)
    x = np.array([(*station, t) for station in stations for t in times])
    x = rng.permutation(x)[: int(kept * len(x))]
    y = rng.normal(np.sin(3 * x[:, 0] + x[:, 2]), 0.2)
    kernel = "'matern(u, v, lengthscale=0.5) * exponential(t, lengthscale=2)'"
    data = {"y": y, **dict(zip("uvt", x.T, strict=True))}
    post = bf.Model(f"y ~ gp(u, v, t, tau=1, kernel={kernel})", data).fit(
        "reml", draws=5000, seed=0
    )
    assert "Kronecker, on a 9 x 12 grid" in str(post.summary())
    K = matern(x[:, :2], x[:, :2], 0.5) * matern(x[:, 2:], x[:, 2:], 2, 0.5)
    mean, covariance = kriged(K, K, K, y, sigma_of(post))
    assert_allclose(post.predict()["mean"], mean, atol=1e-8)
    assert_allclose(post.predict()["sd"], np.sqrt(np.diag(covariance)), rtol=4.5 / np.sqrt(20_000))
    exact = bf.Model(f"y ~ gp(u, v, t, tau=1, kernel={kernel}, route='exact')", data).fit("reml")
    assert sigma_of(exact) == pytest.approx(sigma_of(post), rel=1e-3)


@pytest.mark.parametrize(
    ("inputs", "nu", "lengthscale"), [(1, 0.5, 0.2), (1, 1.5, 0.004), (2, 1.5, 0.3), (2, 20, 0.2)]
)
def test_the_scalable_route_is_close_to_the_exact_one(inputs, nu, lengthscale):
    x, data = scattered(1600, lengthscale, nu, 0.3, inputs=inputs)
    names = ["u", "v"][:inputs]
    post = bf.Model(f"y ~ gp({', '.join(names)}, nu={nu}, route='scalable')", data).fit(
        "reml", seed=0
    )
    assert "route scalable" in str(post.summary())
    sigma, tau, found = post.summary()["mean"].iloc[1:]
    assert 0.4 < found / lengthscale < 2.5
    new = np.vstack([x[:300], np.random.default_rng(1).uniform(-0.1, 1.1, (100, inputs))])
    kernels = (tau**2 * matern(a, b, found, nu) for a, b in ((x, x), (new, x), (new, new)))
    mean, covariance = kriged(*kernels, data.y, sigma)
    band, sd = post.predict(dict(zip(names, new.T, strict=True))), np.sqrt(np.diag(covariance))
    for part in (slice(300), slice(300, None)):
        assert np.sqrt(np.mean(((band["mean"] - mean) / sd)[part] ** 2)) < 0.1
    assert_allclose(band["sd"], sd, rtol=0.1)


def test_the_hyperparameters_posterior_matches_quadrature():
    x, data = scattered(40, inputs=1)
    model = bf.Model("y ~ gp(u)", data)
    layout, draws = model._peak.layout, model.fit(seed=0).idata.posterior
    logs = np.log([draws[name].values.ravel() for name in layout.names])
    axes = np.linspace(logs.min(axis=1) - 0.3, logs.max(axis=1) + 0.3, 30).T
    contrasts = np.linalg.svd(np.ones((40, 1)))[0][:, 1:]
    logp = np.empty((30, 30, 30))
    for k, length in enumerate(np.exp(axes[2])):
        values, vectors = np.linalg.eigh(contrasts.T @ matern(x, x, length) @ contrasts)
        variances = np.exp(2 * axes[0])[:, None, None] + np.exp(2 * axes[1])[:, None] * values
        logp[..., k] = (
            stats.norm(0, np.sqrt(variances)).logpdf(data.y @ contrasts @ vectors).sum(-1)
        )
    grid = np.array(np.meshgrid(*axes, indexing="ij")).reshape(3, -1)
    weights = special.softmax(
        logp.ravel() - 0.5 * layout.precision @ (grid - layout.mean[:, None]) ** 2
    )
    sd = np.sqrt(np.diag(np.cov(grid, aweights=weights)))
    assert_allclose((logs.mean(axis=1) - grid @ weights) / sd, 0, atol=4 / np.sqrt(1000))
    assert_allclose(logs.std(axis=1), sd, rtol=4 / np.sqrt(1000))


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_the_pymc_engine_agrees(family):
    model = examples.model("y ~ z + gp(w)", family, examples.table(60, family))
    theirs = model.fit(seed=0, engine="pymc").predict(kind="link")
    examples.assert_same_posterior(model.fit(seed=0).predict(kind="link"), theirs, ess=1000)


@pytest.mark.filterwarnings("ignore:The variational approximation has a Pareto k")
@pytest.mark.parametrize("family", examples.FAMILIES)
def test_every_family_and_method(family):
    model = examples.model("y ~ z + gp(w)", family, examples.table(120, family))
    nuts = model.fit(seed=0).predict(kind="link")
    for method, tolerance in {"advi": 0.1, "reml": 0.5, "gcv": 1.0}.items():
        band = model.fit(method, seed=0).predict(kind="link")
        assert (abs(band["mean"] - nuts["mean"]) / nuts["sd"]).mean() < tolerance
    assert np.isfinite(model.prior_predictive(40, seed=0)["draws"]).all()


def test_derivatives_and_noise_free_data():
    t = np.linspace(0, 10, 60)
    post = bf.Model("y ~ gp(t, kernel='squared_exponential')", {"y": np.sin(t), "t": t}).fit(seed=0)
    at = np.array([2.0, 5.1, 7.7])
    for order, truth in enumerate([np.cos(at), -np.sin(at)], start=1):
        assert_allclose(post.effect("gp(t)", at=at, deriv=order)["mean"], truth, atol=0.003)
    rough = bf.Model("y ~ gp(t, nu=0.5)", {"y": np.sin(t), "t": t}).fit("reml")
    with pytest.raises(ValueError, match="0 derivative"):
        rough.effect("gp(t)", deriv=1)


def test_a_derivatives_band_is_the_conditional_gaussians():
    x, data = scattered(50, nu=2.5, inputs=1)
    post = bf.Model("y ~ gp(u, nu=2.5, lengthscale=0.25, tau=1)", data).fit("reml", seed=0)
    new = np.array([[0.3999], [0.4001]])
    kernels = (matern(a, b, 0.25, 2.5) for a, b in ((x, x), (new, x), (new, new)))
    mean, covariance = kriged(*kernels, data.y, sigma_of(post))
    band, difference = post.effect("gp(u)", at=0.4, deriv=1), np.array([-5000, 5000])
    assert band["mean"].item() == pytest.approx(difference @ mean, rel=0.002)
    assert band["sd"].item() == pytest.approx(
        np.sqrt(difference @ covariance @ difference), rel=0.06
    )


def test_units_do_not_matter():
    _, data = scattered(80, inputs=1)
    first = bf.Model("y ~ gp(u)", data).fit("reml").summary()["mean"]
    moved = data.assign(u=1000 * data.u + 1.7e9, y=1000 * data.y + 1e6)
    second = bf.Model("y ~ gp(u)", moved).fit("reml").summary()["mean"]
    assert_allclose(second.iloc[1:], 1000 * first.iloc[1:], rtol=0.01)


def test_prior_draws_have_the_kernels_covariance():
    _, data = scattered(30, inputs=1)
    prior = bf.Model("y ~ gp(u, lengthscale=0.25, tau=2)", data).sample_prior(8000, seed=0)
    at = np.array([0.1, 0.3, 1.5, 1.6])
    drawn = np.cov(prior.effect("gp(u)", at=at, draws=True)["draws"][0].T)
    assert_allclose(drawn / 4, matern(at[:, None], at[:, None], 0.25), atol=4 * np.sqrt(2 / 4000))


def test_a_process_over_curves_uses_their_l2_distance():
    data = examples.table(50)
    X = bf.Curves.from_wide(data, "X").values
    post = bf.Model("y ~ gp(X, kernel='exponential', lengthscale=2, tau=1)", data[:40]).fit("reml")
    K = np.exp(-np.sqrt(np.trapezoid((X[:, None] - X) ** 2, examples.GRID)) / 2)
    mean, _ = kriged(K[:40, :40], K[:, :40], K, data.y[:40], sigma_of(post))
    assert_allclose(post.predict(data)["mean"], mean, atol=1e-7)


def test_two_processes_add_up():
    x, data = scattered(70)
    formula = "y ~ gp(u, lengthscale=0.3, tau=1) + gp(v, lengthscale=0.1, tau=0.5)"
    post = bf.Model(formula, data[:60]).fit("reml")
    K = matern(x[:, :1], x[:, :1], 0.3) + 0.25 * matern(x[:, 1:], x[:, 1:], 0.1)
    mean, _ = kriged(K[:60, :60], K[:, :60], K, data.y[:60], sigma_of(post))
    assert_allclose(post.predict(data)["mean"], mean, atol=1e-7)
    hat = kriged(K[:60, :60], K[:60, :60], K[:60, :60], data.y[:60], sigma_of(post))[1]
    assert 1 + post.edf.sum() == pytest.approx(np.trace(hat) / sigma_of(post) ** 2, rel=0.05)


def test_a_users_kernel_is_fitted_and_must_be_registered_again(tmp_path):
    _, data = scattered(50)
    bf.register_kernel("mine", lambda ls: cov.Matern32(2, ls), ls=0.3)
    post = bf.Model("y ~ gp(u, v, kernel='mine')", data).fit("reml")
    builtin, new = bf.Model("y ~ gp(u, v)", data).fit("reml"), {"u": [0.4], "v": [0.7]}
    assert_allclose(post.predict(new)["mean"], builtin.predict(new)["mean"], atol=0.003)
    post.save(tmp_path / "fit.nc")
    bf.register_kernel("mine", lambda ls: cov.ExpQuad(2, ls), ls=0.3)
    with pytest.raises(ValueError, match="not the one that was fitted"):
        bf.load(tmp_path / "fit.nc").predict(new)


PAIRS = [(0, 1), (1, 2), (2, 3), (1, 4), (5, 6)]  # a river, a second one, and the island 7
ADJACENCY = np.zeros((8, 8))
ADJACENCY[tuple(np.transpose(PAIRS))] = 1
ADJACENCY += ADJACENCY.T


@pytest.mark.parametrize(
    "graph",
    [
        PAIRS,
        ADJACENCY,
        pd.DataFrame(ADJACENCY).iloc[::-1],
        {i: np.flatnonzero(row).tolist() for i, row in enumerate(ADJACENCY)},
    ],
)
def test_areal_effects_are_the_conditional_gaussian(graph, tmp_path):
    rng = np.random.default_rng(0)
    region = rng.choice([0, 1, 3, 4, 5, 6, 7], 50)  # region 2 has no data
    y = rng.normal(np.sin(region), 0.5)
    data = {"y": y, "region": region, "graph": graph}
    bf.Model("y ~ car(region, graph, tau=1, rho=0.9)", data).fit("reml").save(tmp_path / "fit.nc")
    post = bf.load(tmp_path / "fit.nc")
    K = np.linalg.inv(0.9 * (np.diag(ADJACENCY.sum(axis=0)) - ADJACENCY) + 0.1 * np.eye(8))
    mean, covariance = kriged(K[np.ix_(region, region)], K[:, region], K, y, sigma_of(post))
    band = post.predict({"region": np.arange(8)})
    assert_allclose(band["mean"], mean, atol=1e-8)
    assert_allclose(band["sd"], np.sqrt(np.diag(covariance)), rtol=4 / np.sqrt(4000))
    assert "3 connected part(s); no neighbours for 7" in str(post.summary())


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("gp(w, kernel='rbf')", "squared_exponential"),
        ("gp(w, kernel='periodic')", "needs period="),
        ("gp(w, kernel='exponential', nu=2)", "no option nu"),
        ("gp(w, v, kernel='matern(w)')", "each of w, v"),
        ("gp(w, kernel='matern(z)')", "takes no z"),
        ("gp(w, kernel='matern - 1')", "Cannot read the kernel"),
        ("gp(w, kernel='powered_exponential', gamma=3)", "at most 2"),
        ("gp(w, v, route='kronecker')", "separable"),
        ("gp(w, route='exact')", "limit is 4,000"),
        ("gp(g)", "real numbers"),
        ("car(id, nothing)", "no graph 'nothing'"),
        ("car(g, graph)", "does not name the regions a, b, c"),
    ],
)
def test_mistakes_are_named(term, message):
    data = examples.table(4100)
    data.attrs["graph"] = PAIRS
    with pytest.raises(ValueError, match=message):
        bf.Model(f"y ~ {term}", data).fit()


def test_a_sharp_binary_signal_matches_importance_sampling():
    rng, x = np.random.default_rng(0), np.linspace(0, 1, 12)
    model = bf.Model(
        "y ~ gp(x, tau=6, lengthscale=0.4)", {"y": np.sin(6 * x) > 0, "x": x}, "bernoulli"
    )
    root = 6 * np.linalg.cholesky(matern(x[:, None], x[:, None], 0.4) + 1e-9 * np.eye(12))
    eta = rng.standard_normal((400_000, 12)) @ root.T + rng.uniform(-30, 30, (400_000, 1))
    weights = special.softmax(special.log_expit(np.sign(np.sin(6 * x) - 1e-9) * eta).sum(axis=1))
    sd, band = (
        np.sqrt(np.diag(np.cov(eta.T, aweights=weights))),
        model.fit(seed=0).predict(kind="link"),
    )
    assert_allclose((band["mean"] - weights @ eta) / sd, 0, atol=0.1)
    assert_allclose(band["sd"], sd, rtol=0.12)


def test_separated_classes_are_predicted_with_confidence():
    x = np.random.default_rng(1).random(80)
    post = bf.Model("y ~ gp(x)", {"y": x > 0.5, "x": x}, "bernoulli").fit(seed=0)
    assert_allclose(post.predict({"x": [0.2, 0.4, 0.6, 0.8]})["mean"], [0, 0, 1, 1], atol=0.04)


def test_fields_are_kriged_independently_of_each_other():
    data = examples.table(60).assign(w=np.repeat(np.linspace(0, 1, 20), 3), g=list("abc") * 20)
    post = bf.Model("y ~ gp(w, by=g, tau=1, lengthscale=0.1)", data).fit("reml", seed=0)
    far = post.effect("gp(w)", at={"w": 5}, draws=True)["draws"].values.reshape(-1, 3)
    assert_allclose(np.cov(far.T), np.eye(3), atol=4 * np.sqrt(2 / 2000))


def test_defaults_survive_a_dominant_term_and_mixed_units():
    data = examples.table(80)
    data["y"] = np.random.default_rng(0).normal(1e4 * data.z + np.sin(6 * data.w), 0.2)
    post = bf.Model("y ~ z + gp(w, v)", data.assign(v=1000 * data.v)).fit("reml")
    assert sigma_of(post) == pytest.approx(0.2, rel=0.25)


@pytest.mark.parametrize(
    ("regions", "graph", "expected"),
    [
        ([1, 3], ADJACENCY[:3, :3], {("1", "2"), ("2", "3")}),
        (
            list("amz"),
            pd.DataFrame(ADJACENCY[:3, :3], columns=list("zam")),
            {("a", "z"), ("a", "m")},
        ),
        (["r1", "r3"], {"r1": "r2", "r2": "r3", "r3": None}, {("r1", "r2"), ("r2", "r3")}),
        ([1, 2], ADJACENCY[:3, :3], "clearly from 0 or 1"),
        (list("abc"), ADJACENCY[:3, :3], "no labels"),
        ([1, 2, 3, 4], [(0, 1), (1, 2), (2, 3)], "does not name the regions 4"),
        ([0, 1, 2, 3], [[1, 3], [0, 2], [1, 3], [2, 0]], "must be a dict"),
        ([0, 1, 2], [(0, 1, 1.0), (1, 2, 1.0), (2, 3, 1.0)], "no adjacency matrix"),
    ],
)
def test_a_graph_is_read_as_meant_or_refused(regions, graph, expected):
    data = {"y": np.arange(12.0), "region": regions * (12 // len(regions)), "graph": graph}
    if isinstance(expected, str):
        with pytest.raises(ValueError, match=expected):
            bf.Model("y ~ car(region, graph)", data)
    else:
        (term,) = bf.Model("y ~ car(region, graph)", data)._terms
        assert {tuple(sorted(np.array(term.levels)[edge])) for edge in term.prior.edges} == expected


def test_draws_that_would_not_fit_are_thinned_and_the_summary_says_so(monkeypatch):
    monkeypatch.setattr("bayesfda.engines.fields.draw.MAX_FIELD_VALUES", 50_000)
    post = bf.Model("y ~ gp(u, v)", scattered(50)[1]).fit(seed=0)
    assert post.predict(draws=True)["draws"].shape == (4, 248, 50)
    assert "draws is cut to 248" in str(post.summary())
