"""Copies what can still be read of a damaged history into a new file."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from stream_service.storage.results.schema import SLOT_US


def salvage(damaged: Path, db: sqlite3.Connection) -> int:
    """Copies each slot and row that can be reached, and returns the number of rows."""
    copied = 0
    with closing(sqlite3.connect(f"{damaged.absolute().as_uri()}?mode=ro", uri=True)) as old:

        def copy(table: str, test: str, order: str, *values: object) -> list[Any]:
            """Reads from both ends, so that one bad page hides only itself."""
            statement = f"SELECT * FROM {table} WHERE {test} ORDER BY {order}"
            rows = _readable(old, statement, values)
            found = list(dict.fromkeys([*rows, *_readable(old, f"{statement} DESC", values)]))
            if found:
                columns = [name for (name,) in db.execute("SELECT name FROM pragma_table_info(?)", (table,))]
                columns = columns[: len(found[0])]  # an earlier format has fewer
                places = ",".join("?" * len(columns))
                db.executemany(
                    f"INSERT OR IGNORE INTO {table} ({','.join(columns)}) VALUES ({places})", found
                )
            return found

        with db:
            for clock in _readable(old, "SELECT * FROM clock", ()):
                db.execute("UPDATE clock SET (trusted_time, doubted_s, running_at) = (?, ?, ?)", clock)
            all_series = copy("series", "1", "id")
        for series_id, *_ in all_series:
            with db:
                for _, start, *_ in copy("slots", "series = ? AND json_valid(totals)", "start", series_id):
                    test = "series = ? AND time >= ? AND time < ? AND json_valid(ifnull(value, 0))"
                    copied += len(copy("changes", test, "time", series_id, start, start + SLOT_US))
    return copied


def _readable(old: sqlite3.Connection, statement: str, values: tuple[object, ...]) -> Iterator[Any]:
    """Yields a statement's rows up to the first damage."""
    with suppress(sqlite3.DatabaseError):
        yield from old.execute(statement, values)
