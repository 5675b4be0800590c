"""What the figures draw, read back from their artists and their pixels."""

from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib import cbook
from matplotlib.text import Text
from numpy.testing import assert_allclose
from scipy import stats

import bayesfda as bf

ROWS = 240


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    study = bf.simulate.fgam(ROWS, points=40, seed=rng)
    g = rng.choice(["a", "b"], ROWS)
    w = rng.uniform(size=ROWS) * np.where(g == "a", 1, 0.5)
    u, z = rng.uniform(size=(2, ROWS))
    v = u + rng.uniform(-0.2, 0.2, ROWS)  # two corners of the (u, v) plane are empty
    r = np.sin(6 * w) + 2 * u + rng.normal(0, 0.3, ROWS)
    c = rng.choice(["p", "q", "r"], ROWS)
    return study.data | {"g": g, "w": w, "u": u, "v": v, "z": z, "r": r, "c": c}


def fit(formula, data, **options):
    return bf.Model(formula, data, **options).fit("reml", draws=100, seed=1)


def drawn(ax, gid):
    return [artist for artist in ax.get_children() if artist.get_gid() == gid]


def titles(figure):
    return [ax.get_title("left") for ax in figure.axes]


def ends(band):
    """A filled band's x, lower end and upper end."""
    corners = pd.DataFrame(np.vstack([path.vertices for path in band.get_paths()]))
    return corners.groupby(0)[1].agg(["min", "max"]).reset_index().to_numpy().T


def colour_at(ax, x, y):
    ax.figure.canvas.draw()
    column, row = ax.transData.transform((x, y)).astype(int)
    return np.asarray(ax.figure.canvas.buffer_rgba())[-1 - row, column, :3] / 255


def test_a_line_far_from_zero_is_centred(data):
    post = fit("r ~ year", data | {"year": 2000 + data["u"]})
    x, lower, upper = ends(drawn(post.plot("year").axes[0], "band")[0])
    slope = post.summary().loc["year"]
    assert_allclose([lower[-1], upper[-1]], slope[["lower", "upper"]].astype(float) * np.ptp(x) / 2)


@pytest.mark.parametrize(("label", "axis"), [("s(w)", "w"), ("lf(X)", "t"), ("u", "u")])
@pytest.mark.parametrize("options", [{}, {"prob": 0.5, "simultaneous": True}])
def test_a_line_is_its_band(data, label, axis, options):
    post = fit(f"r ~ {label}", data)
    (ax,), band = post.plot(label, **options).axes, post.effect(label, **options)
    assert_allclose(drawn(ax, "mean")[0].get_data(), [band[axis], band["mean"]])
    assert_allclose(ends(drawn(ax, "band")[0]), [band[axis], band["lower"], band["upper"]])
    assert drawn(ax, "zero")
    assert ax.get_xlabel() == axis
    assert ("50% simultaneous" if options else "95% pointwise") in ax.figure.get_supxlabel()


def test_each_level_has_its_own_line_rug_and_reach(data):
    post = fit("r ~ s(w, by=g)", data)
    (ax,), band = post.plot("s(w)").axes, post.effect("s(w)")
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["a", "b"]
    assert_allclose(drawn(ax, "rug")[1].get_xdata(), np.sort(data["w"][data["g"] == "b"]))
    x, lower, _ = ends(drawn(ax, "band")[1])
    assert 0.45 < x.max() < 0.51
    assert_allclose(lower, band["lower"].sel(g="b", w=x))
    assert_allclose(drawn(ax, "faded")[-1].get_ydata(), band["mean"].sel(g="b"))


def test_a_functional_surface_lies_under_its_curves(data):
    post = fit("y ~ af(X)", data)
    surface, along_x, along_t = post.plot("af(X)").axes
    band, X = post.effect("af(X)"), data["X"]
    assert (surface.get_xlabel(), surface.get_ylabel()) == ("t", "x")
    curves = drawn(surface, "data")[0].get_segments()
    assert 20 < len(curves) < 50
    assert_allclose(curves[0].T, [X.grid, X.values[0]])
    levels = drawn(surface, "surface")[0].levels
    assert_allclose(levels, -levels[::-1], atol=1e-12)

    assert_allclose(
        drawn(along_t, "mean")[1].get_ydata(), band["mean"].sel(x=0, method="nearest"), atol=0.03
    )
    t = float(along_x.get_legend().get_texts()[1].get_text())
    x, lower, upper = ends(drawn(along_x, "band")[1])
    expected = band.sel(t=t, x=x, method="nearest")
    assert_allclose([lower, upper], [expected["lower"], expected["upper"]])
    seen = [np.interp(t, X.grid, curve) for curve in X.values]
    assert_allclose([x.min(), x.max()], [min(seen), max(seen)], atol=0.6)


def test_a_surface_fades_where_there_are_no_data(data):
    post = fit("r ~ te(u, v)", data)
    ax = post.plot("te(u, v)").axes[0]
    (points,), (filled,) = drawn(ax, "data"), drawn(ax, "surface")
    assert_allclose(points.get_offsets(), np.column_stack([data["u"], data["v"]]))
    points.remove()
    for u, v, has_data in [(0.9, 0.9, True), (0.1, 0.1, True), (0.9, 0.0, False)]:
        value = post.effect("te(u, v)", {"u": u, "v": v})["mean"].item()
        full = np.array(filled.to_rgba(value)[:3])
        assert full.min() < 0.7
        assert_allclose(colour_at(ax, u, v), full if has_data else 0.85 + 0.15 * full, atol=0.1)


def test_colours_are_scaled_by_the_part_with_data(data):
    gap = data | {"r": data["u"] - data["v"] + 0.01 * data["z"]}
    post = fit("r ~ te(u, v)", gap)
    ax = post.plot("te(u, v)").axes[0]
    limit = drawn(ax, "surface")[0].levels[-1]
    assert 0.2 < limit < 0.5 * post.effect("te(u, v)")["mean"].max()
    assert np.abs(ax.child_axes[0].get_yticks()).max() <= 1.001 * limit


@pytest.mark.parametrize(
    ("formula", "family", "count"),
    [("r ~ te(u, v, z, k=4)", "gaussian", 3), ("y ~ af(X, by=g, k=5)", "gaussian", 2),
     ("c ~ te(u, w, k=4)", "categorical", 2)],
)  # fmt: skip
def test_further_axes_give_a_surface_each_on_one_scale(data, formula, family, count):
    axes = [ax for ax in fit(formula, data, family=family).plot().axes if drawn(ax, "surface")]
    assert len({ax.get_title("left") for ax in axes}) == count
    assert len({tuple(drawn(ax, "surface")[0].levels) for ax in axes}) == 1


def test_factors_and_classes(data):
    post = fit("c ~ g + s(u) + g:w", data, family="categorical")
    (ax,), band = post.plot("g").axes, post.effect("g").sel({"class": "r"})
    assert [text.get_text() for text in ax.get_yticklabels()] == ["a", "b"]
    intervals = np.array(drawn(ax, "band")[1].get_segments())[:, :, 0]
    assert_allclose(intervals.T, [band["lower"], band["upper"]])
    lines = [line.get_ydata() for line in drawn(post.plot("s(u)").axes[0], "mean")]
    assert_allclose(lines, post.effect("s(u)")["mean"].T)
    assert titles(post.plot("g:w")) == ["g:w\nclass = q", "g:w\nclass = r"]


def test_thousands_of_groups_are_ranked_and_quantiles_thinned():
    rng, group = np.random.default_rng(0), np.arange(15_000) % 5000
    post = fit("y ~ re(id)", {"id": group, "y": rng.normal(rng.normal(size=5000)[group])})
    ranked, _, quantiles = post.plot().axes
    band = post.effect("re(id)").sortby("mean")
    assert_allclose(drawn(ranked, "mean")[0].get_ydata(), band["mean"])
    assert_allclose(np.array(drawn(ranked, "band")[0].get_segments())[:, 0, 1], band["lower"])
    assert len(ranked.get_xticks()) < 10
    shown = drawn(quantiles, "quantiles")[0].get_offsets()[:, 1]
    assert shown.size < 4000
    assert_allclose(shown[-20:], np.sort(post.residuals()["deviance"])[-20:])


def test_a_rare_level_keeps_its_curves_when_rows_are_thinned():
    study = bf.simulate.fgam(6000, points=10, seed=0)
    g = np.where(np.arange(6000) % 300 == 1, "rare", "common")
    ax = fit("y ~ af(X, by=g, k=5)", study.data | {"g": g}).plot("af(X)").axes[3]
    curves = np.array(drawn(ax, "data")[0].get_segments())[:, :, 1]
    assert_allclose(curves, study.data["X"].values[g == "rare"])


def test_levels_that_are_left_out_are_owned_up_to(data):
    figure = fit("r ~ u:many", data | {"many": pd.Series(list("abcdefghijklmno") * 16)}).plot()
    assert sum(len(drawn(ax, "mean")) for ax in figure.axes) == 12
    assert "Only the first levels of u:many" in figure.get_supxlabel()


def test_residuals(data):
    post = fit("r ~ u", data)
    _, against_fitted, quantiles = post.plot().axes
    found = post.residuals()
    points = drawn(against_fitted, "residuals")[0].get_offsets()
    assert_allclose(points.T, [found["fitted"], found["deviance"]])
    normal = stats.norm.ppf((np.arange(ROWS) + 0.5) / ROWS)
    assert_allclose(
        drawn(quantiles, "quantiles")[0].get_offsets().T, [normal, np.sort(found["deviance"])]
    )

    post.fit = replace(post.fit, has_likelihood=False)
    assert titles(post.plot()) == ["u"]
    assert titles(bf.Model("r ~ u", data).sample_prior(100, seed=1).plot()) == ["u"]


def test_an_intercept_alone(data):
    assert titles(fit("r ~ 1", data).plot()) == ["Intercept", "Residuals", "Normal QQ plot"]
    assert titles(bf.Model("r ~ 1", data).sample_prior(100, seed=1).plot()) == ["Intercept"]


@pytest.mark.parametrize(
    "family", ["bernoulli", "beta", "cox", "gamma", "negative_binomial", "poisson", "student_t"]
)
def test_families(data, family):
    counts = np.random.default_rng(0).negative_binomial(3, 0.5, ROWS)
    by_family = {"bernoulli": counts % 2, "poisson": counts, "negative_binomial": counts}
    figure = fit("y ~ s(w)", data | {"y": by_family.get(family, data["z"])}, family=family).plot()
    figure.canvas.draw()
    assert np.isfinite(drawn(figure.axes[1], "residuals")[0].get_offsets().data).sum() == 2 * ROWS


@pytest.mark.parametrize("method", ["nuts", "advi", "gcv"])
@pytest.mark.filterwarnings("ignore::bayesfda.ConvergenceWarning")
def test_methods(data, method):
    post = bf.Model("r ~ s(w)", data).fit(method, seed=1)
    assert_allclose(drawn(post.plot().axes[0], "mean")[0].get_ydata(), post.effect("s(w)")["mean"])


def test_names_stay_text(data):
    levels = np.where(data["g"] == "a", "$5^ to $10", "_other")
    table = {"r": data["r"], "$w^$": data["w"], "mean": data["u"], "$g_$": levels}
    figure = fit("r ~ s(`$w^$`, by=`$g_$`) + s(mean)", table).plot()
    figure.canvas.draw()
    texts = [text.get_text() for text in figure.findobj(Text)]
    assert not any(map(cbook.is_math_text, texts))
    assert {r"\$5^ to \$10", "_other"} <= set(texts)
    assert figure.axes[1].get_legend().get_texts()[1].get_text() == "_other"
    assert figure.axes[2].get_xlabel() == "mean"
    assert drawn(figure.axes[2], "rug")


def test_curves():
    X = bf.Curves([[1, 2, 3], [2, np.nan, 6], [np.nan, 4, np.nan]], [0, 0.5, 1])
    (ax,) = X.plot().axes
    lines, lone = ax.collections
    assert_allclose(lines.get_segments()[1], [[0, 2], [1, 6]])
    assert [0.5, 4] in lone.get_offsets().tolist()
    assert X[:1].plot(ax) is ax.figure
    first, second = drawn(ax, "curves")
    assert (first.get_color()[0, :3] != second.get_color()[0, :3]).any()
    assert len(X[:0].plot().axes) == 1


def test_a_gap_in_a_shared_grid_is_left_open():
    values = np.ones((3, 30))
    values[0, 10:15] = np.nan
    (lines,) = drawn(bf.Curves(values, np.arange(30)).plot().axes[0], "curves")
    assert [len(segment) for segment in lines.get_segments()] == [10, 15, 30, 30]


def test_sparse_curves_show_their_points():
    t, value = np.random.default_rng(0).uniform(size=(2, 60))
    X = bf.Curves.from_long(pd.DataFrame({"id": np.arange(60) // 3, "t": t, "value": value}))
    assert_allclose(X.plot().axes[0].collections[1].get_offsets(), X.to_long()[["t", "value"]])


def test_a_process_is_mapped_without_its_level(data):
    post = fit("r ~ gp(u, v)", data)
    mean, sd = post.plot("gp(u, v)").axes
    assert titles(sd.figure) == ["gp(u, v): mean", "gp(u, v): sd"]
    for ax in (mean, sd):
        assert (ax.get_xlabel(), ax.get_ylabel()) == ("u", "v")
        assert_allclose(drawn(ax, "data")[0].get_offsets().T, [data["u"], data["v"]])
    assert drawn(sd, "sd")[0].zmin < 0.5 * post.effect("gp(u, v)")["sd"].min()
    assert colour_at(sd, 0.95, -0.05).sum() < colour_at(sd, 0.5, 0.5).sum()
    assert "centred" in sd.figure.get_supxlabel()
    assert "bands" not in sd.figure.get_supxlabel()


def test_a_map_has_its_first_input_across(data):
    post = fit("r ~ gp(u, z)", data | {"r": data["u"] + 0.2 * data["w"]})
    ax = post.plot("gp(u, z)").axes[0]
    drawn(ax, "data")[0].remove()
    (red, _, blue), (other_red, _, other_blue) = colour_at(ax, 0.9, 0.1), colour_at(ax, 0.1, 0.9)
    assert red > blue
    assert other_red < other_blue


@pytest.mark.parametrize(("by", "is_centred"), [("", True), (", by=g", True), (", by=z", False)])
def test_a_process_of_one_input_is_a_band_of_its_draws(data, by, is_centred):
    post = fit(f"r ~ gp(w{by})", data)
    (ax,), draws = post.plot("gp(w)").axes, post.effect("gp(w)", draws=True)["draws"]
    draws = draws.sel(g="a") if "g" in draws.dims else draws
    expected = (draws - is_centred * draws.mean("w")).quantile([0.025, 0.975], ["chain", "draw"])
    x, *band = ends(drawn(ax, "band")[0])
    assert_allclose(band, expected.sel(w=x), atol=1e-5)
    assert ("centred" in ax.figure.get_supxlabel()) == is_centred
    assert not drawn(ax, "draw")
    if not is_centred:
        whole = post.effect("gp(w)", simultaneous=True)
        shown = ends(drawn(post.plot("gp(w)", simultaneous=True).axes[0], "band")[0])
        assert_allclose(shown[1:], [whole["lower"], whole["upper"]], atol=1e-5)


def test_a_prior_process_shows_single_draws(data):
    (ax,) = bf.Model("r ~ gp(w)", data).sample_prior(50, seed=1).plot().axes
    assert len({line.get_ydata()[0] for line in drawn(ax, "draw")}) == 3


@pytest.mark.parametrize(
    ("formula", "family", "count"),
    [("r ~ gp(u, v, w)", "gaussian", 3), ("r ~ gp(u, v, w, z)", "gaussian", 3),
     ("r ~ gp(u, v, by=g)", "gaussian", 2), ("c ~ gp(u, v)", "categorical", 2)],
)  # fmt: skip
def test_further_axes_give_a_pair_of_maps_each(data, formula, family, count):
    figure = fit(formula, {name: data[name][:60] for name in "rcuvwzg"}, family=family).plot()
    for gid in ("surface", "sd"):
        axes = [ax for ax in figure.axes if drawn(ax, gid)]
        assert len({ax.get_title("left") for ax in axes}) == count
        assert len({tuple(drawn(ax, gid)[0].levels) for ax in axes}) == 1


@pytest.mark.parametrize("label", ["gp(X)", "car(region, graph)"])
def test_curves_and_regions_are_ranked_about_their_mean(data, label):
    areas = {"region": (30 * data["u"]).astype(int), "graph": [(i, i + 1) for i in range(29)]}
    post = fit(f"{'y' if 'X' in label else 'r'} ~ {label}", data | areas)
    mean = post.effect(label)["mean"].values
    shown = drawn(post.plot(label).axes[0], "mean")[0].get_ydata()
    assert_allclose(shown, np.sort(mean - mean.mean()), atol=1e-5)
