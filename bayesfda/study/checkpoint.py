"""Finished replicates, in an SQLite file: one row each, written whole or not at all."""

import json
import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bayesfda.arrays import Array
from bayesfda.messages import listed
from bayesfda.study.plan import Task
from bayesfda.study.replicate import POINTWISE, Record, Records

FORMAT_VERSION = 1
_CELLS = "<f8"
_TABLES = """
CREATE TABLE study (identity TEXT NOT NULL);
CREATE TABLE replicates (
    scenario TEXT, replicate INTEGER, records BLOB NOT NULL, cells BLOB NOT NULL,
    PRIMARY KEY (scenario, replicate)
)"""


@dataclass(frozen=True)
class Checkpoint:
    """Each row holds compressed JSON, and the pointwise measures as compressed plain numbers."""

    connection: sqlite3.Connection

    def add(self, task: Task, records: Records) -> None:
        plain: dict[str, Any] = {
            name: vars(record) | {"cells": {}} for name, record in records.items()
        }
        cells = [c.astype(_CELLS).tobytes() for r in records.values() for c in r.cells.values()]
        packed = (zlib.compress(part, 1) for part in (json.dumps(plain).encode(), b"".join(cells)))
        with self.connection:
            self.connection.execute(
                "INSERT OR IGNORE INTO replicates VALUES (?, ?, ?, ?)", (*task, *packed)
            )

    def finished(self, scenario: str, count: int) -> Array:
        """A mask over the scenario's first `count` replicates."""
        mask = np.zeros(count, dtype=bool)
        for (replicate,) in self._rows("replicate", scenario, count):
            mask[replicate] = True
        return mask

    def read(self, scenario: str, count: int) -> Iterator[tuple[int, Records]]:
        """In the replicates' order, so that sums do not depend on who finished first."""
        for replicate, text, packed in self._rows("replicate, records, cells", scenario, count):
            records = {k: Record(**v) for k, v in json.loads(zlib.decompress(text)).items()}
            numbers = np.frombuffer(zlib.decompress(packed), _CELLS)
            for record in records.values():
                for target, axes in record.axes.items():
                    size = len(POINTWISE) * int(np.prod([len(axis) for axis in axes.values()]))
                    record.cells[target] = numbers[:size].reshape(len(POINTWISE), -1)
                    numbers = numbers[size:]
            yield replicate, records

    def _rows(self, columns: str, scenario: str, count: int) -> sqlite3.Cursor:
        return self.connection.execute(
            f"SELECT {columns} FROM replicates WHERE scenario = ? AND replicate < ? "
            "ORDER BY replicate",
            (scenario, count),
        )


@contextmanager
def opened(path: str | os.PathLike[str] | None, identity: dict[str, Any]) -> Iterator[Checkpoint]:
    """The study's checkpoint, new or resumed. With no path it is a file that SQLite deletes."""
    path = None if path is None else Path(path).expanduser().absolute()
    if path is not None and not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    try:
        with closing(sqlite3.connect(path or "", timeout=1)) as connection:
            # One study holds the file until it ends, and its log then needs no shared memory.
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")
            _claim(connection, {"format": FORMAT_VERSION, **identity}, path)
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = NORMAL")
            yield Checkpoint(connection)
    except (sqlite3.Error, zlib.error) as error:
        if "locked" in str(error):
            raise OSError(f"Another study is using {path}. Wait for it, or name another.") from None
        raise OSError(
            f"Cannot use {path or 'a temporary file'} as a checkpoint: {error}. Name another file."
        ) from error


def _claim(connection: sqlite3.Connection, identity: dict[str, Any], path: object) -> None:
    with connection:
        connection.execute("BEGIN EXCLUSIVE")
        if not connection.execute("SELECT name FROM sqlite_master").fetchall():
            for table in _TABLES.split(";"):
                connection.execute(table)
            connection.execute("INSERT INTO study VALUES (?)", (json.dumps(identity),))
        saved = json.loads(connection.execute("SELECT identity FROM study").fetchone()[0])
    if changed := [key for key in saved | identity if saved.get(key) != identity.get(key)]:
        raise ValueError(
            f"{path} holds a different study: it differs in {listed(changed)}. A function counts "
            "with the code and values that it reads from outside, and only the number of "
            "replicates may change. Write somewhere else, or delete that file to start again."
        )
