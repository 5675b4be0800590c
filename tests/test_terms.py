"""What each term computes, and the contract that they all keep."""

import warnings

import examples
import numpy as np
import pandas as pd
import pytest
from examples import GRID, waves
from numpy.testing import assert_allclose
from scipy.integrate import quad_vec

import bayesfda as bf
from bayesfda.data.reader import CurveReader

pytestmark = pytest.mark.filterwarnings("ignore::bayesfda.ExtrapolationWarning")

TERMS = [
    "z*g", "factor(site) + log(w)", "s(w)", "s(w, basis='cyclic')", "s(w, basis='fourier')",
    "te(w, v)", "s(w, by=g)", "s(w, by=z)", "lf(X)", "lf(X, deriv=1)", "lf(X, by=g)", "af(X)",
    "af(X, transform='quantile')", "af(X, k=5, by=z)", "af(X, df=6)", "re(id)", "re(id, by=z)",
    "re(id, by=g)", "gp(w)", "gp(X, deriv=1)", "gp(w, by=z)", "fpc(X)",
    "fpc(X, smooth=True)", "lf(X, latent=True)",
]  # fmt: skip


def draws(band):
    return band["draws"].values


@pytest.mark.parametrize("term", TERMS)
def test_contract(term, tmp_path):
    """A row's draws do not depend on its company, nor on saving and loading."""
    data = examples.table(90, groups=8)
    post = bf.Model(f"y ~ {term}", data[:80]).fit(seed=0)
    fitted = draws(post.predict(draws=True))
    everything = post.predict(data, draws=True)
    assert np.isfinite(draws(everything)).all()
    assert list(everything.obs) == list(range(90))
    assert_allclose(draws(everything)[..., :80], fitted, atol=1e-8)
    alone = post.predict(data[85:86], draws=True)
    for name in ("mean", "sd") if "gp" in term else ("draws",):  # a gp's new rows are drawn jointly
        assert_allclose(alone[name], everything[name][..., 85:86], atol=1e-8)
    post.save(tmp_path / "fit.nc")
    loaded = bf.load(tmp_path / "fit.nc")
    assert_allclose(draws(loaded.predict(data, draws=True)), draws(everything), atol=1e-12)
    assert str(loaded.summary()) == str(post.summary())
    for label in post.edf.index:
        assert loaded.effect(label).identical(post.effect(label))
        assert 0 <= loaded.test(label).p <= 1


def test_linear_terms_are_least_squares():
    data = examples.table()
    b, c = (data.g == "b"), (data.g == "c")
    design = np.c_[np.ones(200), data.z, b, c, data.z * b, data.z * c]
    expected, (rss,), *_ = np.linalg.lstsq(design, data.y)
    se = np.sqrt(rss / (200 - 6) * np.diag(np.linalg.inv(design.T @ design)))
    summary = bf.Model("y ~ z*g", data).fit(seed=0).summary()
    assert list(summary.index) == ["Intercept", "z", "g[b]", "g[c]", "z:g[b]", "z:g[c]", "sigma"]
    assert (abs(summary["mean"][:6] - expected) < 4 * se / np.sqrt(4000)).all()
    assert_allclose(summary["sd"][:6], se, rtol=0.005 + 4 / np.sqrt(8000))


def test_factor_levels_keep_their_training_coding():
    data = examples.table()
    post = bf.Model("y ~ g", data).fit(seed=0)
    expected = post.predict({"g": ["a", "b", "c"]})["mean"].values
    assert_allclose(post.predict({"g": ["c"]})["mean"], expected[2:])
    backwards = pd.Categorical(["a", "b", "c"], categories=["c", "b", "a"])
    assert_allclose(post.predict({"g": backwards})["mean"], expected)
    with pytest.raises(ValueError, match=r"'g' has the level 'd'.*'a', 'b', 'c'"):
        post.predict({"g": ["a", "d"]})


def test_effects_add_up_to_the_prediction():
    data = examples.table(80)
    post = bf.Model("y ~ z + s(w) + lf(X, deriv=0) + af(X, transform='quantile')", data).fit("reml")
    X = bf.Curves.from_wide(data, "X").values
    quantiles = (X.argsort(axis=0).argsort(axis=0)[0] + 0.5) / 80
    surface = post.effect("af(X)", at={"x": quantiles, "t": GRID})["mean"].values
    total = (
        post.summary().loc["Intercept", "mean"]
        + post.effect("z", at={"z": data.z[0]})["mean"].item()
        + post.effect("s(w)", at=data.w[0])["mean"].item()
        + np.trapezoid(post.effect("lf(X)", at={"t": GRID})["mean"] * X[0], GRID)
        + np.trapezoid(np.diag(surface), GRID)
    )
    assert total == pytest.approx(post.predict()["mean"][0].item())


def test_the_surface_is_centred_at_each_t_and_its_derivatives_are_consistent():
    data = examples.table(80)
    post = bf.Model("y ~ af(X)", data).fit("reml")

    def surface(x, t, /, **deriv):
        return post.effect("af(X)", at={"x": x, "t": t}, deriv=deriv)["mean"].values

    assert abs(surface(data.filter(like="X_").iloc[:, 17], GRID[17]).mean()) < 1e-10
    x, t, h = np.array([-1, 0.3]), np.array([0.33, 0.71]), 1e-5
    assert_allclose(
        surface(x, t, x=1), (surface(x + h, t) - surface(x - h, t)) / (2 * h), atol=1e-6
    )
    assert_allclose(
        surface(x, t, t=1), (surface(x, t + h) - surface(x, t - h)) / (2 * h), atol=1e-6
    )


@pytest.mark.parametrize("points", [30, 31, 93])
def test_quadrature(points):
    reader = CurveReader.learn("X", bf.Curves(np.ones((2, points)), np.linspace(2, 5, points)))
    assert reader.weights.sum() == pytest.approx(3, abs=1e-12)
    uneven = np.array([0, 0.1, 0.15, 0.6, 1])
    reader = CurveReader.learn("X", bf.Curves([uneven], uneven))
    assert reader.weights @ uneven == pytest.approx(0.5, abs=1e-12)
    reader = CurveReader.learn("X", bf.Curves([uneven], uneven), plugs_in=True)
    middle = bf.Curves([[np.nan, np.nan, 0.15, 0.6, np.nan]], uneven)
    assert reader(middle)[0] @ reader.weights == pytest.approx(0.5, abs=1e-12)


def functional_data(t, n=150, integrand=lambda scores, s: waves(scores, s) * np.sin(3 * s)):
    """A response from the exact integral, and not from any quadrature on the grid."""
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(n, 4))
    mean = quad_vec(lambda s: integrand(scores, s), 0, 1)[0]
    return (
        scores,
        mean,
        {"y": rng.normal(mean, 0.02 * mean.std()), "X": bf.Curves(waves(scores, t), t)},
    )


@pytest.mark.parametrize(
    "term", ["lf(X)", "af(X)", "lf(X, deriv=2)", "af(X, transform='quantile')"]
)
def test_new_grids_are_matched_by_t(term):
    scores, _, data = functional_data(GRID)
    post = bf.Model(f"y ~ {term}", data).fit("reml")
    expected = post.predict()["mean"].values
    uneven = np.sort(np.r_[0, np.random.default_rng(1).random(48), 1])
    for t in (np.linspace(0, 1, 37), uneven):
        predicted = post.predict({"X": bf.Curves(waves(scores, t), t)})["mean"].values
        assert np.abs(predicted - expected).max() < 0.02 * np.ptp(expected)
    with pytest.raises(ValueError, match=r"fitted on t in \[0, 1\]"):
        post.predict({"X": bf.Curves(waves(scores, GRID), 100 * GRID)})


def test_ragged_curves_are_integrated_over_the_whole_domain():
    scores, mean, data = functional_data(GRID)
    times = np.random.default_rng(2).random((150, 60))
    values = [waves(row, t) for row, t in zip(scores, times, strict=True)]
    long = {"id": np.repeat(np.arange(150), 60), "t": times.ravel(), "value": np.ravel(values)}
    ragged = {"y": pd.Series(data["y"]), "X": bf.Curves.from_long(pd.DataFrame(long))}
    post = bf.Model("y ~ lf(X)", ragged).fit(seed=0)
    assert np.std(post.predict()["mean"] - mean) < 0.02 * mean.std()
    assert "interpolated" in str(post.summary())


def test_sparse_curves_are_only_plugged_in_on_request():
    _, mean, data = functional_data(GRID)
    seen = np.random.default_rng(0).random((150, 50)) < 0.25
    seen[0] = np.arange(50) == 25
    data["X"] = bf.Curves(np.where(seen, data["X"].values, np.nan), GRID)
    with pytest.raises(ValueError, match=r"sparse.*latent=False"):
        bf.Model("y ~ gp(X)", data)
    post = bf.Model("y ~ lf(X, latent=False)", data).fit(seed=0)
    assert np.corrcoef(post.predict()["mean"], mean)[0, 1] > 0.95


def test_gaps_are_filled_and_the_summary_says_so():
    _, _, data = functional_data(GRID, n=64)
    complete = bf.Model("y ~ af(X)", data).fit("reml").predict()["mean"]
    values = data["X"].values.copy()
    values[np.arange(13), np.arange(13) + 20] = np.nan
    post = bf.Model("y ~ af(X)", {**data, "X": bf.Curves(values, GRID)}).fit("reml")
    assert "64 rows" in str(post.summary())
    assert "gaps filled in 13 of 64 curves" in str(post.summary())
    assert_allclose(post.predict()["mean"], complete, atol=0.002 * complete.std().item())


@pytest.mark.parametrize(("noise", "tolerance"), [(0, 0.01), (0.02, 0.15)])
def test_curve_derivatives_are_accurate_and_in_the_users_units(noise, tolerance):
    rng, t = np.random.default_rng(0), np.linspace(0, 10, 120)
    phase = rng.uniform(0, 6, (40, 1))
    X = bf.Curves(rng.normal(np.sin(t + phase), noise), t)
    second = CurveReader.learn("X", X, deriv=2)(X)
    assert np.sqrt(np.mean((second + np.sin(t + phase)) ** 2)) < tolerance


@pytest.mark.parametrize("term", ["lf(X)", "af(X)"])
@pytest.mark.parametrize("weights", [np.ones(50), np.r_[0.5, np.ones(48), 0.5]])
def test_curves_with_a_constant_integral_are_ordinary_data(term, weights):
    _, _, data = functional_data(GRID)
    values = data["X"].values - np.average(data["X"].values, 1, weights)[:, None] + 1
    mean = np.trapezoid(values * np.sin(3 * GRID), GRID)
    y = np.random.default_rng(0).normal(mean, 0.1 * mean.std())
    post = bf.Model(f"y ~ {term}", {"y": y, "X": bf.Curves(values, GRID)}).fit(seed=0)
    assert "aliased" in str(post.summary())
    assert np.std(post.predict()["mean"] - mean) < 0.05 * mean.std()


def test_aliased_columns_are_dropped_and_named():
    data = examples.table().assign(twice=lambda d: 2 * d.z + 1, one=0.1)
    post = bf.Model("y ~ z + twice + one + w + s(w)", data).fit(seed=0)
    assert {"twice", "one"}.isdisjoint(post.summary().index)
    assert "dropped twice" in str(post.summary())
    plain = bf.Model("y ~ z + s(w)", data).fit(seed=1)
    examples.assert_same_posterior(post.predict(), plain.predict(), ess=1500)


def test_more_basis_functions_than_rows():
    data = examples.table(12)
    band = bf.Model("y ~ lf(X, k=30)", data).fit(seed=0).effect("lf(X)")
    assert np.isfinite(band.to_dataarray()).all()
    with pytest.raises(ValueError, match=r"too few.*af\(X\)"):
        bf.Model("y ~ z + af(X)", data[:4]).fit()


def test_extrapolation_is_linear_and_announced():
    t = np.linspace(0, 1, 50)
    post = bf.Model("y ~ s(t)", {"y": 2 * t + 5, "t": t}).fit(seed=0)
    with pytest.warns(bf.ExtrapolationWarning, match=r"\[0, 1\]"):
        band = post.predict({"t": [1, 1.5]})
    assert_allclose(band["mean"], [7, 8], atol=1e-3)
    assert band["sd"][1] > band["sd"][0]
    _, _, data = functional_data(GRID)
    post, top = bf.Model("y ~ af(X)", data).fit(seed=0), data["X"].values.max()
    with pytest.warns(bf.ExtrapolationWarning):
        far = post.predict({"X": bf.Curves(np.outer([1.5, 2, 2.5], np.full(50, top)), GRID)})
    assert np.diff(far["mean"], 2).item() == pytest.approx(0, abs=1e-9)
    assert np.diff(far["mean"]).min() > 0


def test_defaults_do_not_depend_on_units():
    data = examples.table(500)
    X = bf.Curves.from_wide(data, "X")
    first = bf.Model("y ~ s(w) + lf(X)", {"y": data.y, "w": data.w, "X": X}).fit(seed=0)
    moved = {
        "y": 1000 * data.y + 1e6,
        "w": 1e-6 * data.w + 3,
        "X": bf.Curves(X.values, 1000 * X.grid + 1.7e9),
    }
    second = bf.Model("y ~ s(w) + lf(X)", moved).fit(seed=1)
    back = second.predict() / 1000
    back["mean"] = back["mean"] - 1000
    examples.assert_same_posterior(first.predict(), back, ess=1500)
    beta = second.effect("lf(X)").assign_coords(t=first.effect("lf(X)").t)
    examples.assert_same_posterior(first.effect("lf(X)"), beta, ess=1500)
    band = second.predict(kind="predictive")
    covered = ((band["lower"] < moved["y"].values) & (moved["y"].values < band["upper"])).mean()
    assert covered == pytest.approx(0.95, abs=3 * np.sqrt(0.95 * 0.05 / 500))


def test_derivatives_of_a_smooth():
    t = np.linspace(0, 10, 200)
    y = np.random.default_rng(0).normal(np.sin(2 * np.pi * t / 10), 0.01)
    post = bf.Model("y ~ s(t)", {"y": y, "t": t}).fit(seed=0)
    first = post.effect("s(t)", at={"t": 5}, deriv={"t": 1})["mean"].item()
    second = post.effect("s(t)", at={"t": 2.5}, deriv={"t": 2})["mean"].item()
    assert first == pytest.approx(-0.628, rel=0.05)
    assert second == pytest.approx(-0.395, rel=0.15)


@pytest.mark.parametrize("cycles", [1, 12, 35])
def test_the_basis_grows_as_the_data_call_for(cycles):
    rng = np.random.default_rng(0)
    w = rng.random(2000)
    truth = np.sin(2 * np.pi * cycles * w)
    post = bf.Model("y ~ s(w)", {"y": rng.normal(truth, 0.3), "w": w}).fit(seed=0)
    size = post.terms[0].margins[0].size
    assert f"k={size}" in str(post.summary())
    assert size <= 20 if cycles == 1 else size > 3 * cycles
    assert np.std(post.predict()["mean"] - truth) < 1.5 * 0.3 * np.sqrt(post.edf.iloc[0] / 2000)


def test_several_terms_on_different_domains():
    rng = np.random.default_rng(1)
    _, first, data = functional_data(GRID, 300, lambda scores, s: np.sin(waves(scores, s)))
    days = np.linspace(10, 40, 31)
    other = waves(rng.normal(size=(300, 4)), (days - 10) / 30)
    w = rng.random(300)
    mean = first + np.trapezoid(other**2, days) / 90 + np.cos(5 * w)
    data = {"y": rng.normal(mean, 0.1), "X1": data["X"], "X2": bf.Curves(other, days), "w": w}
    post = bf.Model("y ~ af(X1) + af(X2) + s(w)", data).fit(seed=0)
    assert post.summary().index.str.startswith("tau").sum() == 5
    assert post.effect("af(X2)").t.max() == 40
    assert np.std(post.predict()["mean"] - mean) < 0.06


def test_by_gives_each_level_its_curve_and_contrasts_give_the_gap():
    data = examples.table(600)
    gap = 1 + np.sin(4 * data.w)
    data["y"] = np.random.default_rng(0).normal(data.w + gap * (data.g == "b"), 0.2)
    post = bf.Model("y ~ s(w, by=g)", data).fit(seed=0)
    assert post.effect("s(w)")["mean"].dims == ("g", "w")
    w = np.linspace(0.05, 0.95, 19)
    band = post.contrast("s(w)", "b", "a", at={"w": w}, simultaneous=True, prob=0.999)
    assert ((band["lower"] < 1 + np.sin(4 * w)) & (1 + np.sin(4 * w) < band["upper"])).all()
    predicted = [post.predict({"w": w, "g": [level] * 19})["mean"].values for level in "ba"]
    assert_allclose(band["mean"], predicted[0] - predicted[1])
    assert post.contrast("g", "c", "a")["mean"].item() == pytest.approx(
        post.summary()["mean"]["g[c]"]
    )


def test_a_numeric_by_is_a_varying_coefficient():
    data = examples.table(600)
    data["y"] = np.random.default_rng(0).normal(data.z * (2 + np.sin(4 * data.w)), 0.2)
    band = bf.Model("y ~ s(w, by=z)", data).fit(seed=0).effect("s(w)")
    assert (abs(band["mean"] - 2 - np.sin(4 * band.w)) < 4 * band["sd"]).all()


def test_a_cyclic_smooth_repeats_with_its_period():
    month = np.tile(np.arange(1, 13), 10)
    y = np.random.default_rng(0).normal(np.sin(2 * np.pi * month / 12), 0.1)
    post = bf.Model("y ~ s(month, basis='cyclic', period=12)", {"y": y, "month": month}).fit(seed=0)
    january, again, december = post.predict({"month": [1, 13, 12]})["mean"].values
    assert january == pytest.approx(again)
    assert january - december == pytest.approx(0.5, abs=0.12)


def test_a_new_group_gets_a_fresh_effect():
    post = bf.Model("y ~ re(id)", examples.table(400, groups=8)).fit(seed=0)
    values = draws(post.predict({"id": [0, 8, 9, 8.0]}, draws=True)).reshape(-1, 4)
    assert values[:, 1].std() > 2 * values[:, 0].std()
    assert_allclose(values[:, 1], values[:, 3])
    fresh = (values[:, 1] - values[:, 2]) / post.idata.posterior["tau[re(id)]"].values.ravel()
    assert fresh.std() == pytest.approx(np.sqrt(2), rel=4 / np.sqrt(8000))


def test_balanced_random_effects_match_the_analysis_of_variance():
    rng, groups = np.random.default_rng(0), 4000
    y = rng.normal(rng.normal(0, 2, (groups, 1)), 1, (groups, 3))
    data = {"y": y.ravel(), "id": np.repeat(np.arange(groups), 3)}
    model = bf.Model("y ~ re(id)", data)
    assert model._searched[1].problem.size == 1  # nothing dense has the groups' size
    summary = model.fit("reml", draws=100).summary()["mean"]
    within = y.var(axis=1, ddof=1).mean()
    assert summary["sigma"] ** 2 == pytest.approx(within, rel=1e-4)
    assert summary["tau[re(id)]"] ** 2 == pytest.approx(
        y.mean(1).var(ddof=1) - within / 3, rel=1e-4
    )


def test_crossed_groups_agree_with_their_dense_fit():
    data = examples.table(2000, groups=240)
    data["y"] += np.random.default_rng(1).normal(0, 0.5, 120)[data.site]
    model = bf.Model("y ~ z + s(w) + re(id) + re(site)", data)
    examples.assert_same_posterior(model.fit(seed=0).predict(), model.fit("reml").predict())


def test_a_curve_that_is_mostly_unseen_is_not_filled_in_silence():
    data = examples.table(60)
    post, new = bf.Model("y ~ lf(X)", data).fit("reml"), data[:3].copy()
    new.loc[1, new.filter(like="X_").columns[15:]] = np.nan
    with pytest.raises(ValueError, match=r"Curve 1 of 'X'.*latent=False"):
        post.predict(new)


def test_knots_follow_a_skewed_variable():
    rng = np.random.default_rng(0)
    w = np.exp(2 * rng.standard_normal(400))
    data = {"y": rng.normal(np.log(w), 0.3), "w": w}
    crowded, even = (bf.Model(f"y ~ s(w, k={k})", data).fit("reml") for k in (None, 100))
    errors = [np.std(post.predict()["mean"] - np.log(w)) for post in (crowded, even)]
    assert errors[0] < 0.5 * errors[1]
    line = bf.Model("y ~ s(w)", {"y": rng.normal(w, 0.3), "w": w}).fit("reml")
    assert line.edf.iloc[0] < 3


def test_one_wild_reading_does_not_spoil_the_surface():
    study = bf.simulate.fgam(300, seed=0)
    clean = bf.Model("y ~ af(X)", study.data).fit(seed=0).predict()["mean"]
    values = study.data["X"].values.copy()
    values[0, 50] = 999
    wild = {**study.data, "X": bf.Curves(values, study.data["X"].grid)}
    spoiled = bf.Model("y ~ af(X)", wild).fit("reml").predict()["mean"]
    assert np.std((spoiled - study.mean)[1:]) < 1.5 * np.std(clean - study.mean)


def test_predicting_an_empty_cell_is_announced():
    data = examples.table().assign(high=lambda d: d.z > 0)
    empty = data.high & (data.g == "c")
    post = bf.Model("y ~ high*g", data[~empty]).fit("reml")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        post.predict(data[~empty])
    with pytest.warns(bf.ExtrapolationWarning, match=f"rows {data.index[empty][0]},"):
        post.predict(data)
