"""Opens a service's data folder, and holds it against other services."""

import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import filelock

from stream_service.errors import InputError
from stream_service.settings.model import Settings
from stream_service.storage.database import Database
from stream_service.storage.schema import FILE


@contextmanager
def open_store(settings: Settings) -> Iterator[Database]:
    """Opens the data folder's database. Raises InputError."""
    folder = settings.data_folder
    with ExitStack() as stack:
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            # Two services on one file would pull each camera, and send each alert, twice.
            stack.enter_context(filelock.FileLock(folder / "lock", mode=0o600, blocking=False))
            tempfile.TemporaryFile(dir=folder).close()  # SQLite would notice only at its first write
            store = Database(folder, settings.retention_days * 86400)
        except filelock.Timeout:
            raise InputError("bad_settings", _in_use(folder, settings.port)) from None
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
