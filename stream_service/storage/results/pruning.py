"""Deletes the history that is too old or too much. Age goes by the trusted clock, which each slot records."""

import sqlite3
from collections import defaultdict, deque

from stream_service.storage.results.rows import GAP, ChangeRow, Content
from stream_service.storage.results.schema import PAGE_BYTES, SLOT_US
from stream_service.storage.retention import excess_of

_SLOT_BYTES = "50 + length(state) + length(totals)"  # roughly, in SQL
_HEADROOM = 0.03  # the share of the budget that is freed beyond the need, so that this is seldom done


def expire(db: sqlite3.Connection, oldest: float) -> None:
    """Deletes the slots from before this time, apart from an answer that still held then."""
    for series_id, content in db.execute("SELECT id, content FROM series").fetchall():
        with db:
            expired = db.execute(
                "SELECT start, last, state FROM slots WHERE series = ? AND trusted_time < ? "
                "ORDER BY trusted_time, start",
                (series_id, oldest),
            ).fetchall()
            if expired and expired[-1][2] != GAP and content == Content.ANSWERS:
                start, last, _ = expired.pop()
                _delete_rows(db, series_id, start, last)
            for start, _, _ in expired:
                _delete_slot(db, series_id, start)
    with db:
        db.execute("DELETE FROM series WHERE NOT EXISTS (SELECT 1 FROM slots WHERE series = id)")


def shrink(db: sqlite3.Connection, most_bytes: float) -> None:
    """Cuts the largest streams down until the file fits, and within each of those its largest series."""
    statement = f"""SELECT stream, id, sum(row_bytes + {_SLOT_BYTES})
        FROM slots JOIN series ON series = id GROUP BY series"""
    while (file_bytes := db.execute("PRAGMA page_count").fetchone()[0] * PAGE_BYTES) > most_bytes:
        streams = defaultdict[str, dict[int, int]](dict)
        for stream, series_id, size in db.execute(statement):
            streams[stream][series_id] = size
        if not (sizes := {stream: sum(series.values()) for stream, series in streams.items()}):
            return
        room = sum(sizes.values()) * most_bytes / file_bytes * (1 - _HEADROOM)
        with db:
            for stream, of_stream in excess_of(sizes, room).items():
                for series_id, excess in excess_of(streams[stream], sizes[stream] - of_stream).items():
                    _free(db, series_id, excess)


def _free(db: sqlite3.Connection, series_id: int, excess: float) -> None:
    """Frees a series' oldest bytes. While its rows outweigh their sums only rows go, so its chart stays."""
    statement = (
        f"SELECT start, row_bytes, {_SLOT_BYTES} FROM slots WHERE series = ? ORDER BY trusted_time, start"
    )
    slots = deque(db.execute(statement, (series_id,)))
    row_bytes = {start: size for start, size, _ in slots if size}  # oldest first
    rows_outweigh = sum(row_bytes.values()) - sum(size for _, _, size in slots)
    while excess > 0 and slots:
        if rows_outweigh > 0:
            start = next(iter(row_bytes))
            freed = _free_rows(db, series_id, start, row_bytes[start], excess)
            row_bytes[start] -= freed
            if not row_bytes[start]:
                del row_bytes[start]
            excess, rows_outweigh = excess - freed, rows_outweigh - freed
        else:
            start, _, size = slots.popleft()
            _delete_slot(db, series_id, start)
            freed = row_bytes.pop(start, 0)
            excess, rows_outweigh = excess - freed - size, rows_outweigh - freed + size


def _free_rows(db: sqlite3.Connection, series_id: int, start: int, row_bytes: int, excess: float) -> int:
    """Deletes a slot's oldest rows, or all of them, and returns their bytes."""
    end, freed = start + SLOT_US, row_bytes
    if row_bytes > excess:
        statement = (
            "SELECT time, pts, value FROM changes WHERE series = ? AND time >= ? AND time < ? ORDER BY time"
        )
        so_far = 0
        for found in db.execute(statement, (series_id, start, end)).fetchall():
            if so_far >= excess:
                end, freed = found[0], so_far
                break
            so_far += ChangeRow(*found).size
    _delete_rows(db, series_id, start, end)
    statement = "UPDATE slots SET row_bytes = ? WHERE series = ? AND start = ?"
    db.execute(statement, (row_bytes - freed, series_id, start))
    return freed


def _delete_rows(db: sqlite3.Connection, series_id: int, start: int, end: int) -> None:
    db.execute("DELETE FROM changes WHERE series = ? AND time >= ? AND time < ?", (series_id, start, end))


def _delete_slot(db: sqlite3.Connection, series_id: int, start: int) -> None:
    _delete_rows(db, series_id, start, start + SLOT_US)
    db.execute("DELETE FROM slots WHERE series = ? AND start = ?", (series_id, start))
