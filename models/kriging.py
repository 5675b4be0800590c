"""Kriging: y = a + f(u, v) + noise, where f has a Matérn covariance."""

from typing import Any

import numpy as np

import bayesfda as bf


def kriging(y: Any, u: Any, v: Any, nu: float | None = 1.5) -> bf.Model:
    """The coordinates must share their units. ``nu=None`` learns the smoothness."""
    return bf.Model(f"y ~ gp(u, v, kernel='matern', nu={nu})", {"y": y, "u": u, "v": v})


if __name__ == "__main__":
    rng = np.random.default_rng(1)
    u, v = rng.random((2, 100))
    post = kriging(rng.normal(np.sin(7 * u) * np.cos(6 * v), 0.2), u, v).fit(seed=1)
    print(post, post.predict({"u": [0.25, 0.75], "v": [0.5, 0.5]}).to_dataframe(), sep="\n\n")
