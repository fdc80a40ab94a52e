"""A SQLite file with its thread, its migrations and its recovery. The data folder has two."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from stream_service.errors import InputError
from stream_service.storage.migrations import Schema, upgrade
from stream_service.storage.recovery import FAULTS, existing_copy, find_damage, is_damage, recover

log = logging.getLogger(__name__)
T = TypeVar("T")

_CHECK_AT_MOST_EACH_S = 60.0  # a check for damage reads the whole file


class SqliteFile:
    """Opens a file at its first use, and goes on in a recovered copy if that is damaged.

    `read`, `write` and `write_later` run a function in the file's thread. The other methods block, and are
    for those functions and for the service's start.
    """

    def __init__(self, path: Path, schema: Schema) -> None:
        self.path = self.used_path = path  # the second is the recovered copy, if there is one
        self.on_open: list[Callable[[], None]] = []  # also called when a recovered copy is opened
        self.damage: str | None = None
        self._schema = schema
        self._connection: sqlite3.Connection | None = None
        self._write_failure: str | None = None
        self._next_check = 0.0
        self._thread = ThreadPoolExecutor(1, path.stem)  # one, so that writes keep their order

    @property
    def failure(self) -> str | None:
        """What is wrong with the file, for `/healthz`."""
        return self._write_failure or self.damage

    async def read(self, work: Callable[..., T], *arguments: Any) -> T:
        """Runs `work` in the file's thread, even if the caller is cancelled. Raises InputError."""
        return await asyncio.shield(asyncio.wrap_future(self._thread.submit(self._run, work, *arguments)))

    async def write(self, work: Callable[..., T], *arguments: Any) -> T:
        """Like `read`, but a failure is also logged, and shown in `/healthz` until a write succeeds."""
        try:
            result = await self.read(work, *arguments)
        except InputError as error:
            self.note_failure(error)
            raise
        if self._write_failure:
            log.info("%s can be used again", self._schema.title)
        self._write_failure = None
        return result

    def write_later(self, work: Callable[..., object], *arguments: Any) -> None:
        """Queues a write that nothing depends on. Its failure is ignored."""
        self._thread.submit(self._run, work, *arguments)

    def note_failure(self, error: InputError) -> None:
        if not self._write_failure:
            log.error("%s. Answers go on, and what is to be stored waits", error)
        self._write_failure = str(error)

    def finish_queued(self) -> None:
        self._thread.submit(lambda: None).result()

    def close(self) -> None:
        """Finishes the queued work, and closes the file."""
        self._thread.shutdown()
        self._disconnect()

    @property
    def connection(self) -> sqlite3.Connection:
        """The present connection. Do not keep it, since a recovery replaces it."""
        return self._connection or self.open(check=False)

    def execute(self, statement: str, *values: object) -> sqlite3.Cursor:
        return self.connection.execute(statement, values)

    def one(self, statement: str, *values: object) -> Any:
        """Returns the first value that a statement selects, or None."""
        return (self.execute(statement, *values).fetchone() or [None])[0]

    def commit(self, *statements: tuple[Any, ...]) -> None:
        """Runs statements in one transaction. Each is SQL followed by its values."""
        with self.connection:
            for statement in statements:
                self.execute(*statement)

    def open(self, *, check: bool) -> sqlite3.Connection:
        """Opens the file or its recovered copy. With `check`, it first looks for damage and recovers."""
        self._disconnect()
        file = self.path
        while copy := existing_copy(file, self._schema):
            file = copy
        if cause := check and find_damage(file, self._schema):
            file = recover(file, self._schema)
        if file != self.used_path:
            self.used_path, why = file, f" ({cause})" if cause else ""
            self.damage = (
                f"{self.path.name} is damaged{why}. It is kept as it is, and what could be read goes on in "
                f"{file.name}. Stop the service, and replace the damaged file with that or with a backup"
            )
            log.error("in %s: %s", file.parent, self.damage)
        if not file.exists():
            file.touch(0o600)
        file.chmod(0o600)  # it may hold cameras' passwords
        self._connection = db = sqlite3.connect(file, check_same_thread=False)
        try:
            upgrade(db, file, self._schema)
            for hook in self.on_open:
                hook()
        except BaseException:
            self._disconnect()
            raise
        return db

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _run(self, work: Callable[..., T], *arguments: Any) -> T:
        try:
            try:
                return work(*arguments)
            except FAULTS as error:
                if not is_damage(error) or time.monotonic() < self._next_check:
                    raise
            self._next_check = time.monotonic() + _CHECK_AT_MOST_EACH_S
            self.open(check=True)
            return work(*arguments)
        except (OSError, *FAULTS) as error:
            cause = getattr(error, "strerror", None) or str(error)[:200]
            raise InputError("storage_failed", f"{self._schema.title} cannot be used: {cause}") from None
