"""The kernel estimator in models/, against calculations by hand."""

import runpy
from math import exp
from pathlib import Path

import numpy as np
import pytest

import bayesfda as bf

RECIPE = runpy.run_path(str(Path(__file__).parents[1] / "models" / "kernel_estimator.py"))
KernelEstimator, semimetric = RECIPE["KernelEstimator"], RECIPE["semimetric"]
T = np.linspace(0, 2, 401)


def flat(*levels):
    """On an uneven grid of length 1, so that the distance is the gap between the levels."""
    return bf.Curves(np.outer(levels, np.ones(3)), [0, 0.2, 1])


def distance(embed, first, second):
    return np.linalg.norm(embed(first) - embed(second))


def test_prediction():
    fit = KernelEstimator([10, 20, 60], flat(0, 1, 3), bandwidth=2)
    weights = exp(-4 / 8), exp(-1 / 8), exp(-1 / 8)
    expected = (10 * weights[0] + 20 * weights[1] + 60 * weights[2]) / sum(weights)
    assert fit.predict(flat(2)) == pytest.approx([expected])


def test_a_remote_curve_gets_its_nearest_neighbour():
    fit = KernelEstimator([10, 20, 60], flat(0, 1, 3), bandwidth=0.1)
    assert fit.predict(flat(-1e4, 1e4)) == pytest.approx([10, 60])


def test_bandwidth_has_the_least_error_on_refitting():
    rng = np.random.default_rng(0)
    levels, candidates = rng.uniform(0, 6, 30), [0.02, 0.3, 5]
    y, X = rng.normal(np.sin(levels), 0.3), flat(*levels)

    def error(bandwidth, i):
        rest = np.arange(30) != i
        return KernelEstimator(y[rest], X[rest], bandwidth=bandwidth).predict(X[[i]])[0] - y[i]

    errors = [np.sqrt(np.mean([error(h, i) ** 2 for i in range(30)])) for h in candidates]
    fit = KernelEstimator(y, X, bandwidth=candidates)
    assert fit.bandwidth == candidates[np.argmin(errors)] == 0.3
    assert fit.loo_error == pytest.approx(min(errors))
    assert KernelEstimator(y, X).loo_error < 1.01 * min(errors)


@pytest.mark.parametrize(
    ("kind", "order", "square"),
    [("l2", None, 32 / 5), ("derivative", 1, 32 / 3), ("derivative", 2, 8)],
)
def test_distance_is_the_integral(kind, order, square):
    embed = semimetric(bf.Curves([T, T**2], T), kind, order)
    assert distance(embed, T**2 + T, T) ** 2 == pytest.approx(square, rel=1e-4)


def test_scores_see_only_the_leading_components():
    first, second = np.sin(np.pi * T), np.cos(np.pi * T)  # orthonormal
    X = bf.Curves(7 + np.array([3 * first, -3 * first, second, -second]), T)
    assert distance(semimetric(X, "scores", 1), 3 * first, 4 * second) == pytest.approx(3)
    assert distance(semimetric(X, "scores", 2), 3 * first, 4 * second) == pytest.approx(5)


@pytest.mark.parametrize("kind", ["l2", "derivative", "scores"])
def test_units_do_not_matter(kind):
    data = bf.simulate.fgam(40, seed=1).data
    y, X = data["y"], data["X"]
    one, other = (
        KernelEstimator(y[:30], curves[:30], kind).predict(curves[30:])
        for curves in (X, bf.Curves(1e4 * X.values + 5, 365 * X.grid))
    )
    assert one == pytest.approx(other)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": [1, 2]}, "one finite number"),
        ({"y": [1, 2, np.nan]}, "one finite number"),
        ({"X": bf.Curves([[1, 2], [3, np.nan], [4, 5]], [0, 1])}, "no gaps"),
        ({"X": flat(1, 1, 1)}, "cannot tell"),
        ({"kind": "pca"}, "not 'pca'"),
        ({"kind": "derivative"}, "needs 4 points"),
        ({"kind": "scores", "order": 0}, "at least 1"),
        ({"bandwidth": 0}, "positive"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        KernelEstimator(**{"y": [1, 2, 3], "X": flat(0, 1, 3)} | change)


def test_new_curves_need_the_same_grid():
    with pytest.raises(ValueError, match="one grid"):
        KernelEstimator([1, 2, 3], flat(0, 1, 3)).predict(bf.Curves([[1, 1, 1]], [0, 0.5, 1]))
