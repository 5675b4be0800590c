"""Registration: time and accuracy beside scikit-fda, and recovery, coverage and the null.

    python benchmarks/registration.py [speed] [study]

SKFDA_PYTHON names a Python that has scikit-fda. Times are CPU seconds on one thread, from arrays
to aligned curves. An error is the root mean square of h - true h, in thousandths of the domain.
"""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

S = np.linspace(0, 1, 1001)
GRID = np.linspace(0, 1, 100)
AT = np.linspace(0.1, 0.9, 17)
PEAKS = np.array([0.3, 0.7])


def bump(t, centre):
    return np.exp(-0.5 * ((t - centre) / 0.08) ** 2)


def template(t):
    return bump(t, PEAKS[0]) + 0.8 * bump(t, PEAKS[1])


def at(warps, times):
    return np.array([np.interp(times, S, h) for h in warps])


def simulate(rng, times, phase=1.0, shape=1.0, noise=0.05, shift=False):
    """Values at `times`, one row a curve, and the warps on S.

    The peaks differ in height, and each curve has a level and a smooth Gaussian process added.
    """
    n, waves = len(times), np.sin(np.pi * np.outer([1, 2, 3], S))
    moves = phase * rng.uniform(-1, 1, (n, 3)) * [0.1, 0.04, 0.015]
    warps = S + (0.6 * moves[:, :1] if shift else moves @ waves)
    ripples = np.cos(rng.normal(0, 8, (60, 1)) * S + rng.uniform(0, 2 * np.pi, (60, 1)))
    shapes = np.vstack([0.2 * bump(S, PEAKS[:, None]), 0.1 + 0 * S, 0.04 * ripples / np.sqrt(30)])
    aligned = template(S) + shape * rng.normal(size=(n, len(shapes))) @ shapes
    values = [np.interp(*curve) for curve in zip(times, warps, aligned, strict=True)]
    return rng.normal(values, noise), warps


def timed(work):
    """The result, and the least time of up to 7 runs."""
    times = []
    while len(times) < 7 and sum(times) < 2:
        start = time.process_time()
        result = work()
        times.append(time.process_time() - start)
    return result, min(times)


def scikit_fda(method, path):
    """Runs in the other Python."""
    from skfda import FDataGrid
    from skfda.preprocessing import registration as peer

    with np.load(path) as problem:
        values, marks = problem["values"], problem["marks"]

    def work():
        curves = FDataGrid(values, GRID)
        if method == "landmarks":
            return peer.landmark_elastic_registration(curves, marks, location=marks.mean(axis=0))
        kinds = {
            "shift": peer.LeastSquaresShiftRegistration,
            "map": peer.FisherRaoElasticRegistration,
        }
        fitted = kinds[method]()
        fitted.fit_transform(curves)
        return fitted

    fitted, seconds = timed(work)
    if method == "shift":
        warps = AT + fitted.deltas_[:, None]
    elif method == "map":
        warps = fitted.warping_(AT)[..., 0]
    else:
        curves, location = FDataGrid(values, GRID), marks.mean(axis=0)
        warps = peer.landmark_elastic_registration_warping(curves, marks, location=location)(AT)[
            ..., 0
        ]
    np.savez(path, warps=warps, seconds=seconds)


def run_peer(method, values, marks):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "problem.npz"
        np.savez(path, values=values, marks=marks)
        command = [os.environ["SKFDA_PYTHON"], __file__, "peer", method, str(path)]
        subprocess.run(command, check=True, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})
        with np.load(path) as found:
            return found["warps"], float(found["seconds"])


def error(warps, truth):
    """Leaving out what all curves share, since each method centres its warps in its own way."""
    errors = np.asarray(warps) - truth
    return 1000 * np.sqrt(np.mean((errors - errors.mean(axis=0)) ** 2))


def speed(sizes=(100, 1000)):
    import bayesfda as bf

    print("| Method | Curves | Seconds | scikit-fda | Ratio | Error | scikit-fda |")
    print("| --- " * 7 + "|")
    for method in ("shift", "landmarks", "map"):
        for n in sizes:
            # Little noise and little change of shape, as the peers have no model of either.
            times, rng = np.tile(GRID, (n, 1)), np.random.default_rng(n)
            values, warps = simulate(rng, times, shape=0.3, noise=0.005, shift=method == "shift")
            marks, truth = at(warps, PEAKS), at(warps, AT)
            given = marks if method == "landmarks" else None

            def work(values=values, method=method, given=given):
                result = bf.register(bf.Curves(values, GRID), method, 1, landmarks=given, cores=1)
                return result, result.aligned

            work()  # loads the kernels
            (result, _), seconds = timed(work)
            theirs, their_seconds = run_peer(method, values, marks)
            print(
                f"| {method} | {n} | {seconds:.4f} | {their_seconds:.4f} "
                f"| {seconds / their_seconds:.2f} | {error(result.warps(AT)['mean'], truth):.1f} "
                f"| {error(theirs, truth):.1f} |",
                flush=True,
            )


def study():
    import pandas as pd

    import bayesfda as bf

    def curves(rng, points, **options):
        if points >= 20:
            values, warps = simulate(rng, np.tile(np.linspace(0, 1, points), (40, 1)), **options)
            return bf.Curves(values, np.linspace(0, 1, points)), warps
        times = np.sort(rng.uniform(size=(40, points)))
        times[0, 0], times[1, -1] = 0, 1
        values, warps = simulate(rng, times, **options)
        table = {"id": np.arange(40).repeat(points), "t": times.ravel(), "value": values.ravel()}
        return bf.Curves.from_long(pd.DataFrame(table)), warps

    def covers(band, truth):
        return float(((band["lower"] <= truth) & (truth <= band["upper"])).mean())

    print("\n40 curves. Coverage is of 95% bands, with its standard error.\n")
    print("| Curves | Method | Fits | Error | Unregistered | Warps | Template | Warned | Seconds |")
    print("| --- " * 9 + "|")
    warnings.simplefilter("ignore", bf.ConvergenceWarning)
    for name, points, options, sampled in [
        ("dense, noise only", 50, {"shape": 0}, 0),
        ("dense, shapes differ", 50, {}, 8),
        ("dense, no phase", 50, {"phase": 0}, 4),
        ("8 points each", 8, {}, 8),
    ]:
        for method, fits in [("map", 40), ("nuts", sampled)][: 1 + bool(sampled)]:
            rows = []
            for seed in range(fits):
                X, warps = curves(np.random.default_rng(seed), points, **options)
                start, truth = time.process_time(), at(warps, AT)
                result = bf.register(
                    X, method, seed, progress=False, draws=500 if method == "nuts" else 100
                )
                seconds, band = time.process_time() - start, result.warps(AT)
                coverage = covers(band, truth), covers(result.template(AT), template(AT))
                errors = error(band["mean"], truth), error(AT, truth)
                rows.append([*errors, *coverage, bool(result.diagnostics["problems"]), seconds])
            mean, se = np.mean(rows, axis=0), np.std(rows, axis=0, ddof=1) / np.sqrt(fits)
            print(
                f"| {name} | {method} | {fits} | {mean[0]:.1f} | {mean[1]:.1f} "
                f"| {mean[2]:.1%} ({se[2]:.1%}) | {mean[3]:.1%} ({se[3]:.1%}) | {mean[4]:.0%} "
                f"| {np.median(rows, axis=0)[5]:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    if sys.argv[1:2] == ["peer"]:
        scikit_fda(*sys.argv[2:])
    else:
        for part in sys.argv[1:] or ["speed", "study"]:
            {"speed": speed, "study": study}[part]()
