"""Simulated data that several test files share."""

import numpy as np
import pandas as pd
from scipy.interpolate import BSpline
from scipy.special import expit

import bayesfda as bf

FAMILIES = [
    "gaussian", "student_t", "bernoulli", "binomial", "poisson", "negative_binomial", "gamma",
    "beta", "categorical", "cox",
]  # fmt: skip
ROLES = {"binomial": {"trials": "trials"}, "cox": {"event": "event"}}
GRID = np.linspace(0, 1, 50)


def waves(scores, t):
    """Smooth curves, one for each row of four scores."""
    t = np.asarray(t)
    return scores @ np.array([np.ones_like(t), np.sin(np.pi * t), np.cos(np.pi * t), np.sin(6 * t)])


def respond(family, eta, rng):
    """Columns with a response y from the family, given its predictor."""
    n = len(eta)
    if family == "binomial":
        trials = rng.integers(1, 12, n)
        return {"y": rng.binomial(trials, expit(eta)), "trials": trials}
    if family == "cox":
        life, limit = rng.weibull(1.5, n) * np.exp(-eta / 1.5), rng.uniform(0.2, 4, n)
        return {"y": np.minimum(life, limit), "event": life <= limit}
    if family == "categorical":
        utility = np.c_[np.zeros(n), eta, -0.5 * eta] + rng.gumbel(size=(n, 3))
        return {"y": np.array(["a", "b", "c"])[utility.argmax(axis=1)]}
    draw = {
        "gaussian": lambda: rng.normal(eta, 0.5),
        "student_t": lambda: eta + 0.5 * rng.standard_t(4, n),
        "bernoulli": lambda: rng.binomial(1, expit(eta)),
        "poisson": lambda: rng.poisson(np.exp(eta)),
        "negative_binomial": lambda: rng.poisson(rng.gamma(3, np.exp(eta) / 3)),
        "gamma": lambda: rng.gamma(4, np.exp(eta) / 4),
        "beta": lambda: rng.beta(15 * expit(eta), 15 * expit(-eta)).clip(1e-9, 1 - 1e-9),
    }
    return {"y": draw[family]()}


def table(n=200, family="gaussian", seed=0, groups=12):
    """Scalars w, v and z, a factor g, groups id and site, curves X, and the predictor eta."""
    rng = np.random.default_rng(seed)
    X = waves(rng.standard_normal((n, 4)), GRID)
    data = pd.DataFrame(
        {
            "w": rng.uniform(0, 1, n),
            "v": rng.uniform(0, 1, n),
            "z": rng.standard_normal(n),
            "g": rng.permutation(np.array(["a", "b", "c"])[np.arange(n) % 3]),
            "id": rng.permutation(np.arange(n) % groups),
            "site": rng.permutation(np.arange(n) % max(groups // 2, 2)),
        }
    )
    data["eta"] = (
        0.8 * np.sin(2 * np.pi * data.w)
        + 0.3 * data.z
        + 0.4 * (data.g == "b")
        + rng.normal(0, 0.4, groups)[data.id]
        + np.trapezoid(0.8 * np.sin(X) * GRID, GRID)
    )
    data = data.assign(**respond(family, data.eta.to_numpy(), rng))
    return data.join(pd.DataFrame(X, columns=[f"X_{t:.17g}" for t in GRID]))


def model(formula, family="gaussian", data=None, **options):
    data = table(family=family) if data is None else data
    return bf.Model(formula, data, family=family, **ROLES.get(family, {}), **options)


def assert_same_posterior(first, second, ess=400):
    """Two Bands agree within five Monte Carlo standard errors, at `ess` effective draws each."""
    sd = second["sd"].values
    assert np.abs((first["mean"] - second["mean"]).values / sd).max() < 5 * np.sqrt(2 / ess)
    widths = [(band["upper"] - band["lower"]).values for band in (first, second)]
    assert np.abs(np.log(widths[0] / widths[1])).max() < 5 * np.sqrt(3 / ess)


def textbook_hat(w):
    """From log lambda to the hat matrix of 12 cubic P-splines on [0, 1], by dense algebra."""
    B = BSpline.design_matrix(w, np.arange(-3, 13) / 9, 3).toarray()
    D = np.diff(np.eye(12), 2, axis=0)
    return lambda log_lam: B @ np.linalg.solve(B.T @ B + np.exp(log_lam) * D.T @ D, B.T)
