"""The compiled log densities, against finite differences, dense algebra and PyMC."""

import examples
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from bayesfda.engines import series
from bayesfda.engines.density import density_at

CASES = [(family, "y ~ z + s(w, k=6) + af(X, k=4) + re(id)", {}) for family in examples.FAMILIES]
CASES += [
    ("gaussian", "y ~ s(w, df=4) + lf(X, k=6)", {"weights": "v"}),
    ("gaussian", "y ~ z + re(id) + re(site) + re(id, by=z)", {}),
    ("poisson", "y ~ s(w, k=6) + re(id) + re(site)", {"weights": "v", "offset": "z"}),
    ("categorical", "y ~ z + re(id) + re(site)", {}),
    ("bernoulli", "y ~ te(w, v, k=4)", {"link": "probit"}),
    ("binomial", "y ~ s(w, by=g, k=5)", {"link": "cloglog"}),
    ("beta", "y ~ z", {"link": "probit"}),
    ("cox", "y ~ z", {"weights": "v"}),
    ("cox", "rounded ~ z", {}),
]


def prepared(family, formula, options):
    crossed = "site" in formula
    data = examples.table(900 if crossed else 150, family, groups=220 if crossed else 12)
    if "rounded" in formula:
        data["rounded"] = np.ceil(4 * data.y)
    model = examples.model(formula, family, data, **options)
    density = density_at(model._searched[1])
    return model, density, np.random.default_rng(1).uniform(-1, 1, (3, density.size))


def unwarped(density, points):
    """The log density of the hyperparameters themselves, and not of their warped coordinates."""
    slopes = (density.warp(points + 1e-6) - density.warp(points - 1e-6)) / 2e-6
    return density(points)[0] - np.log(slopes).sum(axis=1)


@pytest.mark.parametrize(("family", "formula", "options"), CASES)
def test_gradient_matches_finite_differences(family, formula, options):
    _, density, points = prepared(family, formula, options)
    steps = 1e-5 * np.eye(points.shape[1])
    numeric = (density(points[0] + steps)[0] - density(points[0] - steps)[0]) / 2e-5
    assert_allclose(density(points[:1])[1][0], numeric, atol=2e-5, rtol=1e-5)


@pytest.mark.parametrize(("family", "formula", "options"), CASES)
def test_pymc_model_has_the_same_log_density(family, formula, options):
    model, density, points = prepared(family, formula, options)
    problem, pymc_model = density.mode.problem, model.to_pymc()
    series.remove_series(density.mode)
    logp = pymc_model.compile_logp(mode="FAST_COMPILE")
    theirs = []
    for point in points:
        named = zip(problem.hyperparameter_names, density.warp(point[None])[0], strict=True)
        values = {f"{name}_log__": value for name, value in named}
        z = point[density.hyper_size :]
        if problem.collapsed:  # the coefficients are then exactly standard normal in z
            z = np.random.default_rng(len(theirs)).normal(size=problem.size + problem.group_count)
        theirs.append(
            logp({**values, "whitened coefficients": z}) + 0.5 * problem.collapsed * z @ z
        )
    assert_allclose(np.diff(unwarped(density, points)), np.diff(theirs), atol=1e-4)


def test_collapsed_density_is_the_mixed_models_marginal_likelihood():
    data = examples.table(60)
    model = examples.model("y ~ z + s(w, k=8) + re(id)", data=data)
    density = density_at(model._searched[1])
    series.remove_series(density.mode)
    problem = density.mode.problem
    Z, penalty = problem.columns, problem.penalties[0]
    contrasts = np.linalg.svd(Z[:, penalty == 0])[0][:, 3:]  # free of the flat directions
    same_group = data.id.to_numpy()[:, None] == data.id.to_numpy()

    def reference(point):
        smooth, group, sigma = np.exp(point)
        random = Z[:, penalty > 0] / np.sqrt(penalty[penalty > 0])
        V = smooth**2 * random @ random.T + group**2 * same_group + sigma**2 * np.eye(60)
        likelihood = stats.multivariate_normal(cov=contrasts.T @ V @ contrasts)
        spread = data.y.std(ddof=0)
        prior = stats.norm(np.log([spread, spread, spread / 2]), [2.5, 2.5, 1.5])
        return likelihood.logpdf(contrasts.T @ data.y) + prior.logpdf(point).sum()

    points = np.random.default_rng(0).normal(0, 3, (6, 3))
    assert_allclose(
        np.diff(unwarped(density, points)),
        np.diff([*map(reference, density.warp(points))]),
        atol=1e-6,
    )


@pytest.mark.parametrize("formula", ["y ~ s(w)", "y ~ af(X)", "y ~ lf(X) + re(id)"])
def test_series_matches_the_exact_density(formula):
    density = density_at(examples.model(formula)._searched[1])
    points = np.random.default_rng(0).uniform(-2, 2, (50, density.size))
    assert density.has_series
    interpolated = density(points)[0]
    series.remove_series(density.mode)
    exact = density(points)[0]
    assert not np.array_equal(interpolated, exact)
    assert_allclose(interpolated, exact, atol=0.005)


def test_a_poor_series_is_noticed_and_replaced(monkeypatch):
    model = examples.model("y ~ af(X)")
    good = model.fit(seed=1).predict()
    monkeypatch.setattr(series, "NODES_PER_UNIT", 0)
    monkeypatch.setattr(series, "LEAST_NODES", 2)
    examples.assert_same_posterior(model.fit(seed=1).predict(), good, ess=1500)
