"""Studies: speed beside loops over hand-written PyMC, scaling with workers, and memory.

    python benchmarks/study.py [speed] [workers] [memory] [--fits 200] [--timed 4]
                               [--replicates 10000]

Each fit is the FGAM with 100 curves and a 6 x 7 basis. A study's time includes starting its
workers, drawing the data and judging the bands; the baselines' has only their fits, `--timed` of
which are run and scaled. ESS is the smallest over the hyperparameters and 20 fitted values,
averaged over those data sets. Our draws are set so that it is at least the baseline's.
"""

import argparse
import resource
import subprocess
import sys
import warnings
from functools import partial

import numpy as np
from joblib.externals.loky import get_reusable_executor

import bayesfda as bf

ROWS, BASIS = 100, (6, 7)


def timed_study(fits, workers=None, **options):
    """Seconds, from a pool that has yet to start."""
    from speed import seconds

    get_reusable_executor(max_workers=1).shutdown(wait=True)
    method = {"ours": {"formula": f"y ~ af(X, k={BASIS})", **options}}
    study = partial(bf.study.run, partial(bf.simulate.fgam, ROWS), method, fits, progress=False)
    took, result = seconds(lambda: study(workers=workers))
    assert not result["failed"].any(), bf.study.problems(result)
    return took


def swapping_baseline(first):
    """The hand-written model with its data in pm.Data. Returns a function that fits a problem."""
    import arviz as az
    import nutpie
    import pymc as pm
    from fgam_problem import Design
    from speed import seconds

    def arrays(problem):
        design = Design(problem.X, problem.t, *BASIS)
        lines, y = design.Z[:, design.free], problem.y
        data = {"lines": lines / lines.std(axis=0), "curved": design.Z[:, ~design.free]}
        return design, {**data, "response": (y - y.mean()) / y.std()}

    design, start = arrays(first)
    dx, dt = design.dx[~design.free], design.dt[~design.free]
    with pm.Model() as model:
        lines, curved, y = (pm.Data(name, values) for name, values in start.items())
        tau = pm.HalfStudentT("tau", nu=3, sigma=2, shape=2)
        sd = (dx / tau[0] ** 2 + dt / tau[1] ** 2) ** -0.5
        mean = curved @ (sd * pm.Normal("z", shape=dx.size)) + pm.Flat("intercept")
        mean += lines @ pm.Flat("beta", shape=int(design.free.sum()))
        pm.Deterministic("fitted", mean[:20])
        pm.Normal("y", mean, pm.HalfStudentT("sigma", nu=3, sigma=1), observed=y)
    compiled = nutpie.compile_pymc_model(model)

    def fit(problem):
        options = {"tune": 1000, "chains": 4, "seed": 1, "progress_bar": False}
        took, trace = seconds(
            lambda: nutpie.sample(compiled.with_data(**arrays(problem)[1]), **options)
        )
        ess = az.ess(trace.posterior.to_dataset()[["fitted", "tau", "sigma"]])
        return took, min(values.min().item() for values in ess.values())

    return fit


def speed(options):
    from peers import simulate
    from pymc_fgam import run
    from speed import SEED, ours, report, seconds

    fits, problems = options.fits, [simulate(ROWS, seed=SEED + i) for i in range(options.timed)]
    run(problems[0], *BASIS, "gaussian", draws=20)  # fills PyTensor's cache
    loop = [run(problem, *BASIS, "gaussian") for problem in problems]
    each, ess = (np.mean([fit[key] for fit in loop]) for key in ("seconds", "ess"))
    compiling, fit = seconds(lambda: swapping_baseline(problems[0]))
    swapped, swapped_ess = np.mean([fit(problem) for problem in problems], axis=0)
    print(f"PyMC loop: {each:.2f} s a fit, ESS {ess:.0f}")
    print(f"compiled once ({compiling:.1f} s): {swapped:.2f} s a fit, ESS {swapped_ess:.0f}")

    for draws in range(400, 10_001, 100):
        own = np.mean([np.prod(ours(p, BASIS, repeats=1, draws=draws)) for p in problems])
        if own >= max(ess, swapped_ess):
            break
    took = timed_study(fits, draws=draws)
    print(f"study of {fits} fits with 4 x {draws} draws: {took:.1f} s, ESS {own:.0f}")
    report("  the PyMC loop's time over the study's", fits * each / took, ">= 50")
    report(
        "  the compiled loop's time over the study's", (compiling + fits * swapped) / took, "none"
    )


def workers(options):
    """Starting the pool takes a fixed few seconds, so the ratio grows with --fits."""
    from speed import report

    timed_study(1, 1)  # loads the kernels
    one, two = (timed_study(options.fits, count) for count in (1, 2))
    start = timed_study(2, 2)
    print(f"{options.fits} fits: {one:.1f} s on one worker, {two:.1f} s on two")
    report("  one worker's time over two's", one / two, ">= 1.7")
    report(
        f"  the same, less the {start:.1f} s of a study of two fits", one / (two - start), "none"
    )


def line(seed):
    x = np.linspace(0, 1, 200)
    y = np.random.default_rng(seed).normal(2 * x)
    return bf.simulate.Simulation({"x": x, "y": y}, np.array([2 * x]), axes={"t": x})


def constant_band(data):
    mean = data["y"][None]
    return lambda _: {"mean": mean, "lower": mean - 1.96, "upper": mean + 1.96}


def peak(options):
    """Megabytes at the peak of this process, and of its largest worker."""
    bf.study.run(line, constant_band, options.replicates, workers=2, progress=False)
    get_reusable_executor(max_workers=1).shutdown(wait=True)
    both = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    print(*(resource.getrusage(who).ru_maxrss / 1e3 for who in both))


def memory(options):
    for count in (options.replicates // 10, options.replicates):
        command = [sys.executable, __file__, "peak", "--replicates", str(count)]
        main, worker = map(float, subprocess.check_output(command).split())
        print(f"{count} replicates: peaks of {main:.0f} MB, and {worker:.0f} MB in a worker")


if __name__ == "__main__":
    warnings.simplefilter("ignore", bf.ConvergenceWarning)
    parts = {f.__name__: f for f in (memory, speed, workers, peak)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["memory", "speed", "workers"])
    parser.add_argument("--fits", type=int, default=200)
    parser.add_argument("--timed", type=int, default=4)
    parser.add_argument("--replicates", type=int, default=10_000)
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments)
