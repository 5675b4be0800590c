"""Smoothing, against dense algebra, SciPy and simulated truths."""

import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from scipy.stats import halfcauchy, multivariate_normal, norm
from test_fpca import GRID, NOISE, covers, dense, gappy, rms, sparse, truth

import bayesfda as bf
from bayesfda.components.roughness import tau_unit
from bayesfda.toolbox import hierarchy


def fit(X, method="reml", **options):
    """With few draws, whose checks are noisy."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bf.ConvergenceWarning)
        return bf.smooth(X, method=method, seed=0, **{"draws": 250, "chains": 2} | options)


@pytest.mark.parametrize("design", [dense, gappy, sparse])
def test_curves_and_likelihood_match_dense_algebra(design):
    X = design(12)[0]
    result = fit(X)
    own, expected, total = result.smoother, [], 0.0
    for _, curve in X.to_long().dropna().groupby("id"):
        t = curve["t"].to_numpy()
        B, sizes = own.basis(t), own.profile(t) if own.profile else np.ones(t.size)
        covariance = B / own.precision @ B.T + np.diag(sizes)
        residuals = curve["value"].to_numpy() - own.level - B @ own.mean
        departure = B.T @ np.linalg.solve(covariance, residuals) / own.precision
        expected.append(own.level + own.basis(GRID) @ (own.mean + departure))
        total += multivariate_normal.logpdf(residuals, cov=own.variance * covariance)
        total += 0.5 * np.log(2 * np.pi * sizes).sum()
    assert_allclose(result.curves(GRID)["mean"], expected, atol=1e-6)
    spectrum = own.spectrum(own.batches(X))
    log_det, squares = spectrum.parts(np.log([own.lam]))
    found = -0.5 * (log_det + spectrum.readings * np.log(own.variance) + squares / own.variance)
    assert_allclose(found, total, atol=0.02)  # like terms are pooled in bins


@pytest.mark.parametrize("method", ["nuts", "advi", "reml"])
def test_derivatives_are_in_the_units_of_t(method):
    t = np.linspace(0, 10, 200)
    y = np.random.default_rng(0).normal(np.sin(2 * np.pi * t / 10), 0.01)
    result = fit(bf.Curves(y, t), method)
    assert_allclose(result.curves([5], 1)["mean"], -0.628, rtol=0.05)
    assert_allclose(result.curves([2.5], 2)["mean"], -0.395, rtol=0.15)


@pytest.mark.parametrize(
    ("n", "points", "replicates"),
    [(1, 6, 15), (1, 50, 15), (3, 8, 15), (50, 4, 6), (50, 5, 6), (50, 7, 6), (50, 30, 6)],
)
def test_bands_cover(n, points, replicates):
    shares = []
    for seed in range(replicates):
        X, scores = dense(n, points, seed=seed)
        shares.append(covers(fit(X, "nuts").curves(), truth(scores, X.grid)).mean())
    error = 3 * np.std(shares, ddof=1) / np.sqrt(replicates)
    assert np.mean(shares) > max(0.92 - error, 0.75)


@pytest.mark.parametrize(("n", "points"), [(60, (1, 2)), (6, 6)])
def test_bands_cover_at_the_readings_where_the_data_barely_fix_the_noise(n, points):
    shares = []
    for seed in range(8):
        X, scores = dense(n, points, seed=seed) if points == 6 else sparse(n, points, seed)
        inside = covers(fit(X, "nuts", draws=150).curves(X.grid), truth(scores, X.grid))
        shares.append(inside[X.observations()[:2]].mean())
    assert np.mean(shares) > max(0.92 - 3 * np.std(shares, ddof=1) / np.sqrt(8), 0.8)


def test_the_density_of_every_variance_matches_dense_algebra():
    X = sparse(8, (1, 5))[0]
    own, (rows, columns, values) = fit(X, order=3).smoother, X.observations()
    B, rough = own.basis(X.grid[columns]), 1 / own.basis.roughness[3:] / tau_unit(own.basis)

    def expected(theta):
        sds, triangle = np.exp(theta[:6]), np.eye(3)
        triangle[np.tril_indices(3, -1)] = np.sinh(theta[6:])
        lines, bends = B[:, :3] @ triangle * sds[3:], B[:, 3:] * rough @ B[:, 3:].T
        total = (lines @ lines.T + sds[2] ** 2 * bends) * (rows[:, None] == rows)
        total += 100 * B[:, :3] @ B[:, :3].T + sds[1] ** 2 * bends + sds[0] ** 2 * np.eye(len(B))
        prior = halfcauchy.logpdf(sds, scale=[0.3, 1, 1, 1, 1, 1]) + theta[:6]
        y = (values - own.level) / own.unit
        return multivariate_normal.logpdf(y, cov=total) + prior.sum() + norm.logpdf(theta[6:]).sum()

    points = np.random.default_rng(0).normal(-0.5, 0.5, (2, 9))
    found, slopes = hierarchy.likelihood(own, X)(points)
    assert_allclose(found[0] - found[1], expected(points[0]) - expected(points[1]), atol=1e-4)
    changes = [expected(points[0] + e) - expected(points[0] - e) for e in 1e-4 * np.eye(9)]
    assert_allclose(slopes[0], np.divide(changes, 2e-4), atol=1e-3)


LONG = np.linspace(0, 1, 200)


@pytest.mark.parametrize("gaps", [0, 0.1])
def test_noise_that_lasts_and_is_shared_is_smoothed_away(gaps):
    rng, shares = np.random.default_rng(0), []
    for _ in range(3):
        clean = truth(rng.normal(size=(12, 2)), LONG)
        shocks = rng.normal(0, 0.2, clean.shape) + rng.normal(0, 0.1, LONG.size)
        values = clean + lfilter([1], [1, -0.6], shocks)
        result = fit(bf.Curves(np.where(rng.random(clean.shape) < gaps, np.nan, values), LONG))
        assert abs(np.exp(-LONG[1] / result.smoother.memory) - 0.6) < 0.1
        shares.append(covers(result.curves(), clean).mean())
    assert np.mean(shares) > 0.95 - 3 * np.sqrt(0.95 * 0.05 / 150)


@pytest.mark.parametrize(
    "detail", [np.exp(-(((LONG - 0.4) / 0.012) ** 2)), 1.0 * (LONG > 0.5), 0.2 * np.sin(140 * LONG)]
)
def test_fine_detail_is_not_taken_for_lasting_noise(detail):
    rng = np.random.default_rng(0)
    clean = truth(rng.normal(size=(12, 2)), LONG) + detail
    result = fit(bf.Curves(rng.normal(clean, 0.1), LONG))
    assert "correlated" not in str(result)
    assert rms(result.curves()["mean"] - clean) < 0.05


@pytest.mark.parametrize("design", ["short", "serial"])
def test_other_noise_models_keep_to_units_and_are_saved(design, tmp_path):
    X = dense(6, 6 if design == "short" else 200, 0.3 * (design == "short"))[0]
    shocks = np.random.default_rng(0).normal(0, 0.2, X.values.shape)
    X = bf.Curves(X.values + lfilter([1], [1, -0.6], shocks), X.grid)
    result = fit(X, "nuts")
    result.save(tmp_path / "fit.nc")
    band = bf.load(tmp_path / "fit.nc").curves()
    assert band.equals(result.curves())
    moved = fit(bf.Curves(1e3 * X.values + 1e6, 1e3 * X.grid + 1.7e9), "nuts").curves()
    assert rms(((moved["mean"].values - 1e6) / 1e3 - band["mean"]) / band["sd"]) < 0.3


def test_one_short_curve_on_a_large_basis_has_wide_bands():
    band = fit(bf.Curves([1, 3, 2, 4, 5, 4], np.arange(6)), "nuts", k=20).curves()
    assert ((band["sd"] > 0.3) & (band["sd"] < 3)).all()


@pytest.mark.parametrize("points", [(1, 2), (2, 2), (3, 8)])
def test_sparse_curves_are_shrunk_to_the_mean(points):
    X, scores = sparse(60, points)
    band = fit(X).curves(GRID)
    assert rms(band["mean"] - truth(scores, GRID)) < rms(truth(scores, GRID) - 2 * GRID)


@pytest.mark.parametrize("n", [1, 10])
@pytest.mark.parametrize("curve", [0 * GRID, 3 + 0 * GRID, 2 * GRID, np.sin(5 * GRID)])
def test_curves_without_noise_are_reproduced(n, curve):
    band = fit(bf.Curves(np.tile(curve, (n, 1)), GRID), "nuts").curves()
    assert np.abs(band["mean"] - curve).max() < 0.01
    assert band["sd"].max() < 0.01


def test_repeated_times_and_row_order():
    extra = pd.DataFrame({"id": 20, "t": [0, 0.5, 0.5, 1], "value": [0, 1, 3, 4]})
    table = pd.concat([dense(20)[0].to_long(), extra])
    bands = [
        fit(bf.Curves.from_long(rows)).curves([0.5])["mean"].sortby("curve")
        for rows in (table, table.sample(frac=1, random_state=0))
    ]
    assert_allclose(*bands, atol=1e-3)
    assert abs(bands[0].sel(curve=20).item() - 2) < NOISE


def test_bands_widen_where_there_are_no_data():
    X = dense(30, np.r_[np.linspace(0, 0.3, 15), np.linspace(0.7, 1, 15)])[0]
    sd = fit(X).curves([0.15, 0.5])["sd"]
    assert (sd[:, 1] > 2 * sd[:, 0]).all()


@pytest.mark.parametrize("n", [1, 30])
@pytest.mark.parametrize(("a", "b", "c", "d"), [(1e3, 1.7e9, 1e3, 1e6), (1e-9, 0, 1e-12, 0)])
def test_units(n, a, b, c, d):
    X = dense(n)[0]
    band, moved = fit(X).curves(deriv=1), fit(bf.Curves(c * X.values + d, a * X.grid + b))
    for part in ("mean", "sd"):
        assert_allclose(moved.curves(deriv=1)[part] * a / c, band[part], atol=1e-3)


@pytest.mark.parametrize("basis", ["cyclic", "fourier"])
def test_periodic_bases(basis):
    X, scores = dense(30, np.arange(40) / 40)
    result = fit(bf.Curves(X.values - 2 * X.grid, X.grid), basis=basis, period=1)
    assert rms(result.curves(GRID + 1)["mean"] - truth(scores, GRID) + 2 * GRID) < NOISE / 2


def test_noise_that_changes_along_t():
    X = dense(40, 60, 0)[0]
    values = np.random.default_rng(1).normal(X.values, 0.1 * 10**X.grid)
    result = fit(bf.Curves(values, X.grid))
    assert "changes along t" in str(result)
    share = covers(result.curves(), X.values)
    assert min(share[:, :20].mean(), share[:, -20:].mean()) > 0.95 - 3 * np.sqrt(0.95 * 0.05 / 80)


@pytest.mark.parametrize("design", [dense, gappy, sparse])
@pytest.mark.parametrize("deriv", [0, 1])
def test_moments_agree_with_draws(design, deriv):
    result = fit(design(30)[0], "advi", draws=500)
    band = result.curves(GRID, deriv, simultaneous=True, draws=True)
    draws, sample, error = band["draws"], ("chain", "draw"), 2 / np.sqrt(1000)
    assert rms((draws.mean(sample) - band["mean"]) / band["sd"]) < error
    assert rms(draws.std(sample) / band["sd"] - 1) < error
    inside = (band["lower"] <= draws) & (draws <= band["upper"])
    assert inside.all(["curve", "t"]).mean() >= 0.95


@pytest.mark.filterwarnings("ignore::bayesfda.ConvergenceWarning")
def test_population_save_load_and_plots(tmp_path):
    X, scores = dense(40)
    result = fit(X)
    result.save(tmp_path / "fit.nc")
    loaded = bf.load(tmp_path / "fit.nc")
    assert loaded.curves(GRID, draws=True).equals(result.curves(GRID, draws=True))
    clean = truth(scores, GRID)
    assert covers(loaded.mean(GRID), clean.mean(axis=0)).all()
    assert covers(loaded.cov(GRID), np.cov(clean.T)).all()
    assert len(loaded.plot().axes) == 3
    assert loaded.plot("mean").axes
    plt.close("all")


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (sparse(20, (1, 1))[0], {}, "one reading"),
        (dense(1, 2)[0], {}, "2 readings"),
        (dense(1, 4)[0], {"order": 4}, "4 readings"),
        (dense(1)[0], {"order": 0}, "order is 0"),
        (dense(1)[0], {"basis": "wavelet"}, "bspline"),
        (dense(1)[0], {"method": "pace"}, "reml"),
        (dense(1)[0], {"penalty": "harmonic"}, "fourier"),
    ],
)
def test_bad_input(X, options, message):
    with pytest.raises(ValueError, match=message):
        bf.smooth(X, **options)
