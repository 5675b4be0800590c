"""Clusters of curves, and how many there are."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import softmax

from bayesfda.arrays import Array
from bayesfda.data.sources import as_curves
from bayesfda.engines.options import Options
from bayesfda.fit import Run
from bayesfda.messages import ConvergenceWarning, check_between, check_choice, check_whole, warn
from bayesfda.posterior.diagnostics import checked
from bayesfda.runtime import job
from bayesfda.toolbox.evidence import Reduction
from bayesfda.toolbox.mixture import Mixture, draw_clusters
from bayesfda.toolbox.mixture_search import search
from bayesfda.toolbox.result import Result, Seed, labels_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_COMPONENTS = 12
LEAST_RELIABILITY = 0.1
SEPARATE_CURVES = 10  # for each component, before separate covariances are tried
KINDS = {"auto": (True, False), "shared": (True,), "separate": (False,)}


@dataclass(frozen=True, eq=False)
class Clustering(Result):
    """Clusters are numbered from 0, the largest first. Bands take their number as known."""

    reduction: Reduction
    mixture: Mixture
    centres: Array  # (draws, clusters, scores)
    counts: Array  # the numbers of clusters that the search reached
    bounds: Array  # and the log evidence bound of each

    @property
    def n_clusters(self) -> int:
        return self.mixture.count

    @property
    def n_components(self) -> int:
        return self.reduction.size

    @property
    def count_probabilities(self) -> pd.Series:
        """A rough chance of each number of clusters, from the best mixture found of that size."""
        index = pd.Index(self.counts, name="n_clusters")
        return pd.Series(softmax(self.bounds), index, name="probability").sort_index()

    @cached_property
    def labels(self) -> pd.Series:
        """Each curve's likeliest cluster, by id."""
        return self.predict()

    def membership(self, new: Any = None) -> pd.DataFrame:
        """The chance of each cluster (columns) for each curve (rows), fitted or `new`."""
        centre = self.reduction.centre
        curves = self.data if new is None else centre.within_domain(as_curves(new, "new"))
        with job():
            chances = self.mixture.membership(self.reduction.evidence(curves))
        columns = pd.RangeIndex(self.n_clusters, name="cluster")
        return pd.DataFrame(chances.T, curves.ids.rename("curve"), columns)

    def predict(self, new: Any = None) -> pd.Series:
        """The likeliest of the fitted clusters for each curve."""
        return self.membership(new).idxmax(axis=1).rename("cluster")

    def means(
        self, at: Any = None, prob: float = 0.95, simultaneous: bool = False, draws: bool = False
    ) -> xr.Dataset:
        """Each cluster's mean curve: a Band over `cluster` and `t`."""
        t = self._times(at)
        weights = self.reduction.coefficients(self.centres * self.reduction.sds, with_mean=True)
        values, axes = self.reduction.centre.basis(t), {"cluster": np.arange(len(weights)), "t": t}
        quantity = self._quantity(axes, lambda rows: values @ weights[rows])
        return quantity.band(prob, simultaneous, draws)

    def notes(self) -> list[str]:
        chances = ", ".join(
            f"{k}: {p:.2f}" for k, p in self.count_probabilities.items() if p > 0.005
        )
        kind = "one covariance" if self.mixture.is_shared else "a covariance for each cluster"
        return [
            f"{self.n_clusters} cluster{'s' * (self.n_clusters > 1)} of {len(self.ids)} curves.",
            f"Components used: {self.n_components}, with {kind}.",
            f"Rough chances of each number of clusters: {chances}.",
        ]

    def plot(self) -> "Figure":
        """The curves by cluster, the clusters' means, and the chances of their number."""
        from bayesfda.plots.clustering import plot_clustering

        return plot_clustering(self)


def cluster(
    X: Any, *, n_components: int | None = None, covariance: str = "auto",
    concentration: float = 0.05, max_clusters: int = 20, draws: int = 4000, seed: Seed = None,
) -> Clustering:  # fmt: skip
    """Fit a Dirichlet-process mixture of normals to the curves' principal component scores.

    Every component counts alike, whatever its variance, and a curve's scores are only as certain
    as its readings make them. The posterior is variational; the number of clusters is that with
    the highest bound on the evidence.

    `n_components` is the most components to use. `covariance` is ``"shared"`` by the clusters,
    ``"separate"``, or ``"auto"``. A priori, n curves make about ``1 + concentration * log(n)``
    clusters.

    >>> import bayesfda as bf
    >>> t, rng = np.linspace(0, 1, 30), np.random.default_rng(0)
    >>> slopes = rng.normal(np.repeat([0, 10], [30, 20]))
    >>> fit = cluster(bf.Curves(rng.normal(np.outer(slopes, t), 0.1), t), seed=0)
    >>> fit.labels.value_counts().tolist()
    [30, 20]
    """
    curves, rng = as_curves(X), np.random.default_rng(seed)
    check_choice("covariance", covariance, KINDS)
    concentration = check_between("concentration", concentration, 0)
    most = check_whole("max_clusters", max_clusters, 1, 100)
    count = Options(draws=draws, chains=1).count
    with job(progress=None):
        reduction = Reduction.learn(curves, "X", n_components, MAX_COMPONENTS, LEAST_RELIABILITY)
        evidence = reduction.evidence(curves)
        is_small = covariance == "auto" and len(curves) < SEPARATE_CURVES * reduction.size
        found = search(
            evidence, KINDS["shared" if is_small else covariance], concentration, most, rng
        )
        best = found[-1]
        centres, weights = draw_clusters(best, evidence, count, rng)
    if best.mixture.count == most > 1:
        warn(
            f"All {most} clusters that max_clusters allows are in use. Raise it to see if there "
            "are more. Many clusters can also stand for one that is far from normal.",
            ConvergenceWarning,
        )
    scalars = {f"weight[{label}]": values for label, values in enumerate(weights.T)}
    seed, checks = int(rng.integers(2**63)), {"converged": best.settled}
    run = checked(Run("variational", 1, count, seed, scalars, diagnostics=checks))
    counts, bounds = np.array([c.mixture.count for c in found]), np.array([c.bound for c in found])
    return Clustering(
        run, curves.samples, labels_of(curves), reduction, best.mixture, centres, counts, bounds
    )
