"""A simulation study: its measures, its coverage point by point, and its calibration ranks."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from bayesfda.messages import check_choice
from bayesfda.plots.style import COLOURS, INK, label, plain
from bayesfda.study.tables import check_among, pointwise, table, whole

MARKERS = "osD^v"
TITLES = {
    "coverage": "Average coverage",
    "simultaneous": "Simultaneous coverage",
    "error": "Root mean squared error",
    "seconds": "Seconds a fit",
}
MOST_PANELS = 24
MOST_RANKED = 12


def plot(
    result: xr.Dataset,
    target: str | None = None,
    measures: str | Sequence[str] = ("coverage", "simultaneous", "width", "error"),
) -> Figure:
    """A panel for each measure and a line for each scenario, for one target or for them all."""
    result, measures = whole(result), [measures] if isinstance(measures, str) else measures
    rows = table(result, measures).reset_index()
    if target is not None:
        rows = rows[rows["target"] == check_among("target", target, list(rows["target"].unique()))]
    named = [part for part in ("scenario", "target") if rows[part].nunique() > 1] or ["scenario"]
    lines, names = rows[named].agg(": ".join, axis=1).factorize()
    methods = result["estimator"].values.tolist()
    height = 1.4 + len(names) * (0.16 + 0.07 * len(methods))
    size = 1.8 + 2.4 * len(measures), min(height, 60)
    figure, panels = plt.subplots(
        1, len(measures), figsize=size, sharey=True, squeeze=False, layout="constrained"
    )
    for ax, measure in zip(panels[0], measures, strict=True):
        for index, method in enumerate(methods):
            own = (rows["estimator"] == method).to_numpy()
            shift = 0.6 * ((index + 0.5) / len(methods) - 0.5)
            x, reach = rows[measure][own], 2 * rows[f"{measure}_se"][own]
            ax.errorbar(x, lines[own] + shift, xerr=reach, ls="", lw=1, ms=4, **_look(index))
        for line in range(0, len(names), 2):
            ax.axhspan(line - 0.5, line + 0.5, color="0.95", lw=0, zorder=0)
        if measure in ("coverage", "simultaneous"):
            _draw_nominal(ax.axvline, result)
            ax.set_xlim(_up_to_one(*ax.get_xlim()))
        elif 0 < 20 * rows[measure].min() < rows[measure].max():
            ax.set_xscale("log")
        label(ax, _title(measure), "", "")
    panels[0, 0].set_yticks(range(len(names)), map(plain, names))
    panels[0, 0].set_ylim(len(names) - 0.5, -0.5)
    about = f"Target: {rows['target'].iloc[0]}. " if "target" not in named else ""
    _annotate(figure, result, f"{about}Bars span two Monte Carlo errors each way.", methods)
    return figure


def plot_pointwise(
    result: xr.Dataset, target: str | None = None, measure: str = "coverage"
) -> Figure:
    """A measure over a target's own axes: lines along one, or maps over two, such as (x, t)."""
    check_choice("measure", measure, ("coverage", "width", "bias", "squared_error"))
    found = pointwise(result, target)
    found = found.sel(estimator=found[measure].notnull().any(set(found.dims) - {"estimator"}))
    axes = [str(dim) for dim in found[measure].dims[2:]]
    numeric = [a for a in axes if found[a].dtype.kind == "f" and found.sizes[a] > 1]
    shown = numeric[-2:] or axes[-1:]
    apart = ["scenario", *(a for a in axes if a not in shown), *["estimator"] * (len(shown) == 2)]
    keys = list(np.ndindex(*(found.sizes[dim] for dim in apart)))
    if not found.sizes["estimator"] or len(keys) > MOST_PANELS:
        raise ValueError(
            f"That would be {len(keys) * bool(found.sizes['estimator'])} panels, but there must be "
            f"1 to {MOST_PANELS}. Choose a part that has {measure}, by result.sel(scenario=[...])."
        )
    columns = min(len(keys), 4 if found.sizes[apart[-1]] not in (2, 3) else found.sizes[apart[-1]])
    rows = -(-len(keys) // columns)
    figure = plt.figure(figsize=(3.3 * columns + 1.4, 2.7 * rows + 0.8), layout="constrained")
    scale = _colour_scale(found, measure) if len(shown) == 2 else {}
    for index, key in enumerate(keys):
        part = found.isel(dict(zip(apart, key, strict=True)))
        ax = figure.add_subplot(rows, columns, index + 1)
        title = "\n".join(str(part[d].item()) for d in apart if found.sizes[d] > 1 or d == apart[0])
        if scale:
            up, across = shown
            cells = part[measure].transpose(up, across)
            mesh = ax.pcolormesh(part[across], part[up], cells, shading="nearest", **scale)
            ax.set_facecolor("0.7")
            label(ax, title, across, up)
        else:
            _draw_along(ax, part, measure, shown[0], whole(result)["estimator"].values.tolist())
            label(ax, title, shown[0], measure.replace("_", " "))
    about = f"Pointwise {measure.replace('_', ' ')} of {found.attrs['target']}. "
    if scale:
        extend = "min" if measure == "coverage" else "neither"
        bar = figure.colorbar(mesh, ax=figure.axes, aspect=20 * rows**0.5, extend=extend)
        bar.ax.tick_params(labelsize=8)
        _annotate(figure, result, about + "Any grey cell was never within the data.", [])
    else:
        methods = whole(result)["estimator"].values.tolist()
        _annotate(figure, result, about + "Shading spans two Monte Carlo errors.", methods)
    return figure


def plot_ranks(
    result: xr.Dataset, method: str | None = None, quantities: Sequence[str] | None = None
) -> Figure:
    """ArviZ's plot of calibration ranks: their ECDF less the uniform one, which is flat if right.

    By default it shows the first method, and the 12 quantities whose ranks are least uniform.
    """
    import arviz as az

    if "ranks" not in (result := whole(result)):
        raise ValueError("Only the result of bf.study.calibrate has ranks.")
    methods = result["estimator"].values.tolist()
    one = result.isel(scenario=0).sel(
        estimator=check_among("method", method or methods[0], methods)
    )
    tested = one["uniformity"].to_series().dropna()
    if tested.empty:
        raise ValueError("Every fit failed, so there are no ranks. See bf.study.problems(result).")
    if quantities is None:
        quantities = [name for name in tested.index if name in tested.nsmallest(MOST_RANKED)]
    chosen = [check_among("quantity", name, list(tested.index)) for name in quantities]
    ranks = one["ranks"].sel(quantity=chosen).dropna("replicate").values
    # Spread evenly within its step, a uniform rank becomes a continuous uniform value.
    spread = (ranks + np.random.default_rng(0).random(ranks.shape)) / (
        one.attrs["ranked_among"] + 1
    )
    values = {
        plain(n): (("chain", "draw"), row[None]) for n, row in zip(chosen, spread, strict=True)
    }
    columns = min(len(chosen), 4)
    size = 3.2 * columns, 2.3 * -(-len(chosen) // columns) + 0.3
    drawn = az.plot_ecdf_pit(
        xr.DataTree.from_dict({"prior_sbc": xr.Dataset(values)}),
        backend="matplotlib",
        col_wrap=columns,
        figure_kwargs={"figsize": size, "layout": "constrained"},
    )
    figure: Figure = drawn.viz["figure"].item()
    for ax in figure.axes:
        title = ax.get_title()
        ax.set_title("")
        label(ax, title, "rank, as a share", "ECDF less uniform")
    _annotate(figure, one, f"Calibration of {one['estimator'].item()}.", [])
    return figure


def _title(measure: str) -> str:
    return TITLES.get(measure, measure.replace("_", " ").capitalize())


def _look(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)]}


def _up_to_one(low: float, high: float) -> tuple[float, float]:
    return low, min(high, 1 + 0.03 * (1 - low))


def _draw_nominal(line: Any, result: xr.Dataset) -> None:
    line(result.attrs["prob"], color=INK, lw=0.8, ls="--", gid="nominal")


def _draw_along(ax: Axes, part: xr.Dataset, measure: str, axis: str, methods: list[str]) -> None:
    x = part[axis].values
    for method in part["estimator"].values:
        own, look = part.sel(estimator=method), _look(methods.index(method))
        y, reach = own[measure].values, 2 * own[f"{measure}_se"].values
        if x.dtype.kind == "f" and x.size > 1:
            ax.fill_between(x, y - reach, y + reach, color=look["color"], alpha=0.15, lw=0)
            ax.plot(x, y, color=look["color"], lw=1.4)
        else:
            ax.errorbar([plain(value, 10) for value in x], y, reach, ls="", lw=1, ms=4, **look)
    if measure == "coverage":
        _draw_nominal(ax.axhline, part)
        ax.set_ylim(_up_to_one(*ax.get_ylim()))


def _colour_scale(found: xr.Dataset, measure: str) -> dict[str, Any]:
    """One scale for all maps. Nominal coverage and zero bias are white."""
    low, high = found[measure].min().item(), found[measure].max().item()
    if measure == "coverage":
        prob = found.attrs["prob"]
        floor = max(prob - 0.25, 0)
        white = (prob - floor) / (1 - floor)
        stops = [(0, "#67001F"), (white / 2, "#E0704F"), (white, "white"), (1, "#92C5DE")]
        cmap = LinearSegmentedColormap.from_list("coverage", stops)
        return {"cmap": cmap, "norm": Normalize(floor, 1)}
    if measure == "bias":
        return {"cmap": "RdBu_r", "norm": Normalize(-max(-low, high), max(-low, high))}
    return {"cmap": "viridis", "norm": Normalize(0, high)}


def _annotate(figure: Figure, result: xr.Dataset, note: str, methods: list[str]) -> None:
    """The legend of the methods, and a caption that counts the fits that failed or warned."""
    if len(methods) > 1:
        handles = [Line2D([], [], lw=1, ms=4, **_look(index)) for index in range(len(methods))]
        names = [plain(f" {method}", 28) for method in methods]  # a leading "_" would hide it
        columns = min(len(methods), int(figure.get_figwidth() / 1.8))
        figure.legend(
            handles, names, loc="outside upper center", ncols=columns, fontsize=8, frameon=False
        )
    failed, warned = (result[count].sum().item() for count in ("failed", "warned"))
    counts = f"{result.attrs['replicates']} replicates; {failed} fits failed and {warned} warned."
    figure.supxlabel(f"{note}\n{counts}", fontsize=8, color=INK, parse_math=False)
