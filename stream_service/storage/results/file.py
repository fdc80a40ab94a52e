"""Opens and writes the history's file. Every method blocks, and only one thread may call them."""

import json
import os
import sqlite3
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from stream_service.storage.backup import copy_before_migration
from stream_service.storage.clock import TrustedClock
from stream_service.storage.results import retention
from stream_service.storage.results.listing import find_series
from stream_service.storage.results.rows import GAP, SECOND_US, Row, Series, Span
from stream_service.storage.results.schema import FORMAT, PAGE_BYTES, SLOT_US, prepare

_MOST_LOG_BYTES = 4e6  # of SQLite's write-ahead log, which counts towards the budget
_LEAST_BYTES = 8 * PAGE_BYTES  # the tables need six pages when they are empty
_EXPIRE_EACH_S = 600.0


class ResultFile:
    """The open file. Opening it begins a gap for each answer that held when the service last wrote."""

    def __init__(self, path: Path, retention_s: float, most_bytes: float) -> None:
        self._retention_s = retention_s
        self._log_path = path.with_name(f"{path.name}-wal")
        self._most_log_bytes = min(most_bytes / 10, _MOST_LOG_BYTES)
        self._most_bytes = most_bytes and max(most_bytes - self._most_log_bytes, _LEAST_BYTES)
        self._expire_at = 0.0
        copy_before_migration(path, FORMAT)
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
        self.db = db = sqlite3.connect(path, timeout=1)
        try:
            prepare(db)
            # With a write-ahead log, a commit waits for no disk, and a power cut loses only the last few.
            db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
            [(trusted_time, doubted_s, running_at)] = db.execute("SELECT * FROM clock")
            self.clock = TrustedClock(trusted_time, doubted_s, retention_s)
            self.former_running_at: int = running_at
            statement = "SELECT id, open_since FROM series WHERE open_since NOT NULL"
            self._left_open: list[tuple[int, int]] = db.execute(statement).fetchall()
        except BaseException:
            db.close()
            raise

    def close(self) -> None:
        self.db.close()

    def append(self, batch: Mapping[Series, list[Row]], now: int) -> None:
        """Stores the rows, all or none, and notes that the service is running."""
        with self.db:
            for series_id, open_since in self._left_open:  # not on opening, so that a full disk can be read
                self._append(series_id, [Row(max(open_since, self.former_running_at), mark=GAP)])
            for series, rows in batch.items():
                statement = (
                    "INSERT INTO series (stream, query, kind, prompt, is_crossings) VALUES (?, ?, ?, ?, ?)"
                )
                found = find_series(self.db, series) or self.db.execute(statement, series).lastrowid
                assert found
                self._append(found, rows, stays_open=not series.is_crossings)
            clock = (self.clock.now(), self.clock.doubted_s, now)
            self.db.execute("UPDATE clock SET (trusted_time, doubted_s, running_at) = (?, ?, ?)", clock)
        self._left_open = []

    def rename(self, stream_id: str, new_id: str) -> None:
        with self.db:
            self.db.execute("UPDATE series SET stream = ? WHERE stream = ?", (new_id, stream_id))

    def keep_within_limits(self) -> None:
        """Deletes what is too old or too much."""
        if time.monotonic() >= self._expire_at:
            retention.expire(self.db, self.clock.now() - self._retention_s)
            self._expire_at = time.monotonic() + min(_EXPIRE_EACH_S, self._retention_s)
        retention.shrink(self.db, self._most_bytes)
        if self._log_path.stat().st_size > self._most_log_bytes:
            self.db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def _append(self, series_id: int, rows: Iterable[Row], *, stays_open: bool = True) -> None:
        slots: dict[int, Span] = {}  # by start
        sizes: dict[int, int] = {}
        stored: list[tuple[object, ...]] = []
        open_since = None
        for row in rows:
            moment = row.time
            while True:  # a slot only grows at its end, also where the clock has gone back
                if (start := moment - moment % SLOT_US) not in slots:
                    slots[start], sizes[start] = self._slot(series_id, start, moment)
                if moment > slots[start].last or not slots[start].state:
                    break
                moment = slots[start].last + 1
            slots[start].add(moment, row.state)
            sizes[start] += row.size
            stored.append((series_id, moment, *row[1:]))
            open_since = moment if stays_open and row.mark != GAP else None
        self.db.executemany("INSERT INTO changes VALUES (?, ?, ?, ?, ?, ?, ?)", stored)
        now = self.clock.now()
        for start, span in slots.items():
            trusted_time = now if self.clock.is_doubting else min(span.last / SECOND_US, now)
            totals = json.dumps(span.totals, ensure_ascii=False, separators=(",", ":"))
            self.db.execute(
                "INSERT OR REPLACE INTO slots VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                (series_id, start, trusted_time, sizes[start], span.first, span.last, span.state, totals),
            )
        self.db.execute("UPDATE series SET open_since = ? WHERE id = ?", (open_since, series_id))

    def _slot(self, series_id: int, start: int, first: int) -> tuple[Span, int]:
        """Returns a slot's sums and its rows' bytes. A new one is to have its first change at `first`."""
        statement = "SELECT first, last, state, totals, row_bytes FROM slots WHERE series = ? AND start = ?"
        if not (found := self.db.execute(statement, (series_id, start)).fetchone()):
            return Span(first, first), 0
        return Span(found[0], found[1], found[2], json.loads(found[3])), found[4]
