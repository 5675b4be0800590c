"""Cross-validated error of the default fits on public data, beside refund's and mgcv's.

BAYESFDA_DATA=../shared/data/originals python benchmarks/real_data.py
"""

import json
import os
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from peers import HERE, rscript

import bayesfda as bf

sys.path.insert(0, str(HERE.parent / "tests"))
from test_real_data import cross_validated_error, first_visits

LIDAR_IN_R = """
d <- read.csv(commandArgs(TRUE)[1]); fold <- (seq_len(nrow(d)) - 1) %% 5; e <- c()
for (k in 0:4) e <- c(e, d$logratio[fold == k] - predict(
  mgcv::gam(logratio ~ s(range, bs = "ps", k = 40), data = d[fold != k, ], method = "REML"),
  d[fold == k, ]))
cat(sqrt(mean(e^2)))
"""


def main():
    warnings.simplefilter("ignore", bf.ExtrapolationWarning)
    folder = Path(os.environ["BAYESFDA_DATA"]).parent
    reference = json.loads((folder / "reference.json").read_text())
    with tempfile.NamedTemporaryFile("w") as script:
        print(LIDAR_IN_R, file=script, flush=True)
        lidar = float(rscript(script.name, folder / "lidar.csv"))
    five_fold = {
        name: reference[name]["flm"]["cv5_rmse"] for name in ("gasoline", "medfly25", "medfly30")
    }
    dti = {name: fit["loo_rmse"] for name, fit in reference["dti"]["reml"].items()}
    cases = [
        ("lidar", "logratio ~ s(range)", lidar),
        ("gasoline", "octane ~ lf(nir)", five_fold["gasoline"]),
        ("medfly25", "remaining_eggs ~ lf(eggs)", five_fold["medfly25"]),
        ("medfly30", "lifetime ~ lf(eggs)", five_fold["medfly30"]),
        ("dti", "pasat ~ lf(cca)", dti["flm"]),
        ("dti", "pasat ~ af(cca)", dti["fgam"]),
        ("dti", "pasat ~ af(cca, transform='quantile')", dti["fgam_quantile"]),
    ]
    for name, formula, theirs in cases:
        data = getattr(bf.datasets, name)()
        data = first_visits(data) if name == "dti" else data
        folds = np.arange(len(data)) % (len(data) if name == "dti" else 5)
        error = cross_validated_error(formula, data, folds)
        print(f"{name:<9} {formula:<40} {error:9.4g}  R {theirs:9.4g}  ratio {error / theirs:.3f}")


if __name__ == "__main__":
    main()
