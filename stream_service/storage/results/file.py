"""Writes `results.sqlite3`, the history of answers."""

import json
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from stream_service.storage.clock import TrustedClock
from stream_service.storage.results import pruning
from stream_service.storage.results.listing import find_series
from stream_service.storage.results.rows import GAP, SECOND_US, VISIT, ChangeRow, ChangeSums, Content, Series
from stream_service.storage.results.schema import FILE, PAGE_BYTES, SCHEMA, SLOT_US
from stream_service.storage.sqlite_file import SqliteFile

T = TypeVar("T")

_MOST_LOG_BYTES = 4e6  # of SQLite's write-ahead log, which counts towards the budget
_LEAST_BYTES = 8 * PAGE_BYTES  # the tables need six pages when they are empty
_EXPIRE_EACH_S = 600.0
_HAS_ROW = "SELECT 1 FROM changes WHERE series = ? AND time = ?"


class ResultFile(SqliteFile):
    """Opening the file begins a gap for each answer that held when the service last wrote."""

    def __init__(self, folder: Path, clock: TrustedClock, most_bytes: float) -> None:
        super().__init__(folder / FILE, SCHEMA)
        self.openings = 0
        self.last_write = 0  # before the file was opened
        self._clock = clock
        self._most_log_bytes = min(most_bytes / 10, _MOST_LOG_BYTES)
        self._most_bytes = most_bytes and max(most_bytes - self._most_log_bytes, _LEAST_BYTES)
        self._expire_at = 0.0
        self._left_open: list[tuple[int, int]] = []
        self.on_open.append(self._find_open_series)

    async def select(self, work: Callable[..., T], *arguments: Any) -> T:
        """Like `read`, for a function that takes the connection first."""
        return await self.read(lambda: work(self.connection, *arguments))

    def append(self, batch: Mapping[Series, list[ChangeRow]], now: int) -> None:
        """Stores the rows, all or none, and notes that the service is running."""
        with self.connection as db:
            for series_id, open_since in self._left_open:  # not on opening, so that a full disk can be read
                self._append(series_id, [ChangeRow(max(open_since, self.last_write), mark=GAP)])
            for series, rows in batch.items():
                statement = "INSERT INTO series (stream, query, kind, prompt, content) VALUES (?, ?, ?, ?, ?)"
                found = find_series(db, series) or db.execute(statement, series).lastrowid
                assert found
                self._append(found, rows, stays_open=series.content == Content.ANSWERS)
            self.execute("INSERT OR REPLACE INTO last_write (rowid, time) VALUES (1, ?)", now)
        self._left_open = []

    def rename(self, stream_id: str, new_id: str) -> None:
        self.commit(("UPDATE series SET stream = ? WHERE stream = ?", new_id, stream_id))

    def erase(self, stream_id: str) -> None:
        """Deletes a stream's history, and leaves no trace of it in the file or its log."""
        of_stream = "series IN (SELECT id FROM series WHERE stream = ?)"
        self.commit(
            *((f"DELETE FROM {table} WHERE {of_stream}", stream_id) for table in ("changes", "slots")),
            ("DELETE FROM series WHERE stream = ?", stream_id),
        )
        self.execute("VACUUM")  # earlier deletions left their rows in unused parts of pages
        self.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def prune(self) -> None:
        """Deletes what is too old or too much."""
        if time.monotonic() >= self._expire_at:
            pruning.expire(self.connection, self._clock.oldest_kept())
            self._expire_at = time.monotonic() + min(_EXPIRE_EACH_S, self._clock.retention_s)
        pruning.shrink(self.connection, self._most_bytes)
        if Path(f"{self.used_path}-wal").stat().st_size > self._most_log_bytes:
            self.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def _find_open_series(self) -> None:
        self.last_write = self.one("SELECT time FROM last_write") or 0
        self._left_open = self.execute(
            "SELECT id, open_since FROM series WHERE open_since NOT NULL"
        ).fetchall()
        self.openings += 1

    def _append(self, series_id: int, rows: Iterable[ChangeRow], *, stays_open: bool = True) -> None:
        slots: dict[int, ChangeSums] = {}  # by start
        sizes: dict[int, int] = {}
        stored: dict[int, tuple[object, ...]] = {}  # by time
        open_since = None
        for row in rows:
            moment = row.time
            while True:  # a slot only grows at its end, also where the clock has gone back
                if (start := moment - moment % SLOT_US) not in slots:
                    slots[start], sizes[start] = self._slot(series_id, start, moment)
                if moment > slots[start].last or not slots[start].state:
                    break
                if row.mark != VISIT:
                    moment = slots[start].last + 1
                elif moment in stored or self.one(_HAS_ROW, series_id, moment):
                    moment += 1
                else:  # visits are known in another order than they end, and each keeps its time
                    break
            slots[start].add(max(moment, slots[start].last), row.state)
            sizes[start] += row.size
            stored[moment] = (series_id, moment, *row[1:])
            open_since = moment if stays_open and row.mark != GAP else None
        self.connection.executemany("INSERT INTO changes VALUES (?, ?, ?, ?, ?, ?, ?)", stored.values())
        for start, span in slots.items():
            trusted_time = self._clock.trusted(span.last / SECOND_US)
            totals = json.dumps(span.totals, ensure_ascii=False, separators=(",", ":"))
            self.connection.execute(
                "INSERT OR REPLACE INTO slots VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                (series_id, start, trusted_time, sizes[start], span.first, span.last, span.state, totals),
            )
        self.connection.execute("UPDATE series SET open_since = ? WHERE id = ?", (open_since, series_id))

    def _slot(self, series_id: int, start: int, first: int) -> tuple[ChangeSums, int]:
        """Returns a slot's sums and its rows' bytes. A new one is to have its first change at `first`."""
        statement = "SELECT first, last, state, totals, row_bytes FROM slots WHERE series = ? AND start = ?"
        if not (found := self.connection.execute(statement, (series_id, start)).fetchone()):
            return ChangeSums(first, first), 0
        return ChangeSums(found[0], found[1], found[2], json.loads(found[3])), found[4]
