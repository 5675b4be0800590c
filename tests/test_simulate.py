"""The generators, against their definitions, and their truths against what a fit reports."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import bayesfda as bf
from bayesfda.simulate.responses import FAMILIES, respond
from bayesfda.study.identity import digest_of_data


def test_fgam_keeps_its_released_numbers():
    sim = bf.simulate.fgam(20, seed=3)
    assert_allclose(sim.data["y"][:2], [-0.08335599303374092, -0.06832959925476044], rtol=1e-10)
    assert_allclose(sim.data["X"].values[1, 5], -1.7584608886676938, rtol=1e-10)
    split = bf.simulate.fgam(15, seed=3, test=5)
    assert_array_equal(np.r_[split.mean, split.test.mean], sim.mean)
    assert_array_equal(split.test.data["y"], sim[15:].data["y"])


def test_the_surface_is_centred_and_judged_only_among_the_curves():
    sim = bf.simulate.fgam(12, "linear", points=201, seed=0)
    truth, X = sim.effect("af(X)"), sim.data["X"].values[:, ::10]
    x, t = truth.x.values[:, None], truth.t.values
    inside = (X.min(axis=0) <= x) & (x <= X.max(axis=0))
    assert_allclose(truth, np.where(inside, (x - X.mean(axis=0)) * t, np.nan), atol=1e-12)
    assert_allclose(sim.centred_surface(x[:, 0], t)[inside], truth.values[inside], atol=1e-12)


def test_sparse_fgam_follows_the_published_design():
    n = 4000
    sim = bf.simulate.sparse_fgam(n, noise=2, seed=0)
    seen, true = sim.data["X"], sim.latent["X"]
    assert seen.is_sparse and (seen.counts == 10).all() and len(sim.test.mean) == 33
    assert np.nanstd(seen.values - true.values) == pytest.approx(2, rel=4 / np.sqrt(20 * n))
    assert np.std(sim.y - sim.mean) == pytest.approx(1, rel=4 / np.sqrt(2 * n))
    # The integrals of 2 sin(pi t) times the four functions are 1, 0, 0 and -4 / (3 pi).
    variance = 8 + 0.5 * (4 / (3 * np.pi)) ** 2
    assert sim.mean.var() == pytest.approx(variance, rel=4 * np.sqrt(2 / n))


@pytest.mark.parametrize("kind", bf.simulate.KINDS)
def test_every_kind_repeats_for_a_seed(kind):
    first, again, other = (bf.simulate.KINDS[kind](seed=seed) for seed in (1, 1, 2))
    for name, target in first.targets().items():
        xr.testing.assert_identical(target.truth, again.targets()[name].truth)
        assert np.isfinite(target.truth).any()
    assert digest_of_data(first) == digest_of_data(again) != digest_of_data(other)


@pytest.mark.parametrize("family", FAMILIES)
def test_responses_have_their_stated_mean(family):
    drawn = respond(family, np.random.default_rng(0), np.full(20_000, 0.4))
    y = drawn.y[:, None] == ["a", "b", "c"] if family == "categorical" else drawn.y
    y = y / drawn.roles.get("trials", 1)
    assert (abs(y.mean(axis=0) - drawn.mean[0]) < 4 * y.std(axis=0) / np.sqrt(len(y))).all()


@pytest.mark.parametrize("terms", ["linear + factor + s + te + lf", "by + varying + af + re"])
def test_true_effects_are_the_ones_that_a_fit_reports(terms):
    sim = bf.simulate.regression(terms, n=600, signal=10, test=0, seed=0)
    post = sim.fit(method="reml", draws=100, chains=1, seed=0)
    for name, (truth, ask) in sim.targets().items():
        band = ask(post)
        error, sd = (band["mean"] - truth.values).values, band["sd"].values
        assert np.sqrt(np.nanmean(error**2)) < 4 * np.sqrt(np.mean(sd**2)), name


def test_curve_responses_are_the_sum_of_their_effects():
    sim = bf.simulate.curve_response("linear + concurrent", residuals="rough", n=3000, seed=0)
    z, V, t = sim.data["z"][:, None], sim.data["V"].values, sim.axes["t"]
    intercept, slope, beta = (sim.effect(k).values for k in ("Intercept", "z", "concurrent(V)"))
    assert_allclose(sim.mean, intercept + z * slope + V * beta, atol=1e-12)
    expected = 0.25 * np.exp(-abs(t[:, None] - t) / 0.2) + 0.04 * np.eye(t.size)
    assert_allclose(np.cov((sim.y - sim.mean).T), expected, atol=5 * 0.29 * np.sqrt(2 / 3000))


def test_the_mean_of_count_curves_is_log_normal():
    sim = bf.simulate.curve_response(family="poisson", signal=0, seed=0)
    assert_allclose(sim.mean[0], np.exp(sim.effect("Intercept") + 0.5**2 / 2))


def test_several_responses_have_correlated_noise():
    sim = bf.simulate.several_responses(n=4000, correlation=0.6, seed=0)
    found = np.corrcoef((sim.y - sim.mean).T)[0, 1]
    assert found == pytest.approx(0.6, abs=4 * (1 - 0.6**2) / np.sqrt(4000))


def test_nulls_follow_the_signal():
    assert all(bf.simulate.regression("s + lf", signal=0, seed=0).nulls.values())
    nulls = bf.simulate.regression("straight s", seed=0).nulls
    assert nulls == {("s(w)", "zero"): False, ("s(w)", "linear"): True}


def test_a_table_is_split_by_position():
    table = pd.DataFrame({"y": np.arange(5.0)}, index=list("edcba"))
    sim = bf.simulate.Simulation(table, table["y"].to_numpy()).split(3)
    assert list(sim.test.data.index) == ["b", "a"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bf.simulate.regression("spline"), "'spline', but must be one of"),
        (lambda: bf.simulate.regression("lf + af"), "same variable"),
        (lambda: bf.simulate.regression(family="normal"), "family is 'normal'"),
        (lambda: bf.simulate.sparse_fgam(seen=51), "from 1 to 50"),
        (lambda: bf.simulate.fgam(test=-1), "test is -1"),
        (lambda: bf.simulate.fgam().effect("af(x)"), "Did you mean 'af"),
        (lambda: bf.simulate.fgam().fit(draw=5), "Did you mean 'draws'"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
