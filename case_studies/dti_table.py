"""Does the published leave-one-out table for fractional anisotropy hold on the public data?

The MRI/DTI data were collected at Johns Hopkins University and the Kennedy-Krieger Institute.
"""

import warnings
from argparse import Namespace
from collections.abc import Callable
from functools import partial

import common
import numpy as np
import pandas as pd

import bayesfda as bf
from models.kernel_estimator import KernelEstimator

PUBLISHED = {  # by McLean (2012)
    "FGAM": 12.55,
    "quantile FGAM": 11.60,
    "FLM1": 11.87,
    "FLM2": 11.91,
    "FV": 12.11,
    "FAM": 12.70,
}
TERMS = {
    "FGAM": "af(X, k=(6, 7))",
    "quantile FGAM": "af(X, k=(6, 7), transform='quantile')",
    "FLM1": "lf(X, k=10)",
    "FLM2": "fpc(X)",
    "FAM": "fpc(X, smooth=True)",
}
CRITERIA = ("GCV", "REML")


def by_model(term: str, method: str, y: np.ndarray, X: bf.Curves, new: bf.Curves) -> np.ndarray:
    post = bf.Model(f"y ~ {term}", {"y": y, "X": X}).fit(method, chains=1, draws=100, seed=1)
    return post.predict({"X": new})["mean"].values


def squared_errors(predict: Callable, y: np.ndarray, X: bf.Curves, fold: np.ndarray) -> np.ndarray:
    """Everything is learned anew without each fold: quantiles, components and smoothness."""
    predicted = np.empty(len(y))
    with warnings.catch_warnings(action="ignore", category=bf.ExtrapolationWarning):
        for held in (fold == label for label in np.unique(fold)):
            predicted[held] = predict(y[~held], X[~held], X[held])
    return (predicted - y) ** 2


def main(args: Namespace) -> None:
    patients = bf.datasets.dti().query("case == 1 and visit == 1")
    patients = patients.dropna(subset=patients.filter(like="cca_").columns)
    y, X = patients["pasat"].to_numpy(float), bf.Curves.from_wide(patients, "cca")
    methods = {
        (name, criterion): partial(by_model, term, criterion.lower())
        for name, term in TERMS.items()
        for criterion in CRITERIA
    }
    methods["FV", "CV"] = lambda y, X, new: KernelEstimator(y, X).predict(new)
    methods["mean", "none"] = lambda y, X, new: y.mean()
    fold = np.arange(len(y)) % (5 if args.quick else len(y))
    squares = pd.DataFrame({key: squared_errors(how, y, X, fold) for key, how in methods.items()})

    errors, baseline = squares.mean() ** 0.5, squares["mean", "none"]
    table = errors.rename_axis(["model", "smoothing"]).to_frame("RMSE")
    table["less the mean's"] = errors - errors["mean", "none"]
    # The delta method, on each patient's pair of errors.
    table["se"] = (squares / errors).sub(baseline / errors["mean", "none"], axis=0).sem() / 2
    table["published"] = [PUBLISHED.get(name, np.nan) for name, _ in table.index]
    print(f"RMSE of PASAT for {len(y)} patients, in {fold.max() + 1} folds")
    print(table.to_string(float_format="%.2f", na_rep=""))

    figure, (ax,) = common.panels(1, 1)
    figure.set_size_inches(7.4, 3.6)
    ax.axvline(errors["mean", "none"], color="0.6", lw=0.8, label="the mean alone")
    ax.plot(PUBLISHED.values(), range(len(PUBLISHED)), "kx", label="published")
    for criterion, shift in (("GCV", -0.15), ("REML", 0.15), ("CV", 0)):
        own = table.xs(criterion, level="smoothing")
        rows = [list(PUBLISHED).index(name) + shift for name in own.index]
        ax.errorbar(own["RMSE"], rows, xerr=own["se"], fmt="o", label=criterion)
    ax.set_yticks(range(len(PUBLISHED)), PUBLISHED)
    ax.invert_yaxis()
    ax.set_xlabel("held-out RMSE of PASAT, ± 1 se of its difference from the mean's")
    figure.legend(loc="outside right upper")
    common.save(figure, args.out / "dti_table.png", common.DTI_ACKNOWLEDGMENT)


if __name__ == "__main__":
    common.run(main, __doc__)
