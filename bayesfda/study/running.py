"""Running a study, or a calibration."""

import os
from contextlib import closing
from functools import partial
from typing import Any

import xarray as xr

from bayesfda.messages import ConvergenceWarning, check_between, check_whole, warn
from bayesfda.runtime import Job
from bayesfda.simulate import from_prior
from bayesfda.study.checkpoint import opened
from bayesfda.study.isolation import isolated
from bayesfda.study.plan import Plan, Task
from bayesfda.study.summary import summarise
from bayesfda.study.tables import problems
from bayesfda.study.workers import Pool, completed, local, on_cluster

MAX_REPLICATES = 10_000_000
RANKED_AMONG = 99


def run(
    scenarios: Any,
    methods: Any = None,
    replicates: int = 100,
    *,
    seed: int = 0,
    prob: float = 0.95,
    level: float = 0.05,
    workers: int | None = None,
    client: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> xr.Dataset:
    """Fit every method to `replicates` data sets of every scenario, and judge it by the truth.

    A scenario is a function of `seed` that returns a Simulation, or a name in
    ``bf.simulate.KINDS``. A method is a formula, a way to fit such as "advi", a dict of arguments
    for Model and its `fit`, or a function of the data. Give one of each, a list, or a dict by name.

    Bands have the probability `prob`, and tests the `level`. The study runs on `workers`
    processes, by default one a core, or on a Dask `client`. It resumes from the file `checkpoint`.
    docs/studies.md describes the result.

    >>> result = run("linear", ["reml", "gcv"], replicates=3, workers=1)
    >>> dict(result["coverage"].sizes)
    {'scenario': 1, 'estimator': 2, 'target': 4}
    """
    plan = Plan.of(scenarios, methods, seed, prob)
    return _execute(plan, replicates, level, _pool(workers, client), checkpoint, progress)


def calibrate(
    formula: str,
    data: Any,
    methods: Any = None,
    replicates: int = 200,
    *,
    scale: float = 1,
    centre: float = 0,
    seed: int = 0,
    prob: float = 0.95,
    workers: int | None = None,
    client: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    **options: Any,
) -> xr.Dataset:
    """Simulation-based calibration: a study whose truths are drawn from the model's own prior.

    `formula`, `data`, `scale`, `centre` and `options` go to ``bf.simulate.from_prior``, and the
    rest is as in `run`. The result adds the `ranks` of the truths among 99 draws, which are
    uniform if the posterior is right, and the p-value of their `uniformity`.
    """
    scenario = partial(from_prior, formula, data, scale, centre, **options)
    plan = Plan.of({formula: scenario}, methods, seed, prob, RANKED_AMONG)
    return _execute(plan, replicates, 0.05, _pool(workers, client), checkpoint, progress)


def _pool(workers: int | None, client: Any) -> Pool:
    if client is None:
        from joblib import cpu_count

        return partial(
            local, cpu_count() if workers is None else check_whole("workers", workers, 1)
        )
    if workers is not None or not hasattr(client, "nthreads"):
        raise ValueError(
            "client must be a dask.distributed.Client, such as Client(address). It has its own "
            "workers, so leave out workers=."
        )
    return partial(on_cluster, client)


def _execute(
    plan: Plan,
    replicates: int,
    level: float,
    pool: Pool,
    path: str | os.PathLike[str] | None,
    progress: bool | None,
) -> xr.Dataset:
    check_whole("replicates", replicates, 1, MAX_REPLICATES)
    check_between("level", level, 0, 1)
    with isolated():
        identity = {} if path is None else plan.identity()
        plan.check()
    report, total = Job(progress=progress), replicates * len(plan.scenarios)
    with opened(path, identity) as checkpoint:
        finished = {name: checkpoint.finished(name, replicates) for name in plan.scenarios}
        before = sum(int(mask.sum()) for mask in finished.values())
        tasks = (
            Task(name, replicate)
            for replicate in range(replicates)
            for name, mask in finished.items()
            if not mask[replicate]
        )
        try:
            with closing(completed(pool, plan, tasks)) as results:
                for done, (task, records) in enumerate(results, before + 1):
                    checkpoint.add(task, records)
                    report.report("Study", done / total)
        finally:
            report.finish()
        result = summarise(plan, checkpoint, replicates, level)
    if failed := result["failed"].sum().item():
        first = problems(result).query("failed > 0")["first_failure"].iloc[0]
        warn(
            f"{failed} of {total * len(plan.methods)} fits failed, and the other results leave "
            f"them out. See bf.study.problems(result). {first}",
            ConvergenceWarning,
        )
    return result
