"""Chooses a service's data folder, and holds it against other services."""

import logging
import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from stream_service.errors import InputError
from stream_service.settings.model import Settings
from stream_service.storage.database import FILE, Database
from stream_service.storage.recovery import find_damage, recovered_copy
from stream_service.system import lock_folder

log = logging.getLogger(__name__)


@contextmanager
def open_store(settings: Settings) -> Iterator[Database]:
    """Opens the data folder's database. Raises InputError."""
    folder = settings.data_folder
    with ExitStack() as stack:
        try:
            if not _lock(folder, stack):  # two on one file would pull each camera, and send each alert, twice
                log.warning("another service uses %s, so this one uses port-%d in it", folder, settings.port)
                folder /= f"port-{settings.port}"
                if not _lock(folder, stack):
                    raise InputError(
                        "bad_settings", f"another service uses {folder}: give this one a --data-dir"
                    )
            store = _open_or_recover(folder, settings)
        except (OSError, sqlite3.Error) as error:
            if settings.data_dir or os.path.isfile(folder / FILE):  # noqa: PTH113 (Path's own may raise)
                raise InputError("bad_settings", f"cannot use {folder / FILE}: {error}") from None
            log.warning("nothing will outlast this run, for want of a --data-dir: %s", error)
            store = Database(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="vlmstream-"))))
        with closing(store):
            yield store


def _open_or_recover(folder: Path, settings: Settings) -> Database:
    retention_s = settings.retention_days * 86400
    if not (damage := find_damage(folder / FILE)):
        return Database(folder, FILE, retention_s)
    copy = recovered_copy(folder / FILE)
    database = Database(folder, copy.name, retention_s)
    database.damage = (
        f"{FILE} is damaged ({damage}). It is kept as it is, and what could be read goes on in {copy.name}. "
        "Stop the service, and replace the damaged file with that or with a backup"
    )
    log.error("in %s: %s", folder, database.damage)
    return database


def _lock(folder: Path, stack: ExitStack) -> bool:
    folder.mkdir(0o700, parents=True, exist_ok=True)
    return lock_folder(folder, stack)
