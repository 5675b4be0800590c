"""Replicates on joblib's processes or on a Dask cluster, and what to do when a worker dies."""

import itertools
import os
import pickle
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from bayesfda.study.identity import sources
from bayesfda.study.plan import Plan, Task, described
from bayesfda.study.replicate import Records, failed, run_replicate
from bayesfda.study.startup import settle, start_worker

type Results = Generator[tuple[Task, Records]]
type Pool = Callable[[Plan, Iterable[Task]], Results]

LONE_ATTEMPTS = 2
TASKS_A_THREAD = 3  # in flight on a cluster


class WorkerDied(Exception):
    """The pool lost a worker, and with it the tasks that had not come back."""


def local(workers: int, plan: Plan, tasks: Iterable[Task]) -> Results:
    """On joblib's processes, or with one worker in this process."""
    from joblib import Parallel, delayed, parallel_config

    # Workers outlive a study, and must not run a module as it was before the user edited it.
    start = (
        {"initializer": start_worker, "initargs": (os.getpid(), sources())} if workers > 1 else {}
    )
    with parallel_config("loky", inner_max_num_threads=1, **start):
        pool = Parallel(workers, return_as="generator_unordered", batch_size=1, max_nbytes=None)
    try:
        yield from pool(delayed(_run_locally)(plan.only(task.scenario), task) for task in tasks)
    except (BrokenProcessPool, pickle.PicklingError) as error:
        if "Terminated" not in type(error).__name__:
            cause = str(error.__cause__ or error).strip('"\n').splitlines()[-1]
            raise _unsendable(cause) from error
        raise WorkerDied from error


def _run_locally(plan: Plan, task: Task) -> tuple[Task, Records]:
    result = run_replicate(plan, task)
    settle()
    return result


def on_cluster(client: Any, plan: Plan, tasks: Iterable[Task]) -> Results:
    """Dask itself reruns a dead worker's tasks, and gives up on one that sees several die."""
    from distributed import KilledWorker, as_completed

    # Calls travel as bytes, and this function by value: a scheduler that cannot import what a task
    # names never answers.
    def replicate(call: bytes) -> tuple[Task, Records]:
        return pickle.loads(call)()

    waiting, running, pending = iter(tasks), set[Any](), as_completed(loop=client.loop)
    try:
        while True:
            # Counted anew each time, since a cluster may grow.
            room = TASKS_A_THREAD * max(sum(client.nthreads().values()), 1) - len(running)
            for task in itertools.islice(waiting, max(room, 0)):
                future = client.submit(replicate, _packed(plan, task), pure=False)
                running.add(future)
                pending.add(future)
            if not running:
                return
            for future in pending.next_batch():
                running.remove(future)
                yield future.result()
    except KilledWorker as error:
        raise WorkerDied from error
    except CancelledError as error:
        raise ConnectionError(
            "The Dask cluster closed, or cancelled the study. With a checkpoint, run it again to "
            "resume."
        ) from error
    except (AttributeError, ImportError, TypeError, pickle.PicklingError) as error:
        raise _unsendable(described(error)) from error
    finally:
        if running and client.status == "running":
            client.cancel(list(running))


def _packed(plan: Plan, task: Task) -> bytes:
    import cloudpickle  # type: ignore[import-untyped]

    return cloudpickle.dumps(partial(run_replicate, plan.only(task.scenario), task))


def _unsendable(cause: str) -> ValueError:
    return ValueError(
        f"The scenarios or methods cannot be sent to the workers: {cause}. Define them in your "
        "script or in a module that the workers can import, with no open files or locks, or use "
        "workers=1."
    )


def completed(pool: Pool, plan: Plan, tasks: Iterator[Task]) -> Results:
    """Each task's records, once. Those in flight when a worker dies are run again, one by one."""
    in_flight: dict[Task, None] = {}

    def handed_out() -> Iterator[Task]:
        for task in tasks:
            in_flight[task] = None
            yield task

    is_done = False
    while not is_done:
        with suppress(WorkerDied), closing(pool(plan, handed_out())) as results:
            for task, records in results:
                del in_flight[task]
                yield task, records
            is_done = True
        for task in list(in_flight):
            del in_flight[task]
            yield task, _alone(pool, plan, task)


def _alone(pool: Pool, plan: Plan, task: Task) -> Records:
    """Each method by itself, so that one that kills its worker is the only one to fail."""
    records: Records = {}
    for name, method in plan.methods.items():
        single = replace(plan, methods={name: method})
        found = failed(single, "WorkerDied: the fit crashed its worker, or used up the memory.")
        for _ in range(LONE_ATTEMPTS):
            with suppress(WorkerDied):
                ((_, found),) = pool(single, [task])
                break
        records |= found
    return records
