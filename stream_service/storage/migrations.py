"""Brings a SQLite file up to its present format, after making a copy for the way back."""

import logging
import sqlite3
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

log = logging.getLogger(__name__)


class Schema(NamedTuple):
    """What one kind of file holds. Its format, in `PRAGMA user_version`, counts its migrations."""

    title: str  # what an error calls the file
    migrations: Sequence[str]  # a released one never changes
    json_columns: Collection[str]  # each as TABLE.COLUMN; recovery checks their text
    recovered_name: str  # the start of a recovered copy's name
    on_create: str = ""  # SQL for an empty file
    on_connect: str = ""
    after_recovery: str = ""  # SQL that deletes the rows that make no sense without those that were lost


def format_of(db: sqlite3.Connection) -> int:
    """Returns a file's format, which is 0 for an empty file."""
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def migrate(db: sqlite3.Connection, schema: Schema, target: int | None = None) -> None:
    """Brings a file up to a format, by default the present one. Each step is a transaction."""
    found = format_of(db)
    for number, step in enumerate(schema.migrations[found:target], found + 1):
        db.executescript(f"BEGIN; {step}; PRAGMA user_version = {number}; COMMIT")


def upgrade(db: sqlite3.Connection, file: Path, schema: Schema) -> None:
    """Prepares a new connection, and migrates its file. Raises OSError, and then the file is unchanged."""
    found, present = format_of(db), len(schema.migrations)
    if found > present:
        raise OSError(f"it has format {found}, from a later vlmstream; this reads {present}")
    if not found:
        db.executescript(schema.on_create)
    elif found < present:  # an earlier release refuses the later format
        copy = file.with_stem(f"{file.stem}.format-{found}")
        try:
            with new_file(copy) as target:
                db.backup(target)
        except (OSError, sqlite3.Error) as error:
            raise OSError(
                f"it is not upgraded, because it cannot be copied to {copy.name}: {error}"
            ) from None
        log.warning(
            "upgrading %s; to go back, restore its copy %s, and otherwise delete that", file.name, copy
        )
    db.executescript(schema.on_connect)
    migrate(db, schema)


@contextmanager
def new_file(path: Path) -> Iterator[sqlite3.Connection]:
    """Makes a database that only its owner can read. It gets its name once the block has filled it."""
    part = path.with_suffix(".part")
    try:
        part.unlink(missing_ok=True)
        part.touch(0o600)
        with closing(sqlite3.connect(part)) as db:
            yield db
        part.replace(path)
    finally:
        part.unlink(missing_ok=True)
