"""Finds damage in a SQLite file, and copies what can still be read. The damaged file is never changed."""

import hashlib
import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from stream_service.storage.migrations import Schema, format_of, migrate, new_file

FAULTS = (sqlite3.Error, ValueError, LookupError, TypeError)  # the last three come of a garbled page
_LAST_KEY = 2**63 - 1

Key = tuple[Any, ...]


def is_damage(error: Exception) -> bool:
    """Returns whether a fault may lie in what the file holds, and not in a lack of room or rights."""
    code = getattr(error, "sqlite_errorcode", None)  # text that is not UTF-8 gives an error without one
    return code is None or code & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def find_damage(file: Path, schema: Schema) -> str | None:
    """Returns what is wrong with a file, or None if it is sound, missing, or of a later format."""
    if not file.exists():
        return None
    try:
        with closing(sqlite3.connect(file)) as db:
            if format_of(db) > len(schema.migrations):
                return None
            if (verdict := db.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
                return str(verdict).splitlines()[-1]
            for table in _tables(db):  # SQLite has no checksums, so garbled text can pass its own check
                for column in _json_columns(db, table, schema).values():
                    for (text,) in db.execute(f"SELECT {column} FROM {table} WHERE {column} NOT NULL"):
                        json.loads(text)
    except FAULTS as error:
        if not is_damage(error):
            raise
        return str(error)[:200]
    return None


def existing_copy(file: Path, schema: Schema) -> Path | None:
    """Returns the copy that has taken a file's place, if the file was once found damaged as it is now."""
    if file.exists() and any(file.parent.glob(f"{schema.recovered_name}-*")):
        return copy if (copy := _copy_name(file, schema)).exists() else None
    return None


def recover(damaged: Path, schema: Schema) -> Path:
    """Copies the readable rows of every table into a new file, and returns that."""
    copy, read_only = _copy_name(damaged, schema), f"{damaged.absolute().as_uri()}?mode=ro"
    with closing(sqlite3.connect(read_only, uri=True)) as source, new_file(copy) as target:
        target.executescript(schema.on_create)
        try:
            source.execute("SELECT * FROM sqlite_schema").fetchall()
        except FAULTS as error:
            if not is_damage(error):
                raise
            return copy  # without its list of tables nothing can be found
        migrate(target, schema, format_of(source))
        with target:
            for table in _tables(target):
                _copy_table(source, target, table, schema)
        target.executescript(schema.after_recovery)
    return copy


def _copy_name(damaged: Path, schema: Schema) -> Path:
    with damaged.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return damaged.with_stem(f"{schema.recovered_name}-{digest[:8]}")


def _tables(db: sqlite3.Connection) -> list[str]:
    """Returns a file's tables, without SQLite's own and full-text indexes. Those are made again."""
    found = dict(db.execute("SELECT name, sql FROM sqlite_schema WHERE type = 'table'"))
    indexes = [name for name, sql in found.items() if sql.startswith("CREATE VIRTUAL")]
    parts = ("", "_data", "_idx", "_content", "_docsize", "_config")
    left_out = {index + part for index in indexes for part in parts}
    return [name for name in found if name not in left_out and not name.startswith("sqlite_")]


def _json_columns(db: sqlite3.Connection, table: str, schema: Schema) -> dict[int, str]:
    """Returns a table's columns of JSON, by their place."""
    columns = db.execute("SELECT cid, name FROM pragma_table_info(?)", (table,))
    return {place: name for place, name in columns if f"{table}.{name}" in schema.json_columns}


def _copy_table(source: sqlite3.Connection, target: sqlite3.Connection, table: str, schema: Schema) -> None:
    key = ["rowid"]
    if target.execute(
        "SELECT sql LIKE '%WITHOUT ROWID' FROM sqlite_schema WHERE name = ?", [table]
    ).fetchone()[0]:
        statement = "SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk"
        key = [name for (name,) in target.execute(statement, [table])]
    json_places = _json_columns(target, table, schema)
    target.execute(f"DELETE FROM {table}")  # a migration may have put a row there
    for row in _readable_rows(source, table, key):
        with suppress(ValueError, LookupError, TypeError):
            for place in json_places:
                json.loads("null" if row[place] is None else row[place])
            target.execute(f"INSERT OR IGNORE INTO {table} VALUES ({', '.join('?' * len(row))})", row)


def _readable_rows(db: sqlite3.Connection, table: str, key: list[str]) -> Iterator[tuple[Any, ...]]:
    """Yields a table's rows in order. Each is sought by itself, so that a bad page costs only its own.

    At a bad page it tries keys further and further on, and from the first good one it also reads backwards.
    """
    names, marks = ", ".join(key), ", ".join("?" * len(key))
    select = f"SELECT {names}, * FROM {table} WHERE ({names})"
    forwards = f"{select} > ({marks}) ORDER BY {names} LIMIT 1"
    backwards = f"{select} < ({marks}) ORDER BY {' DESC, '.join(key)} DESC LIMIT 1"

    def seek(statement: str, start: Key) -> tuple[Any, ...] | None:
        """Returns the row next to a key, with its own key in front. That is () at the end, None if bad."""
        with suppress(*FAULTS):
            if not (row := db.execute(statement, start).fetchone()):
                return ()
            is_in_order = row[: len(key)] > start if statement is forwards else row[: len(key)] < start
            # A garbled key would skip good rows, and does not lead back to its own.
            if is_in_order and db.execute(f"{select} = ({marks})", row[: len(key)]).fetchone():
                return tuple(row)
        return None

    last: Key = (0,) * len(key)
    while (found := seek(forwards, last)) != ():
        if found is None:
            tries = ((start, seek(forwards, start)) for start in _keys_after(last))
            start, found = next(((start, row) for start, row in tries if row is not None), (last, ()))
            passed, start = [], found[: len(key)] or start
            while (before := seek(backwards, start)) and (start := before[: len(key)]) > last:
                passed.append(before[len(key) :])
            yield from reversed(passed)
            if not found:
                return
        last = found[: len(key)]
        yield found[len(key) :]


def _keys_after(key: Key) -> Iterator[Key]:
    """Yields the next few keys, and then ever fewer up to the largest."""
    for place in reversed(range(len(key))):
        distance = 1
        while isinstance(key[place], int) and key[place] + distance <= _LAST_KEY:
            yield (*key[:place], key[place] + distance, *[0] * (len(key) - place - 1))
            distance += 1 + distance // 16
