"""Where does the LIDAR signal fall, and how sure is that once the noise may grow with range?"""

from argparse import Namespace

import common
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import bayesfda as bf

FORMULA = "logratio ~ s(range)"


def noise_variance(table: pd.DataFrame, post: bf.Posterior) -> xr.Dataset:
    """A squared normal residual is gamma, with the noise variance as its mean."""
    squares = table.assign(square=(table["logratio"] - post.predict()["mean"].values) ** 2)
    return bf.Model("square ~ s(range)", squares, family="gamma").fit(seed=1).predict()


def slope(post: bf.Posterior, simultaneous: bool) -> xr.Dataset:
    return post.effect("s(range)", deriv=1, simultaneous=simultaneous)


def describe(table: pd.DataFrame, post: bf.Posterior) -> None:
    print(post.summary().to_string(float_format="%.3f"))
    band = slope(post, simultaneous=True)
    steepest, falling = band.isel(range=band["mean"].values.argmin()), band["upper"].values < 0
    stretches = np.flatnonzero(np.diff(falling, prepend=False, append=False)).reshape(-1, 2)
    ends = band["range"].values[stretches - [0, 1]]
    print(f"Steepest at range {steepest['range']:.0f}, with slope {steepest['mean']:.4f}.")
    print("Falling, by the simultaneous band:", ", ".join(f"{a:.0f} to {b:.0f}" for a, b in ends))
    new = post.predict(kind="predictive")
    inside = table["logratio"].between(new["lower"].values, new["upper"].values)
    shares = inside.groupby(pd.qcut(table["range"], 3), observed=True).mean()
    print("Readings in their 95% predictive interval, by third of range:", end=" ")
    print(", ".join(f"{share:.0%}" for share in shares), end="\n\n")


def draw_bands(ax: Axes, x: np.ndarray, pointwise: xr.Dataset, whole: xr.Dataset) -> None:
    for band, name, alpha in ((whole, "simultaneous", 0.18), (pointwise, "pointwise", 0.35)):
        style = {"color": common.BLUE, "alpha": alpha, "lw": 0, "label": f"95% {name}"}
        ax.fill_between(x, band["lower"], band["upper"], **style)
    ax.plot(x, pointwise["mean"], color=common.BLUE, lw=1.4, label="posterior mean")
    ax.spines[["top", "right"]].set_visible(False)


def draw(table: pd.DataFrame, fits: dict[str, bf.Posterior]) -> Figure:
    figure, axes = plt.subplots(
        2, 2, figsize=(9, 6), sharex=True, sharey="row", layout="constrained"
    )
    x = table["range"].to_numpy()
    for (top, bottom), (name, post) in zip(axes.T, fits.items(), strict=True):
        top.scatter(x, table["logratio"], s=7, color="0.45", lw=0)
        draw_bands(top, x, post.predict(), post.predict(simultaneous=True))
        top.set_title(name, loc="left", fontsize=11)
        pointwise = slope(post, simultaneous=False)
        bottom.axhline(0, color="0.6", lw=0.7)
        draw_bands(bottom, pointwise["range"].values, pointwise, slope(post, simultaneous=True))
        bottom.set_xlabel("range")
    axes[0, 0].set_ylabel("log ratio")
    axes[1, 0].set_ylabel("first derivative")
    axes[0, 0].legend(frameon=False, loc="lower left")
    return figure


def main(args: Namespace) -> None:
    table = bf.datasets.lidar()
    plain = bf.Model(FORMULA, table).fit(**args.sampling)
    variance = noise_variance(table, plain)["mean"].values
    weighted = bf.Model(FORMULA, table.assign(w=1 / variance), weights="w").fit(**args.sampling)
    fits = {"Constant noise": plain, "Weighted by the estimated noise": weighted}
    for name, post in fits.items():
        print(name)
        describe(table, post)
    print(f"The noise sd goes from {variance[0] ** 0.5:.3f} to {variance[-1] ** 0.5:.3f}.")

    common.save(draw(table, fits), args.out / "lidar.png")


if __name__ == "__main__":
    common.run(main, __doc__)
