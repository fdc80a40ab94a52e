"""Copies a database before it is migrated, since an earlier release refuses the later format."""

import logging
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from stream_service.errors import InputError
from stream_service.storage.schema import format_of

log = logging.getLogger(__name__)


def copy_before_migration(file: Path, present_format: int) -> None:
    """Copies a database of an earlier format N to `NAME.format-N.sqlite3`, which only its owner can read.

    Raises InputError if the copy cannot be made, and sqlite3.Error if the file's format cannot be read.
    """
    if not file.exists():
        return
    with closing(sqlite3.connect(file)) as source:
        if not 0 < (found := format_of(source)) < present_format:
            return
        copy = file.with_stem(f"{file.stem}.format-{found}")
        part = copy.with_suffix(".part")
        try:
            part.unlink(missing_ok=True)
            part.touch(0o600)
            with closing(sqlite3.connect(part)) as target:
                source.backup(target)
            part.replace(copy)
        except (OSError, sqlite3.Error) as error:
            with suppress(OSError):
                part.unlink()
            message = f"{file} is not upgraded, because it cannot be copied to {copy.name} first: {error}"
            raise InputError("bad_settings", message) from None
    log.warning("upgrading %s; to go back, restore its copy %s, and otherwise delete that", file.name, copy)
