"""The functional generalised additive model: g(E y) = a + the integral of F(X(t), t) dt."""

from typing import Any

import bayesfda as bf


def fgam(y: Any, X: bf.Curves, family: str = "gaussian", quantiles: bool = False) -> bf.Model:
    """With `quantiles`, F is a function of the quantile of X(t), so the data fill its domain."""
    term = "af(X, transform='quantile')" if quantiles else "af(X)"
    return bf.Model(f"y ~ {term}", {"y": y, "X": X}, family)


def published_fit(y: Any, X: bf.Curves, gamma: float = 1.0, seed: int = 0) -> bf.Posterior:
    """As McLean (2012) fitted it: 6 x 7 cubic P-splines, smoothed by GCV."""
    model = bf.Model("y ~ af(X, k=(6, 7))", {"y": y, "X": X})
    return model.fit("gcv", gamma=gamma, seed=seed)


if __name__ == "__main__":
    data = bf.simulate.fgam(seed=1).data
    print(fgam(**data).fit(seed=1), published_fit(**data), sep="\n\n")
