"""One core and its own warnings for each fit, even where a worker runs several in threads."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from bayesfda.runtime import job

# These come with imports, and so would fall on whichever fit a worker happens to run first.
_UNRELATED = (
    DeprecationWarning, FutureWarning, ImportWarning, PendingDeprecationWarning, ResourceWarning,
)  # fmt: skip
_CAUGHT: ContextVar[list[Warning] | None] = ContextVar("caught", default=None)


class _Listener:
    """Python's warning filters belong to the process, so its threads share one change of them."""

    def __init__(self) -> None:
        self.lock, self.users, self.undo = threading.Lock(), 0, ExitStack()
        self.show_elsewhere = warnings.showwarning

    def __enter__(self) -> None:
        with self.lock:
            if not self.users:
                self.show_elsewhere = warnings.showwarning
                self.undo.enter_context(warnings.catch_warnings())
            self.users += 1
            warnings.simplefilter("always")
            warnings.showwarning = self.show

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.users -= 1
            if not self.users:
                self.undo.close()

    def show(self, message: Any, *where: Any, **more: Any) -> None:
        if (caught := _CAUGHT.get()) is None:
            self.show_elsewhere(message, *where, **more)
        elif not isinstance(message, _UNRELATED):
            caught.append(message)


_LISTENER = _Listener()


@contextmanager
def isolated() -> Iterator[list[Warning]]:
    """Run on one core, with no progress shown, and gather the warnings."""
    caught: list[Warning] = []
    token = _CAUGHT.set(caught)
    try:
        with _LISTENER, job(cores=1):
            yield caught
    finally:
        _CAUGHT.reset(token)
