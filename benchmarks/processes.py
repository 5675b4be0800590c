"""Gaussian processes: speed beside pm.gp with nutpie, memory, accuracy and coverage.

    python benchmarks/processes.py [exact] [line] [plane] [grid] [memory] [routes] [coverage]
                                   [families]

PyMC gets the same priors. To bound its time it runs 2 short chains, and its time and ESS are scaled
to 4 chains of 1,000 draws after that same short warm-up. ESS is the smallest over the scalars.
"""

import resource
import sys
import warnings

import arviz as az
import numpy as np
import pandas as pd
from inference import differences, examples
from scipy.stats import sem
from speed import SEED, report, seconds

import bayesfda as bf

NOISE = 0.3


def matern_field(x, lengthscale, rng, nu=1.5, waves=4000):
    """A Matern process (squared exponential if nu is None), as a sum of random waves."""
    stretch = np.sqrt(2 * nu / rng.chisquare(2 * nu, waves)) if nu else 1
    frequencies = rng.standard_normal((x.shape[1], waves)) * stretch / lengthscale
    phases, sizes = rng.uniform(0, 2 * np.pi, waves), rng.normal(0, np.sqrt(2 / waves), waves)
    parts = np.array_split(x, len(x) // 500 + 1)
    return np.concatenate([np.cos(part @ frequencies + phases) @ sizes for part in parts])


def table(x, lengthscale, nu=1.5):
    rng = np.random.default_rng(SEED)
    f = matern_field(x, lengthscale, rng, nu)
    return pd.DataFrame({**dict(zip("uv", x.T, strict=False)), "f": f, "y": rng.normal(f, NOISE)})


def scattered(n, inputs):
    return np.random.default_rng(SEED + 1).random((n, inputs))


def ours(formula, data):
    def fit():
        model = bf.Model(formula, data)
        return model, model.fit(seed=SEED, progress=False)

    took, (model, post) = seconds(fit)
    print(f"{formula}, n={len(data)}: {took:.1f} s, ESS {post.diagnostics['ess']:.0f}")
    print(" ", *post.fit.notes, flush=True)
    return model._peak.layout, post, post.diagnostics["ess"] / took


def hyperpriors(layout):
    import pymc as pm

    pairs = zip(layout.mean, layout.precision**-0.5, strict=True)
    return [pm.LogNormal(f"h{i}", mean, sd) for i, (mean, sd) in enumerate(pairs)]


def theirs(model, tune, draws):
    """ESS per second, and the draws."""
    import nutpie

    compiling, compiled = seconds(lambda: nutpie.compile_pymc_model(model))
    options = {"tune": tune, "draws": draws, "chains": 2, "seed": SEED, "progress_bar": False}
    sampling, trace = seconds(lambda: nutpie.sample(compiled, **options))
    warm, kept = (trace[g]["n_steps"].sum().item() for g in ("warmup_sample_stats", "sample_stats"))
    full = compiling + 2 * sampling * (warm + kept * 1000 / draws) / (warm + kept)
    scalars = [name for name, values in trace.posterior.data_vars.items() if values.ndim == 2]
    ess = min(az.ess(trace.posterior[name].values) for name in scalars) * 2000 / draws
    print(
        f"  PyMC: ran {sampling:.0f} s, {kept / draws / 2:.0f} steps a draw; "
        f"scaled, {full:.0f} s and ESS {ess:.0f}"
    )
    return ess / full, trace.posterior


def exact():
    import pymc as pm

    x = scattered(300, 2)
    data = table(x, 0.2)
    layout, _, rate = ours("y ~ gp(u, v)", data)
    with pm.Model() as model:
        sigma, tau, length = hyperpriors(layout)
        mean = pm.gp.mean.Constant(pm.Flat("intercept"))
        gp = pm.gp.Marginal(mean_func=mean, cov_func=tau**2 * pm.gp.cov.Matern32(2, length))
        gp.marginal_likelihood("y", x, data.y.values, sigma)
    report("  ESS/s over pm.gp.Marginal's", rate / theirs(model, 300, 500)[0], ">= 10")


def beside_hsgp(inputs, lengthscale, sizes, tune, draws):
    import pymc as pm

    x = scattered(21_000, inputs)
    data, train, test = table(x, lengthscale), slice(20_000), slice(20_000, None)
    layout, post, rate = ours(f"y ~ gp({', '.join('uv'[:inputs])})", data[train])
    error = np.std(post.predict(data[test])["mean"] - data.f[test].values)
    with pm.Model() as model:
        sigma, tau, length = hyperpriors(layout)
        gp = pm.gp.HSGP(m=sizes, c=1.5, cov_func=tau**2 * pm.gp.cov.Matern32(inputs, length))
        basis, root = gp.prior_linearized(x)
        basis = basis.eval()
        weights = pm.Deterministic("weights", root * pm.Normal("z", shape=basis.shape[1]))
        pm.Normal("y", pm.Flat("intercept") + basis[train] @ weights, sigma, observed=data.y[train])
    peer, found = theirs(model, tune, draws)
    peer_error = np.std(
        basis[test] @ found["weights"].mean(("chain", "draw")).values - data.f[test]
    )
    report(f"  ESS/s over pm.gp.HSGP's with m={sizes}", rate / peer, ">= 50")
    report(f"  test error ({error:.4f}) over its", error / peer_error, "<= 1")


def line():
    beside_hsgp(1, 0.1, [150], 150, 100)


def plane():
    beside_hsgp(2, 0.3, [16, 16], 120, 80)


def grid():
    import pymc as pm

    axis = np.linspace(0, 1, 100)[:, None]
    x = pm.math.cartesian(axis, axis)
    data = table(x, 0.2)
    layout, _, rate = ours("y ~ gp(u, v, kernel='matern(u) * matern(v)')", data)
    with pm.Model() as model:
        sigma, tau, first, second = hyperpriors(layout)
        margins = [tau**2 * pm.gp.cov.Matern32(1, first), pm.gp.cov.Matern32(1, second)]
        gp = pm.gp.MarginalKron(
            mean_func=pm.gp.mean.Constant(pm.Flat("intercept")), cov_funcs=margins
        )
        gp.marginal_likelihood("y", [axis, axis], data.y.values, sigma)
    report("  ESS/s over pm.gp.MarginalKron's", rate / theirs(model, 200, 300)[0], ">= 10")


def memory():
    """Run it alone: the figure is the whole process's peak."""
    for nu in (1.5, 0.5):
        ours(f"y ~ gp(u, nu={nu})", table(scattered(200_000, 1), 0.05, nu))
        report("  peak GB", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6, "< 2")


def routes():
    """The scalable route beside the exact one, at the same fixed parameters."""
    for inputs in (1, 2):
        for nu in (0.5, 1.5, None):
            data = table(scattered(2500, inputs), 0.15, nu)
            kernel = f"nu={nu}" if nu else "kernel='squared_exponential'"
            term = f"gp({', '.join('uv'[:inputs])}, {kernel}, tau=1, lengthscale=0.15"
            fits = [
                bf.Model(f"y ~ {term}, route={route!r})", data).fit(
                    "reml", draws=4000, seed=0, progress=False
                )
                for route in ("scalable", "exact")
            ]
            mean, sd = differences(*fits)
            print(
                f"{term}): gap in means {mean.mean():.3f} sd, at most {mean.max():.3f}; "
                f"in sds {sd.mean():.1%}, at most {sd.max():.1%}",
                flush=True,
            )


def coverage(replicates=100):
    """Each truth is drawn from the kernel with a length-scale of 0.25, and fitted with defaults."""
    kernels = {
        "squared_exponential": "", "exponential": "", "powered_exponential": "", "matern": "",
        "periodic": ", period=0.6", "neural_network": "",
    }  # fmt: skip
    for kernel, options in kernels.items():
        covered = []
        for seed in range(replicates):
            rng = np.random.default_rng(seed)
            u = rng.random(80)
            formula = f"y ~ gp(u, kernel={kernel!r}{options})"
            prior = bf.Model(formula, {"y": u, "u": u})._terms[0].prior
            own = {"lengthscale": 1.0 if options else 0.25, "tau": 1.0}
            root = prior.root(np.array([own.get(p.name, p.median) for p in prior.parameters]))
            f = (root @ rng.standard_normal(80))[u.argsort().argsort()]
            data = {"y": rng.normal(f, NOISE), "u": u}
            band = bf.Model(formula, data).fit(seed=seed, chains=2, progress=False).predict()
            covered.append(((band["lower"] < f) & (f < band["upper"])).mean().item())
        print(f"{kernel:<22} coverage {np.mean(covered):.3f} (se {sem(covered):.3f})", flush=True)


def families():
    """ADVI beside our NUTS, and our NUTS beside the exact PyMC engine."""
    for family in ("gaussian", "bernoulli", "poisson", "negative_binomial"):
        model = examples.model("y ~ z + gp(w)", family, examples.table(100, family))
        nuts = model.fit(seed=0, progress=False)
        advi, pymc = (
            model.fit(seed=1, progress=False, **o)
            for o in ({"method": "advi"}, {"engine": "pymc", "chains": 2})
        )
        gaps = [
            round(d.mean().item(), 3)
            for pair in ((advi, nuts), (nuts, pymc))
            for d in differences(*pair)
        ]
        print(
            f"{family:<18} gaps in means and sds: ADVI {gaps[:2]}, against PyMC {gaps[2:]}",
            flush=True,
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore", bf.ConvergenceWarning)
    bf.Model("y ~ gp(u)", table(scattered(50, 1), 0.2)).fit()  # loads the kernels
    parts = {f.__name__: f for f in (exact, line, plane, grid, memory, routes, coverage, families)}
    for part in sys.argv[1:] or parts:
        parts[part]()
