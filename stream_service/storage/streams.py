"""Keeps the streams that were made by `PUT` in the database, so that they outlast a restart."""

import asyncio
from contextlib import suppress

from stream_service.errors import InputError
from stream_service.storage.alerts import AlertStore
from stream_service.streams.listeners import Listener, StreamSummary


class StreamStore(Listener):
    """Knows every stream's latest summary, and which streams are stored."""

    def __init__(self, alerts: AlertStore) -> None:
        self.summaries: dict[str, StreamSummary] = {}  # of the running streams
        self.stored = alerts.database.streams()  # by id, as `StreamConfig.to_stored` gives them
        self._alerts = alerts  # its thread is the only one that may use the database
        self._tasks: set[asyncio.Task[None]] = set()

    def on_summary(self, summary: StreamSummary) -> None:
        self.summaries[summary.id] = summary
        if summary.is_removed:
            del self.summaries[summary.id]
        if summary.is_socket_edit and summary.config.origin == "api":
            self._tasks.add(task := asyncio.create_task(self._try_to_save(summary.id)))
            task.add_done_callback(self._tasks.discard)

    async def save(self, stream_id: str) -> None:
        """Stores a stream as it is now, or deletes it if it is gone. Raises InputError."""
        summary = self.summaries.get(stream_id)
        stored = summary.config.to_stored() if summary and summary.config.origin == "api" else None
        if stored:
            self.stored[stream_id] = stored  # at once, so that a removal that follows knows of it
        try:
            await self._alerts.write(self._alerts.database.put_stream, stream_id, stored)
        except InputError as error:
            raise InputError(error.code, f"it is done, but only until a restart: {error}") from None
        if not stored and stream_id not in self.summaries:
            self.stored.pop(stream_id, None)

    async def aclose(self) -> None:
        await asyncio.gather(*self._tasks)

    async def _try_to_save(self, stream_id: str) -> None:
        with suppress(InputError):  # `write` has logged it
            await self.save(stream_id)
