"""Speed beside hand-written PyMC and refund, as ratios from one run.

    python benchmarks/speed.py [small] [medium] [large] [search] [start] [families] [advi]

Times run from arrays in memory to draws, with kernels cached, for 4 chains of 1,000 draws. ESS is
the smallest bulk ESS over the hyperparameters and 20 fitted values, as in the baseline.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings

import arviz as az
import numpy as np
from peers import hand_written_pymc, refund_seconds, simulate

import bayesfda as bf

SEED = int(os.environ.get("BENCHMARK_SEED", "11"))


def model_of(problem, k, family="gaussian"):
    data = {"y": problem.y, "X": bf.Curves(problem.X, problem.t)}
    return bf.Model(f"y ~ af(X, k={k})", data, family)


def seconds(work, repeats=1):
    """The median time, and the last result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return statistics.median(times), result


def ours(problem, k, family="gaussian", repeats=3, **options):
    """Seconds, and ESS per second."""
    took, post = seconds(
        lambda: model_of(problem, k, family).fit(seed=SEED, progress=False, **options), repeats
    )
    first = {"X": bf.Curves(problem.X[:20], problem.t)}
    fitted = post.predict(first, kind="link", draws=True)[["draws"]]
    ess = min(az.ess(fitted)["draws"].min().item(), post.summary()["ess"].min())
    return took, ess / took


def peak_gigabytes(work):
    """NumPy's peak allocation beyond what is held already."""
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e9


def report(what, value, target):
    print(f"{what:<66}{value:>10.3g}   target {target}", flush=True)


def beside_peers(n, k, family, ess_target, time_target):
    problem, name = simulate(n, seed=SEED, family=family), f"{family} n={n} {k}"
    took, rate = ours(problem, k, family)
    refund = refund_seconds(problem, k, family)
    print(f"{name}: {took:.3f} s, {rate:.0f} ESS/s; refund {refund:.2f} s")
    if ess_target:
        if n <= 1000:
            hand_written_pymc(n, k, family, SEED)  # fills PyTensor's cache
        pymc = hand_written_pymc(n, k, family, SEED)
        print(f"{name}: PyMC {pymc}")
        report(
            "  ESS/s over hand-written PyMC's", rate / pymc["ess_per_second"], f">= {ess_target}"
        )
    report("  time over refund's", took / refund, time_target)


def small():
    beside_peers(100, (6, 7), "gaussian", 50, "about 1")


def medium():
    beside_peers(5000, (10, 10), "gaussian", 500, "<= 0.05")


def large():
    times = {}
    for n in (100_000, 1_000_000):
        problem = simulate(n, seed=SEED, points=100)
        times[n] = ours(problem, (10, 10))[0]
        print(f"gaussian n={n} (10, 10): {times[n]:.2f} s")
    report("  time at 1,000,000 over time at 100,000", times[10**6] / times[10**5], "<= 15")
    memory = peak_gigabytes(lambda: model_of(problem, (10, 10)).fit(progress=False))
    report("  GB beyond the input", memory, "< 1.5")


def search():
    for n in (100, 1000, 5000, 12_000, 20_000, 100_000, 1_000_000):
        problem = simulate(n, seed=SEED, points=200 if n < 100_000 else 100)
        default, fixed = ours(problem, None)[0], ours(problem, (10, 10))[0]
        report(f"n={n}: default search ({default:.2f} s) over 10 x 10", default / fixed, "<= 4")


def start():
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "bayesfda", "demo", "--out", folder]
        demo = seconds(lambda: subprocess.run(command, check=True, capture_output=True), 3)[0]
    pymc = min(hand_written_pymc(100, (6, 7), "gaussian", SEED)["seconds"] for _ in range(2))
    report(
        f"whole demo process ({demo:.1f} s) over the baseline's smallest fit", demo / pymc, "< 1"
    )


def families():
    for family in ("bernoulli", "poisson"):
        beside_peers(1000, (10, 7), family, 50, "< 1")
        beside_peers(50_000, (10, 7), family, None, "<= 0.2")
        problem = simulate(50_000, seed=SEED, family=family)
        memory = peak_gigabytes(lambda p=problem, f=family: ours(p, (10, 7), f, repeats=1))
        report("  GB beyond the input", memory, "< 2")


def advi():
    import pymc as pm

    for family, n in (("gaussian", 100), ("bernoulli", 1000), ("poisson", 10_000)):
        problem = simulate(n, seed=SEED, family=family)
        took = ours(problem, (10, 7), family, method="advi")[0]
        with model_of(problem, (10, 7), family).to_pymc():
            pm.fit(10, progressbar=False)  # fills PyTensor's cache
            stock = seconds(lambda: pm.fit(progressbar=False, random_seed=SEED))[0]
        report(f"{family} n={n}: pm.fit over our ADVI ({took:.2f} s)", stock / took, ">= 20")
    for family in ("bernoulli", "poisson"):
        problem = simulate(10_000, seed=SEED, family=family)
        times = [ours(problem, (10, 7), family, method=m)[0] for m in ("nuts", "advi")]
        report(f"{family} n=10000: our NUTS over our ADVI", np.divide(*times), ">= 3")


if __name__ == "__main__":
    warnings.simplefilter("ignore", bf.ConvergenceWarning)
    for warm_up in ("gaussian", "bernoulli", "poisson"):
        ours(simulate(100, seed=0, family=warm_up), (6, 7), warm_up, repeats=1)
    parts = {f.__name__: f for f in (small, medium, large, search, start, families, advi)}
    for part in sys.argv[1:] or parts:
        parts[part]()
