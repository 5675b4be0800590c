"""Bands, LOO, diagnostics, progress and files."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import arviz as az
import examples
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import bayesfda as bf

FORMULA = "y ~ g + s(w) + af(X)"


@pytest.fixture(scope="module")
def post():
    return examples.model(FORMULA).fit(seed=0)


def test_pointwise_bands_are_quantiles_of_their_draws(post):
    band = post.effect("s(w)", prob=0.8, draws=True)
    values = band["draws"]
    assert values.dims == ("chain", "draw", "w")
    assert_allclose(band["mean"], values.mean(("chain", "draw")), atol=1e-12)
    assert_allclose(band["sd"], values.std(("chain", "draw"), ddof=1))
    assert_allclose([band["lower"], band["upper"]], values.quantile([0.1, 0.9], ("chain", "draw")))


@pytest.mark.parametrize("label", ["s(w)", "af(X)"])
def test_simultaneous_bands_hold_whole_draws(post, label):
    band, narrow = post.effect(label, simultaneous=True, draws=True), post.effect(label)
    inside = (band["lower"] <= band["draws"]) & (band["draws"] <= band["upper"])
    assert inside.all(band["mean"].dims).mean() == pytest.approx(0.95, abs=0.001)
    assert ((band["lower"] <= narrow["lower"]) & (narrow["upper"] <= band["upper"])).all()


def test_bands_cover_the_published_simulation():
    coverage = []
    for seed in range(25):
        study = bf.simulate.fgam(67, seed=seed)
        band = bf.Model("y ~ af(X)", study.data).fit(seed=seed).predict()
        coverage.append(((band["lower"] < study.mean) & (study.mean < band["upper"])).mean())
    assert np.mean(coverage) > 0.93 - 2 * stats.sem(coverage)


def test_loo_matches_the_closed_form_of_a_linear_model():
    data = examples.table()
    Z = np.c_[np.ones(200), data.z]
    leverage = np.diag(Z @ np.linalg.pinv(Z))
    residual = data.y - Z @ np.linalg.lstsq(Z, data.y)[0]
    variance = (residual @ residual - residual**2 / (1 - leverage)) / 197
    exact = stats.t(197, scale=np.sqrt(variance / (1 - leverage))).logpdf(residual / (1 - leverage))
    model = bf.Model("y ~ z", data)
    assert model.fit(seed=0).loo().elpd == pytest.approx(exact.sum(), abs=0.2)
    assert model.kfold(200, seed=0, method="reml", chains=1).elpd == pytest.approx(
        exact.sum(), abs=1
    )


def test_compare_prefers_the_better_model(post):
    worse = examples.model("y ~ g + w")
    assert az.compare({"worse": worse.fit(seed=0).loo(), "better": post.loo()}).index[0] == "better"
    folds = np.arange(200) % 4
    results = {
        "worse": worse.kfold(folds, seed=0),
        "better": examples.model("y ~ g + s(w)").kfold(folds, seed=0),
    }
    assert az.compare(results).index[0] == "better"


@pytest.mark.parametrize(
    "plot",
    ["plot_trace_dist", "plot_dist", "plot_forest", "plot_rank", "plot_energy", "plot_ppc_dist"],
)
def test_arviz_plots_work(post, plot):
    post.sample_predictive()
    assert getattr(az, plot)(post.idata).viz["figure"].item().axes
    plt.close("all")


def test_summary_agrees_with_arviz(post):
    ours, theirs = post.summary(), az.summary(post.idata, round_to="none")
    assert_allclose(ours[["mean", "r_hat", "ess"]], theirs[["mean", "r_hat", "ess_bulk"]])


def test_a_seed_gives_the_same_draws_on_any_number_of_cores(post):
    again = examples.model(FORMULA).fit(seed=0, cores=1)
    assert_allclose(again.predict()["mean"], post.predict()["mean"], rtol=1e-9)


def test_failed_checks_say_what_to_do():
    with pytest.warns(bf.ConvergenceWarning) as caught:
        post = examples.model(FORMULA).fit(seed=0, draws=30, tune=10, target_accept=1e-9)
    text = " ".join(str(warning.message) for warning in caught)
    assert all(advice in text for advice in ("Raise target_accept", "R-hat", "Raise draws"))
    assert caught[0].filename == __file__
    assert "diverged" in str(post.summary())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.effect("af(x)"), r"Did you mean 'af\(X\)'"),
        (lambda p: p.effect("af(X)", at={"s": 1}), "'x', 't'"),
        (lambda p: p.effect("s(w)", at={"w": np.nan}), "finite"),
        (lambda p: p.effect("s(w)", deriv={"w": 4}), "from 0 to 3"),
        (lambda p: p.effect("s(w)", prob=95), "between 0 and 1"),
        (lambda p: p.effect("af(X)", at={"x": np.zeros(10**5), "t": np.zeros(10**5)}), "limit"),
        (lambda p: p.predict(kind="response"), "'predictive'"),
        (lambda p: p.predict({"g": ["a"], "w": [0.5]}), "no variable 'X'"),
        (lambda p: p.test("g", null="linear"), "linearity"),
        (lambda p: p.contrast("s(w)", 1, 2), "no levels"),
        (lambda p: p.survival(), "cox"),
    ],
)
def test_bad_questions_are_named(post, call, message):
    with pytest.raises(ValueError, match=message):
        call(post)


@pytest.mark.parametrize(
    "options",
    [{"method": "mcmc"}, {"draws": 0}, {"draws": 10**12}, {"gamma": 1.4}, {"bands": "sandwich"}],
)
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        examples.model("y ~ z").fit(**options)


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_a_long_fit_shows_progress_and_stops_on_ctrl_c():
    script = (
        "import signal, examples; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "examples.model('y ~ af(X) + s(w) + s(v)').fit(tune=1_000_000)"
    )
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, cwd=Path(__file__).parent, stderr=subprocess.PIPE) as process:
        shown = b""
        while shown.count(b"Sampling") < 3 and process.poll() is None:
            shown += process.stderr.read1()
        time.sleep(0.2)
        process.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in process.communicate(timeout=30)[1]


def test_a_saved_fit_needs_no_decomposition_in_a_fresh_process(post, tmp_path):
    post.loo()
    post.save(tmp_path / "fit.nc")
    script = (
        "import sys, numpy as np, scipy.linalg, bayesfda as bf; load = bf.load\n"
        "np.linalg.svd = np.linalg.eigh = np.linalg.qr = scipy.linalg.eigh = None\n"
        "post = load('fit.nc'); assert 'log_likelihood' in post.idata\n"
        "np.save('draws.npy', post.predict(draws=True)['draws'])"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert_allclose(np.load(tmp_path / "draws.npy"), post.predict(draws=True)["draws"], atol=1e-10)
    assert az.from_netcdf(tmp_path / "fit.nc").posterior["sigma"].shape == (4, 1000)


def test_awkward_names_and_labels_survive(tmp_path):
    names = {"y": "mg/dl", "z": "sigma", "w": "mean", "g": "é $x"}
    data = examples.table().rename(columns=names).set_index("id", append=True)
    post = bf.Model("`mg/dl` ~ sigma + s(mean) + `é $x`", data).fit(seed=0)
    post.loo()
    post.save(tmp_path / "fit.nc")
    loaded = bf.load(tmp_path / "fit.nc")
    assert {"sigma", "sigma effect", "é $x[b]"} <= set(loaded.summary().index)
    assert loaded.predict().identical(post.predict())
    assert loaded.effect("s(mean)")["mean"].dims == ("mean_",)


def test_a_failed_save_leaves_the_earlier_file_whole(post, tmp_path, monkeypatch):
    path = tmp_path / "fit.nc"
    post.save(path)
    before = path.read_bytes()

    def interrupted(tree, target, **_):
        Path(target).write_bytes(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr(xr.DataTree, "to_netcdf", interrupted)
    with pytest.raises(KeyboardInterrupt):
        post.save(path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_foreign_cut_and_newer_files_are_named(post, tmp_path):
    post.save(tmp_path / "fit.nc")
    (tmp_path / "cut.nc").write_bytes((tmp_path / "fit.nc").read_bytes()[:50_000])
    xr.Dataset({"a": ("x", [1])}).to_netcdf(tmp_path / "foreign.nc")
    tree = xr.load_datatree(tmp_path / "fit.nc")
    tree.attrs["bayesfda_format"] = 99
    tree.to_netcdf(tmp_path / "newer.nc")
    for name, message in {"cut": "cut short", "foreign": "not a fit", "newer": "Upgrade"}.items():
        with pytest.raises(ValueError, match=message):
            bf.load(tmp_path / f"{name}.nc")
