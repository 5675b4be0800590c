"""Curves as the response: the algebra against SciPy's, and each term against its truth."""

from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg, special, stats

import bayesfda as bf
from bayesfda.messages import ExtrapolationWarning
from bayesfda.responses.axis import TimeAxis
from bayesfda.responses.covariance import CurveCovariance
from bayesfda.responses.sums import Readings

pytestmark = [
    pytest.mark.filterwarnings("ignore:The chains disagree"),  # they are short
    pytest.mark.filterwarnings("ignore:The smallest effective sample size"),
    pytest.mark.filterwarnings("ignore:Estimated shape parameter"),
]
T = np.linspace(0, 1, 20)
SMOOTH = 0.25 * np.exp(-0.5 * ((T[:, None] - T) / 0.2) ** 2)


def fit(formula, data, method="nuts", **options):
    model = bf.Model(formula, data, **options)
    return model.fit(method, draws=300, chains=2, seed=1, progress=False)


def residual_curves(rng, n):
    return rng.multivariate_normal(0 * T, SMOOTH, n, method="eigh")


def predictor_curves(rng, n, terms=6):
    order = np.arange(terms)
    return rng.standard_normal((n, terms)) / (1 + order) @ np.cos(np.pi * order[:, None] * T)


def simulate(n=40, noise=0.2, t=T):
    """y = sin(6 t) + z cos(4 t) + a residual curve + noise."""
    rng = np.random.default_rng(0)
    z, own = rng.standard_normal(n), residual_curves(rng, n)[:, np.searchsorted(T, t)]
    return rng, z, rng.normal(np.sin(6 * t) + np.outer(z, np.cos(4 * t)) + own, noise)


def assert_near(band, truth, widest):
    """The truth is within 4 sds everywhere, and not because the band is wide."""
    assert (np.abs(band["mean"] - truth) <= 4 * band["sd"] + 1e-12).all()
    assert band["sd"].mean() < widest


@cache
def visits():
    """12 subjects in three groups, with 4 curves each. Some curves have gaps."""
    rng, z, Y = simulate(48)
    subject = np.arange(48) // 4
    group = np.array(list("abc"))[subject % 3]
    Y += residual_curves(rng, 12)[subject] + np.outer(group == "c", 5 * (T > 0.5) * (T - 0.5) * 2)
    Y[::5, 3:9] = np.nan
    data = {"Y": bf.Curves(Y, T), "z": z, "g": group, "id": subject}
    return data, fit("Y ~ z + g + re(id)", data)


@cache
def plain():
    _, z, Y = simulate()
    data = {"Y": bf.Curves(Y, T), "z": z}
    return data, fit("Y ~ z", data)


@pytest.mark.parametrize("groups", [False, True])
@pytest.mark.parametrize("kind", ["complete", "gaps", "weights"])
def test_cross_products_match_dense_least_squares(groups, kind):
    rng, z, Y = simulate(9)
    if kind != "complete":
        Y[:4][rng.random((4, T.size)) < 0.5] = np.nan
    data = {"Y": bf.Curves(Y, T), "z": z}
    model, (rows, columns) = bf.Model("Y ~ z", data), np.nonzero(~np.isnan(Y))
    blocks, axis = model._trainer.blocks(model._terms), model._outcome.axis
    weights = rng.uniform(0.5, 2, rows.size) if kind == "weights" else None
    basis, codes = axis.residual_functions(8, 8), np.arange(9) % 3 if groups else None
    own, shared = stats.wishart(20, np.eye(basis.size) / 50).rvs(2, random_state=rng)
    covariance = CurveCovariance(basis, own, 0.3, shared if groups else None)
    sums = Readings(data["Y"], axis, Y[rows, columns], weights).sums(blocks, basis, groups)

    B, F = basis(T[columns]), blocks[0].functions(T[columns])
    V = (rows[:, None] == rows) * (B @ own @ B.T) + 0.3 * np.eye(rows.size) / (
        1 if weights is None else weights
    )
    V += groups * (rows[:, None] % 3 == rows % 3) * (B @ shared @ B.T)
    cells = np.c_[F, (z - z.mean())[rows, None] * F, Y[rows, columns]] / axis.units[0]
    assert_allclose(covariance.form(sums, codes)[0], cells.T @ linalg.solve(V, cells), atol=1e-6)


def test_a_new_curve_has_the_normal_density_given_its_subjects_other_curves():
    data, post = visits()
    Y, found, unit = data["Y"].values, post.fit.residuals.covariance, post.outcome.axis.units[0]
    B = unit * found.basis(T)
    own, shared = (
        B @ found.own @ B.T + unit**2 * found.noise * np.eye(T.size),
        B @ found.shared @ B.T,
    )

    def mean(z, g):
        parts = (post.effect(label, draws=True)["draws"][0, 7] for label in ("Intercept", "z", "g"))
        intercept, slope, levels = parts
        return (intercept + z * slope + levels.sel(g=g)).values

    def density(errors):
        seen = ~np.isnan(errors.ravel())
        V = np.kron(np.eye(len(errors)), own) + np.kron(np.ones((len(errors),) * 2), shared)
        return stats.multivariate_normal(cov=V[np.ix_(seen, seen)]).logpdf(errors.ravel()[seen])

    new = {"Y": data["Y"][[9, 10]], "z": np.array([0.3, -1]), "g": ["a", "b"], "id": [0, 99]}
    others = Y[:4] - [mean(z, "a") for z in data["z"][:4]]
    expected = [
        density(np.vstack([others, Y[9] - mean(0.3, "a")])) - density(others),
        density(Y[[10]] - mean(-1, "b")),
    ]
    assert_allclose(post.log_likelihood(new)[0, 7], expected, atol=1e-5)


def test_a_training_curve_is_left_out_of_its_subjects_curve(monkeypatch):
    from bayesfda.posterior import varying_likelihood

    monkeypatch.setattr(varying_likelihood, "_without_fold", lambda fit, *_: fit.covariance)
    data, post = visits()
    found, unit = post.fit.residuals.covariance, post.outcome.axis.units[0]
    B = unit * found.basis(T)
    V = np.kron(np.eye(4), B @ found.own @ B.T + unit**2 * found.noise * np.eye(T.size))
    V += np.kron(np.ones((4, 4)), B @ found.shared @ B.T)
    mean = post.predict(draws=True)["draws"][0, 7, :4]
    mean = mean - post.effect("re(id)", draws=True)["draws"][0, 7, 0]
    errors = (data["Y"].values[:4] - mean.values).ravel()

    def density(seen):
        return stats.multivariate_normal(cov=V[np.ix_(seen, seen)]).logpdf(errors[seen])

    seen, curve = ~np.isnan(errors), np.arange(errors.size) // T.size
    expected = [density(seen) - density(seen & (curve != i)) for i in range(4)]
    assert_allclose(post.log_likelihood()[0, 7, :4], expected, atol=1e-5)


def test_loo_agrees_with_kfold():
    data, post = plain()
    folds = bf.Model("Y ~ z", data).kfold(5, seed=1, method="reml", draws=200)
    gaps = np.asarray(post.loo().elpd_i) - np.asarray(folds.elpd_i)
    assert abs(gaps.mean()) < 0.5


@pytest.mark.parametrize("method", ["nuts", "advi", "reml"])
def test_bands_are_as_wide_as_correlated_residuals_make_them(method):
    data, _ = plain()
    post = fit("Y ~ z", data, method)
    band, pointwise_sd = post.effect("z"), 0.5 / (data["z"].std() * np.sqrt(40))
    assert_near(band, np.cos(4 * T), 1.5 * pointwise_sd)
    assert band["sd"].mean() > 0.7 * pointwise_sd
    assert post.method == method
    assert post.test("z").p < 1e-6


def test_residual_covariance_noise_and_r_squared():
    data, post = plain()
    assert_near(post.covariance(at=T), SMOOTH, 0.1)
    sigma = post.summary().loc["sigma"]
    assert abs(sigma["mean"] - 0.2) < 4 * sigma["sd"]
    explained = data["z"].var(ddof=1) * np.cos(4 * T[::6]) ** 2
    assert_near(post.r_squared(T[::6]), explained / (explained + 0.29), 0.12)
    assert post.residuals()["deviance"].std() == pytest.approx(1, abs=0.1)


def test_predictions_do_not_depend_on_the_batch_or_the_grid():
    data, post = visits()
    whole = post.predict(draws=True)["draws"]
    row = {name: data[name][[6]] for name in ("z", "g", "id")}
    alone = post.predict(row, at=T[3], draws=True)["draws"]
    assert alone.shape == (2, 300, 1, 1)
    assert_allclose(alone[..., 0, 0], whole[..., 6, 3], atol=1e-8)
    with pytest.warns(ExtrapolationWarning, match="straight line"):
        post.predict(row, at=1.5)
    with pytest.raises(ValueError, match=r"'g'.*d"):
        post.predict(row | {"g": ["d"]})


def test_a_new_subject_has_a_wider_band():
    band = visits()[1].predict({"z": np.zeros(2), "g": ["a", "a"], "id": [0, 99]})
    assert (band["sd"][1] > 1.3 * band["sd"][0]).all()


def test_predictive_bands_agree_with_their_draws_and_simultaneous_ones_hold_them():
    post, new = plain()[1], {"z": np.array([1.0])}
    band = post.predict(new, "predictive", draws=True)
    assert_allclose(band["draws"].std(("chain", "draw")), band["sd"], rtol=4 / np.sqrt(1200))
    band = post.predict(new, "predictive", simultaneous=True, draws=True)
    inside = (band["lower"] <= band["draws"]) & (band["draws"] <= band["upper"])
    assert inside.all(("obs", "t")).mean() == pytest.approx(0.95, abs=0.005)


def test_analysis_of_variance():
    post = visits()[1]
    means, gap = post.means("g"), post.contrast("g", "c", "a")
    assert_allclose(means["mean"].sel(g="c") - means["mean"].sel(g="a"), gap["mean"], atol=1e-8)
    assert_near(gap, 10 * np.maximum(T - 0.5, 0), 0.6)
    found = post.differences("g")
    assert found[["first", "second", "end"]].values.tolist() == [["c", "a", 1], ["c", "b", 1]]
    assert (found["start"] > 0.5).all()
    assert post.test("g").p < 0.01
    with pytest.raises(ValueError, match="not a factor"):
        post.means("z")


def test_saved_fits_predict_alike(tmp_path):
    rng, z, Y = simulate()
    data = {"Y": bf.Curves(Y, T), "X": bf.Curves(predictor_curves(rng, 40) + 3, T), "z": z + 2}
    formula = "Y ~ concurrent(X) + ff(X, historical=True) + z*g"
    moving = fit(formula, data | {"g": np.array(list("ab") * 20)}, "reml", period=1.05)
    for post in (visits()[1], moving):
        post.save(tmp_path / "fit.nc")
        loaded = bf.load(tmp_path / "fit.nc")
        assert_allclose(loaded.predict()["mean"], post.predict()["mean"], atol=1e-10)
        assert_allclose(loaded.log_likelihood(), post.log_likelihood(), atol=1e-8)


@pytest.mark.parametrize("historical", [False, True])
def test_a_function_on_function_term_is_its_integral(historical):
    rng = np.random.default_rng(0)
    X, beta = 2 * predictor_curves(rng, 60) + 1, np.cos(2 * T[:, None] + T)

    def integral(surface):
        sums = integrate.cumulative_trapezoid(X[:, :, None] * surface, T, axis=1, initial=0)
        return np.diagonal(sums, axis1=1, axis2=2) if historical else sums[:, -1]

    Y = rng.normal(integral(beta) + 0.4 * residual_curves(rng, 60), 0.1)
    post = fit(f"Y ~ ff(X, historical={historical})", {"Y": bf.Curves(Y, T), "X": bf.Curves(X, T)})
    band = post.effect("ff(X)", {"s": T, "t": T})
    assert_near(band, beta * (T[:, None] <= T) if historical else beta, 0.15)
    expected = post.effect("Intercept")["mean"].values + integral(band["mean"].values)
    assert_allclose(post.predict()["mean"], expected, atol=1e-8)


@pytest.mark.parametrize(
    "term", ["concurrent(X)", "ff(X, historical=True)", "concurrent(X, by=g)", "ff(X, by=g)", "g*z"]
)
def test_the_origin_of_a_predictor_does_not_matter(term):
    rng, z, Y = simulate()
    X, g = predictor_curves(rng, 40), np.array(list("ab") * 20)
    data = {"Y": bf.Curves(Y + X + np.outer(z * (g == "b"), np.sin(5 * T)), T), "g": g}

    def predicted(unit, origin):
        moved = {"X": bf.Curves(X * unit + origin, T), "z": z * unit + origin}
        return fit(f"Y ~ {term}", data | moved, "reml").predict()

    first, second = predicted(1, 0), predicted(1e-2, 273)
    assert (np.abs(first["mean"] - second["mean"]) < 0.1 * first["sd"]).all()


def test_concurrent_predicts_new_rows_and_not_their_transpose():
    rng = np.random.default_rng(0)
    X, new = predictor_curves(rng, 20) + 5, predictor_curves(rng, 3) + 5
    post = fit(
        "Y ~ concurrent(X)", {"Y": bf.Curves(rng.normal(2 * X, 0.05), T), "X": bf.Curves(X, T)}
    )
    assert_near(post.predict({"X": bf.Curves(new, T)}), 2 * new, 0.03)
    assert_near(post.effect("Intercept"), 0, 0.1)


def test_sparse_curves_with_repeated_times_and_a_lone_reading():
    rng = np.random.default_rng(0)
    ids, t, x = np.append(np.repeat(np.arange(60), 6), 60), rng.random(361), rng.normal(size=361)
    y = rng.normal(np.sin(6 * t) + x * np.cos(4 * t) + rng.normal(0, 0.5, 61)[ids], 0.2)
    table = pd.DataFrame({"id": ids, "t": t, "x": x, "y": y}).sample(frac=1, random_state=0)

    def curves(rows, name):
        return bf.Curves.from_long(rows, id="id", t="t", value=name)

    post = fit("y ~ concurrent(x)", {"y": curves(table, "y"), "x": curves(table, "x")})
    assert_near(post.effect("concurrent(x)", at=T[1:-1]), np.cos(4 * T[1:-1]), 0.06)
    assert post.log_likelihood().sizes["obs"] == 61
    repeated = pd.concat([table, table[:5].assign(y=0.0)])
    assert fit("y ~ 1", {"y": curves(repeated, "y")}).residuals().sizes["reading"] == 366


def test_bands_allow_for_what_is_unknown_of_sparse_predictor_curves():
    rng = np.random.default_rng(0)
    X = 2 * predictor_curves(rng, 80, 3)
    truth = np.outer(integrate.trapezoid(X * np.cos(3 * T), T), 1 + T)
    seen = np.where(rng.permuted(np.tile(T < 0.25, (80, 1)), axis=1), rng.normal(X, 0.5), np.nan)
    Y = rng.normal(truth + 0.3 * residual_curves(rng, 80), 0.1)
    band = fit("Y ~ ff(X)", {"Y": bf.Curves(Y, T), "X": bf.Curves(seen, T)}).predict()
    covered = ((band["lower"] <= truth) & (truth <= band["upper"])).mean()
    assert covered > 0.95 - 4 * np.sqrt(0.95 * 0.05 / 80)


def test_smooths_interactions_and_a_second_random_effect():
    rng, z, Y = simulate(60)
    w, g = rng.random(60), np.array(list("ab") * 30)
    more = np.sin(4 * w[:, None] + 2 * T) + np.outer(z * (g == "b"), T)
    data = {"Y": bf.Curves(Y + more, T), "z": z, "w": w, "g": g}
    data |= {"id": np.arange(60) // 4, "site": np.arange(60) % 3}
    post = fit("Y ~ z*g + s(w, k=7, kt=6) + re(id) + re(site)", data)
    grid = np.array([0.2, 0.5, 0.8])
    truth = np.sin(4 * grid[:, None] + 2 * T) - np.sin(4 * w[:, None] + 2 * T).mean(axis=0)
    assert_near(post.effect("s(w)", {"w": grid, "t": T}), truth, 0.2)
    assert_near(post.effect("z:g").sel(g="b"), T, 0.25)
    assert post.test("s(w)", "linear").p < 0.01
    assert "s(w): 6 functions of t." in repr(post)
    assert post.effect("re(site)").sizes == {"site": 3, "t": 20}


@pytest.mark.parametrize("period", [None, 1.0])
def test_smaller_bases_lie_within_larger_ones(period):
    t = np.linspace(0, 1, 400)
    basis = TimeAxis(t, t, t, 400, period).functions(None, is_margin=True)[0]
    while basis.larger:
        smaller, basis = basis(t), basis.grown()
        assert_allclose(basis(t) @ linalg.lstsq(basis(t), smaller)[0], smaller, atol=1e-8)


def test_a_period_joins_the_ends():
    ends = fit("Y ~ z", plain()[0], "reml", period=1.05).predict(at=[0, 1.05])["mean"]
    assert_allclose(ends[:, 0], ends[:, 1], atol=1e-8)


@pytest.mark.parametrize("points", [3, 4, 7])
def test_a_few_common_points(points):
    t = T[np.linspace(0, 19, points).astype(int)]
    _, z, Y = simulate(60, t=t)
    post = fit("Y ~ z", {"Y": bf.Curves(Y, t), "z": z})
    assert_near(post.effect("z"), np.cos(4 * t), 0.12)
    assert post.predict(kind="predictive")["sd"].mean() == pytest.approx(0.54, rel=0.2)


def test_noise_free_curves():
    _, z, Y = simulate(noise=0)
    assert_near(fit("Y ~ z", {"Y": bf.Curves(Y, T), "z": z}).effect("z"), np.cos(4 * T), 0.15)
    exact = fit("Y ~ z", {"Y": bf.Curves(1 + np.outer(z, T), T), "z": z})
    assert_allclose(exact.effect("z")["mean"], T, atol=1e-4)


def test_units_do_not_matter():
    data, post = plain()
    moved = {"Y": bf.Curves(1e9 * data["Y"].values + 1e12, 1000 * T + 1.7e9), "z": 1e-8 * data["z"]}
    band, expected = fit("Y ~ z", moved).effect("z") / 1e17, post.effect("z")
    error = 4 * np.sqrt(2 / 600) * expected["sd"].values
    for name in ("mean", "sd"):
        assert (np.abs(band[name].values - expected[name].values) < error).all()


def test_curves_that_span_one_direction_are_fitted_and_others_are_warned_of():
    rng, z, Y = simulate()
    post = fit("Y ~ ff(X)", {"Y": bf.Curves(Y, T), "X": bf.Curves(np.outer(z, np.sin(3 * T)), T)})
    assert_near(post.predict(), np.sin(6 * T) + np.outer(z, np.cos(4 * T)), 0.2)
    post.predict({"X": bf.Curves(np.sin(3 * T)[None], T)})
    with pytest.warns(ExtrapolationWarning, match="aliased"):
        post.predict({"X": bf.Curves(predictor_curves(rng, 2), T)})


RESPONSES = {
    "bernoulli": lambda rng, eta: 1.0 * (rng.random(eta.shape) < special.expit(eta)),
    "binomial": lambda rng, eta: rng.binomial(10, special.expit(eta)),
    "poisson": lambda rng, eta: rng.poisson(np.exp(eta)),
    "negative_binomial": lambda rng, eta: rng.negative_binomial(5, 5 / (5 + np.exp(eta))),
    "gamma": lambda rng, eta: rng.gamma(8, np.exp(eta) / 8),
    "beta": lambda rng, eta: rng.beta(20 * special.expit(eta), 20 * special.expit(-eta)),
    "student_t": lambda rng, eta: eta + 0.2 * rng.standard_t(4, eta.shape),
}


@pytest.mark.parametrize("family", RESPONSES)
def test_families(family):
    rng, z, eta = simulate(60, noise=0)
    y, trials = RESPONSES[family](rng, eta), "m" if family == "binomial" else None
    data = {"Y": bf.Curves(y, T), "z": z, "m": np.full(60, 10)}
    post = fit("Y ~ z", data, family=family, trials=trials)
    assert_near(post.effect("z"), np.cos(4 * T), 0.25)
    band = post.predict(kind="predictive")
    assert ((band["lower"] <= y) & (y <= band["upper"])).mean() > 0.9
    assert np.isfinite(post.loo().elpd)


def test_student_t_curves_resist_an_outlier_in_any_units():
    rng, z, eta = simulate(60, noise=0)
    y = RESPONSES["student_t"](rng, eta)
    y[3, 4] = 40
    post = fit("Y ~ z", {"Y": bf.Curves(1e7 * y, T), "z": z}, family="student_t")
    assert_near(post.effect("z") / 1e7, np.cos(4 * T), 0.1)


def test_count_curves_with_an_exposure():
    rng, z, eta = simulate(noise=0)
    exposure = rng.uniform(1e5, 2e5, 40)
    y = bf.Curves(rng.poisson(np.exp(eta) * exposure[:, None]), T)
    post = fit("Y ~ z", {"Y": y, "z": z, "o": np.log(exposure)}, family="poisson", offset="o")
    band = post.predict({"z": np.zeros(2), "o": np.log([1, 2])})
    assert_allclose(band["mean"][1], 2 * band["mean"][0])
    assert_near(band.isel(obs=0), np.exp(np.sin(6 * T) + 0.25 / 2), 0.2)
    assert post.summary().loc["tau[z]", "mean"] < 10  # large counts do not rescale the prior
    with pytest.raises(ValueError, match="'o'"):
        post.predict({"z": np.zeros(2)})


def test_a_group_with_no_events_has_a_mean_near_zero():
    rng, g = np.random.default_rng(0), np.array(list("ab") * 15)
    y = 1.0 * (rng.random((30, T.size)) < 0.5) * (g == "a")[:, None]
    post = fit("Y ~ g", {"Y": bf.Curves(y, T), "g": g}, family="bernoulli")
    assert post.means("g", at=0.5)["lower"].sel(g="b") < 1 / 300  # none in 300 readings


def test_prior_draws_and_predictive_checks():
    data, post = plain()
    assert (bf.Model("Y ~ z", data).sample_prior(200, seed=1).effect("z")["sd"] > 1).all()
    assert post.sample_predictive(1)["posterior_predictive"]["Y"].shape == (2, 300, 40, 20)


def test_plots():
    titles = [ax.get_title("left") for ax in visits()[1].plot().axes]
    assert {"Intercept", "z", "g", "re(id)", "Variance explained"} <= set(titles)
    plt.close("all")


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("Y ~ gp(z)", {}, "Use s or te"),
        ("Y ~ z", {"weights": "one"}, "single scalar response"),
        ("Y ~ z", {"offset": "same"}, "one number a row"),
        ("Y ~ z", {"period": -1}, "period"),
        ("Y ~ concurrent(same)", {}, "same curve in every row"),
        ("Y ~ concurrent(early)", {}, "same t"),
        ("z ~ ff(Y)", {}, "use lf"),
    ],
)
def test_bad_input(formula, options, message):
    data = plain()[0]
    more = {"one": np.ones(40), "same": bf.Curves(np.tile(T, (40, 1)), T)}
    more["early"] = bf.Curves(data["Y"].values, T / 2)
    with pytest.raises(ValueError, match=message):
        fit(formula, data | more, **options)


@pytest.mark.parametrize("period", [None, 365])
def test_canadian_regions_agree_with_pffr(dataset, reference, period):
    """A region's stations share rough weather, which must not move its smooth mean."""
    expected = reference["canadian_function_on_scalar"]
    post = fit("temp ~ region", dataset("canadian_temperature"), "reml", period=period)
    means = post.means("region", at=expected["at_day"])
    for region, values in expected["region_mean"].items():
        assert_near(means.sel(region=region), np.array(values), 3)
    assert not post.diagnostics["problems"]
