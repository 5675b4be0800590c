"""Using the machine: threads over chunks of rows, and progress for long jobs."""

import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from functools import cache

import scipy.linalg  # noqa: F401 - loads SciPy's BLAS, so that the controller below finds it
from threadpoolctl import ThreadpoolController

QUIET_SECONDS = 2.0


def _available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@dataclass
class Job:
    """One call by the user. With `progress` None, it reports once it has run for a while."""

    cores: int = field(default_factory=_available_cores)
    progress: bool | None = False
    started: float = field(default_factory=time.monotonic)
    last_report: float = 0.0

    def report(self, stage: str, fraction: float) -> None:
        now = time.monotonic()
        wanted = now - self.started > QUIET_SECONDS if self.progress is None else self.progress
        if wanted and now - self.last_report > 0.5:
            self.last_report = now
            line = f"{stage}: {fraction:.0%}, {now - self.started:.0f} s"
            print(f"\r{line:<50}", end="", file=sys.stderr, flush=True)

    def finish(self) -> None:
        if self.last_report:
            line = f"Took {time.monotonic() - self.started:.1f} s"
            print(f"\r{line:<50}", file=sys.stderr)


_JOB: ContextVar[Job | None] = ContextVar("job", default=None)


def current_job() -> Job:
    return _JOB.get() or Job()


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def job(cores: int | None = None, progress: bool | None = False) -> Iterator[None]:
    """Run a job on our own threads. BLAS keeps to one: its threads only slow small matrices."""
    if _JOB.get() is not None:  # part of a larger job
        yield
        return
    running = Job(cores or _available_cores(), progress)
    token = _JOB.set(running)
    try:
        with _thread_pools().limit(limits=1, user_api="blas"):
            yield
    finally:
        _JOB.reset(token)
        running.finish()


def chunks(length: int, size: int) -> list[slice]:
    size = max(size, 1)
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def in_parallel[T, R](work: Callable[[T], R], items: Sequence[T], stage: str) -> Iterator[R]:
    """Yield ``work(item)`` in order. Few are pending at once, so Ctrl-C acts promptly."""
    running = current_job()
    if len(items) < 2 or running.cores == 1:
        for done, item in enumerate(items):
            running.report(stage, done / len(items))
            yield work(item)
        return

    def alone(item: T) -> R:
        _JOB.set(Job(cores=1))
        return work(item)

    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(running.cores) as pool:
        for done, item in enumerate(items):
            pending.append(pool.submit(copy_context().run, alone, item))
            if len(pending) > 2 * running.cores:
                running.report(stage, done / len(items))
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def for_each[T](work: Callable[[T], object], items: Sequence[T], stage: str) -> None:
    """`in_parallel`, for work that writes its result in place."""
    deque(in_parallel(work, items, stage), maxlen=0)
