"""How far each method can be trusted.

python benchmarks/inference.py [engines] [advi] [tests] [bands]
"""

import sys
import warnings

import numpy as np
import pandas as pd
from peers import HERE, simulate

import bayesfda as bf

sys.path.insert(0, str(HERE.parent / "tests"))
import examples

TERMS = [
    "z + g", "s(w)", "s(w, basis='cyclic')", "s(w, by=g)", "te(w, v)", "lf(X)", "af(X)",
    "s(w) + re(id)",
]  # fmt: skip


def differences(post, reference):
    """Over the fitted values: the gap in means, in posterior sds, and the ratio of sds less 1."""
    band, exact = post.predict(kind="link"), reference.predict(kind="link")
    return abs(band["mean"] - exact["mean"]) / exact["sd"], abs(band["sd"] / exact["sd"] - 1)


def engines():
    """Two exact samplers differ by about 0.02 sd on average, by Monte Carlo error alone."""
    for family in examples.FAMILIES:
        model = examples.model("y ~ z + s(w) + af(X, k=5) + re(id)", family)
        fast = model.fit(seed=0, progress=False)
        others = {
            "pymc": model.fit(seed=1, engine="pymc", progress=False),
            "rerun": model.fit(seed=2, progress=False),
        }
        gaps = {
            k: [round(d.mean().item(), 3) for d in differences(v, fast)] for k, v in others.items()
        }
        print(f"{family:<18} mean gap in sds, and in the sd: {gaps}", flush=True)


def advi():
    rows = []
    for seed, (family, term) in enumerate((f, t) for f in examples.FAMILIES for t in TERMS):
        model = examples.model(f"y ~ {term}", family, examples.table(300, family, seed))
        nuts = model.fit(seed=seed, progress=False)
        for approximation in (None, "meanfield", "fullrank"):
            post = model.fit("advi", seed=seed, approximation=approximation)
            mean, sd = (gap.mean().item() for gap in differences(post, nuts))
            flagged = post.diagnostics["pareto_k"] > 0.7
            rows.append(
                (approximation or "default", mean, sd, flagged, not post.diagnostics["converged"])
            )
    table = pd.DataFrame(rows, columns=["approximation", "mean", "sd", "k > 0.7", "unconverged"])
    print(table.groupby("approximation").agg(["mean", "max"]).round(3).to_string())


def fgam(problem, y=None, family="gaussian"):
    data = {"y": problem.y if y is None else y, "X": bf.Curves(problem.X, problem.t)}
    return bf.Model("y ~ af(X)", data, family)


def p_values(seed):
    rng, quick = np.random.default_rng(seed + 10**6), {"seed": seed, "chains": 2, "progress": False}
    linear, hill = (simulate(100, seed=seed, surface=surface) for surface in ("linear", "hill"))
    found = {
        "af linear, hill (power)": fgam(hill).fit(**quick).test("af(X)", "linear"),
        "af linear": fgam(linear).fit(**quick).test("af(X)", "linear"),
        "af zero": fgam(hill, rng.normal(size=100)).fit(**quick).test("af(X)"),
    }
    data = examples.table(150, seed=seed)
    for family in ("gaussian", "bernoulli", "poisson"):
        null = data.assign(**examples.respond(family, data.w.to_numpy() - 0.5, rng))
        method = "nuts" if family == "gaussian" else "advi"
        post = bf.Model("y ~ g + s(w) + s(v) + lf(X) + re(id)", null, family).fit(method, **quick)
        found[f"s linear, {family}"] = post.test("s(w)", "linear")
        found |= {
            f"{label} zero, {family}": post.test(label)
            for label in ("g", "s(v)", "lf(X)", "re(id)")
        }
    return {name: result.p for name, result in found.items()}


def tests(replicates=400):
    rejected = pd.DataFrame(map(p_values, range(replicates))) < 0.05
    print(rejected.agg(["mean", "sem"]).T.round(3).to_string())


def bands(replicates=100):
    """Coverage of the true means, and of the whole of them by simultaneous bands."""
    few = {"bands": "bootstrap", "replicates": 200}
    kinds = {
        "nuts": {},
        "advi": {"method": "advi"},
        "reml": {"method": "reml"},
        "reml sandwich": {"method": "reml", "bands": "sandwich"},
        "reml bootstrap": {"method": "reml", **few},
        "gcv": {"method": "gcv"},
        "gcv gamma=1.4": {"method": "gcv", "gamma": 1.4},
    }
    rows = []
    for seed in range(replicates):
        problem = simulate(100, seed=seed)
        model = fgam(problem)
        for name, options in kinds.items():
            post = model.fit(seed=seed, progress=False, **options)
            one, whole = (post.predict(simultaneous=flag) for flag in (False, True))
            inside = [(b["lower"] < problem.eta) & (problem.eta < b["upper"]) for b in (one, whole)]
            rows.append((name, inside[0].mean().item(), inside[1].all().item()))
    table = pd.DataFrame(rows, columns=["method", "pointwise", "simultaneous"])
    print(table.groupby("method", sort=False).agg(["mean", "sem"]).round(3).to_string())


if __name__ == "__main__":
    warnings.simplefilter("ignore", bf.ConvergenceWarning)
    parts = {f.__name__: f for f in (engines, advi, tests, bands)}
    for part in sys.argv[1:] or parts:
        parts[part]()
