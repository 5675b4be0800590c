"""Does a fruit fly's laying in its first 30 days predict how much longer it lives?"""

from argparse import Namespace

import arviz as az
import common
import numpy as np

import bayesfda as bf

DAYS = np.linspace(1, 30, 117)
PREDICTORS = ("lf(eggs)", "af(eggs)", "fpc(eggs, n_components=4)", "total", "1")


def main(args: Namespace) -> None:
    flies = bf.datasets.medfly30()
    eggs = bf.Curves.from_wide(flies, "eggs")
    smoothed, components = bf.smooth(eggs, **args.sampling), bf.fpca(eggs, 4, **args.sampling)
    print(smoothed, components, sep="\n\n", end="\n\n")

    # A fly that died on day 30 may have laid less that day for that very reason.
    alive = (flies["lifetime"] > 30).to_numpy()
    data = {"left": flies["lifetime"].to_numpy()[alive] - 30, "eggs": eggs[alive]}
    data["total"] = data["eggs"].values.sum(axis=1)
    fits = {
        terms: bf.Model(f"left ~ {terms}", data, "gamma").fit(**args.sampling)
        for terms in PREDICTORS
    }
    print(f"Days left to the {alive.sum()} flies that outlived day 30: leave-one-out comparison")
    print(az.compare({name: post.loo() for name, post in fits.items()}, round_to=2).to_string())
    print(fits["lf(eggs)"].test("lf(eggs)"), fits["af(eggs)"].test("af(eggs)", "linear"), sep="\n")
    effect = fits["lf(eggs)"].effect("lf(eggs)", at={"t": DAYS})
    for day in (10, 20, 30):
        print(f"The coefficient at day {day}, times 1,000:", end=" ")
        print(common.interval(1000 * effect.sel(t=day)))

    figure, (some, functions, coefficient) = common.panels(1, 3)
    curves, totals = smoothed.curves(DAYS), eggs.values.sum(axis=1)
    for share, colour in ((0.25, common.ORANGE), (0.9, common.BLUE)):
        row = totals.argsort(kind="stable")[int(share * len(eggs))]
        common.draw_band(some, curves.isel(curve=row), colour)
        some.scatter(eggs.grid, eggs.values[row], s=8, color=colour)
    some.set(title="Two flies, smoothed", xlabel="day", ylabel="eggs")
    common.draw_components(functions, components, DAYS)
    functions.set_xlabel("day")
    coefficient.axhline(0, color="0.6", lw=0.7)
    common.draw_band(coefficient, effect)
    coefficient.set(title="Effect of an egg on the log of the days left", xlabel="day")
    common.save(figure, args.out / "medfly.png")


if __name__ == "__main__":
    common.run(main, __doc__)
