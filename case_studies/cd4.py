"""How do CD4 counts fall after seroconversion, when each person has only a few readings?"""

from argparse import Namespace

import common
import numpy as np

import bayesfda as bf

MONTHS = np.arange(-18, 43)


def main(args: Namespace) -> None:
    # The square root steadies the variance of counts.
    readings = bf.datasets.cd4().assign(root=lambda table: np.sqrt(table["count"]))
    X = bf.Curves.from_long(readings, id="id", t="month", value="root")
    components = bf.fpca(X, **args.sampling)
    print(components, end="\n\n")
    mean = components.mean(MONTHS)
    for month in (-12, 0, 12, 36):
        print(f"The typical count at month {month} is", end=" ")
        print(common.interval(mean.sel(t=month) ** 2, ".0f"))

    figure, (everyone, functions, people) = common.panels(1, 3)
    everyone.scatter(readings["month"], readings["root"], s=4, color="0.7", lw=0)
    common.draw_band(everyone, mean)
    everyone.set(title="Readings and their mean", ylabel="square root of the count")
    common.draw_components(functions, components, MONTHS, most=2)
    for row, colour in ((X.counts.argmin(), common.ORANGE), (X.counts.argmax(), common.BLUE)):
        own = readings[readings["id"] == X.ids[row]]
        curve = components.reconstruct(X[[row]], MONTHS).squeeze("curve")
        common.draw_band(people, curve, colour, f"readings: {len(own)}")
        people.scatter(own["month"], own["root"], s=14, color=colour)
    people.set(title="Two people's curves", ylabel="square root of the count")
    people.legend()
    for ax in figure.axes:
        ax.set_xlabel("months since seroconversion")
    common.save(figure, args.out / "cd4.png")


if __name__ == "__main__":
    common.run(main, __doc__)
