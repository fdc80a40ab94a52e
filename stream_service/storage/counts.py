"""Keeps the counts of lines in the database, so that they outlast a restart."""

import asyncio
from contextlib import suppress

from stream_service.errors import InputError
from stream_service.storage.alerts import AlertStore
from stream_service.streams.counts import LineCounts, LineTally, Tallies

_RETRY_S = 2.0


class CountStore(LineCounts):
    """Starts with the stored counts, and stores each change. Changes that come during a write are merged."""

    def __init__(self, alerts: AlertStore) -> None:
        super().__init__()
        for stream_id, stored in alerts.database.counts().items():
            self.tallies[stream_id] = {query: LineTally(*tally) for query, tally in stored.items()}
        self._alerts = alerts  # its thread is the only one that may use the database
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
            except InputError:  # the store has logged it
                await asyncio.sleep(_RETRY_S)
                self._changed.set()

    async def aclose(self) -> None:
        with suppress(InputError):
            await self._save()

    async def _save(self) -> None:
        for stream_id in list(self._unsaved):
            tallies = self.tallies.get(stream_id)
            await self._alerts.write(self._alerts.database.put_counts, stream_id, tallies or {})
            if self.tallies.get(stream_id) is tallies:
                self._unsaved.discard(stream_id)
