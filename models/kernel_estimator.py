"""The kernel estimator of Ferraty and Vieu: a mean of the responses of the curves nearby.

It is a rival to the Bayesian models, and has no bands.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.interpolate import make_lsq_spline
from scipy.spatial.distance import cdist

import bayesfda as bf

type Embedding = Callable[[np.ndarray], np.ndarray]

CANDIDATES = 40  # bandwidths that cross-validation tries


def semimetric(X: bf.Curves, kind: str = "l2", order: int | None = None) -> Embedding:
    """A linear map of curves' values, after which their distance is the Euclidean one.

    The distance is the L2 norm of the difference of two curves ("l2"), of its derivative of this
    `order` ("derivative", by default the first), or of its projection on the first `order`
    principal components of X ("scores", by default 3).
    """
    t = X.grid
    root = np.sqrt(np.convolve(np.diff(t), [0.5, 0.5]))  # of the trapezoid rule's weights
    if order is not None and (order < 1 or kind == "l2"):
        raise ValueError("order must be at least 1, and does not apply to 'l2'.")
    if kind == "l2":
        return lambda values: values * root
    if kind == "derivative":
        order = order or 1
        degree = order + 2
        if t.size <= degree:
            raise ValueError(f"A derivative of order {order} needs {degree + 1} points a curve.")
        pieces = np.clip(t.size // 4 - degree, 1, 20)
        knots = np.pad(np.quantile(t, np.linspace(0, 1, pieces + 1)), degree, mode="edge")
        operator = make_lsq_spline(t, np.eye(t.size), knots, degree)(t, nu=order).T * root
    elif kind == "scores":
        centred = (X.values - X.values.mean(axis=0)) * root
        operator = (np.linalg.svd(centred, full_matrices=False).Vh[: order or 3] * root).T
    else:
        raise ValueError(f"The semimetric is 'l2', 'derivative' or 'scores', not {kind!r}.")
    return lambda values: values @ operator


def local_means(distances: np.ndarray, y: np.ndarray, bandwidth: Any) -> np.ndarray:
    """For each row of `distances`, the mean of y with weights exp(-(distance / bandwidth)² / 2)."""
    # Measured from the nearest curve, so that the weights of a remote one do not all vanish.
    excess = distances**2 - distances.min(axis=-1, keepdims=True) ** 2
    weights = np.exp(np.multiply.outer(-0.5 / np.square(bandwidth), excess))
    return weights @ y / weights.sum(axis=-1)


class KernelEstimator:
    """For whole curves on one grid. `kind` and `order` choose the `semimetric`.

    `bandwidth` is a number, or several among which leave-one-out cross-validation chooses. By
    default they run from a quarter of the usual gap between neighbours to the largest distance.
    """

    def __init__(
        self,
        y: Any,
        X: bf.Curves,
        kind: str = "l2",
        order: int | None = None,
        bandwidth: Any = None,
    ) -> None:
        self.y, self.grid = np.asarray(y, dtype=float), X.grid
        if self.y.shape != (len(X),) or len(X) < 2 or not np.isfinite(self.y).all():
            raise ValueError("y must hold one finite number for each of at least 2 curves.")
        values = self._values(X)
        self.embed = semimetric(X, kind, order)
        self.points = self.embed(values)
        distances = cdist(self.points, self.points)
        if not distances.any():
            raise ValueError("The semimetric cannot tell any of the curves apart.")
        if bandwidth is None:
            gap = np.median(np.where(distances > 0, distances, np.inf).min(axis=1))
            bandwidth = np.geomspace(gap / 4, distances.max(), CANDIDATES)
        candidates = np.atleast_1d(bandwidth).astype(float)
        if not (candidates > 0).all():
            raise ValueError("A bandwidth must be positive.")
        np.fill_diagonal(distances, np.inf)
        errors = np.sqrt(np.mean((local_means(distances, self.y, candidates) - self.y) ** 2, -1))
        self.bandwidth, self.loo_error = candidates[errors.argmin()], errors.min()

    def _values(self, X: bf.Curves) -> np.ndarray:
        if not np.array_equal(X.grid, self.grid) or np.isnan(X.values).any():
            raise ValueError("The curves must share one grid, with no gaps. Smooth them first.")
        return X.values

    def predict(self, X: bf.Curves) -> np.ndarray:
        distances = cdist(self.embed(self._values(X)), self.points)
        return local_means(distances, self.y, self.bandwidth)


if __name__ == "__main__":
    data = bf.simulate.fgam(150, seed=1).data
    y, X = data["y"], data["X"]
    post = bf.Model("y ~ af(X)", {"y": y[:100], "X": X[:100]}).fit(seed=1)
    # Some new curve usually leaves the range of the old ones.
    with warnings.catch_warnings(action="ignore", category=bf.ExtrapolationWarning):
        predictions = {"FGAM": post.predict({"X": X[100:]})["mean"].values}
    for kind in ("l2", "derivative", "scores"):
        predictions[f"kernel, {kind}"] = KernelEstimator(y[:100], X[:100], kind).predict(X[100:])
    print(post, "RMSE on 50 new curves", sep="\n\n")
    for name, predicted in predictions.items():
        print(f"{name:<20}{np.sqrt(np.mean((predicted - y[100:]) ** 2)):.3f}")
