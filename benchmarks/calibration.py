"""Coverage and rank uniformity where the truth is drawn from the model's own prior.

python benchmarks/calibration.py [REPLICATES]
"""

import sys

import bayesfda as bf

MODELS = [
    ("s + re", "y ~ s(w, k=8) + re(id)", "gaussian", 1.0),
    ("af", "y ~ af(X, k=(5, 5))", "gaussian", 1.0),
    ("linear + lf", "y ~ z + lf(X, k=8)", "bernoulli", 0.3),
]

if __name__ == "__main__":
    replicates = int(sys.argv[1]) if sys.argv[1:] else 400
    for terms, formula, family, scale in MODELS:
        data = bf.simulate.regression(terms, family, n=60, test=0, seed=0).data
        result = bf.study.calibrate(
            formula, data, methods={"nuts": {"draws": 400, "chains": 2}}, replicates=replicates,
            scale=scale, centre=0, family=family, seed=0, progress=False,
        )  # fmt: skip
        print(formula, family)
        print(bf.study.table(result)[["coverage", "coverage_se", "failed"]].to_string())
        p = result["uniformity"].to_series().dropna()
        print(f"The smallest of {p.size} p-values for uniform ranks: {p.min():.3f}", flush=True)
