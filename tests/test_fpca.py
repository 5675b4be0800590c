"""Principal components, against closed forms, SciPy, simulated truths and R."""

import warnings
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal, norm

import bayesfda as bf
from bayesfda.components import kernels
from bayesfda.components.pilot import LEARNT_SIZE, find_pilot, learn_expansion
from bayesfda.toolbox.evidence import Reduction

METHODS = ["pace", "advi", "nuts"]
QUICK = METHODS[:2]
GRID = np.linspace(0, 1, 21)
NOISE = 0.3


def waves(t):
    return np.sqrt(2) * np.array([np.sin(2 * np.pi * t), np.cos(2 * np.pi * t)])


def truth(scores, t):
    return 2 * t + scores @ waves(t)


def dense(n=100, t=30, noise=NOISE, sds=(2, 1), seed=0):
    rng, t = np.random.default_rng(seed), np.linspace(0, 1, t) if np.isscalar(t) else t
    scores = rng.normal(size=(n, 2)) * sds
    return bf.Curves(rng.normal(truth(scores, t), noise), t), scores


def sparse(n=100, points=(3, 8), seed=0):
    rng = np.random.default_rng(seed)
    scores = rng.normal(size=(n, 2)) * [2, 1]
    rows = np.repeat(np.arange(n), rng.integers(points[0], points[1] + 1, n))
    t = np.append([0, 1], rng.uniform(size=rows.size - 2))
    values = rng.normal(2 * t + (scores[rows].T * waves(t)).sum(axis=0), NOISE)
    return bf.Curves.from_long(pd.DataFrame({"id": rows, "t": t, "value": values})), scores


def gappy(n=30):
    X, scores = dense(n, 15)
    values = X.values.copy()
    values[::3, 4:9] = np.nan
    return bf.Curves(values, X.grid), scores


def fit(X, method="advi", n_components=None, **options):
    """With few draws, whose checks are noisy."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bf.ConvergenceWarning)
        warnings.simplefilter("ignore", bf.AmbiguityWarning)
        return bf.fpca(X, n_components, method, 0, **{"draws": 250, "chains": 2} | options)


@cache
def example(design, method):
    X, scores = design()
    return X, scores, fit(X, method)


def covers(band, values):
    return ((band["lower"] <= values) & (values <= band["upper"])).values


def rms(values):
    return float(np.sqrt(np.mean(np.square(np.asarray(values)))))


@pytest.mark.parametrize("design", [lambda: dense(20, 15), gappy, lambda: sparse(30)])
def test_compiled_likelihood_is_the_multivariate_normal(design):
    X = design()[0]
    pilot = find_pilot(X, least=2)
    density, rank, size = pilot.density(), pilot.rank, pilot.data.basis.size
    thetas = density.parameters(np.random.default_rng(0).normal(size=(3, density.size)))[1]
    drawn, expected = pilot.expansion(thetas), []
    for s, theta in enumerate(thetas):
        total = 0.0
        for _, curve in X.to_long().dropna().groupby("id"):
            t = curve["t"].to_numpy()
            B, sizes = drawn.basis(t), drawn.profile(t) if drawn.profile else np.ones(t.size)
            F = B @ drawn.functions[s].T
            covariance = F * drawn.variances[s] @ F.T + np.diag(drawn.noise[s] ** 2 * sizes)
            mean = B @ drawn.mean[s] + drawn.level
            total += multivariate_normal.logpdf(curve["value"], mean, covariance)
        counts = [rank * (size - rank), size - rank, rank * (rank - 1) // 2, rank, rank + 1]
        sds = np.repeat([*[kernels.RIDGE**-0.5, kernels.MEAN_RIDGE**-0.5] * 2, 2], counts)
        expected.append(
            total + norm.logpdf(theta, np.repeat([0] * 4 + [np.log(0.3)], counts), sds).sum()
        )
    assert_allclose(np.diff(density.likelihood(thetas)[0]), np.diff(expected), atol=1e-3)


@pytest.mark.parametrize("design", [gappy, sparse])
def test_gradient_matches_differences(design):
    density = find_pilot(design(30)[0]).whitened()
    x = 0.5 * np.random.default_rng(0).normal(size=(1, density.size))
    steps = 1e-4 * np.eye(density.size)
    slopes = (density(x + steps)[0] - density(x - steps)[0]) / 2e-4
    assert_allclose(density(x)[1][0], slopes, atol=1e-4)


@pytest.mark.parametrize("design", [dense, sparse])
def test_scores_are_conditional_expectations(design):
    X, _, result = example(design, "pace")
    curve, full = X[:1].to_long(), fit(X, "pace", result.expansion.rank)
    t = curve["t"].to_numpy()
    F, variances = full.eigenfunctions(t)["mean"].values, full.eigenvalues()["mean"].values
    covariance = F.T * variances @ F + full.noise()["mean"].item() ** 2 * np.eye(t.size)
    expected = variances * (F @ np.linalg.solve(covariance, curve["value"] - full.mean(t)["mean"]))
    assert_allclose(full.scores()["mean"][0], expected, atol=1e-8)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("points", [25, 101])
def test_draws_are_orthonormal_ordered_and_aligned(method, points):
    X, scores = dense(200, points)
    result, t = fit(bf.Curves(X.values - 2 * X.grid, X.grid), method), np.linspace(0, 1, 401)
    assert result.n_components == 2
    band = result.eigenfunctions(t, draws=True)
    functions = band["draws"].values.reshape(-1, 2, t.size)
    inner = np.trapezoid(functions[:, :, None] * functions[:, None], t)
    assert np.abs(inner - np.eye(2)).max() < 1e-3
    assert_allclose(np.trapezoid(band["mean"] ** 2, t), 1, atol=0.02)
    variances = result.eigenvalues(draws=True)
    assert (variances["draws"].diff("component") < 0).all()
    assert covers(variances, np.linalg.eigvalsh(np.cov(scores.T))[::-1]).all()


@pytest.mark.parametrize("method", QUICK)
def test_a_near_tie_is_flagged(method):
    with pytest.warns(bf.AmbiguityWarning, match="1 and 2"):
        bf.fpca(dense(200, sds=(1.05, 1))[0], 2, method, seed=0)


@pytest.mark.parametrize("method", QUICK)
@pytest.mark.parametrize("design", [dense, sparse])
def test_reconstructions_cover(design, method):
    shares, errors = [], []
    for seed in range(8):
        X, scores = design(seed=seed)
        band = fit(X, method).reconstruct(at=GRID)
        shares.append(covers(band, truth(scores, GRID)).mean())
        errors.append(rms(band["mean"] - truth(scores, GRID)))
    error = 3 * np.std(shares, ddof=1) / np.sqrt(len(shares))
    assert 0.92 - error < np.mean(shares) < 0.98 + error
    assert max(errors) < 1  # the curves' own sd is 2.2: scores that interpolate noise do far worse


@pytest.mark.parametrize("method", QUICK)
@pytest.mark.parametrize("points", [2, 3, 4, 5, 7])
def test_a_few_common_points(method, points):
    X, scores = dense(t=points)
    band = fit(X, method).reconstruct()
    assert rms(band["mean"] - truth(scores, X.grid)) < 1.2 * NOISE


@pytest.mark.parametrize("method", QUICK)
@pytest.mark.parametrize(
    "values",
    [
        np.full((20, 21), 3.0),
        np.tile(np.sin(5 * GRID), (20, 1)),
        np.arange(20.0)[:, None] + 0 * GRID,
        dense(20, 21, 0)[0].values,
        dense(3, 21, 0)[0].values,
    ],
    ids=["constant", "identical", "levels", "no noise", "three"],
)
def test_curves_without_noise_are_reproduced(method, values):
    band = fit(bf.Curves(values, GRID), method).reconstruct()
    assert_allclose(band["mean"], values, atol=0.01)
    assert np.isfinite(band["sd"]).all()


@pytest.mark.parametrize("method", QUICK)
def test_new_curves(method):
    X, _, result = example(dense, method)
    scores = result.scores()["mean"].values
    assert_allclose(result.scores(X[3:4])["mean"], scores[3:4], atol=1e-8)
    grids = X.grid, np.linspace(0, 1, 37), np.linspace(0, 1, 50) ** 1.5
    found = [result.scores(dense(10, t, 0, seed=1)[0])["mean"].values for t in grids]
    assert np.ptp(found, axis=0).max() < 0.02 * scores.std()
    with pytest.raises(ValueError, match="units"):
        result.scores(bf.Curves(X.values, 100 * X.grid))
    with pytest.warns(bf.ExtrapolationWarning):
        result.mean([1.5])


@pytest.mark.parametrize("method", QUICK)
def test_single_and_repeated_readings_are_kept(method):
    extra = pd.DataFrame({"id": [100, 101, 101], "t": 0.5, "value": [-1, -2, 0]})
    table = pd.concat([sparse()[0].to_long(), extra]).sample(frac=1, random_state=0)
    band = fit(bf.Curves.from_long(table), method).reconstruct(at=GRID)
    assert band["sd"].sel(curve=100).mean() > band["sd"].mean()
    assert abs(band["mean"].sel(curve=101)[10] + 1) < NOISE


@pytest.mark.parametrize("method", QUICK)
def test_bands_widen_where_there_are_no_data(method):
    X = dense(t=np.r_[np.linspace(0, 0.3, 15), np.linspace(0.7, 1, 15)])[0]
    sd = fit(X, method).reconstruct(at=[0.15, 0.5])["sd"].mean("curve")
    assert sd[1] > sd[0]


@pytest.mark.parametrize("method", QUICK)
@pytest.mark.parametrize("design", [dense, sparse])
@pytest.mark.parametrize(("a", "b", "c", "d"), [(1e3, 1.7e9, 1e3, 1e6), (1e-9, 0, 1e-12, 0)])
def test_units(design, method, a, b, c, d):
    X, _, result = example(design, method)
    table = X.to_long()
    table = table.assign(t=a * table["t"] + b, value=c * table["value"] + d)
    moved, band = fit(bf.Curves.from_long(table), method), result.reconstruct(at=GRID)
    found = (moved.reconstruct(at=a * GRID + b)["mean"].values - d) / c
    assert rms((found - band["mean"]) / band["sd"]) < 3 * np.sqrt(2 / 500)
    assert covers(result.eigenvalues(), moved.eigenvalues()["mean"].values / (a * c**2)).all()


@pytest.mark.parametrize("method", QUICK)
def test_more_components_than_there_are(method):
    X, scores = dense()
    result = fit(X, method, 6)
    assert result.explained()["mean"][2:].sum() < 0.01
    assert rms(result.reconstruct()["mean"] - truth(scores, X.grid)) < NOISE / 2


@pytest.mark.parametrize("method", QUICK)
@pytest.mark.parametrize("basis", ["cyclic", "fourier"])
def test_periodic_bases(method, basis):
    X = dense(t=np.arange(30) / 30)[0]
    result = fit(bf.Curves(X.values - 2 * X.grid, X.grid), method, basis=basis, period=1)
    values = result.eigenfunctions([0.2, 1.2])["mean"]
    assert_allclose(values[:, 0], values[:, 1])
    assert abs(result.noise()["mean"] - NOISE) < 4 * NOISE / np.sqrt(2 * X.values.size)


@pytest.mark.parametrize("method", QUICK)
@pytest.mark.parametrize("design", [dense, sparse])
def test_every_band_agrees_with_its_draws(design, method):
    X, _, result = example(design, method)
    calls = dict.fromkeys(["eigenvalues", "explained", "noise"], ())
    calls |= dict.fromkeys(["mean", "eigenfunctions", "cov"], (GRID,))
    for name, arguments in (calls | {"scores": (X[:20],), "reconstruct": (X[:20], GRID)}).items():
        band = getattr(result, name)(*arguments, simultaneous=True, draws=True)
        draws, sample = band["draws"], ("chain", "draw")
        inside = (band["lower"] <= draws) & (draws <= band["upper"])
        assert inside.all(band["mean"].dims).mean() >= 0.95, name
        error = 4 / np.sqrt(result.run.count)
        assert rms(draws.std(sample) / band["sd"] - 1) < error, name
        if method != "pace":  # whose centre is the point estimate
            assert rms((draws.mean(sample) - band["mean"]) / band["sd"]) < error, name


@pytest.mark.parametrize("method", METHODS)
def test_save_load_and_plot(method, tmp_path):
    X, _, result = example(sparse, method)
    result.save(tmp_path / "fit.nc")
    loaded = bf.load(tmp_path / "fit.nc")
    assert loaded.method == method
    assert str(loaded) == str(result)
    assert loaded.reconstruct(X[:2], GRID, draws=True).equals(
        result.reconstruct(X[:2], GRID, draws=True)
    )
    assert "Scree" in [ax.get_title("left") for ax in loaded.plot().axes]
    plt.close("all")


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (dense(2)[0], {}, "at least 3"),
        (sparse(20, (1, 1))[0], {}, "more than one reading"),
        (dense(5)[0], {"n_components": 5}, "n_components is 5"),
        (dense(5)[0], {"method": "reml"}, "pace"),
        (dense(5)[0], {"method": "pace", "tune": 50}, "tune="),
        (dense(5)[0], {"period": 1}, "fourier"),
    ],
)
def test_bad_input(X, options, message):
    with pytest.raises(ValueError, match=message):
        bf.fpca(X, **options)


def test_advice_names_only_what_the_call_has():
    with pytest.warns(bf.ConvergenceWarning) as caught:
        bf.fpca(dense(20)[0], 1, seed=0, draws=20, tune=10, target_accept=1e-9)
    text = " ".join(str(warning.message) for warning in caught)
    assert "target_accept" in text
    assert not any(word in text for word in ("df=", "term", "post."))


def test_gibbs_chains_are_checked_without_divergences():
    pairs = bf.cca(dense(40)[0], dense(40, seed=1)[0], seed=0)
    assert "R-hat" in str(pairs)
    assert "diverg" not in str(pairs)


def test_evidence_weighs_readings_by_their_noise():
    rng, (X, _) = np.random.default_rng(0), dense(noise=0)
    X = bf.Curves(rng.normal(X.values, 0.1 * 10**X.grid), X.grid)
    reduction = Reduction.learn(X, "X", 2, 2, 0)
    early, late = (reduction.evidence(bf.Curves([[0.0]], [t])) for t in (0.0, 1.0))
    assert early.covariances[0, 1, 1] < late.covariances[0, 1, 1] / 4


@pytest.fixture(scope="module")
def temperature(dataset):
    return bf.Curves.from_wide(dataset("canadian_temperature"), "temp")


def test_learnt_expansions_have_a_small_basis(temperature):
    assert learn_expansion(temperature).basis.size <= LEARNT_SIZE


@pytest.mark.parametrize("method", METHODS)
def test_canadian_shares_agree_with_r(temperature, reference, method):
    result = fit(temperature, method, 4)
    band = result.explained()
    error = 3 * band["sd"] / np.sqrt(result.diagnostics.get("ess", result.run.count))
    expected = reference["canadian_temperature_fpca"]["unsmoothed"]["shares"]
    assert (abs(band["mean"] - expected) < 0.01 + (0 if method == "pace" else error)).all()


@pytest.mark.parametrize("method", QUICK)
def test_cd4_agrees_with_refund(dataset, reference, method):
    result = fit(bf.Curves.from_long(dataset("cd4"), t="month", value="count"), method, draws=1000)
    months, theirs = np.array(reference["cd4_fpca"]["at_month"]), reference["cd4_fpca"]["count"]
    # refund's mean treats readings as independent. It parts from the likelihood's in the last year.
    compared = months <= (42 if method == "pace" else 30)
    first = result.eigenfunctions(months, simultaneous=True).isel(component=0)
    assert covers(result.mean(months, simultaneous=True), theirs["mean"])[compared].all()
    assert covers(first, theirs["eigenfunctions"][0]).all()
