"""Stores the service's mode."""

import logging
from collections.abc import Callable

from stream_service.errors import InputError
from stream_service.queries.schedule import MODES, ModeName
from stream_service.storage.sqlite_file import SqliteFile

log = logging.getLogger(__name__)


class ModeStore:
    """The one mode of a service, which it passes on to its nodes and to the broker."""

    def __init__(self, file: SqliteFile) -> None:
        self._file = file
        stored = file.one("SELECT mode FROM mode")
        self.value: ModeName = stored if stored in MODES else "home"
        self._followers: list[Callable[[ModeName], None]] = []

    def follow(self, follower: Callable[[ModeName], None]) -> None:
        """Calls `follower` with the present mode, and with each later one."""
        self._followers.append(follower)
        follower(self.value)

    async def set(self, mode: ModeName) -> None:
        """Raises InputError if the mode cannot be stored. It holds all the same, until a restart."""
        if mode != self.value:
            log.info("the mode is now %s", mode)
            self.value = mode
            for follower in self._followers:
                follower(mode)
        try:
            await self._file.write(self._file.commit, ("INSERT OR REPLACE INTO mode VALUES (1, ?)", mode))
        except InputError as error:
            raise InputError(error.code, f"the mode is set, but only until a restart: {error}") from None
