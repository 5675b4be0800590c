"""bf.cluster against simulated clusters."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from scipy.optimize import linear_sum_assignment
from test_canonical import SDS, T, components
from test_dynamics import assert_near, assert_round_trip, thinned

import bayesfda as bf
from bayesfda.toolbox.evidence import Evidence
from bayesfda.toolbox.mixture import MEAN_VARIANCE, RIDGE, refine

# Each cluster's mean scores, in sds.
ONE = [[0, 0, 0, 0]]
THREE = [[0, 0, 0, 0], [7, 0, 0, 0], [2, 7, 0, 0]]
FAINT = [[0, 0, 0, 0], [0, 0, 0, 7]]


def simulate(rng, shifts, n=100, points=None, spreads=1.0):
    labels, shapes = rng.integers(len(shifts), size=n), SDS[:, None] * components(T)
    shapes[3] /= 4
    means = 3 * T + np.dot(shifts, shapes)
    scores = rng.normal(size=(n, 4)) * np.broadcast_to(spreads, len(shifts))[labels, None]
    return thinned(rng.normal(means[labels] + scores @ shapes, 0.3), T, points, rng), labels, means


def matching(found, labels):
    """The true cluster that each found one stands for."""
    counts = np.zeros((labels.max() + 1,) * 2)
    np.add.at(counts, (np.asarray(found), labels), 1)
    return linear_sum_assignment(-counts)[1]


@pytest.fixture(scope="module")
def truth():
    return simulate(np.random.default_rng(0), THREE, n=150)


@pytest.fixture(scope="module")
def fit(truth):
    return bf.cluster(truth[0][:100], seed=0)


def test_bound_matches_the_evidence_by_quadrature():
    """The log Bayes factor of two clear clusters against one, for exact scores."""
    rng, labels = np.random.default_rng(1), np.repeat([0, 1], [25, 15])
    scores, alpha = rng.normal(2.0 * labels - 1, 0.15), 0.3
    evidence = Evidence(scores[:, None], np.full((1, 1, 1), 1e-9))

    def by_quadrature(groups):
        variances = np.geomspace(1e-3, 10, 300)
        between = MEAN_VARIANCE * (groups[:, None] == groups)
        values = [
            stats.multivariate_normal(cov=between + v * np.eye(40)).logpdf(scores)
            for v in variances
        ]
        sizes = np.bincount(groups)
        sticks = special.betaln(1 + sizes, alpha + 40 - sizes.cumsum()) - special.betaln(1, alpha)
        return (
            special.logsumexp(values - RIDGE / 2 * (np.log(variances) + 1 / variances))
            + sticks.sum()
        )

    one, two = (
        refine(evidence, np.eye(g.max() + 1)[g].T, True, alpha, 50) for g in (0 * labels, labels)
    )
    assert_allclose(
        two.bound - one.bound, by_quadrature(labels) - by_quadrature(0 * labels), atol=0.1
    )


def test_labels_means_and_new_curves(truth, fit):
    X, labels, means = truth
    matched = matching(fit.labels, labels[:100])
    assert fit.n_clusters == 3
    assert fit.count_probabilities.idxmax() == 3
    assert (matched[fit.predict(X)] != labels).sum() <= 2
    assert_near(fit.means(), means[matched])
    assert_allclose(fit.membership(X[120]), fit.membership(X).iloc[[120]], atol=1e-10)


def test_a_single_reading_gives_the_chances_of_bayes_rule(truth, fit):
    new = bf.Curves([[fit.means(at=[0.0])["mean"].mean()]], [0.0])  # where all curves agree
    assert_allclose(fit.membership(new).iloc[0], fit.summary()["mean"], atol=0.05)


@pytest.mark.parametrize("design", [{"n": 30}, {"n": 5000}, {"points": 5}], ids=str)
def test_one_population_is_one_cluster(design):
    assert bf.cluster(simulate(np.random.default_rng(2), ONE, **design)[0], seed=0).n_clusters == 1


@pytest.mark.parametrize(
    ("shifts", "design"),
    [
        (FAINT, {}),
        (THREE, {"n": 150, "points": 6}),
        ([[0, 7 * k, 0, 0] for k in range(4)], {"n": 160}),
        (ONE * 2, {"n": 300, "spreads": [1, 5]}),
    ],
    ids=["weakest component", "sparse", "in a row", "one within another"],
)
def test_recovery(shifts, design):
    X, labels, _ = simulate(np.random.default_rng(3), shifts, **design)
    found = bf.cluster(X, seed=0)
    assert found.n_clusters == len(shifts)
    assert (matching(found.labels, labels)[found.labels] == labels).mean() > 0.9


def test_units_and_ids(truth, fit):
    X = truth[0][:100]
    ids = pd.Index([f"s{i}" for i in range(100)])
    found = bf.cluster(bf.Curves(1000 * X.values + 1e6, 1000 * T + 1.7e9, ids), seed=0)
    assert found.labels.index.equals(ids)
    assert_allclose(found.membership(), fit.membership(), atol=0.01)
    assert_allclose((found.means()["mean"] - 1e6) / 1000, fit.means()["mean"], atol=0.05)


def test_save_and_plot(fit, tmp_path):
    assert_round_trip(fit, tmp_path, lambda f: f.means(), lambda f: f.membership())


def test_bad_input(truth, fit):
    X = truth[0][:100]
    with pytest.raises(ValueError, match="covariance is 'full'"):
        bf.cluster(X, covariance="full")
    with pytest.raises(ValueError, match="n_components is 80"):
        bf.cluster(X, n_components=80)
    with pytest.warns(bf.ConvergenceWarning, match="max_clusters"):
        bf.cluster(X, max_clusters=2, seed=0)
    with pytest.warns(bf.ExtrapolationWarning):
        fit.predict(bf.Curves([[0, 1]], [0.5, 1.2]))
    with pytest.raises(ValueError, match="Give t in the units"):
        fit.predict(bf.Curves([[0, 1]], [1.7e9, 1.8e9]))
