"""Registration, against simulated warps and closed forms."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import BSpline
from scipy.stats import multivariate_normal, norm

import bayesfda as bf
from bayesfda.toolbox.registration import kernels
from bayesfda.toolbox.registration.draws import NormalEffects, anchor
from bayesfda.toolbox.registration.mode import fit_curves
from bayesfda.toolbox.registration.model import WarpModel
from bayesfda.toolbox.registration.sampling import Density

METHODS = ("nuts", "map", "shift", "landmarks")
S = np.linspace(0, 1, 401)
AT = S[40:-1:40]
NOISE = 0.05
# Short chains pass 1.01 by chance alone. The tests below bound R-hat themselves.
pytestmark = pytest.mark.filterwarnings("ignore:The chains disagree")


def bump(t, centre, width):
    return np.exp(-0.5 * ((t - centre) / width) ** 2)


def template(t):
    return bump(t, 0.3, 0.08) + 0.8 * bump(t, 0.7, 0.08)


def simulate(seed, n=30, points=50, phase=1.0, ragged=False):
    """Curves whose peaks, level and trend vary, and their warps at AT."""
    rng = np.random.default_rng(seed)
    waves = np.sin(np.pi * np.outer([1, 2], S))
    h = S + phase * (rng.uniform(-1, 1, (n, 2)) * [0.1, 0.04]) @ waves
    shapes = [0.2 * bump(S, 0.3, 0.08), 0.15 * bump(S, 0.7, 0.08), 0.1 + 0 * S, 0.05 * waves[1]]
    aligned = template(S) + rng.normal(size=(n, 4)) @ shapes
    t = np.tile(np.linspace(0, 1, points), (n, 1))
    if ragged:
        t = np.sort(rng.uniform(size=t.shape))
        t[0, 0], t[1, -1] = 0, 1
    y = rng.normal([np.interp(*curve) for curve in zip(t, h, aligned, strict=True)], NOISE)
    if not ragged:
        return bf.Curves(y, t[0]), h[:, 40:-1:40]
    table = pd.DataFrame({"id": np.arange(n).repeat(points), "t": t.ravel(), "value": y.ravel()})
    return bf.Curves.from_long(table), h[:, 40:-1:40]


def rms(values):
    return np.sqrt(np.mean(np.square(np.asarray(values))))


@pytest.fixture(scope="module")
def bumps():
    rng, t = np.random.default_rng(0), np.linspace(2, 7, 51)
    peaks = rng.permutation(np.linspace(3.7, 5.3, 10))
    values = rng.normal(bump(t, peaks[:, None], 0.4), 0.02)
    return bf.Curves(values, t, ids=list("abcdefghij")), peaks


@pytest.fixture(scope="module", params=METHODS)
def fit(request, bumps):
    return bf.register(bumps[0], request.param, seed=1, draws=300)


def test_every_draw_is_a_warp(fit):
    draws = fit.warps(at=np.linspace(2, 7, 1001), draws=True)["draws"]
    assert draws.dims == ("chain", "draw", "curve", "t")
    assert (np.diff(draws) > 0).all()
    if fit.method != "shift":
        assert (draws[..., 0] == 2).all() and (draws[..., -1] == 7).all()


def test_peaks_line_up(fit, bumps):
    X, peaks = bumps
    assert fit.aligned.ids.equals(X.ids) and fit.aligned.matching == X.matching
    assert np.ptp(X.grid[fit.aligned.values.argmax(axis=1)]) < 0.21  # two grid steps, from 1.6
    assert_allclose(fit.warps(at=4.5)["mean"][:, 0], peaks, atol=0.05)
    assert fit.template(at=4.5)["mean"].item() == pytest.approx(1, abs=0.12)
    assert fit.variation().loc["phase", "share"] > 0.9


def test_aligned_is_the_curve_at_the_warp(fit, bumps):
    X, h = bumps[0], fit.warps()["mean"].values
    expected = [np.interp(times, X.grid, x) for times, x in zip(h, X.values, strict=True)]
    assert_allclose(fit.aligned.values, expected, atol=0.03)


def test_save_summary_and_plot(fit, tmp_path):
    import matplotlib.pyplot as plt

    fit.save(tmp_path / "fit.nc")
    loaded = bf.load(tmp_path / "fit.nc")
    xr.testing.assert_allclose(loaded.warps(), fit.warps(), rtol=1e-10)
    xr.testing.assert_allclose(loaded.template(), fit.template(), rtol=1e-10)
    assert_allclose(loaded.aligned.values, fit.aligned.values)
    assert loaded.aligned.matching == "label"
    assert "10 curves registered" in str(loaded)
    assert ("diverging" in loaded.idata["sample_stats"]) == (fit.method == "nuts")
    assert len(fit.plot().axes) == 4
    plt.close("all")


@pytest.mark.parametrize(("method", "replicates"), [("map", 30), ("nuts", 3)])
def test_bands_cover_when_shapes_differ(method, replicates):
    covered, errors = [], []
    for seed in range(replicates):
        X, h = simulate(seed)
        result = bf.register(X, method, seed, draws=500 if method == "nuts" else 100)
        assert result.diagnostics.get("r_hat", 1) < 1.03
        warps, mean = result.warps(at=AT), result.template(at=AT)
        pairs = ((warps, h), (mean, template(AT)))
        covered.append([((b["lower"] < x) & (x < b["upper"])).mean() for b, x in pairs])
        errors.append(rms(warps["mean"] - h) / rms(h - AT))
    # A data set's coverage has an sd of about 0.05 for the warps, and 0.12 for the template.
    assert (
        np.abs(np.mean(covered, axis=0) - 0.95) < np.array([0.15, 0.36]) / replicates**0.5
    ).all()
    assert np.mean(errors) < 0.3


@pytest.mark.parametrize("method", ["nuts", "map", "shift"])
def test_amplitude_alone_gives_no_warping(method):
    result = bf.register(simulate(0, phase=0)[0], method, seed=1, draws=300)
    assert np.abs(result.warps(at=AT)["mean"] - AT).max() < 0.01  # half a grid step
    assert result.variation().loc["phase", "share"] < 0.02


def test_variation_matches_the_simulation():
    X, h = simulate(0, n=200)
    variance = bf.register(X, "map", seed=1, draws=20).variation()["variance"]
    s = np.array([0, *AT, 1])
    warped = [template(np.interp(S, [0, *row, 1], s)) for row in h]
    amplitude = (0.2**2 + 0.15**2) * 0.08 * np.sqrt(np.pi) + 0.1**2 + 0.05**2 / 2
    # A variance from 200 curves has a relative sd of 0.1.
    assert_allclose(variance, [np.var(warped, axis=0).mean(), amplitude, NOISE**2], rtol=0.3)


@pytest.mark.filterwarnings("ignore::bayesfda.messages.ConvergenceWarning")
def test_sparse_curves_are_sampled():
    X, h = simulate(0, n=50, points=8, ragged=True)
    result = bf.register(X, seed=1, draws=300, target_accept=0.8)
    band = result.warps(at=AT)
    assert rms(band["mean"] - h) < 0.7 * rms(h - AT)
    assert ((band["lower"] < h) & (h < band["upper"])).mean() > 0.95 - 3 * np.sqrt(0.05 / 50)
    assert result.aligned.matching == "id" and result.aligned.domain == X.domain
    assert_array_equal(result.aligned.to_long()["value"], X.to_long()["value"])


@pytest.mark.parametrize("method", METHODS[1:])
def test_gaps_repeats_and_lone_readings(method):
    X, h = simulate(1)
    values = X.values.copy()
    values[::2, 20:25], values[3, np.arange(50) != 15] = np.nan, np.nan
    gappy = bf.Curves(values, X.grid)
    table = gappy.to_long()
    for curves in (gappy, bf.Curves.from_long(pd.concat([table, table.iloc[[7]]]))):
        result = bf.register(curves, method, seed=1, draws=50)
        band = result.warps(at=AT)
        assert rms((band["mean"] - h)[:, 2:-2]) < 0.7 * rms((h - AT)[:, 2:-2])
        assert result.aligned.counts.all() and np.isfinite(result.template()["mean"]).all()
        if method != "landmarks":
            assert band["sd"].mean("t").argmax("curve") == 3


def test_long_curves_are_averaged_without_loss():
    X, h = simulate(0, n=10, points=3000)
    result = bf.register(X, "map", seed=1, centre="sample", draws=50)
    assert rms(result.warps(at=AT)["mean"] - (h - h.mean(axis=0) + AT)) < 0.2 * rms(h - AT)
    assert result.summary().loc["sigma", "mean"] == pytest.approx(NOISE, rel=0.15)


@pytest.mark.parametrize("method", METHODS[1:])
def test_units_do_not_matter(method):
    X = simulate(0)[0]
    plain = bf.register(X, method, seed=1, draws=20)
    scaled = bf.register(bf.Curves(1e3 * X.values + 1e6, 1e3 * X.grid + 1.7e9), method, 1, draws=20)
    assert_allclose((scaled.warps()["upper"] - 1.7e9) / 1e3, plain.warps()["upper"], atol=1e-5)
    assert_allclose((scaled.template()["mean"] - 1e6) / 1e3, plain.template()["mean"], atol=1e-4)


def test_sample_centring_is_exact_and_narrower(bumps):
    sample = bf.register(bumps[0], "shift", seed=1, centre="sample").warps(at=4.0, draws=True)
    assert_allclose(sample["draws"].mean("curve"), 4.0)
    population = bf.register(bumps[0], "shift", seed=1).warps(at=4.0)
    assert sample["sd"].max() < 0.03
    # The standard error of the mean shift, from 2,000 draws.
    assert_allclose(population["sd"], bumps[1].std() / np.sqrt(9), rtol=0.07)


def test_landmarks_are_hit_and_matched_by_id(bumps):
    X, peaks = bumps
    marks = pd.DataFrame({"rise": peaks - 0.4, "peak": peaks}, X.ids)
    result = bf.register(X, landmarks=marks[::-1])
    band = result.warps(at=marks.mean())
    assert_allclose(band["mean"], marks)
    assert_allclose(result.landmarks, marks)
    assert not band["sd"].any()


def test_the_sampled_density_is_the_model():
    """Its differences against dense algebra and SciPy's splines, and its gradient against them."""
    X, rng = simulate(0, n=4, points=12, ragged=True)[0], np.random.default_rng(0)
    mode = fit_curves(model := WarpModel.smooth(8, 3), X)
    density, readings = Density(mode, NormalEffects.at(mode, 4, 0)), mode.readings
    table = density.packet._alive

    def splines(u, size):
        return BSpline(np.arange(-3, size + 1) / (size - 3), np.eye(size), 3)(u)

    def expected(z):
        draws, ((sigma, offset_scale, warp_scale),) = density.unpack(z[None])
        theta, sds = draws.templates[0], np.exp(mode.log_variances / 2)
        sds = sds * np.repeat([warp_scale, 1, offset_scale], [3, model.gains, model.offsets])
        drift = theta - mode.theta
        total = -0.5 * (theta @ mode.theta_prior @ theta + drift @ anchor(mode) @ drift)
        total += norm.logpdf(
            np.log([sigma, offset_scale, warp_scale]), *table[kernels.HYPER_PRIOR]
        ).sum()
        total -= 0.5 * table[kernels.EXTRA][0] / sigma**2
        total -= 0.5 * np.log1p((warp_scale**-2 - 1) * density.shares).sum()  # the Jacobian
        for x, u, y in zip(
            draws.values[:, 0], *np.reshape([readings.u, readings.y], (2, 4, 12)), strict=True
        ):
            clock, rising = (
                splines([0, 1, *u], 16),
                np.append(0, np.exp(model.bends @ x[:3]).cumsum()),
            )
            g, clock = clock @ rising, clock[2:]
            mean = (1 + clock @ model.gain_map @ x[3:]) * (
                splines((g[2:] - g[0]) / (g[1] - g[0]), 8) @ theta
            )
            root = clock @ model.offset_map * sds[model.curved :]
            total += multivariate_normal.logpdf(y, mean, root @ root.T + sigma**2 * np.eye(12))
            total += norm.logpdf(x, 0, sds[: model.curved]).sum()
        return total

    def ours(z):
        return kernels.log_density(density.table, z, gradient := np.empty(z.size)), gradient

    a, b = rng.normal(size=(2, density.size))
    assert ours(a)[0] - ours(b)[0] == pytest.approx(expected(a) - expected(b), abs=1e-3)
    slopes = [(ours(a + e)[0] - ours(a - e)[0]) / 2e-6 for e in 1e-6 * np.eye(a.size)]
    assert_allclose(ours(a)[1], slopes, atol=1e-5)


def test_growth_spurts_line_up(dataset):
    children = dataset("growth")
    heights = bf.Curves.from_wide(children, "height")
    ages = (heights.grid[1:] + heights.grid[:-1]) / 2
    result = bf.register(bf.Curves(np.diff(heights.values) / np.diff(heights.grid), ages), "map", 1)
    spurts, later = result.warps(at=12.5)["mean"][:, 0].to_pandas(), ages > 9
    by_sex = spurts.groupby(children["sex"]).mean()
    assert 1.5 < by_sex["male"] - by_sex["female"] < 2.7  # about two years
    assert ages[later][result.aligned.values[:, later].argmax(axis=1)].std() < 0.8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "dtw"}, "must be one of"),
        ({"method": "shift", "landmarks": np.full(10, 4.0)}, "belongs to"),
        ({"method": "shift", "k_warp": 3}, "belongs to"),
        ({"k_warp": 40}, "from 1 to 12"),
        ({"centre": "median"}, "must be one of"),
        ({"landmarks": [4.0, 5.0]}, "there are 10 curves"),
        ({"landmarks": [*[4.0] * 9, 7.0]}, "curve j .* strictly between 2 and 7"),
        ({"landmarks": [np.nan, *[4.0] * 9]}, "curve a are missing"),
        ({"landmarks": np.tile([5.0, 4.0], (10, 1))}, "out of order"),
        ({"landmarks": pd.Series(4.0, list("abcdefghi"))}, "lacks the id j"),
    ],
)
def test_bad_options(bumps, options, message):
    with pytest.raises(ValueError, match=message):
        bf.register(bumps[0], **options)


def test_bad_curves(bumps):
    X = bumps[0]
    for curves, options, message in [
        (X[:1], {}, "at least 2"),
        (bf.Curves(np.ones((3, 51)), X.grid), {}, "is the same"),
        (bf.Curves(np.eye(3), [0, 1, 2]), {}, "at least 4 times"),
        (bf.Curves(np.outer([1, 2, 3], X.grid), X.grid), {"method": "landmarks"}, "no peak"),
        (bf.Curves.from_long(X.to_long()), {"landmarks": bumps[1]}, "matched by id"),
    ]:
        with pytest.raises(ValueError, match=message):
            bf.register(curves, **options)
