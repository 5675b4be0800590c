"""Curves as the response: coverage and test size, and error and speed beside refund.

python benchmarks/curve_responses.py coverage|error|canadian|speed|memory [--replicates N]
"""

import argparse
import resource
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
from latent import quietly, table_of
from peers import HERE, rscript

import bayesfda as bf
from bayesfda.posterior.diagnostics import mixing
from bayesfda.simulate.functional import RESIDUALS

FORMULA = "Y ~ z1 + z2 + z3"


def coefficients(t):
    """The third covariate has no effect."""
    return np.array([0.6 * np.exp(-(((t - 0.4) / 0.15) ** 2)), 0.3 * np.cos(5 * t), 0 * t])


def simulate(n, points, residuals, seed):
    rng, t = np.random.default_rng(seed), np.linspace(0, 1, points)
    Z = rng.standard_normal((n, 3))
    variances, vectors = np.linalg.eigh(RESIDUALS[residuals](t))
    own = rng.standard_normal((n, points)) @ (vectors * np.sqrt(variances.clip(0))).T
    Y = rng.normal(np.sin(2 * np.pi * t) + Z @ coefficients(t) + own, 0.2)
    return {"Y": bf.Curves(Y, t), "z1": Z[:, 0], "z2": Z[:, 1], "z3": Z[:, 2]}


def covered(n, residuals, seed):
    data = simulate(n, 60, residuals, seed)
    post, found = bf.Model(FORMULA, data).fit(seed=seed, draws=500, chains=2), {}
    truths = coefficients(data["Y"].grid)
    for label, truth in {
        "Intercept": np.sin(2 * np.pi * data["Y"].grid),
        "z1": truths[0],
        "z2": truths[1],
    }.items():
        for whole in (False, True):
            band = post.effect(label, simultaneous=whole)
            inside = ((band["lower"] <= truth) & (truth <= band["upper"])).values
            found[f"{label} whole" if whole else label] = inside.all() if whole else inside.mean()
    return found | {"size": post.test("z3").p < 0.05, "power": post.test("z2").p < 0.05}


def coverage(replicates):
    for n in (30, 100):
        for residuals in ("smooth", "rough", "nonstationary"):
            table = 100 * table_of(covered, replicates, n, residuals)
            cells = (f"{c} {table[c].mean():.1f} ({table[c].sem():.1f})" for c in table)
            print(n, residuals, *cells, sep=" | ", flush=True)


@contextmanager
def in_r(part, **tables):
    """Run one part of pffr.R on the tables. Gives its output, and a reader of its results."""
    with tempfile.TemporaryDirectory() as folder:
        for name, values in tables.items():
            np.savetxt(Path(folder) / f"{name}.csv", values, delimiter=",")
        output = rscript(HERE / "pffr.R", folder, part)
        yield output, lambda name: np.loadtxt(Path(folder) / f"{name}.csv", delimiter=",")


def scalar_tables(sets):
    tables = {f"Y{i}": data["Y"].values for i, data in enumerate(sets)}
    return tables | {f"Z{i}": np.c_[d["z1"], d["z2"], d["z3"]] for i, d in enumerate(sets)}


def rms(errors):
    return round(float(np.sqrt(np.mean(np.square(errors)))), 4)


def error(replicates):
    seeds, kinds = range(min(replicates, 18)), ("smooth", "rough", "nonstationary")
    sets = [simulate(60, 40, kinds[seed % 3], seed) for seed in seeds]
    truth = coefficients(t := sets[0]["Y"].grid)
    fits = [bf.Model(FORMULA, data).fit(seed=1) for data in sets]
    ours = [[fit.effect(f"z{j}")["mean"].values for j in (1, 2, 3)] for fit in fits]
    with in_r("scalar", **scalar_tables(sets)) as (_, read):
        theirs = np.array([read(f"fit{i}") for i in seeds])
    print(
        "curves: ours",
        rms(ours - truth),
        "pffr",
        rms(theirs[:, :3] - truth),
        "with k = 15",
        rms(theirs[:, 3:] - truth),
    )
    sims = [
        bf.simulate.curve_response("ff", residuals=kinds[seed % 3], seed=seed) for seed in seeds
    ]
    truth, at = 0.5 * np.sin(np.pi * t[:, None] + 3 * t), {"s": t, "t": t}
    ours = [
        bf.Model(s.formula, s.data).fit(seed=1).effect("ff(X)", at)["mean"].values for s in sims
    ]
    tables = {f"{name}{i}": sim.data[name].values for i, sim in enumerate(sims) for name in "XY"}
    with in_r("surface", **tables) as (_, read):
        print(
            "surfaces: ours",
            rms(ours - truth),
            "pffr",
            rms([read(f"fit{i}") - truth for i in seeds]),
        )


def canadian(_):
    """Seven folds of stations, on every fifth day."""
    table, days = bf.datasets.canadian_temperature(), np.arange(3, 364, 5)
    temp = bf.Curves.from_wide(table, "temp").values[:, days - 1]
    rain = bf.Curves.from_wide(bf.datasets.canadian_precipitation(), "precip").values[:, days - 1]
    rain, region = np.log10(np.maximum(rain, 0.05)), table["region"].to_numpy()
    fold = np.argsort(np.argsort(region, kind="stable")) % 7
    data = {"temp": bf.Curves(temp, days), "rain": bf.Curves(rain, days), "region": region}
    dummies = pd.get_dummies(region, drop_first=True).to_numpy(float)
    with in_r("canadian", temp=temp, rain=rain, region=dummies, fold=fold) as (_, read):
        for formula, name, y in (
            ("temp ~ region", "by_region", temp),
            ("rain ~ ff(temp)", "by_temp", rain),
        ):
            ours = np.empty(y.shape)
            for k in range(7):
                fit = bf.Model(formula, {key: v[fold != k] for key, v in data.items()}).fit(seed=k)
                ours[fold == k] = fit.predict({key: v[fold == k] for key, v in data.items()})[
                    "mean"
                ]
            print(formula, "ours", rms(ours - y), "pffr", rms(read(name) - y))


def speed(_):
    data = simulate(300, 200, "smooth", 0)
    with in_r("speed", **scalar_tables([data])) as (output, _):
        peers = {line.split(",")[0]: float(line.split(",")[1]) for line in output.splitlines()}
    print(peers)
    for draws in (1000, 350):
        beside(peers, data, draws)


def beside(peers, data, draws):
    times = []
    for _ in range(4):
        start = time.perf_counter()
        post = bf.Model(FORMULA, data).fit(seed=1, draws=draws)
        times.append(time.perf_counter() - start)
    curves = [
        post.effect(z, at=[0.1, 0.4, 0.8], draws=True)["draws"].values for z in ("z1", "z2", "z3")
    ]
    ess = min(
        post.diagnostics["ess"],
        *(mixing(d, 4)[1] for d in np.dstack(curves).reshape(4 * draws, -1).T),
    )
    print(f"ours with {draws} draws a chain: {min(times):.2f} s, smallest ESS {ess:.0f}")
    for name, seconds in peers.items():
        # The Gibbs sampler is credited with one effective draw an iteration.
        ratio = ess * seconds / min(times) if "iteration" in name else min(times) / seconds
        print(f"  {name}: ratio {ratio:.3f}")


def memory(_):
    data, start = simulate(10_000, 365, "smooth", 0), time.perf_counter()
    post = bf.Model(FORMULA, data).fit(seed=1)
    fitted = time.perf_counter() - start
    post.effect("z1", simultaneous=True), post.predict(), post.predict(kind="predictive")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"fit {fitted:.1f} s, with bands {time.perf_counter() - start:.1f} s, {peak:.2f} GB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("part", choices=["coverage", "error", "canadian", "speed", "memory"])
    parser.add_argument("--replicates", type=int, default=200)
    options = parser.parse_args()
    quietly(globals()[options.part], options.replicates)
