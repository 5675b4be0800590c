"""Function-on-function regression: E Y(t) = a(t) + the integral of beta(s, t) X(s) ds."""

import bayesfda as bf


def function_on_function(Y: bf.Curves, X: bf.Curves, historical: bool = False) -> bf.Model:
    """If `historical`, only the past of X counts: the integral is over s <= t."""
    return bf.Model(f"Y ~ ff(X, historical={bool(historical)})", {"Y": Y, "X": X})


if __name__ == "__main__":
    post = function_on_function(**bf.simulate.curve_response("ff", seed=1).data).fit(seed=1)
    print(post, post.r_squared(at=[0.25, 0.5, 0.75]).to_dataframe(), sep="\n\n")
