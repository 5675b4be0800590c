"""Smoothing and principal components: coverage, held-out error, speed beside peers, and memory.

    python benchmarks/toolbox.py coverage|heldout|pymc|skfda|memory [--replicates N]

SKFDA_PYTHON names a Python that has scikit-fda.
"""

import argparse
import json
import os
import resource
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from peers import HERE, output_of, rscript

import bayesfda as bf
from bayesfda.arrays import trapezoid_weights
from bayesfda.posterior.diagnostics import mixing

GRID = np.linspace(0, 1, 41)
VARIANCES = np.array([1, 0.35, 0.12, 0.04])


def eigenfunctions(t):
    turns = 2 * np.pi * np.array([[1], [1], [2], [2]]) * t
    return np.sqrt(2) * np.cos(turns - np.pi / 2 * np.array([[1], [0], [1], [0]]))


def mean(t):
    return 2 * t + np.sin(3 * t)


def simulate(n, points, noise, seed):
    """Curves on a common grid of `points`, or with None at 3 to 8 times each; and their scores."""
    rng = np.random.default_rng(seed)
    scores = rng.standard_normal((n, VARIANCES.size)) * np.sqrt(VARIANCES)
    if points:
        t = np.linspace(0, 1, points)
        values = rng.standard_normal((n, points))
        values *= noise
        values += scores @ eigenfunctions(t) + mean(t)
        return bf.Curves(values, t), scores
    rows = np.repeat(np.arange(n), rng.integers(3, 9, n))
    t = np.append([0, 1], rng.uniform(size=rows.size - 2))
    values = rng.normal(mean(t) + (scores[rows].T * eigenfunctions(t)).sum(axis=0), noise)
    return bf.Curves.from_long(pd.DataFrame({"id": rows, "t": t, "value": values})), scores


def covers(band, truth):
    return ((band["lower"] <= truth) & (truth <= band["upper"])).values


def replicate(design, method, seed):
    X, scores = simulate(*design, seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fit = bf.fpca(X, method=method, seed=seed, draws=400, chains=2, progress=False)
    functions, truth = fit.eigenfunctions(GRID).isel(component=slice(2)), eigenfunctions(GRID)[:2]
    truth *= np.sign((functions["mean"].values * truth).sum(axis=1))[:, None]
    curves = mean(GRID) + scores @ eigenfunctions(GRID)
    found = dict(zip(("phi 1", "phi 2"), covers(functions, truth).mean(axis=1), strict=True))
    found["mean"] = covers(fit.mean(GRID), mean(GRID)).mean()
    found["curves"] = covers(fit.reconstruct(at=GRID), curves).mean()
    found["diverged"] = fit.diagnostics.get("divergences", 0) > 0
    if method == "pace":
        found["smooth"] = covers(bf.smooth(X, method="reml").curves(GRID), curves).mean()
    return found


def coverage(replicates):
    for name, design in {"dense": (100, 50, 0.5), "sparse": (200, None, 0.5)}.items():
        for method in ("nuts", "advi", "pace"):
            jobs = (delayed(replicate)(design, method, seed) for seed in range(replicates))
            table = 100 * pd.DataFrame(Parallel(-1)(jobs)).astype(float)
            cells = (f"{c} {table[c].mean():.1f} ({table[c].sem():.1f})" for c in table)
            print(name, method, *cells, sep=" | ", flush=True)


def heldout(replicates):
    """Each fold hides one reading of every person who has three or more."""
    table, errors = bf.datasets.cd4(), []
    for seed in range(min(replicates, 10)):
        shuffled = (
            table.sample(frac=1, random_state=seed).groupby("id").filter(lambda g: len(g) > 2)
        )
        test = shuffled.groupby("id").head(1)
        X = bf.Curves.from_long(table.drop(test.index), t="month", value="count")
        months = np.arange(-18, 43)
        cells = X.ids.get_indexer(test["id"]), test["month"].to_numpy() + 18
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "cd4.csv"
            X.to_xarray().reindex(t=months).to_pandas().to_csv(path, index=False)
            fitted = {"fpca.sc": np.array(rscript(HERE / "fpca_sc.R", path).split(), float)}
        for method in ("nuts", "pace"):
            fit = bf.fpca(X, method=method, seed=seed)
            fitted[method] = fit.reconstruct(at=months)["mean"].values
        errors.append(
            {
                k: np.mean((v.reshape(len(X), -1)[cells] - test["count"]) ** 2)
                for k, v in fitted.items()
            }
        )
    print("RMSE", np.sqrt(pd.DataFrame(errors).mean()).round(1).to_dict())


def pymc_model(X, basis, rank):
    """The model as people write it: penalised loadings, and a score for each curve."""
    import pymc as pm

    rows, columns, values = X.observations()
    y, B = (values - values.mean()) / values.std(), basis(X.grid)
    rough = basis.roughness > 0
    spread = 1 / np.sqrt(basis.roughness[rough] * (1 / basis.roughness[rough]).sum())
    with pm.Model() as model:
        tau = pm.LogNormal("tau", np.log(0.5), 1.5, shape=(rank + 1, 1))
        free = pm.Normal("free", 0, 1, shape=(rank + 1, int((~rough).sum())))
        wiggles = pm.Normal("wiggles", 0, 1, shape=(rank + 1, int(rough.sum())))
        coefficients = pm.Deterministic("C", pm.math.concatenate([free, tau * spread * wiggles], 1))
        functions = coefficients @ B.T
        scores = pm.Normal("scores", 0, 1, shape=(len(X), rank))
        fitted = (functions[0] + scores @ functions[1:])[rows, columns]
        pm.Normal("y", fitted, pm.LogNormal("sigma", np.log(0.3), 2), observed=y)
    return model


def least_ess(mean_draws, variances, noise, chains):
    """Over what no rotation changes: the mean, the two leading eigenvalues and the noise."""
    return min(mixing(draws, chains)[1] for draws in (*mean_draws, *variances.T[:2], noise))


def pymc(_):
    import nutpie

    cd4 = bf.Curves.from_long(bf.datasets.cd4(), t="month", value="count")
    bf.fpca(cd4[:50], seed=0)
    for name, X in {"CD4": cd4, "100 dense": simulate(100, 50, 0.5, 1)[0]}.items():
        start = time.perf_counter()
        fit = bf.fpca(X, seed=1).expansion
        seconds, B = time.perf_counter() - start, fit.basis(np.linspace(*X.domain, 5))
        ours = least_ess(B @ fit.mean.T, fit.variances, fit.noise, 4) / seconds
        start = time.perf_counter()
        compiled = nutpie.compile_pymc_model(pymc_model(X, fit.basis, fit.rank))
        compiling = time.perf_counter() - start
        draws = nutpie.sample(compiled, chains=4, seed=1, progress_bar=False)["posterior"]
        total, C = time.perf_counter() - start, np.vstack(draws["C"].values)
        variances = np.linalg.eigvalsh(C[:, 1:] @ fit.basis.inner_products @ C[:, 1:].mT)[:, ::-1]
        ess = least_ess(B @ C[:, 0].T, variances, draws["sigma"].values.ravel(), 4)
        print(
            f"{name}: ours {seconds:.2f} s, {ours:.0f} ESS/s; PyMC {total:.0f} s, ESS {ess:.0f}; "
            f"ratio {ours * total / ess:.0f}, "
            f"or {ours * (total - compiling) / ess:.0f} without compiling"
        )


def fastest(call):
    times = []
    for _ in range(4):
        start, result = time.perf_counter(), call()
        times.append(time.perf_counter() - start)
    return min(times), result


def skfda(_):
    for n in (100, 10_000):
        X, scores = simulate(n, 100, 0.5, n)
        functions, weights = eigenfunctions(X.grid), trapezoid_weights(X.grid)

        def components(X=X):
            fit = bf.fpca(X, 4, "pace")
            return fit.scores(), fit.eigenfunctions()["mean"].values

        found = {
            f"smooth {m}": fastest(lambda m=m, X=X: bf.smooth(X, method=m).curves()["mean"].values)
            for m in ("nuts", "reml")
        }
        found["fpca pace"] = fastest(lambda: components()[1])
        with tempfile.TemporaryDirectory() as folder:
            np.save(path := Path(folder) / "curves.npy", X.values)
            theirs = output_of(os.environ["SKFDA_PYTHON"], HERE / "skfda_peer.py", path)
            for name, seconds in json.loads(theirs).items():
                found[name] = seconds, np.load(Path(folder) / f"{name}.npy")
        # Components are judged against those of the curves without noise.
        clean = scores @ functions
        truth = np.linalg.svd((clean - clean.mean(axis=0)) * np.sqrt(weights), False)[2][:4]
        truth /= np.sqrt(weights)
        for name, (seconds, values) in sorted(found.items()):
            target = mean(X.grid) + clean
            if name.startswith("fpca"):
                target = truth * np.sign((truth * values).sum(axis=1))[:, None]
            error = np.sqrt(np.mean((values - target) ** 2))
            print(f"n={n} {name}: {1000 * seconds:.1f} ms, RMSE {error:.4f}")


def memory(_):
    for n, points in ((20, 5000), (100_000, 100)):
        for call in ("smooth", "pace", "nuts"):
            print(
                n,
                points,
                call,
                output_of(sys.executable, __file__, "one", "--case", n, points, call),
                end="",
            )


def one(n, points, call):
    X, start = simulate(int(n), int(points), 0.5, 0)[0], time.perf_counter()
    bf.smooth(X, seed=0).curves() if call == "smooth" else bf.fpca(X, None, call, 0).reconstruct()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{time.perf_counter() - start:.1f} s with bands, {peak:.2f} GB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("part", choices=["coverage", "heldout", "pymc", "skfda", "memory", "one"])
    parser.add_argument("--replicates", type=int, default=200)
    parser.add_argument("--case", nargs=3)
    options = parser.parse_args()
    warnings.simplefilter("ignore", bf.AmbiguityWarning)
    globals()[options.part](*options.case or [options.replicates])
