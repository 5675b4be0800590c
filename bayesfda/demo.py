"""The published FGAM simulation, from data to figure, with nothing to download."""

from pathlib import Path

import numpy as np

from bayesfda import simulate
from bayesfda.arrays import Array
from bayesfda.model import Model
from bayesfda.plots.recovery import plot_recovery
from bayesfda.plots.view import View

FITTED, TESTED = 67, 33
TERM = "af(X)"


def run(path: Path, seed: int) -> None:
    """Fit the hill surface of McLean (2012), print how well it is recovered, and draw it."""
    study = simulate.fgam(FITTED + TESTED, "hill", seed=seed)
    train, test = study[:FITTED], study[FITTED:]
    print(
        f"Fitting y ~ {TERM} to {FITTED} curves from the hill surface (seed {seed}).\n", flush=True
    )
    post = Model(f"y ~ {TERM}", train.data).fit(seed=seed)
    print(post.summary().to_string(float_format=_short))

    predicted = post.predict(test.data)
    mean, lower, upper = (predicted[part].values for part in ("mean", "lower", "upper"))
    covered = int(((lower <= test.mean) & (test.mean <= upper)).sum())
    y = test.data["y"]
    print(
        f"\nOn {TESTED} new curves:\n"
        f"  RMSE against the responses   {_rmse(mean, y):.3f}  (the true means score "
        f"{_rmse(test.mean, y):.3f}, a constant {_rmse(train.data['y'].mean(), y):.3f})\n"
        f"  RMSE against the true means  {_rmse(mean, test.mean):.3f}\n"
        f"  95% intervals cover {covered} of the {TESTED} true means ({covered / TESTED:.0%})",
        flush=True,
    )

    (term,) = post.terms
    view = View.of(post.effect(TERM), TERM, "F(x, t)", term.observed(term.read(post.frame)))
    note = (
        "Surfaces fade beyond the outermost curves. Slices: the truth (dashed), the posterior mean "
        "(solid) and its 95% pointwise band."
    )
    figure = plot_recovery(view, train.centred_surface(view.axes["x"], view.axes["t"]), note)
    figure.savefig(path, dpi=130, pil_kwargs={"compress_level": 3})
    print(f"\nWrote {path}")


def _rmse(estimate: Array, target: Array) -> float:
    return float(np.sqrt(np.mean((estimate - target) ** 2)))


def _short(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3f}"
