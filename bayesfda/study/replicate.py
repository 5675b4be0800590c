"""One replicate: draw a data set, fit it by each method, and score the fits against the truth."""

import time
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bayesfda.arrays import Array
from bayesfda.messages import ExtrapolationWarning, listed
from bayesfda.simulate import Simulation, Target
from bayesfda.simulate.simulation import ROW_AXES, has_term
from bayesfda.study.isolation import isolated
from bayesfda.study.plan import Method, Plan, Task, described, takes

POINTWISE = ("coverage", "width", "bias", "squared_error")
RANKED_CELLS = (0.2, 0.7)  # how far through a target's cells
MESSAGE_LENGTH = 500


@dataclass
class Record:
    """What one method made of one data set. A fit that failed has only its `failure`.

    By target: its `scores`; its `axes` other than the rows; and `cells`, the measures POINTWISE
    along those axes. `tests` holds each p-value, and whether the null is true.
    """

    seconds: float = np.nan
    failure: str = ""
    warning: str = ""
    scores: dict[str, dict[str, float]] = field(default_factory=dict)
    axes: dict[str, dict[str, list[Any]]] = field(default_factory=dict)
    cells: dict[str, Array] = field(default_factory=dict)
    tests: dict[str, tuple[float, bool]] = field(default_factory=dict)
    ranks: dict[str, int] = field(default_factory=dict)


type Records = dict[str, Record]


def failed(plan: Plan, reason: str) -> Records:
    return {name: Record(failure=reason[:MESSAGE_LENGTH]) for name in plan.methods}


def run_replicate(plan: Plan, task: Task) -> tuple[Task, Records]:
    try:
        with isolated():
            sim = plan.generate(task)
            targets = sim.targets()
    except Exception as error:
        return task, failed(plan, f"The scenario raised {described(error)}")
    fit_by = partial(_record, plan, sim, targets, plan.seeds(task)[1])
    return task, {name: fit_by(method) for name, method in plan.methods.items()}


def _record(
    plan: Plan, sim: Simulation, targets: dict[str, Target], seed: int, method: Method
) -> Record:
    record = Record()
    with isolated() as warned:
        try:
            started = time.perf_counter()
            fit = _fit(sim, method, seed)
            record.seconds = time.perf_counter() - started
            _judge(record, fit, sim, targets, plan, np.random.default_rng(seed))
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # a panic in compiled code is no Exception
            return Record(failure=described(error)[:MESSAGE_LENGTH])
    # It is the study that asks for new rows and a fixed grid, so extrapolating is no fault.
    messages = [described(w) for w in warned if not isinstance(w, ExtrapolationWarning)]
    record.warning = "".join(messages[:1])[:MESSAGE_LENGTH]
    return record


@dataclass(frozen=True, eq=False)
class _Predictions:
    """A function from data to predictions, made to answer as a Posterior does."""

    function: Callable[[Any], Any]
    training: Any

    def predict(
        self, data: Any, kind: str = "mean", simultaneous: bool = False, **_: Any
    ) -> dict[str, Any] | None:
        if simultaneous:
            return None
        found = self.function(deepcopy(self.training if data is None else data))
        if not isinstance(found, Mapping) and "mean" not in getattr(found, "columns", ()):
            return {"mean": found}
        return dict(found.items()) if kind == "mean" else {"mean": found["mean"]}


def _fit(sim: Simulation, method: Method, seed: int) -> Any:
    if isinstance(method, Mapping):
        return sim.fit(**method, seed=seed)
    data = deepcopy(sim.data)  # the method may change it
    fit = method(data, seed=seed) if takes(method, "seed") else method(data)
    predict: Any = getattr(fit, "predict", fit)
    has_bands = predict is not fit and (hasattr(fit, "terms") or takes(predict, "simultaneous"))
    return fit if has_bands or not callable(predict) else _Predictions(predict, sim.data)


def _judge(
    record: Record,
    fit: Any,
    sim: Simulation,
    targets: dict[str, Target],
    plan: Plan,
    rng: np.random.Generator,
) -> None:
    if isinstance(fit, np.ndarray | Mapping | None):
        raise TypeError(
            f"The method returned {type(fit).__name__}, but must return a fit, or a function "
            "from data to predictions."
        )
    for name, (truth, ask) in targets.items():
        if not np.isfinite(truth.values).any():
            continue
        band = ask(fit, prob=plan.prob, **({"draws": True} if plan.ranks else {}))
        if band is None:
            continue
        whole = ask(fit, prob=plan.prob, simultaneous=True) if "lower" in band else None
        _score(record, name, truth, band, whole)
        if plan.ranks:
            if "draws" not in band:
                raise TypeError("Ranks need draws, so the method must return a Posterior.")
            record.ranks |= _ranks(name, truth, band["draws"], plan.ranks, rng)
    for (label, null), holds in sim.nulls.items():
        if hasattr(fit, "test") and has_term(fit, label):
            if np.isnan(p := float(fit.test(label, null=null).p)):
                raise ValueError(f"The test that {label} is {null} gave no p-value.")
            record.tests[f"{label} is {null}"] = p, bool(holds)
    if not record.scores and not record.tests:
        raise TypeError(
            f"The method's result estimates none of the targets, which are {listed(targets)}. "
            "Return a fit of the kind that the scenario's own fit() gives."
        )


def _aligned(values: Any, name: str, truth: xr.DataArray) -> Array:
    if isinstance(values, xr.DataArray) and set(values.dims) == set(truth.dims):
        values = values.transpose(*truth.dims)
    values = np.asarray(values, dtype=float)
    if values.squeeze().shape != truth.values.squeeze().shape:
        raise ValueError(f"The estimate of {name} has shape {values.shape}, not {truth.shape}.")
    values = values.reshape(truth.shape)
    if not np.isfinite(values[np.isfinite(truth.values)]).all():
        raise ValueError(f"The estimate of {name}, or its band, is not finite.")
    return values


def _score(record: Record, name: str, truth: xr.DataArray, band: Any, whole: Any) -> None:
    true, judged = truth.values, np.isfinite(truth.values)

    def held(band: Any) -> tuple[Array, Array]:
        """Whether each cell is covered, and its width."""
        if band is None or "lower" not in band:
            return np.full(true.shape, np.nan), np.full(true.shape, np.nan)
        lower, upper = (_aligned(band[end], name, truth) for end in ("lower", "upper"))
        return 1.0 * ((lower <= true) & (true <= upper)), upper - lower

    deviation = _aligned(band["mean"], name, truth) - true
    cells = np.where(judged, [*held(band), deviation, deviation**2], np.nan)
    coverage, width, bias, squared = (values[judged].mean() for values in cells)
    inside, reach = (values[judged] for values in held(whole))
    record.scores[name] = {
        "coverage": float(coverage),
        "simultaneous": float(inside.min()),
        "width": float(width),
        "simultaneous_width": float(reach.mean()),
        "bias": float(bias),
        "error": float(np.sqrt(squared)),
    }
    # Rows differ between replicates, so only the other axes can be followed point by point.
    if axes := {str(a): truth[a].values.tolist() for a in truth.dims if a not in ROW_AXES}:
        rows = tuple(1 + i for i, axis in enumerate(truth.dims) if axis in ROW_AXES)
        counts = judged[None].sum(axis=rows)
        means = np.where(judged, cells, 0).sum(axis=rows) / np.where(counts, counts, np.nan)
        record.axes[name], record.cells[name] = axes, means.reshape(len(POINTWISE), -1)


def _ranks(
    name: str, truth: xr.DataArray, draws: xr.DataArray, count: int, rng: np.random.Generator
) -> dict[str, int]:
    """At a few cells, how many of `count` evenly spaced draws lie below the truth."""
    pooled = draws.transpose("chain", "draw", *truth.dims).values.reshape(-1, truth.size)
    if len(pooled) < count:
        raise ValueError(f"Ranks need {count} draws, but the fit has {len(pooled)}. Raise draws.")
    thinned, ranks = pooled[np.linspace(0, len(pooled) - 1, count).astype(int)], {}
    for cell in sorted({int(share * truth.size) for share in RANKED_CELLS}):
        values, true = thinned[:, cell], truth.values.flat[cell]
        if np.isfinite(true):
            below, tied = (values < true).sum(), (values == true).sum()
            ranks[f"{name}[{cell}]" if truth.size > 1 else name] = int(
                below + rng.integers(tied + 1)
            )
    return ranks
