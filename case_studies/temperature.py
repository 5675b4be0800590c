"""In what ways do Canada's yearly temperature curves differ, and do they fall into groups?"""

from argparse import Namespace

import common
import numpy as np
import pandas as pd

import bayesfda as bf

YEARLY = {"basis": "fourier", "period": 365}


def main(args: Namespace) -> None:
    stations = bf.datasets.canadian_temperature().set_index("place")
    X = bf.Curves.from_wide(stations, "temp")
    smoothed = bf.smooth(X, **YEARLY, **args.sampling)
    # Left to choose, this basis would grow to follow spells of weather that the stations share.
    components = bf.fpca(X, 3, **YEARLY, k=25, **args.sampling)
    groups = bf.cluster(X, seed=1)
    print(smoothed, components, groups, sep="\n\n", end="\n\n")
    print(pd.crosstab(groups.labels.rename("cluster"), stations["region"]), end="\n\n")

    figure, (curves, functions, scores) = common.panels(1, 3)
    colours = [f"C{label}" for label in groups.labels]
    for values, colour in zip(smoothed.curves()["mean"].values, colours, strict=True):
        curves.plot(X.grid, values, color=colour, lw=0.8)
    curves.set(title="Smoothed curves, by cluster", xlabel="day", ylabel="°C")
    common.draw_components(functions, components, X.grid)
    functions.set_xlabel("day")
    points = components.scores()["mean"].values
    for label in np.unique(groups.labels):
        scores.scatter(*points[groups.labels == label, ::2].T, s=18, label=f"cluster {label}")
    scores.set(title="Stations", xlabel="score 1", ylabel="score 3")
    scores.legend(frameon=True, fontsize=8)
    common.save(figure, args.out / "temperature.png")


if __name__ == "__main__":
    common.run(main, __doc__)
