"""All streams. Those made by `PUT` are stored, and all but a socket's are shown over MQTT."""

import asyncio
import logging
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from stream_service.alerts.home_assistant import HomeAssistant
from stream_service.app.backend import Backend
from stream_service.errors import InputError
from stream_service.queries.spec import StreamSpec, parse_stored
from stream_service.storage.alerts import Archive
from stream_service.storage.database import Search
from stream_service.streams.events import Event
from stream_service.streams.listeners import Listing, Observer

log = logging.getLogger(__name__)


class Roster(Observer):
    def __init__(self, archive: Archive, home: HomeAssistant | None = None) -> None:
        self.archive, self.home = archive, home
        self.listings: dict[str, Listing] = {}
        self._stored = archive.store.streams()
        self._tasks: set[asyncio.Task[None]] = set()

    async def start(self, backend: Backend, from_settings: dict[str, StreamSpec]) -> None:
        """The settings stand before the store. A stream that is passed over stays stored."""
        for stream_id, spec in from_settings.items():
            await backend.put(stream_id, spec, from_settings=True)
        for stream_id, written in self._stored.items():
            try:
                if stream_id in from_settings:
                    raise InputError("bad_stream", "the settings have one of that name")
                await backend.put(stream_id, parse_stored(written, backend.limits))
            except InputError as error:
                log.warning("the stored stream %r is not started: %s", stream_id, error)
        with_alerts = {alert["stream"] for alert in self.archive.unended()}
        for stream_id in with_alerts - self.listings.keys() - self._stored.keys():
            with suppress(InputError):
                async with backend.connect(stream_id):  # a stream that comes and goes ends its alerts
                    pass

    async def put(self, backend: Backend, stream_id: str, spec: StreamSpec) -> dict[str, Any]:
        described = await backend.put(stream_id, spec)
        if described["origin"] == "api":
            await self._store(stream_id)
        return described

    async def remove(self, backend: Backend, stream_id: str) -> None:
        if stream_id in self.listings or stream_id not in self._stored:
            await backend.remove(stream_id)
        if stream_id in self._stored:
            await self._store(stream_id)

    def show(self, listing: Listing, *, is_edit: bool = False) -> None:
        former = self.listings.get(listing.id)
        self.listings[listing.id] = listing
        if listing.removed:
            del self.listings[listing.id]
        if is_edit and listing.origin == "api":
            self._start(self._store(listing.id))
        if self.home and listing.removed:
            self.home.remove(listing.id)
        elif self.home and listing.origin != "socket":
            self.home.show(listing.id, listing.queries, listing.alerting, is_live=listing.is_live)
            if not former or former.origin == "socket":
                self._start(self._show_last_picture(listing.id))

    def hear(self, event: Event) -> None:
        if self.home:
            self.home.hear(event)

    def show_picture(self, stream_id: str, jpeg: bytes) -> None:
        if self.home:
            self.home.show_picture(stream_id, jpeg)

    async def aclose(self) -> None:
        await asyncio.gather(*self._tasks)

    async def _store(self, stream_id: str) -> None:
        """As it is listed now, or its absence. Raises InputError."""
        listing = self.listings.get(stream_id)
        written = listing.written if listing and listing.origin == "api" else None
        if written:
            self._stored[stream_id] = written  # at once, so that a removal that follows knows of it
        try:
            await self.archive.write(self.archive.store.put_stream, stream_id, written)
        except InputError as error:
            raise InputError(error.code, f"it is done, but only until a restart: {error}") from None
        if not written and stream_id not in self.listings:
            self._stored.pop(stream_id, None)

    async def _show_last_picture(self, stream_id: str) -> None:
        for alert in (await self.archive.find(Search(stream=stream_id, limit=1)))[0]:
            if jpeg := await self.archive.picture(alert["id"]):
                self.show_picture(stream_id, jpeg)

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        async def run() -> None:
            with suppress(InputError):  # the archive has reported it
                await work

        self._tasks.add(task := asyncio.create_task(run()))
        task.add_done_callback(self._tasks.discard)
