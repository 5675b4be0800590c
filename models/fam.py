"""FAM, the functional additive model: g(E y) = a + sum f_j(score_j), with each f_j smooth."""

from typing import Any

import bayesfda as bf


def fam(
    y: Any, X: bf.Curves, family: str = "gaussian", n_components: int | None = None
) -> bf.Model:
    """The scores are those of the curves' principal components, and count as known."""
    term = f"fpc(X, smooth=True, n_components={n_components})"
    return bf.Model(f"y ~ {term}", {"y": y, "X": X}, family)


if __name__ == "__main__":
    post = fam(**bf.simulate.fgam(seed=1).data).fit(seed=1)
    print(post, post.test("fpc(X)", null="linear"), sep="\n\n")
