"""How does the catch vary over the Great Barrier Reef survey, and does the kernel matter?"""

from argparse import Namespace

import arviz as az
import common
import pandas as pd
from matplotlib.figure import Figure

import bayesfda as bf

FIELD = "gp(longitude, latitude)"
SURFACES = {
    "Matérn, two scales": "gp(longitude, latitude, ard=True)",
    "Matérn": "gp(longitude, latitude)",
    "exponential": "gp(longitude, latitude, kernel='exponential')",
    "squared exponential": "gp(longitude, latitude, kernel='squared_exponential')",
    "P-spline": "te(longitude, latitude)",
}
MAPPED = "Matérn, two scales"


def draw(post: bf.Posterior, comparison: pd.DataFrame) -> Figure:
    """The package's own maps, moved over to make room for the comparison."""
    figure = post.plot(FIELD)
    figure.set_size_inches(12.5, 3.8)
    grid = figure.add_gridspec(1, 3, width_ratios=(3, 3, 2))
    for column, ax in enumerate(figure.axes):
        ax.set_subplotspec(grid[column])
    ax = figure.add_subplot(grid[2])
    ax.axvline(0, color="0.6", lw=0.7)
    ranked = comparison[::-1]
    ax.errorbar(ranked["elpd_diff"], ranked.index, xerr=ranked["dse"], fmt="o", color=common.BLUE)
    ax.set_title("Leave-one-out comparison", fontsize=10, loc="left")
    ax.set_xlabel("elpd less the best, ± 1 se", fontsize=9)
    ax.tick_params(labelsize=8)
    ax.spines[["top", "right"]].set_visible(False)
    figure.supxlabel(f"Maps: {MAPPED}. {figure.get_supxlabel()}", fontsize=8)
    return figure


def main(args: Namespace) -> None:
    table = bf.datasets.trawl().dropna(subset="depth")  # every model must score the same rows
    formulas = {name: f"score1 ~ {term} + s(depth) + zone" for name, term in SURFACES.items()}
    formulas["no surface"] = "score1 ~ s(depth) + zone"
    fits = {
        name: bf.Model(formula, table).fit(**args.sampling) for name, formula in formulas.items()
    }
    print(fits[MAPPED], end="\n\n")

    print("Leave-one-out comparison")
    comparison = az.compare({name: post.loo() for name, post in fits.items()}, round_to=2)
    print(comparison.to_string(), end="\n\n")
    for name, post in fits.items():
        zone = post.summary().loc["zone"]
        interval = f"{zone['lower']:.2f} to {zone['upper']:.2f}"
        print(f"{name:<20} closed zone: {zone['mean']:.2f} ({interval})")

    common.save(draw(fits[MAPPED], comparison.drop("no surface")), args.out / "trawl.png")


if __name__ == "__main__":
    common.run(main, __doc__)
