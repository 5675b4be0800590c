"""The FGAM on sparse curves: accuracy, coverage, speed beside PyMC, and growth with the curves.

python benchmarks/latent.py published|hill|pymc|advi|scale [--replicates N]
"""

import argparse
import resource
import time
import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import bayesfda as bf
from bayesfda.engines.density import density_at
from bayesfda.posterior.diagnostics import mixing
from bayesfda.runtime import job

SHORT = {"draws": 250, "chains": 2, "progress": False}


def rmse(band, truth):
    return float(np.sqrt(np.mean((band["mean"].values - np.asarray(truth)) ** 2)))


def quietly(work, *arguments):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return work(*arguments)


def table_of(work, replicates, *arguments):
    jobs = (delayed(quietly)(work, *arguments, seed) for seed in range(replicates))
    return pd.DataFrame(Parallel(-1)(jobs)).astype(float)


def test_errors(variance, seed):
    sim = bf.simulate.sparse_fgam(noise=np.sqrt(variance), complete=0, seed=seed)
    model = bf.Model("y ~ af(X)", sim.data)
    fits = {method: model.fit(method, seed=seed, **SHORT) for method in ("nuts", "advi")}
    return {name: rmse(fit.predict(sim.test.data), sim.test.y) for name, fit in fits.items()}


def published(replicates):
    for variance in (1, 4):
        medians = table_of(test_errors, replicates, variance).median().round(3).to_dict()
        print(f"curve noise variance {variance}: median test RMSE {medians}", flush=True)


def hill_data(seed, n=400):
    return bf.simulate.sparse_fgam(n, "hill", seen=4, noise=2, test=0, seed=seed)


def on_whole_curves(seed):
    sim = hill_data(seed)
    model, (truth, ask), found = bf.Model("y ~ af(X)", sim.data), sim.extra["complete"], {}
    fits = {method: model.fit(method, seed=seed, **SHORT) for method in ("nuts", "advi")}
    # The strongest plug-in: each curve's posterior mean, and not its interpolated readings.
    plugged = fits["advi"].reconstruct(sim.data)["mean"].rename(obs="curve")
    data = {"y": np.asarray(sim.data["y"]), "X": bf.Curves(plugged.values, plugged["t"].values)}
    fits["plug-in"] = bf.Model("y ~ af(X)", data).fit("reml", seed=seed, **SHORT)
    for name, fit in fits.items():
        band = ask(fit)
        found[f"{name} coverage"] = ((band["lower"] <= truth) & (truth <= band["upper"])).mean()
        found[f"{name} RMSE"] = rmse(band, truth)
    found["diverged"] = fits["nuts"].diagnostics["divergences"] > 0
    found["advi warned"] = bool(fits["advi"].diagnostics["problems"])
    return found


def hill(replicates):
    print(table_of(on_whole_curves, replicates).agg(["mean", "sem"]).T.round(4))


def timed(sim, **options):
    start = time.perf_counter()
    post = bf.Model("y ~ af(X)", sim.data).fit(seed=1, progress=False, **options)
    return post, time.perf_counter() - start


def designs():
    timed(hill_data(0, 60), draws=50)
    return {"published": bf.simulate.sparse_fgam(seed=1), "hill": hill_data(1)}.items()


def pymc(_):
    """PyMC samples every score, from `to_pymc`. Its answer also checks our integration."""
    for name, sim in designs():
        found = {}
        for engine in ("fast", "pymc"):
            post, seconds = timed(
                sim, engine=engine, target_accept=0.9 if engine == "pymc" else None
            )
            band = sim.extra["complete"].ask(post, draws=True)
            fitted = [mixing(d, 4)[1] for d in band["draws"].values.reshape(4000, -1).T[:20]]
            ess, sigma = min(post.diagnostics["ess"], *fitted), post.summary().loc["sigma"]
            found[engine] = band, ess / seconds
            print(
                f"{name} {engine}: {seconds:.1f} s, ESS {ess:.0f}, "
                f"sigma {sigma['mean']:.3f} ({sigma['sd']:.3f})"
            )
        (ours, rate), (exact, theirs) = found.values()
        gap = float(np.sqrt((((ours["mean"] - exact["mean"]) / exact["sd"]) ** 2).mean()))
        width = float((ours["sd"] / exact["sd"]).mean())
        print(
            f"  ESS/s ratio {rate / theirs:.0f}; "
            f"means differ by {gap:.2f} sd, sd ratio {width:.2f}",
            flush=True,
        )


def advi(_):
    for name, sim in designs():
        model, seconds = bf.Model("y ~ af(X)", sim.data), {}
        for method in ("advi", "advi", "nuts"):
            start = time.perf_counter()
            model.fit(method, seed=1, progress=False)
            seconds[method] = time.perf_counter() - start
        whole = {method: timed(sim, method=method)[1] for method in seconds}
        for what, found in {"from the data": whole, "from the mode": seconds}.items():
            print(f"{name}, {what}: NUTS {found['nuts']:.2f} s, ADVI {found['advi']:.2f} s")


def scale(_):
    for n in (100, 1000, 10_000):
        start = time.perf_counter()
        model = bf.Model("y ~ af(X, k=(10, 7))", hill_data(1, n).data)
        post = model.fit("advi", seed=1, progress=False)
        post.predict()
        seconds, density = time.perf_counter() - start, density_at(model._joint)
        start = time.process_time()
        with job(cores=1):
            density(np.zeros((200, density.size)))
        gradient = (time.process_time() - start) / 200
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(
            f"n={n}: gradient {1e6 * gradient:.0f} us; "
            f"ADVI and bands {seconds:.1f} s, {peak:.2f} GB"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("part", choices=["published", "hill", "pymc", "advi", "scale"])
    parser.add_argument("--replicates", type=int, default=100)
    options = parser.parse_args()
    quietly(globals()[options.part], options.replicates)
