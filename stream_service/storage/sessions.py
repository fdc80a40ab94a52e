"""Stores the cookies that were signed out, until they expire."""

import asyncio
import hashlib
import time

from stream_service.storage.sqlite_file import SqliteFile


class SignedOut:
    """The cookies that no longer admit anyone. Only their digests are kept."""

    def __init__(self, file: SqliteFile) -> None:
        self._file = file
        self._digests = {digest for (digest,) in file.execute("SELECT cookie FROM signed_out")}
        self._grown = asyncio.Condition()

    def __contains__(self, cookie: str) -> bool:
        return _digest(cookie) in self._digests

    async def wait_for(self, cookie: str) -> None:
        async with self._grown:
            await self._grown.wait_for(lambda: cookie in self)

    async def add(self, cookie: str, expires: int) -> None:
        """Raises InputError, and then the cookie is refused only until a restart."""
        self._digests.add(_digest(cookie))
        async with self._grown:
            self._grown.notify_all()
        await self._file.write(
            self._file.commit,
            ("DELETE FROM signed_out WHERE expires < ?", time.time()),
            ("INSERT OR IGNORE INTO signed_out VALUES (?, ?)", _digest(cookie), expires),
        )


def _digest(cookie: str) -> bytes:
    return hashlib.sha256(cookie.encode()).digest()
