"""Keeps the counts of lines in the database, so that they outlast a restart."""

import asyncio
import json
from contextlib import suppress

from stream_service.errors import InputError
from stream_service.storage.sqlite_file import SqliteFile
from stream_service.streams.counts import LineCounts, LineTally, Tallies

_RETRY_S = 2.0


class CountStore(LineCounts):
    """Starts with the stored counts, and stores each change. Changes that come during a write are merged."""

    def __init__(self, file: SqliteFile) -> None:
        super().__init__()
        for stream_id, stored in file.execute("SELECT * FROM counts"):
            self.tallies[stream_id] = {
                query: LineTally(*tally) for query, tally in json.loads(stored).items()
            }
        self._file = file
        self._unsaved: set[str] = set()  # streams
        self._changed = asyncio.Event()

    def adopt(self, stream_id: str, tallies: Tallies) -> None:
        super().adopt(stream_id, tallies)
        self._unsaved.add(stream_id)
        self._changed.set()

    async def run(self) -> None:
        while True:
            await self._changed.wait()
            self._changed.clear()
            try:
                await self._save()
            except InputError:  # the file has logged it
                await asyncio.sleep(_RETRY_S)
                self._changed.set()

    async def aclose(self) -> None:
        with suppress(InputError):
            await self._save()

    async def _save(self) -> None:
        for stream_id in list(self._unsaved):
            statement: tuple[str, ...] = ("DELETE FROM counts WHERE stream = ?", stream_id)
            if tallies := self.tallies.get(stream_id):
                statement = ("INSERT OR REPLACE INTO counts VALUES (?, ?)", stream_id, json.dumps(tallies))
            await self._file.write(self._file.commit, statement)
            if self.tallies.get(stream_id) is tallies:
                self._unsaved.discard(stream_id)
