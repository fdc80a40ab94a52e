"""Stores the cookies that were signed out, until they expire."""

import hashlib
import time

from stream_service.storage.alerts import AlertStore


class SignedOut:
    """The cookies that no longer admit anyone. Only their digests are kept."""

    def __init__(self, alerts: AlertStore) -> None:
        self._alerts, self._db = alerts, alerts.database.connection
        self._digests = {digest for (digest,) in self._db.execute("SELECT cookie FROM signed_out")}

    def __contains__(self, cookie: str) -> bool:
        return _digest(cookie) in self._digests

    async def add(self, cookie: str, expires: int) -> None:
        """Raises InputError, and then the cookie is refused only until a restart."""

        def write() -> None:
            with self._db:
                self._db.execute("DELETE FROM signed_out WHERE expires < ?", (time.time(),))
                self._db.execute("INSERT OR IGNORE INTO signed_out VALUES (?, ?)", (_digest(cookie), expires))

        self._digests.add(_digest(cookie))
        await self._alerts.write(write)


def _digest(cookie: str) -> bytes:
    return hashlib.sha256(cookie.encode()).digest()
