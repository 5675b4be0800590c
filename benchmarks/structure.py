"""Whether bf.cca, bf.cluster and bf.dynamics recover a truth, and find nothing where there is none.

python benchmarks/structure.py [cca] [cluster] [dynamics] [replicates]
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import bayesfda as bf

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import test_canonical
import test_clustering
import test_dynamics


def covers(band, truth):
    return float(((band["lower"] <= truth) & (truth <= band["upper"])).mean())


def study(trial, cases, replicates):
    """Average ``trial(rng, **case)`` over replicates, with its CPU time and its warnings."""
    rows = {}
    for name, (share, case) in cases.items():
        found = []
        for seed in range(max(round(share * replicates), 1)):
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                start = time.process_time()
                row = trial(np.random.default_rng(seed), **case)
            found.append(row | {"warned": bool(caught), "seconds": time.process_time() - start})
        rows[name] = {"runs": len(found), **pd.DataFrame(found).mean()}
    print(pd.DataFrame(rows).T.to_string(float_format="{:.3g}".format), flush=True)


def cca(replicates):
    def trial(rng, rho, **design):
        X, Y = test_canonical.simulate(rng, rho, **design)
        fit = bf.cca(X, Y, seed=rng)
        band, test = fit.correlations(), fit.test(199)
        first = band.isel(pair=0)
        row = {"first": first["mean"].item(), "sample's": test.statistic}
        row |= {"covered": covers(first, rho[0]), "P(any)": fit.probability}
        row |= {"P > 0.95": fit.probability > 0.95, "p <= 0.05": test.p <= 0.05}
        if band.sizes["pair"] > 1:
            row["second covered"] = covers(band.isel(pair=1), rho[1])
        if rho[0]:
            for kind, true in test_canonical.first_pair(X.grid).items():
                found = getattr(fit, kind)().isel(pair=0)
                sign = np.sign(found["mean"].values @ true)
                row[f"{kind} covered"] = covers(found, sign * true)
        return row

    cases = {
        "independent": (1, {"rho": (0, 0)}),
        "independent, 30 curves": (0.5, {"rho": (0, 0), "n": 30}),
        "0.8": (1, {"rho": (0.8, 0)}),
        "0.5": (0.5, {"rho": (0.5, 0)}),
        "0.9 and 0.6": (0.5, {"rho": (0.9, 0.6)}),
        "sparse, 0.8": (0.5, {"rho": (0.8, 0), "points": 6}),
        "sparse, independent": (0.5, {"rho": (0, 0), "points": 6}),
    }
    study(trial, cases, replicates)


def cluster(replicates):
    def trial(rng, shifts, **design):
        X, labels, means = test_clustering.simulate(rng, shifts, **design)
        fit = bf.cluster(X, seed=rng)
        row = {"right number": fit.n_clusters == len(shifts)}
        if row["right number"]:
            matched = test_clustering.matching(fit.labels, labels)
            row["right labels"] = (matched[fit.labels] == labels).mean()
            row["means covered"] = covers(fit.means(), means[matched])
        return row

    one, three, faint = test_clustering.ONE, test_clustering.THREE, test_clustering.FAINT
    cases = {
        "one, 30 curves": (1, {"shifts": one, "n": 30}),
        "one, 5,000 curves": (0.1, {"shifts": one, "n": 5000}),
        "one, sparse": (0.5, {"shifts": one, "points": 6}),
        "three": (1, {"shifts": three}),
        "two, apart in the weakest": (0.5, {"shifts": faint}),
        "two, overlapping": (0.5, {"shifts": [[0, 0, 0, 0], [3.5, 0, 0, 0]], "n": 400}),
        "three, sparse": (0.5, {"shifts": three, "n": 150, "points": 6}),
    }
    study(trial, cases, replicates)


def dynamics(replicates):
    def trial(rng, truth, varying=False, force=None, **design):
        X = test_dynamics.simulate(rng, truth, force, **design)
        fit = bf.dynamics(X, len(truth(0)), varying=varying, forcing=bool(force), seed=rng)
        t = np.linspace(*X.domain, 21)
        band, true = fit.coefficients(t), np.transpose([truth(s) for s in t])
        z = ((band["mean"] - true) / band["sd"]).values
        row = {f"b{j} covered": covers(band.isel(derivative=j), true[j]) for j in range(2)}
        row |= {"b0 mean z": z[0].mean(), "b1 mean z": z[1].mean(), "rms z": (z**2).mean() ** 0.5}
        return row | ({"f covered": covers(fit.forcing(t), force(t))} if force else {})

    damped, drifting = test_dynamics.damped, test_dynamics.drifting
    cases = {
        "damped": (2, {"truth": damped}),
        "undamped (b1 = 0)": (2, {"truth": lambda t: (4.0, 0.0)}),
        "lines (b0 = b1 = 0)": (1, {"truth": lambda t: (0.0, 0.0)}),
        "one curve": (1, {"truth": damped, "n": 1}),
        "disturbed": (1, {"truth": damped, "disturbance": 0.7}),
        "sparse": (0.5, {"truth": damped, "n": 100, "points": 5}),
        "varying": (0.5, {"truth": drifting, "varying": True}),
        "forced": (0.5, {"truth": damped, "force": lambda t: 3 * np.sin(t)}),
    }
    study(trial, cases, replicates)


if __name__ == "__main__":
    studies = {"cca": cca, "cluster": cluster, "dynamics": dynamics}
    count = next((int(word) for word in sys.argv[1:] if word.isdigit()), 40)
    for name in [word for word in sys.argv[1:] if not word.isdigit()] or studies:
        print(f"\n{name}")
        studies[name](count)
