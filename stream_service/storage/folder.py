"""Opens a service's data folder, and holds it against other services."""

import logging
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from stream_service.errors import InputError
from stream_service.settings.model import Settings
from stream_service.storage.backup import copy_before_migration
from stream_service.storage.database import FILE, Database
from stream_service.storage.recovery import find_damage, recovered_copy
from stream_service.storage.schema import FORMAT
from stream_service.system import lock_folder

log = logging.getLogger(__name__)


@contextmanager
def open_store(settings: Settings) -> Iterator[Database]:
    """Opens the data folder's database. Raises InputError."""
    folder = settings.data_folder
    with ExitStack() as stack:
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            # Two services on one file would pull each camera, and send each alert, twice.
            if not lock_folder(folder, stack):
                raise InputError("bad_settings", _in_use(folder, settings.port))
            tempfile.TemporaryFile(dir=folder).close()  # SQLite would notice only at its first write
            store = _open_or_recover(folder, settings)
        except (OSError, sqlite3.Error) as error:
            message = (
                f"cannot use {folder / FILE}: {error}; mend that, or name another folder with --data-dir"
            )
            raise InputError("bad_settings", message) from None
        with closing(store):
            yield store


def _in_use(folder: Path, port: int) -> str:
    """Returns the error for a locked folder. Earlier releases gave a second service `port-N` inside it."""
    former = sorted(folder.glob(f"port-{port}")) or sorted(folder.glob("port-*"))
    flags = " or ".join(f'--data-dir "{each}"' for each in former)
    advice = f"; {flags} opens what a second service has stored before" if former else ""
    return f"another service uses {folder}: stop it, or give this one its own --data-dir{advice}"


def _open_or_recover(folder: Path, settings: Settings) -> Database:
    damage = find_damage(folder / FILE)
    file = recovered_copy(folder / FILE) if damage else folder / FILE
    copy_before_migration(file, FORMAT)
    database = Database(folder, file.name, settings.retention_days * 86400)
    if damage:
        database.damage = (
            f"{FILE} is damaged ({damage}). It is kept as it is, and what could be read goes on in "
            f"{file.name}. Stop the service, and replace the damaged file with that or with a backup"
        )
        log.error("in %s: %s", folder, database.damage)
    return database
