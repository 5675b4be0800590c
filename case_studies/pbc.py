"""Does bilirubin in the first two years of a liver trial predict survival after them?"""

from argparse import Namespace
from typing import Any

import arviz as az
import common
import numpy as np
import pandas as pd

import bayesfda as bf

YEAR = 365.25
LANDMARK = 2  # years
CURVE = "lf(bilirubin)"
PREDICTORS = {
    "curve": "lf(bilirubin, latent=True) + age",
    "last reading": "last + age",
    "first reading": "first + age",
    "age alone": "age",
}


def at_landmark(visits: pd.DataFrame) -> dict[str, Any]:
    """The patients still followed at the landmark: what was known then, and the time after it.

    A transplant censors.
    """
    known = visits[(visits["futime"] > LANDMARK * YEAR) & (visits["day"] <= LANDMARK * YEAR)]
    known = known.assign(year=known["day"] / YEAR, level=np.log(known["bili"])).sort_values("day")
    patients = known.groupby("id")
    return {
        "years": patients["futime"].first() / YEAR - LANDMARK,
        "died": patients["status"].first() == 2,
        "age": patients["age"].first(),
        "first": patients["level"].first(),
        "last": patients["level"].last(),
        "bilirubin": bf.Curves.from_long(known, id="id", t="year", value="level"),
    }


def main(args: Namespace) -> None:
    visits = bf.datasets.pbcseq()
    data = at_landmark(visits.query("id % 3 == 0") if args.quick else visits)
    X = data["bilirubin"]
    print(f"{len(X)} patients, {X.counts.sum()} readings, {data['died'].sum()} later deaths.\n")
    models = {
        name: bf.Model(f"years ~ {terms}", data, "cox", event="died")
        for name, terms in PREDICTORS.items()
    }
    post = models["curve"].fit(**args.sampling)
    print(post, post.test(CURVE), sep="\n\n", end="\n\n")

    # A held-out patient's curve is inferred from the readings alone, and not from the outcome.
    folds = np.arange(len(X)) % (2 if args.quick else 5)
    scores = {name: model.kfold(folds, **args.sampling) for name, model in models.items()}
    print(f"{folds.max() + 1}-fold cross-validation")
    print(az.compare(scores, round_to=2).to_string(), end="\n\n")

    rows = data["last"].to_numpy().argsort(kind="stable")[[len(X) * q // 10 for q in (1, 5, 9)]]
    new = {"bilirubin": X[rows], "age": pd.Series(50.0, X.ids[rows])}
    curves, survival = post.reconstruct(new), post.survival(new, at=np.linspace(0, 10, 51))
    figure, (before, coefficient, after) = common.panels(1, 3)
    for i, name in enumerate(("low", "middling", "high")):
        common.draw_band(before, curves.isel(obs=i), f"C{i}", name)
        own = X[[rows[i]]]
        before.scatter(own.grid, own.values[0], s=14, color=f"C{i}")
        common.draw_band(after, survival.isel(obs=i), f"C{i}")
        chance = common.interval(survival.isel(obs=i).sel(t=5, method="nearest"), ".0%")
        print(f"Five more years, at age 50 with {name} bilirubin: {chance}")
    before.margins(y=0.15)
    before.set(title="Three patients", xlabel="years in the trial", ylabel="log bilirubin")
    coefficient.axhline(0, color="0.6", lw=0.7)
    common.draw_band(coefficient, post.effect(CURVE))
    coefficient.set(title="Effect on the log hazard", xlabel="years in the trial")
    after.set(title="Their survival, if aged 50", xlabel="years after the landmark", ylim=(0, 1))
    before.legend(ncols=3, loc="lower center", columnspacing=1, handlelength=1.2)
    common.save(figure, args.out / "pbc.png")


if __name__ == "__main__":
    common.run(main, __doc__)
