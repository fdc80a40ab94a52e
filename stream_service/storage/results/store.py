"""The history's file, for use on the event loop. No fault of the file or the disk reaches the answers."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count
from json import JSONDecodeError
from pathlib import Path
from typing import Any, TypeVar

from stream_service.errors import InputError
from stream_service.storage.recovery import is_damage
from stream_service.storage.results.file import ResultFile
from stream_service.storage.results.rows import Row, Series
from stream_service.storage.results.salvage import salvage

log = logging.getLogger(__name__)
T = TypeVar("T")

_FAULTS = (OSError, sqlite3.Error, ValueError, LookupError, TypeError)  # the last three: a garbled page


class ResultStore:
    """Owns the one thread that uses the file, and opens it at first use. Its methods raise InputError."""

    def __init__(self, path: Path, retention_s: float, most_bytes: float) -> None:
        self.path = path
        self.replacements = 0  # how often a damaged file was set aside
        self.former_running_at = 0  # when an earlier run last wrote
        self._limits = retention_s, most_bytes
        self._file: ResultFile | None = None
        self._write_failure: str | None = None
        self._damage: str | None = None
        self._thread = ThreadPoolExecutor(1, "history")

    @property
    def is_open(self) -> bool:
        return self._file is not None

    @property
    def failure(self) -> str | None:
        """What is wrong with the file, for `/healthz`."""
        return self._write_failure or self._damage

    async def read(self, work: Callable[..., T], *arguments: Any) -> T:
        """Runs `work` with the file's connection and these arguments."""
        return await self._run(lambda file: work(file.db, *arguments))

    async def append(self, batch: Mapping[Series, list[Row]]) -> None:
        """Stores the rows, all or none."""
        await self._write(ResultFile.append, batch, time.time_ns() // 1000)

    async def rename(self, stream_id: str, new_id: str) -> None:
        await self._run(ResultFile.rename, stream_id, new_id)

    async def keep_within_limits(self) -> None:
        await self._write(ResultFile.keep_within_limits)

    async def _write(self, work: Callable[..., None], *arguments: Any) -> None:
        """Logs the first of a run of failures, and their end."""
        try:
            await self._run(work, *arguments)
        except InputError as error:
            if not self._write_failure:
                log.error("%s. Answers go on, and their changes wait in memory", error)
            self._write_failure = str(error)
            raise
        if self._write_failure and work is ResultFile.append:
            log.info("the history of answers is being stored again")
            self._write_failure = None

    async def aclose(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._close))
        self._thread.shutdown()

    async def _run(self, work: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.wrap_future(self._thread.submit(self._guarded, work, *arguments))

    def _guarded(self, work: Callable[..., T], *arguments: Any) -> T:
        try:
            try:
                return work(self._opened(), *arguments)
            except (sqlite3.DatabaseError, JSONDecodeError) as error:
                if isinstance(error, sqlite3.ProgrammingError) or not is_damage(error):
                    raise
                self._recover(error)
                return work(self._opened(), *arguments)
        except _FAULTS as error:
            message = f"the history of answers in {self.path} cannot be used: {str(error)[:200]}"
            raise InputError("storage_failed", message) from None

    def _opened(self) -> ResultFile:
        if not self._file:
            self._file = ResultFile(self.path, *self._limits)
            self.former_running_at = self._file.former_running_at
        return self._file

    def _close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None

    def _recover(self, error: Exception) -> None:
        """Keeps a damaged file under another name, and starts a new one with what can be read of it."""
        self._close()
        names = (self.path.with_stem(f"{self.path.stem}-damaged-{number}") for number in count(1))
        kept = next(name for name in names if not name.exists())
        for suffix in ("-wal", "-shm", ""):
            if (part := Path(f"{self.path}{suffix}")).exists():
                part.rename(f"{kept}{suffix}")
        self.replacements += 1
        self._damage = f"{self.path} is damaged ({str(error)[:200]}). It is kept as {kept.name}"
        log.error("%s. Answers go on", self._damage)
        with closing(ResultFile(self.path, *self._limits)) as file:
            log.warning("%d changes of answers were copied from %s", salvage(kept, file.db), kept.name)
