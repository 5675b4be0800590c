import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster

import bayesfda as bf
from bayesfda.data import chunked

FORMULA = "y ~ af(X) + lf(V, by=sex) + s(age) + re(clinic)"


@pytest.fixture(scope="module")
def data():
    rng, first, second = (
        np.random.default_rng(0),
        *(bf.simulate.fgam(900, points=30, seed=s) for s in (1, 2)),
    )
    age, clinic = rng.uniform(size=900), rng.integers(12, size=900)
    y = first.data["y"] + 0.1 * np.sin(6 * age) + rng.normal(0, 0.05, 12)[clinic]
    X = first.data["X"].values.copy()
    y[5], X[700] = np.nan, np.nan
    scalars = {"y": y, "age": age, "clinic": clinic, "sex": rng.choice(["f", "m"], 900)}
    curves = {"X": (("row", "t"), X), "V": (("t", "row"), second.data["X"].values.T)}
    return xr.Dataset(
        {name: ("row", v) for name, v in scalars.items()} | curves, {"t": first.data["X"].grid}
    )


def fitted(data):
    with pytest.warns(bf.DataWarning, match="2 of 900 rows"):
        return bf.Model(FORMULA, data).fit("reml", seed=1, draws=100)


@pytest.fixture
def small_sample(monkeypatch):
    monkeypatch.setattr(chunked, "SAMPLE_VALUES", 60 * 150)


def test_a_cluster_gives_the_posterior_of_the_fit_in_memory(data, small_sample):
    whole = fitted(data)
    cluster = LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        processes=False,
        protocol="tcp",
        dashboard_address=None,
        host="127.0.0.1",
    )
    with cluster, Client(cluster):
        spread = fitted(data.chunk(row=128))
    assert len(spread.frame) < 200 and "898 rows" in str(spread)
    np.testing.assert_allclose(
        spread.summary()["mean"], whole.summary()["mean"], rtol=1e-3, atol=1e-5
    )
    for ask in (lambda p: p.effect("af(X)"), lambda p: p.predict(data.isel(row=slice(20)))):
        np.testing.assert_allclose(ask(spread)["mean"], ask(whole)["mean"], atol=1e-4)
        np.testing.assert_allclose(ask(spread)["sd"], ask(whole)["sd"], rtol=1e-2)


def test_the_curves_are_never_gathered(data, small_sample, monkeypatch, tmp_path):
    sizes, joined = [], chunked._joined
    monkeypatch.setattr(chunked, "_joined", lambda *a: sizes.append(len(a[2][0])) or joined(*a))
    model = bf.Model("y ~ af(X)", data.dropna("row").chunk(row=100))
    post = model.fit(seed=1, draws=500)
    assert 100 <= max(sizes) < 400
    post.save(tmp_path / "fit.nc")
    assert bf.load(tmp_path / "fit.nc").rows == 898
    for call in (post.predict, post.loo):
        with pytest.raises(ValueError, match="holds only"):
            call()
    for call in (model.to_pymc, model.kfold):
        with pytest.raises(ValueError, match="in memory"):
            call()


@pytest.mark.parametrize("value", [np.inf, -np.inf])
def test_an_infinite_value_is_named_by_its_curve_and_row(data, small_sample, value):
    broken = data.copy(deep=True)
    broken["X"][403, 3] = value
    with pytest.raises(ValueError, match="'X' is infinite at position 403"):
        bf.Model("y ~ lf(X)", broken.chunk(row=100))


def test_the_range_is_that_of_the_rows_that_are_used(data, small_sample):
    weighted = data.dropna("row").copy(deep=True).assign(w=("row", np.arange(898) % 449))
    weighted["X"][0], weighted["X"][449] = 100, -100  # their weight is zero
    whole, spread = (
        bf.Model("y ~ af(X)", own, weights="w").fit("reml", seed=1, draws=100).effect("af(X)")
        for own in (weighted, weighted.chunk(row=300))
    )
    xr.testing.assert_allclose(spread["mean"], whole["mean"], atol=1e-4)


def test_the_sample_is_fair_to_rows_that_alternate(data, small_sample):
    paired = data.assign(y=("row", np.arange(900) % 2.0))
    frame = bf.Model("y ~ lf(V)", paired.chunk(row=300).isel(row=slice(600))).fit("reml").frame
    assert len(frame) < 310 and abs(frame.columns["y"].mean() - 0.5) < 3 * 0.5 / np.sqrt(300)
