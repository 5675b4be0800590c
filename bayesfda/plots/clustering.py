"""Clusters of curves."""

from typing import TYPE_CHECKING

import matplotlib.pyplot as plt
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bayesfda.plots.lines import draw_function
from bayesfda.plots.style import COLOURS, label, legend

if TYPE_CHECKING:
    from bayesfda.toolbox.clustering import Clustering

CURVES_SHOWN = 200


def plot_clustering(fit: "Clustering") -> Figure:
    figure, (data, means, counts) = plt.subplots(
        1, 3, figsize=(11, 3.5), width_ratios=(5, 5, 3), layout="constrained"
    )
    means.sharey(data)
    band, labels, handles, names = fit.means(), fit.labels.to_numpy(), [], []
    for cluster in range(fit.n_clusters):
        members = fit.data[labels == cluster]
        members.plot(data, most=max(CURVES_SHOWN * len(members) // labels.size, 10))
        handles.append(
            draw_function(means, band.isel(cluster=cluster), COLOURS[cluster % len(COLOURS)])
        )
        names.append(f"{cluster} ({len(members)})")
    label(data, "Curves by cluster", "t", "value")
    label(means, "Cluster means", "t", "")
    legend(means, handles, names, "cluster (curves)")
    chances = fit.count_probabilities
    counts.bar(chances.index, chances, color="0.5", width=0.6)
    counts.set(ylim=(0, 1), xlim=(0.4, max(chances.index.max(), 3) + 0.6))
    counts.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    label(counts, "Number of clusters", "clusters", "rough probability")
    return figure
