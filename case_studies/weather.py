"""When do Canada's regions differ in temperature, and does temperature predict precipitation?"""

from argparse import Namespace

import common
import numpy as np

import bayesfda as bf

PREDICTORS = {
    "the year's temperature": "ff(temperature, basis='cyclic', period=365)",
    "the same day's temperature": "concurrent(temperature)",
    "region": "region",
    "nothing": "1",
}


def five_day_means(X: bf.Curves) -> np.ndarray:
    """They leave no zeros in the precipitation."""
    return X.values.reshape(len(X), -1, 5).mean(axis=2)


def held_out_error(formula: str, data: dict, folds: int) -> float:
    fold, errors = np.arange(len(data["region"])) % folds, []
    for held in range(folds):
        old, new = common.split(data, fold == held)
        post = bf.Model(formula, old, period=365).fit("reml", chains=1, draws=100, seed=1)
        errors.append(post.predict(new)["mean"].values - new["precipitation"].values)
    return common.rmse(np.vstack(errors))


def main(args: Namespace) -> None:
    stations, days = bf.datasets.canadian_temperature(), np.arange(3, 365, 5)
    warmth = five_day_means(bf.Curves.from_wide(stations, "temp"))
    rain = five_day_means(bf.Curves.from_wide(bf.datasets.canadian_precipitation(), "precip"))
    step = 3 if args.quick else 1
    data = {
        "region": stations["region"].to_numpy(),
        "temperature": bf.Curves(warmth[:, ::step], days[::step]),
        "precipitation": bf.Curves(np.log10(rain[:, ::step]), days[::step]),
    }
    regions = bf.Model("temperature ~ region", data, period=365).fit(**args.sampling)
    print(regions, "Days on which the first region is warmer than the second", sep="\n\n")
    for (first, second), own in regions.differences("region").groupby(["first", "second"]):
        stretches = ", ".join(f"{a:g}-{b:g}" for a, b in own[["start", "end"]].to_numpy())
        print(f"{first} and {second}: {stretches}")

    formulas = {name: f"precipitation ~ {terms}" for name, terms in PREDICTORS.items()}
    post = bf.Model(formulas["the year's temperature"], data, period=365).fit(**args.sampling)
    folds = 3 if args.quick else 7
    print(f"\n{post}\n\nRMSE of log10 precipitation at held-out stations, in {folds} folds")
    for name, formula in formulas.items():
        print(f"From {name}: {held_out_error(formula, data, folds):.3f}")

    figure, (means, surface, shares) = common.panels(1, 3)
    curves = regions.means("region")
    for region in curves["region"].values:
        common.draw_band(means, curves.sel(region=region), label=region)
    means.set(title="Mean temperature", xlabel="day", ylabel="°C")
    means.legend(loc="lower center")
    beta = post.effect("ff(temperature)")["mean"].transpose("t", "s")
    reach = abs(beta).max()
    mesh = surface.pcolormesh(beta["s"], beta["t"], beta, cmap="RdBu_r", vmin=-reach, vmax=reach)
    figure.colorbar(mesh)
    surface.set(title="Effect on log10 precipitation", xlabel="day of the temperature")
    surface.set_ylabel("day of the precipitation")
    for name, fit in (("temperature, by region", regions), ("precipitation, by temperature", post)):
        common.draw_band(shares, share := fit.r_squared(), label=name)
        print(f"R-squared of {name}: {share['mean'].min():.2f} to {share['mean'].max():.2f}")
    shares.set(title="Share of the variance explained", xlabel="day", ylim=(0, 1.05))
    shares.legend(loc="upper center")
    common.save(figure, args.out / "weather.png")


if __name__ == "__main__":
    common.run(main, __doc__)
