"""The index: the embeddings of recordings' moments, in the user's cache.

It holds no picture and no name of a file. It only saves time, so a search goes on without it if it must.
"""

import hashlib
import logging
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from platformdirs import user_cache_path

from stream_service.search.embedder import Vector

log = logging.getLogger(__name__)

MOST_BYTES = 1000 * 10**6
_NAME = "recordings-1.sqlite3"  # the number changes with the tables, or with how moments are chosen
_SAMPLE_BYTES = 2**16
_TABLES = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA foreign_keys = ON;
CREATE TABLE IF NOT EXISTS recordings (
    id INTEGER PRIMARY KEY, key TEXT UNIQUE, used REAL, until REAL DEFAULT 0, is_done DEFAULT 0, damage TEXT
);
CREATE INDEX IF NOT EXISTS recordings_by_use ON recordings (used);
CREATE TABLE IF NOT EXISTS moments (
    recording INTEGER REFERENCES recordings ON DELETE CASCADE, start REAL, end REAL, best REAL, vector BLOB,
    PRIMARY KEY (recording, start)
);
"""
_WITH_DAMAGE = "damage = coalesce(damage, ?) WHERE key = ? AND until = ?"
_USED_BYTES = """
SELECT (page_count - freelist_count) * page_size
FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""


class Row(NamedTuple):
    start: float
    end: float
    best: float
    vector: Vector


class State(NamedTuple):
    """How far a recording is indexed."""

    until: float = 0.0
    is_done: bool = False
    damage: str | None = None


def key_of(file: Path, model: str) -> str:
    """Returns a key for a file's content and a model, which outlasts a renaming. Raises OSError."""
    with file.open("rb") as opened:
        status = os.fstat(opened.fileno())
        digest = hashlib.sha256(f"{model} {status.st_size} {status.st_mtime_ns}".encode())
        for offset in (0, status.st_size // 2, status.st_size - _SAMPLE_BYTES):
            opened.seek(max(offset, 0))
            digest.update(opened.read(_SAMPLE_BYTES))
    return digest.hexdigest()


class Index:
    """Several commands may use it at once. Past its size, the recordings searched longest ago are dropped."""

    def __init__(self, folder: Path | None = None, most_bytes: int = MOST_BYTES) -> None:
        self.path = (folder or user_cache_path("vlmstream")) / _NAME
        self._most_bytes = most_bytes
        self._db: sqlite3.Connection | None = None
        with self._giving_up():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.touch(0o600)
            self._db = sqlite3.connect(self.path, timeout=30)
            self._db.executescript(_TABLES)

    def close(self) -> None:
        if self._db:
            self._db.close()
        self._db = None

    def read(self, key: str, take: Callable[[Row], None]) -> State:
        """Passes each of a recording's stored moments to `take`, and returns how far they reach."""
        state = State()
        if db := self._db:
            with self._giving_up(), db:
                number, is_done, damage = db.execute(
                    "INSERT INTO recordings (key, used) VALUES (?, ?) ON CONFLICT DO UPDATE"
                    " SET used = excluded.used RETURNING id, is_done, damage",
                    (key, time.time()),
                ).fetchone()
                rows = "SELECT start, end, best, vector FROM moments WHERE recording = ? ORDER BY start"
                for start, end, best, vector in db.execute(rows, (number,)):
                    take(Row(start, end, best, np.frombuffer(vector, np.float16).astype(np.float32)))
                    state = State(end)
                state = State(state.until, bool(is_done), damage)
        return state

    def add(self, key: str, row: Row, until: float, damage: str | None = None) -> None:
        """Stores a moment, or its later end, if the recording is indexed exactly as far as `until`.

        So two commands that scan one file at the same time leave no overlap and no hole.
        """
        if db := self._db:
            with self._giving_up(), db:
                update = f"UPDATE recordings SET until = ?, {_WITH_DAMAGE} RETURNING id"
                for (number,) in db.execute(update, (row.end, damage, key, until)).fetchall():
                    values = (number, *row[:3], row.vector.astype(np.float16).tobytes())
                    db.execute("INSERT OR REPLACE INTO moments VALUES (?, ?, ?, ?, ?)", values)
                while db.execute(_USED_BYTES).fetchone()[0] > self._most_bytes:
                    oldest = (
                        "DELETE FROM recordings WHERE id = (SELECT id FROM recordings ORDER BY used LIMIT 1)"
                    )
                    if not db.execute(oldest).rowcount:
                        break

    def finish(self, key: str, until: float, damage: str | None) -> None:
        if db := self._db:
            with self._giving_up(), db:
                update = f"UPDATE recordings SET is_done = 1, {_WITH_DAMAGE}"
                db.execute(update, (damage, key, until))

    @contextmanager
    def _giving_up(self) -> Iterator[None]:
        """Closes the index at a fault. A damaged one is deleted, so that the next search starts afresh."""
        try:
            yield
        except (OSError, sqlite3.DatabaseError) as error:
            log.warning("the index %s cannot be used, so this search is not saved: %s", self.path, error)
            self.close()
            if type(error) is sqlite3.DatabaseError:  # and none of its subclasses, such as for a full disk
                with suppress(OSError):
                    self.path.unlink()
