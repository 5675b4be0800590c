"""The penalised functional linear model: g(E y) = a + the integral of beta(t) X(t) dt."""

from typing import Any

import bayesfda as bf


def flm(y: Any, X: bf.Curves, family: str = "gaussian", deriv: int = 0) -> bf.Model:
    """For spectra, ``deriv=2`` removes each curve's baseline and tilt."""
    return bf.Model(f"y ~ lf(X, deriv={int(deriv)})", {"y": y, "X": X}, family)


if __name__ == "__main__":
    print(flm(**bf.simulate.fgam(surface="linear", seed=1).data).fit(seed=1))
