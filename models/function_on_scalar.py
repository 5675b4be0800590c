"""Function-on-scalar regression: Y(t) = a(t) + beta(t) z + a residual curve + noise."""

from typing import Any

import bayesfda as bf


def function_on_scalar(Y: bf.Curves, z: Any, subject: Any = None) -> bf.Model:
    """`z` is a number or a label for each curve. With `subject`, each gets a random curve."""
    if subject is None:
        return bf.Model("Y ~ z", {"Y": Y, "z": z})
    return bf.Model("Y ~ z + re(subject)", {"Y": Y, "z": z, "subject": subject})


if __name__ == "__main__":
    post = function_on_scalar(**bf.simulate.curve_response("linear", seed=1).data).fit(seed=1)
    print(post, post.effect("z", at={"t": [0.25, 0.5, 0.75]}).to_dataframe(), sep="\n\n")
