"""Every public call, at a usual size and at ten times the rows, on fresh inputs.

    python benchmarks/sweep.py [CASE ...] [--seed N]

Memory is NumPy's and Python's peak during a second run of the call. Each case is first run on a
small input, so that nothing is imported or compiled while it is timed. A "!" marks growth of over
12 times, and a "*" a numerical call on a Posterior that takes longer than its fit.
"""

import argparse
import io
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import bayesfda as bf
from bayesfda.cli import main

plt.switch_backend("agg")
FOLDER = Path(tempfile.mkdtemp())
NOT_NUMERICAL = ("plot", "report", "save", "load", "loo")
UNTRACED = ("plot", "report", "loo")  # tracing Matplotlib and ArviZ takes minutes


def drawn(result):
    result.plot().savefig(io.BytesIO(), dpi=60)
    plt.close("all")


def stored(result):
    yield "plot", partial(drawn, result)
    yield "save", partial(result.save, FOLDER / "fit.nc")
    yield "load", partial(bf.load, FOLDER / "fit.nc")


def model(generator, label, n, seed):
    sim, fits = generator(n=n, test=0, seed=seed), []
    yield "fit", lambda: fits.append(sim.fit(seed=seed, progress=False))
    yield "fit, ADVI", lambda: sim.fit(method="advi", seed=seed, progress=False)
    post = fits[0]
    yield "predict", partial(post.predict, sim.data)
    yield "predictive", partial(post.predict, kind="predictive")
    yield "effect", partial(post.effect, label)
    yield "simultaneous", partial(post.effect, label, simultaneous=True)
    yield "test", partial(post.test, label)
    yield "summary", post.summary
    yield "log likelihood", post.log_likelihood
    yield "loo", post.loo
    del post.idata["log_likelihood"]
    yield "report", partial(post.report, FOLDER / "report.html")
    yield from stored(post)


def bumps(n, seed):
    rng, t = np.random.default_rng(seed), np.linspace(0, 1, 50)
    shifts, heights = rng.normal([[[0.5]], [[1]]], [[[0.04]], [[0.15]]], (2, n, 1))
    return bf.Curves(rng.normal(heights * np.exp(-(((t - shifts) / 0.15) ** 2)), 0.05), t)


def tool(fit, ask, n, seed, **options):
    X, fits = bumps(n, seed), []
    given = (X, bumps(n, seed + 1)) if fit == "cca" else (X,)
    yield "fit", lambda: fits.append(getattr(bf, fit)(*given, seed=seed, **options))
    yield ask, getattr(fits[0], ask)
    yield from stored(fits[0])


def interfaces(n, seed):
    data = bf.simulate.fgam(n, points=100, seed=seed).data
    X, path = data["X"].values, FOLDER / "table.csv"
    pd.DataFrame(X).add_prefix("X_").assign(y=data["y"]).to_csv(
        path, index=False, float_format="%.5g"
    )

    def command(*words):
        with redirect_stdout(io.StringIO()):
            assert not main([str(word) for word in words])

    yield "read", partial(bf.read, path, "y ~ af(X)")
    yield (
        "command fit and report",
        partial(command, "fit", "y ~ af(X)", path, "--out", FOLDER / "out"),
    )
    yield "command predict", partial(command, "predict", FOLDER / "out", path)
    yield (
        "scikit-learn regressor",
        lambda: bf.sklearn.FunctionalRegressor("af(X)").fit(X, data["y"]).predict(X),
    )
    yield "scikit-learn FPCA", partial(bf.sklearn.FPCA().fit_transform, X)


def regression(terms, family="gaussian"):
    return partial(bf.simulate.regression, terms, family)


CASES = {  # each with its usual number of rows
    "af": (partial(model, partial(bf.simulate.fgam, points=100), "af(X)"), 300),
    "s+lf+re": (partial(model, regression("s + lf + re"), "lf(X)"), 300),
    "bernoulli": (partial(model, regression("s + lf", "bernoulli"), "lf(X)"), 300),
    "cox": (partial(model, regression("lf", "cox"), "lf(X)"), 300),
    "car": (partial(model, regression("car"), "car(region, graph)"), 300),
    "sparse af": (partial(model, partial(bf.simulate.sparse_fgam, complete=0), "af(X)"), 100),
    "curves": (
        partial(model, partial(bf.simulate.curve_response, "linear + factor", points=100), "z"),
        100,
    ),
    "ff+re": (partial(model, partial(bf.simulate.curve_response, "ff + re"), "ff(X)"), 100),
    "smooth": (partial(tool, "smooth", "curves"), 200),
    "fpca": (partial(tool, "fpca", "reconstruct"), 200),
    "pace": (partial(tool, "fpca", "scores", method="pace"), 200),
    "register": (partial(tool, "register", "warps"), 20),
    "cca": (partial(tool, "cca", "correlations"), 100),
    "cluster": (partial(tool, "cluster", "means"), 100),
    "dynamics": (partial(tool, "dynamics", "coefficients"), 100),
    "interfaces": (interfaces, 300),
}


def measured(calls):
    found = {}
    for name, call in calls:
        start = time.perf_counter()
        call()
        seconds, peak = time.perf_counter() - start, np.nan
        if not name.endswith(UNTRACED) and seconds < 5:
            tracemalloc.start()
            call()
            peak = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
        found[name] = seconds, peak
    return found


def start_up():
    commands = {"import pymc": ["-c", "import pymc"], "import bayesfda": ["-c", "import bayesfda"]}
    for name, words in (commands | {"bayesfda --help": ["-m", "bayesfda", "--help"]}).items():
        run = partial(subprocess.run, [sys.executable, *words], capture_output=True, check=True)
        times = [measured([("plot", run)])["plot"][0] for _ in range(3)]
        print(f"{name}: {min(times):.3f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--seed", type=int, default=int(time.time()))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print(f"Seed {options.seed}. Seconds and MB at the usual size, and at ten times the rows.")
    for case in options.cases:
        calls, n = CASES[case]
        for _, call in calls(max(n // 5, 40) if n > 20 else 8, 0):
            call()
        usual, large = (measured(calls(rows, options.seed)) for rows in (n, 10 * n))
        for name, (seconds, peak) in usual.items():
            more, higher = large[name]
            flags = "!" * bool(more > 12 * seconds or higher > 12 * peak)
            is_query = "loo" in usual and not name.startswith("fit") and name not in NOT_NUMERICAL
            flags += "*" * bool(is_query and seconds > usual["fit"][0])
            print(
                f"{case:10} {name:23} {seconds:7.3f} {more:7.3f} {peak:6.1f} {higher:6.1f} {flags}",
                flush=True,
            )
    start_up()
