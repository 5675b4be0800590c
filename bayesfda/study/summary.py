"""From a checkpoint to the study's Dataset, a replicate at a time."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import chdtrc

from bayesfda import __version__
from bayesfda.arrays import Array
from bayesfda.study.checkpoint import Checkpoint
from bayesfda.study.plan import Plan, Task
from bayesfda.study.replicate import POINTWISE, Record

type Key = tuple[Any, ...]

FIT = ("scenario", "estimator")  # not "method", which is an option of xarray's sel
SCORES = ("coverage", "simultaneous", "width", "simultaneous_width", "bias", "error")
RANK_BINS = 10


class Moments:
    """A running mean and its standard error, by Welford's update. NaNs are not counted."""

    def __init__(self) -> None:
        self.count: Any = 0
        self.centre: Any = 0.0
        self.squares: Any = 0.0

    def add(self, values: Any) -> None:
        seen = ~np.isnan(values)
        self.count = self.count + seen
        step = np.where(seen, values - self.centre, 0)
        self.centre = self.centre + step / np.maximum(self.count, 1)
        self.squares = self.squares + step * np.where(seen, values - self.centre, 0)

    def result(self) -> tuple[Array, Array]:
        pairs = np.where(self.count > 1, self.count * (self.count - 1), np.nan)
        return np.where(self.count, self.centre, np.nan), np.sqrt(self.squares / pairs)


def median(values: Array) -> tuple[float, float]:
    """With its standard error: the median's rank has an sd of sqrt(n) / 2."""
    if not (values := values[~np.isnan(values)]).size:
        return np.nan, np.nan
    low, middle, high = np.quantile(values, 0.5 + np.array([-0.5, 0, 0.5]) / np.sqrt(values.size))
    return middle, (high - low) / 2 if values.size > 1 else np.nan


def uniformity(ranks: Array, draws: int) -> float:
    """The p-value of a chi-squared test that ranks from 0 to `draws` are equally likely."""
    ranks = ranks[~np.isnan(ranks)].astype(int)
    bins = int(np.clip(ranks.size // 5, 2, RANK_BINS))
    bin_of = np.arange(draws + 1) * bins // (draws + 1)
    expected = np.bincount(bin_of) * ranks.size / (draws + 1)
    counts = np.bincount(bin_of[ranks], minlength=bins)
    return float(chdtrc(bins - 1, ((counts - expected) ** 2 / expected).sum()))


class Tally:
    """Sums by (scenario, method, ...). Only a few numbers are kept for each replicate."""

    def __init__(self, plan: Plan, replicates: int, level: float) -> None:
        def by_replicate() -> defaultdict[Key, Array]:
            return defaultdict(lambda: np.full(replicates, np.nan))

        self.plan, self.replicates, self.level = plan, replicates, level
        self.scores: defaultdict[Key, Moments] = defaultdict(Moments)
        self.cells: defaultdict[Key, Moments] = defaultdict(Moments)
        self.rejected: defaultdict[Key, Moments] = defaultdict(Moments)
        self.seconds, self.errors, self.ranks = by_replicate(), by_replicate(), by_replicate()
        self.axes: dict[Key, Any] = {}
        self.counts: dict[str, Counter[Key]] = {"failed": Counter(), "warned": Counter()}
        self.first: dict[str, dict[Key, str]] = {"failure": {}, "warning": {}}

    def add(self, task: Task, method: str, record: Record) -> None:
        fit = task.scenario, method
        self.seconds[fit][task.replicate] = record.seconds
        for count, kind in zip(self.counts.values(), self.first, strict=True):
            if message := getattr(record, kind):
                count[fit] += 1
                where = "Replicate {} (data seed {}, fit seed {})"
                where = where.format(task.replicate, *self.plan.seeds(task))
                self.first[kind].setdefault(fit, f"{where}: {message}")
        for target, scores in record.scores.items():
            self.scores[*fit, target].add(np.array([scores[name] for name in SCORES]))
            self.errors[*fit, target][task.replicate] = scores["error"]
        for target, axes in record.axes.items():
            if self.axes.setdefault((task.scenario, target), axes) == axes:
                self.cells[*fit, target].add(record.cells[target])
            else:  # its grid moves with the data, so it has no points to follow
                self.axes[task.scenario, target] = None
        for test, (p, holds) in record.tests.items():
            reject = float(p <= self.level)
            self.rejected[*fit, test].add(np.array([reject, np.nan] if holds else [np.nan, reject]))
        for quantity, rank in record.ranks.items():
            self.ranks[*fit, quantity][task.replicate] = rank

    def dataset(self) -> xr.Dataset:
        plan = self.plan
        coords = {
            "scenario": list(plan.scenarios),
            "estimator": list(plan.methods),
            "target": _last_parts(self.scores),
            "test": _last_parts(self.rejected),
            **({"quantity": _last_parts(self.ranks)} if plan.ranks else {}),
        }
        attrs = {"seed": str(plan.seed), "replicates": self.replicates, "prob": plan.prob}
        result = xr.Dataset(
            coords={name: np.array(labels, dtype=str) for name, labels in coords.items()},
            attrs={**attrs, "level": self.level, "bayesfda_version": __version__},
        ).assign_coords(replicate=np.arange(self.replicates))

        def put(name: str, dims: tuple[str, ...], found: Any, empty: Any = np.nan) -> None:
            values = np.full([result.sizes[dim] for dim in dims], empty)
            values = values.astype(object) if empty == "" else values
            for key, value in found.items():
                values[tuple(coords[d].index(k) for d, k in zip(dims, key, strict=False))] = value
            result[name] = dims, values.astype(str) if empty == "" else values

        def put_pair(name: str, dims: tuple[str, ...], found: dict[Key, Any]) -> None:
            for side, suffix in enumerate(("", "_se")):
                put(name + suffix, dims, {key: pair[side] for key, pair in found.items()})

        by_target = (*FIT, "target")
        for names, dims, sums in (
            (SCORES, by_target, self.scores),
            (("size", "power"), (*FIT, "test"), self.rejected),
        ):
            found = {key: np.array(moments.result()) for key, moments in sums.items()}
            for index, name in enumerate(names):
                put_pair(name, dims, {key: both[:, index] for key, both in found.items()})
        put_pair("median_error", by_target, {k: median(v) for k, v in self.errors.items()})
        put_pair("seconds", FIT, {key: median(values) for key, values in self.seconds.items()})
        put("fits", by_target, {key: sums.count[-1] for key, sums in self.scores.items()}, 0)
        for name, counts in self.counts.items():
            put(name, FIT, counts, 0)
        for name, messages in self.first.items():
            put(f"first_{name}", FIT, messages, "")
        put("errors", (*by_target, "replicate"), self.errors)
        if plan.ranks:
            result.attrs["ranked_among"] = plan.ranks
            put("ranks", (*FIT, "quantity", "replicate"), self.ranks)
            tests = {key: uniformity(ranks, plan.ranks) for key, ranks in self.ranks.items()}
            put("uniformity", (*FIT, "quantity"), tests)
        self.axes = {key: axes for key, axes in self.axes.items() if axes}
        grids = {key: json.dumps(axes) for key, axes in self.axes.items()}
        put("grid", ("scenario", "target"), grids, "")
        return result.merge(self._pointwise(), combine_attrs="override")

    def _pointwise(self) -> xr.Dataset:
        """Targets have different axes, so their points lie end to end along `cell`."""
        methods = list(self.plan.methods)
        sizes = [int(np.prod([len(a) for a in axes.values()])) for axes in self.axes.values()]
        values, start = np.full((2, len(POINTWISE), len(methods), sum(sizes)), np.nan), 0
        fits = np.zeros(values.shape[2:], dtype=int)
        for (scenario, target), size in zip(self.axes, sizes, strict=True):
            for index, method in enumerate(methods):
                if (key := (scenario, method, target)) in self.cells:
                    values[:, :, index, start : start + size] = self.cells[key].result()
                    fits[index, start : start + size] = self.cells[key].count[-1]
            start += size
        variables = {
            f"pointwise_{name}{suffix}": (("estimator", "cell"), values[side, index])
            for index, name in enumerate(POINTWISE)
            for side, suffix in enumerate(("", "_se"))
        }
        variables["pointwise_fits"] = ("estimator", "cell"), fits
        owners = np.repeat(np.array(list(self.axes), dtype=str).reshape(-1, 2), sizes, axis=0)
        coords = {"cell_scenario": ("cell", owners[:, 0]), "cell_target": ("cell", owners[:, 1])}
        return xr.Dataset(variables, coords)


def _last_parts(keys: Iterable[Key]) -> list[str]:
    return list(dict.fromkeys(key[-1] for key in keys))


def summarise(plan: Plan, checkpoint: Checkpoint, replicates: int, level: float) -> xr.Dataset:
    tally = Tally(plan, replicates, level)
    for scenario in plan.scenarios:
        for replicate, records in checkpoint.read(scenario, replicates):
            for method in plan.methods:
                tally.add(Task(scenario, replicate), method, records[method])
    return tally.dataset()
