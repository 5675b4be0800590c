"""The FGAM for curves that are seen with noise at a few points: they are inferred with the rest."""

from typing import Any

import bayesfda as bf


def sparse_fgam(y: Any, X: bf.Curves, family: str = "gaussian") -> bf.Model:
    """The bands include the uncertainty of each curve, which ``reconstruct`` shows."""
    return bf.Model("y ~ af(X, latent=True)", {"y": y, "X": X}, family)


if __name__ == "__main__":
    post = sparse_fgam(**bf.simulate.sparse_fgam(seen=10, seed=1).data).fit(seed=1)
    print(post, post.reconstruct(at=[0.25, 0.5, 0.75]).isel(obs=0).to_dataframe(), sep="\n\n")
