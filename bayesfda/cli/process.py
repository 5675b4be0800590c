"""What a command does to its process and to the disk."""

import gc
import os
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path


@contextmanager
def without_collection() -> Iterator[None]:
    """Spare a short job the garbage collector's passes over all it imports, then and on exit."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_enabled:
            gc.enable()


def print_any_text(encoding: str | None = None) -> None:
    """A name that the terminal cannot show must not stop a command."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")


def writable(folder: Path, name: str) -> Path:
    """A path for output, tried before any work is done. The folder is made if it is missing."""
    path = Path(os.path.expanduser(folder), name)
    try:
        if not os.path.lexists(path.parent):
            path.parent.mkdir(parents=True)
        existed = os.path.exists(path)
        path.open("ab").close()
        if not existed:
            path.resolve().unlink()
    except OSError as error:
        raise OSError(
            f"cannot write {path}: {error.strerror}. Choose another folder with --out."
        ) from error
    return path


@contextmanager
def publishing(folder: Path, names: Collection[str]) -> Iterator[Path]:
    """A folder to write in, whose files move to `folder` once all are written.

    Whatever stood there under one of `names` is first moved to a new subfolder.
    """
    with tempfile.TemporaryDirectory(dir=folder, prefix=".bayesfda-") as drafts:
        yield Path(drafts)
        if taken := [name for name in names if os.path.lexists(folder / name)]:
            free = (folder / f"earlier-{number}" for number in count(1))
            aside = next(path for path in free if not os.path.lexists(path))
            aside.mkdir()
            for name in taken:
                (folder / name).rename(aside / name)
            print(f"Moved the earlier {', '.join(taken)} to {aside}")
        for draft in Path(drafts).iterdir():
            draft.rename(folder / draft.name)
