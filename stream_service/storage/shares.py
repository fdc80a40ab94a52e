"""Stores the tokens that each open one stream's live view."""

import hmac
import secrets

from stream_service.storage.database import Database
from stream_service.storage.streams import StreamStore
from stream_service.streams.listeners import Listener, StreamSummary

_DELETE = "DELETE FROM shares WHERE stream = ?"


class Shares(Listener):
    """A stream has at most one token, which ends with it. The coroutines raise InputError."""

    def __init__(self, database: Database, streams: StreamStore) -> None:
        self._database, self._streams = database, streams
        self._rows = database.execute("SELECT stream, token, entry FROM shares").fetchall()
        self._tokens: dict[str, str] = {}

    def start(self) -> None:
        """Takes up the stored tokens, except where the stream is gone or its entry has another source."""
        for stream_id, token, entry in self._rows:
            exists = stream_id in self._streams.entries or stream_id in self._streams.stored
            if exists and entry == self._entry(stream_id):
                self._tokens[stream_id] = token
            else:
                self._database.write_later(self._database.commit, (_DELETE, stream_id))

    def __contains__(self, stream_id: str) -> bool:
        return stream_id in self._tokens

    def opens(self, token: str, stream_id: str) -> bool:
        return stream_id in self and hmac.compare_digest(token.encode(), self._tokens[stream_id].encode())

    async def share(self, stream_id: str) -> str:
        """Returns a stream's token, which is made if it has none."""
        token = self._tokens.setdefault(stream_id, secrets.token_hex(16))
        row = ("INSERT OR REPLACE INTO shares VALUES (?, ?, ?)", stream_id, token, self._entry(stream_id))
        await self._database.write(self._database.commit, row)
        return token

    async def revoke(self, stream_id: str) -> None:
        """If this raises, the token is refused only until a restart."""
        self._tokens.pop(stream_id, None)
        await self._database.write(self._database.commit, (_DELETE, stream_id))

    def on_summary(self, summary: StreamSummary) -> None:
        if summary.is_removed and summary.id in self._tokens:
            del self._tokens[summary.id]
            self._database.write_later(self._database.commit, (_DELETE, summary.id))

    def _entry(self, stream_id: str) -> str | None:
        """Returns a digest of the source that the settings or `--source` give a stream, if they name it."""
        if not (entry := self._streams.entries.get(stream_id)):
            return None
        return self._database.secrets.sign(f"share {entry.origin and entry.origin.location!r}")
