"""Error, coverage and sampler health of the default FGAM on the published simulation.

    python benchmarks/published_accuracy.py [REPLICATES] [CACHE_FOLDER]

Each of the 16 scenarios fits 67 curves and predicts the true mean of 33 others, beside the
published method in R. CACHE_FOLDER keeps R's predictions between runs.
"""

import itertools
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from peers import HERE, rscript, simulate

import bayesfda as bf

TRAIN, TEST = slice(0, 67), slice(67, 100)
SCENARIOS = list(itertools.product(["linear", "hill"], [5, 500], [1, 2, 4, 8]))


def replicates_of(scenario, count):
    surface, terms, snr = scenario
    first_seed = 10_000 * SCENARIOS.index(scenario)
    return [
        simulate(100, seed=first_seed + r, surface=surface, terms=terms, snr=snr)
        for r in range(count)
    ]


def published_predictions(scenario, problems, cache):
    path = cache / f"{'-'.join(map(str, scenario))}-{len(problems)}.txt"
    if not path.exists():
        with tempfile.NamedTemporaryFile() as data:
            np.stack([np.c_[p.y, p.X] for p in problems]).tofile(data.name)
            rscript(HERE / "published_method.R", data.name, len(problems), path)
    return np.loadtxt(path, ndmin=2)


def judge(problem, published, seed):
    X, truth = bf.Curves(problem.X, problem.t), problem.eta[TEST]
    post = bf.Model("y ~ af(X)", {"y": problem.y[TRAIN], "X": X[TRAIN]}).fit(seed=seed)
    band = post.predict({"X": X[TEST]})
    return {
        "error": np.sqrt(np.mean((band["mean"].values - truth) ** 2)),
        "published": np.sqrt(np.mean((published - truth) ** 2)),
        "coverage": np.mean((band["lower"].values <= truth) & (truth <= band["upper"].values)),
        "healthy": post.diagnostics["divergences"] == 0 and post.diagnostics["r_hat"] < 1.01,
    }


def main(count, cache):
    warnings.simplefilter("ignore", bf.ExtrapolationWarning)
    rows = {}
    for scenario in SCENARIOS:
        problems = replicates_of(scenario, count)
        published = published_predictions(scenario, problems, cache)
        fits = pd.DataFrame(map(judge, problems, published, range(count)))
        rows[scenario] = {
            "mean error ratio": fits.error.mean() / fits.published.mean(),
            "median error ratio": fits.error.median() / fits.published.median(),
            "coverage": fits.coverage.mean(),
            "coverage se": fits.coverage.sem(),
            "healthy": fits.healthy.mean(),
        }
    table = pd.DataFrame(rows).T.rename_axis(["surface", "J", "snr"])
    print(table.round(3).to_string())
    print("geometric means:", np.exp(np.log(table.filter(like="ratio")).mean()).round(3).to_dict())
    print(f"no divergence and R-hat < 1.01: {table.healthy.mean():.1%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(sys.argv[2] if len(sys.argv) > 2 else scratch)
        main(int(sys.argv[1]) if len(sys.argv) > 1 else 100, folder)
