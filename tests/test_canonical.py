"""bf.cca against simulated correlations, and its sampler against quadrature."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special
from test_dynamics import assert_near, assert_round_trip, thinned

import bayesfda as bf
from bayesfda.toolbox.evidence import Evidence
from bayesfda.toolbox.pairs import LEAST_RESIDUAL, SCALES, sample_pairs

T = np.linspace(0, 1, 41)
SDS = np.array([2, 1.2, 0.7, 0.4])
# The variates mix the components, so that they are not principal components themselves.
TURN = np.linalg.qr([[1, 1, 0, 0], [1, -1, 1, 0], [0.3, 0.5, 1, 0], [0, 0, 0.3, 1]])[0].T


def components(t):
    return np.sqrt(2) * np.sin(np.pi * np.outer([1, 2, 3, 4], t))


def first_pair(t):
    return {"weights": TURN[0] / SDS @ components(t), "patterns": TURN[0] * SDS @ components(t)}


def simulate(rng, rho, n=100, points=None, noise=0.3):
    """X on [0, 1] and Y on [10, 30], with the canonical correlations `rho`."""
    rho, (x, y) = np.array([*rho, 0, 0]), rng.normal(size=(2, n, 4))
    y = rho * x + np.sqrt(1 - rho**2) * y
    values = (rng.normal(3 * T + (v @ TURN * SDS) @ components(T), noise) for v in (x, y))
    return tuple(thinned(v, t, points, rng) for v, t in zip(values, (T, 10 + 20 * T), strict=True))


@pytest.fixture(scope="module")
def curves():
    return simulate(np.random.default_rng(0), (0.9, 0.6), n=300)


@pytest.fixture(scope="module")
def fit(curves):
    return bf.cca(*curves, seed=0)


@pytest.mark.parametrize("patterns", [1, 30])
def test_sampler_matches_importance_sampling_from_the_prior(patterns):
    """One score of each set, read with error. One pattern takes another path, and is centred."""
    rng, count, size = np.random.default_rng(1), 30, 400_000
    errors = np.linspace(0.3, 0.8, patterns)
    z = rng.multivariate_normal([0, 0], [[1.4, 0.6], [0.6, 1.4]], count)
    z -= z.mean(axis=0)
    sets = [
        Evidence((v / (1 + errors))[:, None], (errors / (1 + errors))[:, None, None]) for v in z.T
    ]
    joint, on = sample_pairs(sets, (np.ones(1), np.ones(1)), 1, 2, 10_000, 3, rng)
    slope = rng.choice([0, 0, *SCALES], size) * rng.normal(size=size) * rng.normal(size=size)
    x, residual = 1 / rng.chisquare(1, size), 2 * np.mean(errors / (1 + errors)) + LEAST_RESIDUAL
    y = slope**2 * x + residual / rng.chisquare(1, size)
    log_weights = np.zeros(size)
    for (u, v), error in zip(z, np.broadcast_to(errors, count), strict=True):
        determinant = (x + error) * (y + error) - (slope * x) ** 2
        square = u * u * (y + error) - 2 * u * v * slope * x + v * v * (x + error)
        log_weights -= (
            np.log(determinant) * (1 - (patterns == 1) / count) + square / determinant
        ) / 2
    weights = special.softmax(log_weights)
    error = 4 * 0.5 * np.sqrt((weights**2).sum() + 3 / on.size)
    found = joint[:, 0, 1] / np.sqrt(joint[:, 0, 0] * joint[:, 1, 1])
    assert_allclose(on.mean(), weights @ (slope != 0), atol=error)
    assert_allclose(found.mean(), weights @ (slope * np.sqrt(x / y)), atol=error * 0.7)


def test_correlations(fit):
    band = fit.correlations()
    assert_near(band.sel(pair=[1, 2]), [0.9, 0.6])
    assert_allclose(band["sd"][:2], (1 - np.array([0.9, 0.6]) ** 2) / np.sqrt(300), rtol=0.4)
    assert band["lower"][2] == 0
    assert fit.probability == 1
    assert fit.test().p == 0.001


@pytest.mark.parametrize(("side", "width"), [("x", 1), ("y", 20)])
def test_weights_patterns_and_variates_in_each_sets_units(curves, fit, side, width):
    truth, X = first_pair(T), curves["xy".index(side)]
    weights, patterns = fit.weights(side).sel(pair=1), fit.patterns(side).sel(pair=1)
    sign = np.sign(patterns["mean"].values @ truth["patterns"])
    assert_near(weights, sign * truth["weights"] / width)
    assert_near(patterns, sign * truth["patterns"])
    integrals = np.trapezoid((X.values - X.values.mean(axis=0)) * weights["mean"].values, X.grid)
    variates = fit.variates(side).sel(pair=1)["mean"]
    assert_allclose(variates, integrals, atol=0.1)
    assert_allclose(fit.variates(side, X[:3]).sel(pair=1)["mean"], variates[:3], atol=0.01)


def test_independent_sets():
    found = bf.cca(*simulate(np.random.default_rng(2), (0, 0), n=60), seed=0)
    first = found.correlations().sel(pair=1)
    assert first["lower"] == 0
    assert first["mean"] < found.test().statistic / 2
    assert found.test().p > 0.01


@pytest.mark.filterwarnings("ignore::bayesfda.ConvergenceWarning")
@pytest.mark.parametrize("both", [False, True])
def test_a_set_that_is_mostly_noise_shows_no_correlation(both):
    rng, chances = np.random.default_rng(4), []
    for _ in range(5):
        X, Y = (bf.Curves(rng.normal(0.1 * rng.normal(size=(30, 1)), 1, (30, 41)), T) for _ in "xy")
        Y = Y if both else simulate(rng, (0, 0), n=30)[1]
        chances.append(bf.cca(X, Y, draws=300, chains=2, seed=0).probability)
    assert np.median(chances) < 0.7  # one half a priori


def test_the_sets_may_change_places(curves, fit):
    swapped = bf.cca(*curves[::-1], seed=0)
    assert_allclose(swapped.correlations()["mean"], fit.correlations()["mean"], atol=1e-6)
    assert_allclose(abs(swapped.patterns("y")["mean"]), abs(fit.patterns("x")["mean"]), atol=0.02)


def test_noise_in_sparse_curves_does_not_weaken_the_correlation():
    X, Y = simulate(np.random.default_rng(3), (0.9, 0), n=300, points=5, noise=0.7)
    found = bf.cca(X, Y, draws=500, chains=2, seed=0)
    first = found.correlations().sel(pair=1)
    assert_near(first, 0.9)
    assert found.test(19).statistic < first["lower"]


def test_curves_are_matched_by_id(curves, fit):
    X, Y = (bf.Curves(c.values, c.grid, [f"s{i}" for i in range(len(c))]) for c in curves)
    found = bf.cca(X, Y[::-1], seed=0)
    assert_allclose(found.correlations()["mean"], fit.correlations()["mean"], atol=0.01)
    for first, second in [(X, Y[1:]), (X[1:], Y)]:
        with pytest.raises(ValueError, match="lacks the id s0"):
            bf.cca(first, second)


def test_save_and_plot(fit, tmp_path):
    assert_round_trip(fit, tmp_path, lambda f: f.weights("y"), lambda f: f.correlations())


def test_bad_input(curves, fit):
    X, Y = curves
    with pytest.raises(ValueError, match="has 5 curves"):
        bf.cca(X[:5], Y[:5])
    with pytest.raises(ValueError, match="rows"):
        bf.cca(X, Y[:50])
    with pytest.raises(TypeError, match="Y is a ndarray"):
        bf.cca(X, Y.values)
    with pytest.raises(ValueError, match="side is 'z'"):
        fit.weights("z")
    with pytest.raises(ValueError, match="Give t in the units"):
        fit.variates("x", Y)
