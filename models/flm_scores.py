"""FLM2, the functional linear model on principal component scores: g(E y) = a + sum b_j score_j."""

from typing import Any

import bayesfda as bf


def flm_scores(
    y: Any, X: bf.Curves, family: str = "gaussian", n_components: int | None = None
) -> bf.Model:
    """By default the components hold 99% of the variance, and their coefficients are shrunk."""
    return bf.Model(f"y ~ fpc(X, n_components={n_components})", {"y": y, "X": X}, family)


if __name__ == "__main__":
    post = flm_scores(**bf.simulate.fgam(surface="linear", seed=1).data).fit(seed=1)
    print(post, post.effect("fpc(X)", at={"t": [0.25, 0.5, 0.75]}).to_dataframe(), sep="\n\n")
