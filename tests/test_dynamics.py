"""bf.dynamics against equations that SciPy solves."""

from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.linalg import expm
from scipy.stats import binom, multivariate_normal

import bayesfda as bf
from bayesfda.toolbox.equation import Likelihood

T = np.linspace(0, 6, 61)


def damped(t):
    return 4.0, 0.5


def drifting(t):
    return 4 + 2 * np.sin(t), 0.3


def thinned(values, grid, points, rng):
    """Curves that keep `points` random readings each, or all of them."""
    if points:
        values = np.where(rng.random(values.shape).argsort(axis=1) < points, values, np.nan)
    return bf.Curves(values, grid)


def simulate(rng, truth, force=None, n=40, noise=0.1, points=None, disturbance=0.0):
    order = len(truth(0))

    def solved(start, push):
        def slope(t, state):
            return [*state[1:], (push(t) if push else 0) - np.dot(truth(t), state)]

        return solve_ivp(slope, T[[0, -1]], start, "DOP853", T, rtol=1e-9, atol=1e-11).y[0]

    values = rng.normal(0.5, 1, (n, order)) @ [solved(start, None) for start in np.eye(order)]
    if force:
        values += solved(np.zeros(order), force)
    if disturbance:  # kicks between the readings, to an equation with constant coefficients
        drift = np.vstack([np.eye(order)[1:], np.negative(truth(0))])
        state, half = np.zeros((n, order)), expm(drift * T[1] / 8).T
        for step in range(4 * (T.size - 1)):
            state = state @ half
            state[:, -1] += rng.normal(0, disturbance * np.sqrt(T[1] / 4), n)
            state = state @ half
            if step % 4 == 3:
                values[:, step // 4 + 1] += state[:, 0]
    return thinned(rng.normal(values, noise), T, points, rng)


def assert_near(band, truth, sds=4):
    """Within `sds` posterior standard deviations."""
    assert (abs(band["mean"] - np.array(truth)) < sds * band["sd"]).all(), band


def assert_round_trip(fit, path, *questions):
    fit.save(path / "fit.nc")
    loaded = bf.load(path / "fit.nc")
    assert str(loaded) == str(fit)
    for ask in questions:
        assert ask(loaded).equals(ask(fit))
    plt.close(loaded.plot())


@pytest.fixture(scope="module")
def curves():
    return simulate(np.random.default_rng(0), damped)


@pytest.fixture(scope="module")
def fit(curves):
    return bf.dynamics(curves, order=2, seed=0)


@pytest.mark.parametrize("points", [None, 5])
def test_likelihood_is_that_of_the_exact_solutions(fit, points):
    X = simulate(np.random.default_rng(1), damped, n=6, points=points)
    equation, theta = fit.equation, fit.parameters[0].copy()
    equation, theta[-2] = replace(equation, size=30), -20
    rate, unit = equation.rate, equation.unit
    drift = rate * np.array([[0, 1], -theta[:2]])
    solutions = np.array([expm(drift * t)[0] for t in T])
    mean = solutions @ (unit * theta[2:4] + [equation.level, 0])
    root = unit * solutions @ [[np.exp(theta[4]), 0], [theta[5], np.exp(theta[6])]]
    covariance = root @ root.T + (unit * np.exp(theta[-1])) ** 2 * np.eye(T.size)
    expected = sum(
        multivariate_normal(mean[seen], covariance[np.ix_(seen, seen)]).logpdf(row[seen])
        for row, seen in zip(X.values, ~np.isnan(X.values), strict=True)
    )
    constant = X.counts.sum() * np.log(unit * np.sqrt(2 * np.pi))
    assert_allclose(Likelihood(equation, X)(theta)[0] - constant, expected, atol=1e-3)


def test_gradient_matches_differences():
    X = simulate(np.random.default_rng(2), drifting, np.sin, n=12, points=59, disturbance=0.5)
    found = bf.dynamics(X, varying=True, forcing=True, k=5, seed=0)
    likelihood, theta = Likelihood(found.equation, X), found.parameters[0]
    steps = 1e-5 * np.eye(theta.size)
    slopes = [(likelihood(theta + h)[0] - likelihood(theta - h)[0]) / 2e-5 for h in steps]
    assert_allclose(likelihood(theta)[1], slopes, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize(
    "truth", [(0.7,), (4, 0), (0, 0), (-1, 0), (100, 0.2), (0, 9, 0), (9, 0, 10, 0)], ids=str
)
def test_constant_coefficients_and_zeros(truth):
    found = bf.dynamics(simulate(np.random.default_rng(3), lambda t: truth), len(truth), seed=0)
    band = found.coefficients(at=[1.0]).squeeze("t")
    assert_near(band, truth)
    assert (band["sd"] < 0.1).all()


def test_bands_cover():
    rng, hits = np.random.default_rng(4), 0
    for _ in range(40):
        table = bf.dynamics(simulate(rng, damped, noise=0.3), draws=500, seed=rng).summary(0.8)
        lower, upper = table[["lower", "upper"]].to_numpy()[:2].T
        hits += ((lower < damped(0)) & (upper > damped(0))).sum()
    assert binom.ppf(0.001, 80, 0.8) <= hits <= binom.ppf(0.999, 80, 0.8)


@pytest.mark.parametrize("design", [{"n": 1}, {"n": 200, "points": 4}, {"disturbance": 0.7}])
def test_one_curve_sparse_curves_and_disturbed_ones(design):
    found = bf.dynamics(simulate(np.random.default_rng(5), damped, **design), seed=0)
    assert_near(found.summary().iloc[:2], damped(0))
    assert (found.disturbed > 0.05) == ("disturbance" in design)


@pytest.mark.parametrize("forcing", [True, "constant"])
def test_varying_coefficients_with_forcing(forcing):
    force = (lambda t: 5 + 2 * np.cos(t)) if forcing is True else (lambda t: 5 + 0 * t)
    X = simulate(np.random.default_rng(6), drifting, force, n=100)
    found = bf.dynamics(X, varying=True, forcing=forcing, seed=0)
    assert_near(found.coefficients(), np.transpose([drifting(t) for t in T]))
    assert_near(found.forcing(), force(T))
    assert found.coefficients()["sd"].median() < 0.1


def test_solutions(fit):
    exact = np.array([expm(np.array([[0, 1], [-4, -0.5]]) * t)[0] for t in T]).T
    assert_near(fit.solutions(at=T[1:]), exact[:, 1:])


def test_units(curves):
    first = bf.dynamics(curves, forcing="constant", seed=0).summary()["mean"]
    moved = bf.Curves(1000 * curves.values + 1e6, 1000 * T + 1.7e9)
    second = bf.dynamics(moved, forcing="constant", seed=0).summary()["mean"]
    expected = [first["b0"] / 1e6, first["b1"] / 1e3, first["f"] / 1e3 + first["b0"]]
    assert_allclose(second, [*expected, 1000 * first["sigma"]], rtol=1e-4)


def test_exact_curves():
    found = bf.dynamics(simulate(np.random.default_rng(7), damped, noise=0), seed=0)
    assert_allclose(found.summary()["mean"].iloc[:2], damped(0), atol=1e-4)


def test_noise_alone_is_flagged():
    with pytest.warns(bf.ConvergenceWarning, match="from noise"):
        bf.dynamics(bf.Curves(np.random.default_rng(8).normal(size=(20, T.size)), T), seed=0)


def test_save_and_plot(fit, tmp_path):
    assert_round_trip(fit, tmp_path, lambda f: f.coefficients(), lambda f: f.solutions())


def test_bad_input(curves, fit):
    for options, words in [({"order": 0}, "order is 0"), ({"forcing": "yes"}, "'constant'")]:
        with pytest.raises(ValueError, match=words):
            bf.dynamics(curves, **options)
    with pytest.raises(ValueError, match="Lower order"):
        bf.dynamics(bf.Curves(curves.values[:, :3], T[:3]))
    with pytest.raises(ValueError, match="is the same"):
        bf.dynamics(bf.Curves(np.ones((3, T.size)), T))
    with pytest.raises(ValueError, match="forcing=True"):
        fit.forcing()


def test_disturbance_is_not_counted_as_noise():
    errors = []
    for seed in range(6):
        X = simulate(np.random.default_rng(seed), damped, disturbance=0.7)
        own, fine = (bf.dynamics(X, size=k, seed=0).run.scalars["sigma"] for k in (None, 80))
        errors.append((own.mean() - fine.mean()) / fine.std())
    assert abs(np.mean(errors)) < 0.25
