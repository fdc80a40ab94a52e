"""Streams that outlast their sockets: they are stored, if made by `PUT`, and shown over MQTT."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from stream_service.alerts.archive import Archive
from stream_service.alerts.home_assistant import HomeAssistant
from stream_service.alerts.store import Search
from stream_service.errors import InputError
from stream_service.scheduling.stream import Stream


class Roster:
    def __init__(self, archive: Archive | None = None, home: HomeAssistant | None = None) -> None:
        self.archive, self._home = archive, home
        self._stored: dict[str, dict[str, Any]] = archive.store.streams() if archive else {}
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def stored(self) -> dict[str, dict[str, Any]]:
        """As the body of a `PUT`, by id."""
        return dict(self._stored)

    async def store(self, stream_id: str, written: dict[str, Any] | None) -> None:
        """None removes it. Raises InputError."""
        if not self.archive:
            return
        former = self._stored.get(stream_id)
        if written is not None:
            self._stored[stream_id] = written  # at once, so that a removal that follows knows of it
        await self.archive.write(self.archive.store.put_stream, stream_id, written)
        if written is None and self._stored.get(stream_id) is former:
            self._stored.pop(stream_id, None)

    def store_later(self, stream: Stream) -> None:
        """For a change that came over a socket, where there is no reply to wait with."""

        async def store() -> None:
            try:
                if not stream.removed:
                    await self.store(stream.id, stream.written)
            except InputError as error:
                stream.report(error)

        if stream.origin == "api":
            self._start(store())

    def show(self, stream: Stream, alerting: set[str]) -> None:
        if not self._home or stream.origin == "socket":
            return None
        if stream.removed:
            return self._home.remove(stream.id)
        queries = [standing.query for standing in stream.standing.values()]
        self._home.show(stream.id, queries, alerting, is_live=stream.state == "live")
        if stream.observer is None:
            stream.observer = self._home.hear
            self._start(self._show_last_picture(stream.id))
        return None

    def show_picture(self, stream_id: str, jpeg: bytes) -> None:
        if self._home:
            self._home.show_picture(stream_id, jpeg)

    async def aclose(self) -> None:
        await asyncio.gather(*self._tasks)

    async def _show_last_picture(self, stream_id: str) -> None:
        if not self.archive:
            return
        with suppress(InputError):
            for alert in (await self.archive.find(Search(stream=stream_id, limit=1)))[0]:
                if jpeg := await self.archive.picture(alert["id"]):
                    self.show_picture(stream_id, jpeg)

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
