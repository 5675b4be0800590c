"""Predictive checks: the response beside data sets that are simulated from the fit."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesfda.arrays import Array
from bayesfda.plots.style import COLOURS, INK, evenly, label, legend
from bayesfda.report.markup import Html, bullets, joined, note, picture, table, tag

if TYPE_CHECKING:
    from bayesfda.posterior.posterior import Posterior

MAX_SIMULATED = 12_000_000  # values times draws
MOST_ROWS = 2000
LEAST_ROWS = 3
MOST_TIMES = 30
MOST_RAGGED = 100
MOST_RESPONSES = 6
MOST_REPLICATES = 1000
DRAWN_REPLICATES = 40
DRAWN_ROWS = 300
DRAWN_CURVES = 18
CALIBRATION_BINS = 8
COUNTS = ("binomial", "poisson", "negative_binomial")
RARE = 0.01  # a two-sided tail probability under this is pointed out
_STATISTICS: dict[str, Callable[[Array], Array]] = {
    "mean": lambda y: y.mean(axis=-1),
    "sd": lambda y: y.std(axis=-1),
    "minimum": lambda y: y.min(axis=-1),
    "maximum": lambda y: y.max(axis=-1),
    "skewness": lambda y: (
        ((y - y.mean(axis=-1, keepdims=True)) ** 3).mean(axis=-1) / (y.std(axis=-1) ** 3 + 1e-300)
    ),
}


@dataclass(frozen=True)
class Check:
    """`simulated` has one row a data set. `seen` is False where a lifetime is censored."""

    name: str
    observed: Array
    simulated: Array
    seen: Array | None = None

    def ranks(self) -> Array:
        """Where each value falls among its simulations: uniform if the model is right."""
        below = (self.simulated < self.observed).mean(axis=0)
        upto = (self.simulated <= self.observed).mean(axis=0)
        if self.seen is not None:
            upto = np.where(self.seen, upto, 1)
        return below + np.random.default_rng(0).random(below.size) * (upto - below)


def predictive_checks(post: "Posterior", observed: xr.DataArray) -> tuple[Html, list[str]]:
    """The section, and a sentence for each way in which the data are unlike the simulations."""
    if not post.fit.has_likelihood:
        return note("This fit has your own likelihood, so its response cannot be simulated."), []
    observed, simulated, rows = _simulate(post, observed)
    name, classes = str(observed.name), post.family.classes
    if classes or post.family.name == "bernoulli":
        parts, findings = _of_classes(name, observed.values, simulated, classes)
    else:
        parts, findings = [], []
        if "t" in observed.coords:
            parts += [picture(_curves_figure(observed, simulated), "Real and simulated curves")]
        for check in _checks(post, observed, simulated, rows):
            found, lines = _compare(check, post.family.name in COUNTS)
            parts += [tag("h3", check.name)] if "response" in observed.dims else []
            parts += [picture(_figure(check), f"Predictive checks of {check.name}"), found]
            findings += lines
    some = (
        f" for {rows.size:,} of the {len(post.frame):,} rows" if rows.size < len(post.frame) else ""
    )
    lead = tag(
        "p",
        f"{len(simulated):,} data sets were simulated from the model{some}. If it is adequate, "
        "the real data look like one of them. The same data were fitted, so these checks can show "
        "a wrong shape, but not overfitting.",
    )
    return joined(lead, bullets(findings), *parts), findings


def _simulate(post: "Posterior", observed: xr.DataArray) -> tuple[xr.DataArray, Array, Array]:
    """Some rows' responses, their simulations with the data set first, and those rows."""
    count, is_ragged, options = len(post.frame), "reading" in observed.dims, dict[str, Any]()
    if "t" in observed.dims:
        observed = observed.isel(t=evenly(observed.sizes["t"], MOST_TIMES))
        options["at"] = observed["t"].values
    each = MOST_TIMES if is_ragged else observed.size // count * max(len(post.family.classes), 1)
    most = int(np.clip(MAX_SIMULATED // (each * post.fit.count), LEAST_ROWS, MOST_ROWS))
    rows = np.sort(np.random.default_rng(0).permutation(count)[:most])
    if not is_ragged:
        data = None if rows.size == post.rows else post.frame.take(rows)
        return observed.isel(obs=rows), _replicates(post, data, **options), rows
    owners, rows = pd.factorize(observed["obs"].values)[0], rows[evenly(rows.size, MOST_RAGGED)]
    readings, parts = [], []
    for row in rows:  # each curve has its own times
        own = np.flatnonzero(owners == row)
        readings.append(own := own[evenly(own.size, MOST_TIMES)])
        at, data = observed["t"].values[own], post.frame.take(slice(row, row + 1))
        parts.append(_replicates(post, data, at=at, seed=int(row))[:, 0])
    return observed.isel(reading=np.concatenate(readings)), np.hstack(parts), rows


def _replicates(post: "Posterior", data: Any, **options: Any) -> Array:
    draws = post.predict(data, kind="predictive", draws=True, **options)["draws"].values
    simulated = draws.reshape(-1, *draws.shape[2:])
    return simulated[evenly(len(simulated), MOST_REPLICATES)]


def _curves_figure(observed: xr.DataArray, simulated: Array) -> Figure:
    """Some of the curves, and the same rows in two simulated data sets."""
    rows, t = (observed[axis].broadcast_like(observed).values.ravel() for axis in ("obs", "t"))
    seen, owners = observed.notnull().values.ravel(), pd.factorize(rows)[0]
    figure, axes = _panels(3)
    sets = [observed.values, simulated[0], simulated[-1]]
    for ax, values, title in zip(axes, sets, ("Observed", "Simulated", "Simulated"), strict=True):
        for index, row in enumerate(evenly(owners.max() + 1, DRAWN_CURVES)):
            own = seen & (owners == row)
            ax.plot(t[own], values.ravel()[own], color=COLOURS[index % 6], lw=0.8, alpha=0.8)
        ax.sharey(axes[0])
        label(ax, f"{title} curves", "t", str(observed.name))
    return figure


def _checks(
    post: "Posterior", observed: xr.DataArray, simulated: Array, rows: Array
) -> list[Check]:
    def check(name: str, y: Array, sets: Array) -> Check:
        present = ~np.isnan(y)
        is_lifetime = post.family.extra_role == "event"
        seen = post.outcome.given(post.frame).extra[rows] > 0 if is_lifetime else None
        return Check(name, y[present], sets[:, present].astype(float), seen)

    if "response" not in observed.dims:
        return [check(str(observed.name), observed.values, simulated)]
    names = enumerate(observed["response"].values[:MOST_RESPONSES])
    return [check(str(name), observed.values[:, i], simulated[..., i]) for i, name in names]


def _tails(
    name: str, observed: dict[str, Any], simulated: dict[str, Array]
) -> tuple[Html, list[str]]:
    rows, findings = [], []
    for key, value in observed.items():
        sets = simulated[key]
        low, high = np.quantile(sets, [0.025, 0.975])
        tail = min(2 * (sets >= value).mean(), 2 * (sets <= value).mean(), 1.0)
        rows.append((key, float(value), low, high, f"{tail:.2f}" if tail >= RARE else f"< {RARE}"))
        if tail < RARE:
            side = "higher" if value > np.median(sets) else "lower"
            findings.append(f"The {key} of {name} is {side} than in nearly all simulated data.")
    heads = ("Statistic", "Observed", "Simulated 2.5%", "97.5%", "Tail probability")
    return table(heads, rows), findings


def _compare(check: Check, is_count: bool) -> tuple[Html, list[str]]:
    away = np.abs(check.ranks() - 0.5)
    shares = [f"{(away <= prob / 2).mean():.0%}" for prob in (0.5, 0.8, 0.95)]
    cover = note(
        f"The 50%, 80% and 95% predictive intervals hold {shares[0]}, {shares[1]} and {shares[2]} "
        "of the values."
    )
    if check.seen is not None:  # censored times are not comparable with simulated lifetimes
        return cover, []
    statistics = dict(_STATISTICS)
    if is_count:
        statistics["share of zeros"] = lambda y: (y == 0).mean(axis=-1)
    found, findings = _tails(
        check.name,
        {key: of(check.observed) for key, of in statistics.items()},
        {key: of(check.simulated) for key, of in statistics.items()},
    )
    return joined(cover, found), findings


def _panels(count: int) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(3.9 * count, 3.0), layout="constrained")
    return figure, list(figure.subplots(1, count, squeeze=False)[0])


def _figure(check: Check) -> Figure:
    figure, axes = _panels(3 if check.seen is None else 2)
    _draw_distributions(axes[0], check)
    if check.seen is None:
        _draw_against_predicted(axes[1], check)
    edges = np.linspace(0, 1, 11).tolist()
    axes[-1].hist(check.ranks(), edges, density=True, color=COLOURS[0], alpha=0.6, rwidth=0.94)
    axes[-1].axhline(1, color=INK, lw=0.8)
    label(axes[-1], "Calibration (should be flat)", "rank among its simulations", "density")
    return figure


def _draw_distributions(ax: Axes, check: Check) -> None:
    order = (
        np.argsort(check.observed)
        if check.seen is None
        else np.lexsort((~check.seen, check.observed))
    )
    y, size = check.observed[order], check.observed.size
    shares = np.arange(1, size + 1) / size
    sets = np.sort(check.simulated[evenly(len(check.simulated), DRAWN_REPLICATES)], axis=1)
    lines = ax.step(sets.T, shares, where="post", color=COLOURS[5], lw=0.5, alpha=0.5)
    if check.seen is not None:  # Kaplan and Meier's estimate
        shares = 1 - np.cumprod(1 - check.seen[order] / np.arange(size, 0, -1))
    own = ax.step(y, shares, where="post", color=INK, lw=1.3)
    margin = 0.1 * (np.ptp(y) or 1)
    ax.set_xlim(y[0] - margin, y[-1] + (margin if check.seen is None else 0))
    label(ax, "Distribution", check.name, "share at or below")
    legend(
        ax, [own[0], lines[0]], ["observed" if check.seen is None else "Kaplan-Meier", "simulated"]
    )


def _draw_against_predicted(ax: Axes, check: Check) -> None:
    shown = evenly(check.observed.size, DRAWN_ROWS)
    low, high = np.quantile(check.simulated[:, shown], [0.025, 0.975], axis=0)
    mean = check.simulated[:, shown].mean(axis=0)
    ax.vlines(mean, low, high, color=COLOURS[5], lw=0.8, alpha=0.4)
    ax.scatter(mean, check.observed[shown], s=7, color=INK, lw=0, zorder=3)
    ax.locator_params(axis="x", nbins=6)
    label(ax, "Values and 95% predictive intervals", "predicted", check.name)


def _of_classes(
    name: str, codes: Array, simulated: Array, classes: tuple[str, ...]
) -> tuple[list[Html], list[str]]:
    """Each class's share, and how often it occurs among the rows that are given a like chance."""
    if classes:
        happened, names = codes[:, None] == np.arange(len(classes)), [f"class {c}" for c in classes]
    else:
        present = ~np.isnan(codes)
        happened, simulated, names = codes[present, None], simulated[:, present, None], ["ones"]
    commonest = np.sort(np.argsort(-happened.mean(axis=0))[:3])
    figure, axes = _panels(commonest.size)
    for ax, index in zip(axes, commonest, strict=True):
        _draw_calibration(ax, happened[:, index], simulated[..., index])
        label(
            ax, f"Calibration of {name}: {names[index]}", "predicted probability", "observed share"
        )
    keys = [f"share of {own}" for own in names]
    found, findings = _tails(
        name,
        dict(zip(keys, happened.mean(axis=0), strict=True)),
        dict(zip(keys, simulated.mean(axis=1).T, strict=True)),
    )
    caption = note("Rows are grouped by predicted probability. Bars hold 95% of the simulations.")
    return [picture(figure, f"Calibration of {name}"), caption, found], findings


def _draw_calibration(ax: Axes, happened: Array, simulated: Array) -> None:
    chance = simulated.mean(axis=0)
    for rows in np.array_split(np.argsort(chance), min(CALIBRATION_BINS, chance.size)):
        ends = np.quantile(simulated[:, rows].mean(axis=1), [0.025, 0.975])
        ax.vlines(chance[rows].mean(), *ends, color=COLOURS[5], lw=3)
        ax.plot(chance[rows].mean(), happened[rows].mean(), "o", color=INK, ms=4)
    ax.axline((0, 0), slope=1, color="0.6", lw=0.7, zorder=0.5)
