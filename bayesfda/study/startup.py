"""Starting a local worker. Its time is nearly all imports."""

import gc
import os
import sys
import threading
import time
from importlib import import_module
from types import ModuleType

USUAL_THRESHOLD = gc.get_threshold()[0]
STARTING_THRESHOLD = 500_000  # new objects between collections; the imports make about as many


def start_worker(parent: int, _sources: object) -> None:
    """joblib reuses its workers for as long as `_sources` stays the same."""
    gc.set_threshold(STARTING_THRESHOLD)
    if os.getppid() == parent:  # a launcher may stand between them
        threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    _import_sampler()


def settle() -> None:
    """After a worker's first replicate, spare the garbage collector all that it imported."""
    if gc.get_threshold()[0] == STARTING_THRESHOLD:
        gc.freeze()
        gc.set_threshold(USUAL_THRESHOLD)


def _end_with(parent: int) -> None:
    """The workers of a killed study would otherwise stay, and keep their memory."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


class _OnFirstUse(ModuleType):
    def __getattr__(self, name: str) -> object:
        return getattr(import_module(self.__name__), name)


def _import_sampler() -> None:
    """nutpie imports ArviZ, and so Matplotlib, for a conversion that our fits never ask for."""
    if "arviz" not in sys.modules:
        sys.modules["arviz"] = _OnFirstUse("arviz")
        try:
            import_module("nutpie")
        finally:
            del sys.modules["arviz"]
