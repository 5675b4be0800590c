"""The simulation of McLean (2012): when does the FGAM beat its rivals, and do its bands cover?

Each replicate is saved as it ends. Run the command again to resume, or to add replicates.
"""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from statistics import NormalDist
from typing import Any

import common
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

import bayesfda as bf
from models.kernel_estimator import KernelEstimator

DESIGN = {"surface": ["linear", "hill"], "terms": [5, 500], "snr": [1, 2, 4, 8]}
FGAM = {"formula": "y ~ af(X, k=(6, 7))", "method": "gcv", "chains": 1, "draws": 400}
RIVALS = {"FLM1": "lf(X, k=10)", "FLM2": "fpc(X)", "FAM": "fpc(X, smooth=True)"}
BANDS = {"FGAM": "Bayesian", "sandwich": "sandwich"}


def pointwise(ask: Callable, fit: Any, prob: float, simultaneous: bool = False) -> Any:
    """Under GCV the draws are normal, and few of them give their sd far better than their tails."""
    band = None if simultaneous else ask(fit, prob=prob)
    if band is None or "sd" not in band:
        return band
    mean, reach = band["mean"].values, NormalDist().inv_cdf((1 + prob) / 2) * band["sd"].values
    return {"mean": mean, "lower": mean - reach, "upper": mean + reach}


def scenario(seed: Any, **design: Any) -> bf.simulate.Simulation:
    """To save time, only the true means of new curves and the surface F are judged, pointwise."""
    sim = bf.simulate.fgam(67, test=33, seed=seed, **design)
    targets = {
        name: bf.simulate.Target(truth, partial(pointwise, ask))
        if name in ("test", "af(X)")
        else bf.simulate.Target(truth.copy(data=np.full(truth.shape, np.nan)), ask)
        for name, (truth, ask) in sim.targets().items()
    }
    return replace(sim, test=None, effects={}, nulls={}, extra=targets)


def rival(term: str, data: dict) -> Callable:
    """Only its predictions are judged, and they are exact with any even number of draws."""
    post = bf.Model(f"y ~ {term}", data).fit("reml", chains=1, draws=4, seed=0)
    return lambda new: post.predict(new)["mean"].values


def kernel(data: dict) -> Callable:
    estimator = KernelEstimator(data["y"], data["X"])
    return lambda new: estimator.predict(new["X"])


METHODS = {
    "FGAM": FGAM,
    "sandwich": FGAM | {"bands": "sandwich"},
    **{name: partial(rival, term) for name, term in RIVALS.items()},
    "FV": kernel,
}


def tabulated(values: xr.DataArray) -> pd.DataFrame:
    """A row for each scenario, and a column for each method."""
    rows = pd.MultiIndex.from_product(DESIGN.values(), names=["surface", "J", "snr"])
    return values.transpose("scenario", "estimator").to_pandas().set_axis(rows)


def draw(errors: pd.DataFrame, coverage: pd.DataFrame, replicates: int) -> Figure:
    figure, axes = common.panels(2, 4, sharex=True, sharey="row")
    figure.set_size_inches(11.1, 5.6)
    for i, ((surface, J), own) in enumerate(errors.groupby(level=["surface", "J"], sort=False)):
        top, bottom, ticks = axes[i], axes[4 + i], [str(snr) for snr in DESIGN["snr"]]
        top.plot(ticks, own.div(own["FGAM"], axis=0), "o-", ms=3, label=own.columns)
        top.set(title=f"{surface.capitalize()}, J = {J}", yscale="log")
        top.set_yticks([0.7, 1, 2, 3, 5], ["0.7", "1", "2", "3", "5"])
        top.minorticks_off()
        bottom.axhline(0.95, color="0.6", lw=0.7)
        for name, style in (("Bayesian", "o-k"), ("sandwich", "s--k")):
            bottom.plot(ticks, coverage.loc[own.index, name], style, ms=3, lw=1, label=name)
        bottom.set_xlabel("signal-to-noise ratio")
    axes[0].set_ylabel("median test RMSE over the FGAM's")
    axes[4].set_ylabel("coverage of F by 95% bands")
    figure.legend(handles=axes[0].lines, loc="outside upper center", ncols=5)
    axes[4].legend()
    figure.supxlabel(f"{replicates:,} replicates of each scenario", fontsize=8)
    return figure


def main(args: Namespace) -> None:
    replicates = (1 if args.quick else 1000) if args.replicates is None else args.replicates
    try:
        result = bf.study.run(
            bf.study.grid(scenario, **DESIGN),
            METHODS,
            replicates,
            seed=1,
            workers=1 if args.quick and args.workers is None else args.workers,
            checkpoint=args.out / "fgam_study.sqlite",
        )
    except ValueError as error:  # a bad option, or the checkpoint of another study
        raise SystemExit(str(error)) from None
    result.to_netcdf(args.out / "fgam_study.nc")

    errors = tabulated(result["median_error"].sel(target="test")).drop(columns="sandwich")
    print(f"Median RMSE for the true mean of 33 new curves, over {replicates:,} replicates")
    print(errors.to_string(float_format="%.4f"))
    coverage = {
        title: tabulated(result[measure].sel(target=target))[list(BANDS)].rename(columns=BANDS)
        for title, measure, target in (
            ("of F", "coverage", "af(X)"),
            ("its se", "coverage_se", "af(X)"),
            ("of new means", "coverage", "test"),
        )
    }
    print("\nAverage coverage of the FGAM's pointwise 95% bands")
    print(pd.concat(coverage, axis=1).to_string(float_format="%.3f"))
    costs = {"ms a fit": 1000 * result["seconds"].mean("scenario")}
    costs |= {name: result[name].sum("scenario") for name in ("failed", "warned")}
    print("", xr.Dataset(costs).to_pandas().to_string(float_format="%.1f"), sep="\n")
    if not (problems := bf.study.problems(result)).empty:
        print(problems.to_string())
    common.save(draw(errors, coverage["of F"], replicates), args.out / "fgam_study.png")


if __name__ == "__main__":
    common.run(
        main,
        __doc__,
        replicates={"type": int, "help": "of each scenario (default: 1000, or 1 if quick)"},
        workers={"type": int, "help": "processes (default: one a core, or 1 if quick)"},
    )
