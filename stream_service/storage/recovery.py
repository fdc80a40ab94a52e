"""Finds damage in a database, and copies what can still be read. The damaged file is never changed."""

import hashlib
import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from stream_service.storage.schema import FORMAT, format_of, migrate

# The tables that are worth copying, each with its columns that hold JSON.
_TABLES = {
    "secrets": [],
    "streams": ["written"],
    "alerts": ["started", "ended", "gaps"],
    "outbox": ["event"],
    "clock": [],
    "alert_streams": [],
    "counts": ["tallies"],
    "examples": [],
    "stream_edits": ["changes"],
    "removed_streams": [],
    "signed_out": [],
}
_MOST_BAD_ROWS = 100_000  # in a row, after which the rest of a table is given up


def is_damage(error: Exception) -> bool:
    """Whether reading failed because of what the file holds, and not for want of room or rights."""
    code = getattr(error, "sqlite_errorcode", None)  # text that is not UTF-8 gives an error without one
    return code is None or code & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def find_damage(file: Path) -> str | None:
    """Returns what is wrong with a database, or None if it is sound, missing, or of a later format."""
    if not file.exists():
        return None
    try:
        with closing(sqlite3.connect(file)) as db:
            if format_of(db) > FORMAT:
                return None
            if (verdict := db.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
                return str(verdict).splitlines()[-1]
            for table in _TABLES:  # SQLite has no checksums, so a page of text can be wrong and look sound
                for column in _json_columns(db, table):
                    for (text,) in db.execute(f"SELECT {column} FROM {table} WHERE {column} NOT NULL"):
                        json.loads(text)
    except (sqlite3.Error, ValueError, TypeError) as error:
        if not is_damage(error):
            raise
        return str(error)[:200]
    return None


def recovered_copy(damaged: Path) -> Path:
    """Returns a sound database with a damaged one's readable rows. Later starts get the same one."""
    with damaged.open("rb") as file:
        copy = damaged.with_stem(f"recovered-{hashlib.file_digest(file, 'sha256').hexdigest()[:8]}")
    if not copy.exists():
        part = copy.with_suffix(".part")
        part.unlink(missing_ok=True)
        part.touch(0o600)
        with closing(sqlite3.connect(damaged)) as source, closing(sqlite3.connect(part)) as target:
            _copy_readable(source, target)
        part.replace(copy)
    return recovered_copy(copy) if find_damage(copy) else copy


def _copy_readable(source: sqlite3.Connection, target: sqlite3.Connection) -> None:
    try:
        migrate(target, format_of(source))
        source.execute("SELECT * FROM sqlite_schema").fetchall()
    except (sqlite3.Error, ValueError) as error:
        if not is_damage(error):
            raise
        return  # without its first page nothing can be found
    with target:
        for table in _TABLES:
            columns, with_json = _columns(target, table), _json_columns(target, table)
            for row in _readable_rows(source, table) if columns else ():
                with suppress(ValueError, TypeError):
                    for name, value in zip(columns, row, strict=True):
                        if name in with_json and value is not None:
                            json.loads(value)
                    target.execute(f"INSERT OR IGNORE INTO {table} VALUES ({', '.join('?' * len(row))})", row)


def _readable_rows(db: sqlite3.Connection, table: str) -> Iterator[list[Any]]:
    """Yields a table's rows. Each is sought by itself, so that a bad page costs only its own."""
    after = failures = 0
    while failures < _MOST_BAD_ROWS:
        try:
            found = db.execute(f"SELECT rowid, * FROM {table} WHERE rowid > ? LIMIT 1", (after,)).fetchone()
        except (sqlite3.Error, ValueError):
            after, failures = after + 1, failures + 1
            continue
        if found is None:
            return
        after, failures = max(found[0], after + 1), 0
        yield list(found[1:])


def _columns(db: sqlite3.Connection, table: str) -> list[str]:
    return [name for (name,) in db.execute("SELECT name FROM pragma_table_info(?)", (table,))]


def _json_columns(db: sqlite3.Connection, table: str) -> list[str]:
    """Returns those that the file's format has."""
    return [name for name in _columns(db, table) if name in _TABLES[table]]
