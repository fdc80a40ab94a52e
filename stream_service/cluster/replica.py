"""A hub with its own models and ingest workers, in a Ray actor. It stores and announces nothing."""

import asyncio
import gc
import os
from collections.abc import AsyncGenerator, Sequence
from contextlib import ExitStack
from typing import Any

import ray

from engine import Branch, LoadError, Result
from stream_service.alerts.sink import Alert, Keeper
from stream_service.app.backend import Health, Local
from stream_service.app.wiring import Models
from stream_service.cluster.wire import Message, Wire
from stream_service.errors import InputError
from stream_service.logs import log_as_a_service
from stream_service.scheduling.calls import Part
from stream_service.settings.model import Settings
from stream_service.streams.connection import Connection
from stream_service.streams.events import Event
from stream_service.streams.listeners import Listing, Observer
from stream_service.streams.manager import Hub


class Replica:
    """The actor."""

    def __init__(self, settings: Settings, front_node: str, bound: str, *, relays_events: bool) -> None:
        self._node = ray.util.get_node_ip_address()
        self._settings, self._relays_events = settings, relays_events
        self._media_host = bound if self._node == front_node else self._node
        self._running: asyncio.Task[None] | None = None

    async def begin(self) -> str:
        """Its node's address."""
        if self._running:  # the front gave it up and moved its streams, so Ray is to start it afresh
            os._exit(1)
        log_as_a_service()
        self._wire, self._told = Wire(), Health()
        self._models, front = Models(self._settings), _Front(self._wire, self._relays_events)
        self._requests = _Requests(self._models.hub(self._media_host, front, front), self._models, self._wire)
        self._running = asyncio.create_task(self._run())
        gc.freeze()
        return str(self._node)

    async def tell(self, batch: list[Message]) -> None:
        await self._wire.incoming(batch, self._requests)

    async def news(self) -> list[Message]:
        batch = await self._wire.outgoing()
        if self._told != (health := self._requests.health()):
            self._told = health
            batch.insert(0, Message("note_health", (health,)))
        return batch

    async def _run(self) -> None:
        try:
            await self._models.run()
        except LoadError as error:
            self._wire.cast("note_failure", str(error))


class _Front(Keeper, Observer):
    """The front, as the hub sees it."""

    is_patient = True

    def __init__(self, wire: Wire, relays_events: bool) -> None:
        self._wire, self._relays_events = wire, relays_events

    async def start(self, alert: Alert, jpeg: bytes | None, cooldown_s: float) -> str | None:
        link: str | None = await self._wire.call("start_alert", dict(alert), jpeg, cooldown_s)
        return link

    async def complete(self, alert: Alert) -> None:
        await self._wire.call("complete_alert", dict(alert))

    async def end(self, alert: Alert) -> None:
        await self._wire.call("end_alert", alert)

    def show(self, listing: Listing, *, is_edit: bool = False) -> None:
        self._wire.cast("note_listing", listing, is_edit)

    def hear(self, event: Event) -> None:
        if self._relays_events and event["type"] in ("status", "result"):
            self._wire.cast("note_event", event)


class _Requests(Local):
    """What the front may ask. Sockets, previews and calls go by the front's numbers."""

    def __init__(self, hub: Hub, models: Models, wire: Wire) -> None:
        super().__init__(hub, models.engine)
        self.adopt, self.resume = hub.adopt, hub.resume
        self._wire = wire
        self._tasks: dict[int, asyncio.Task[Any]] = {}
        self._closings: dict[int, ExitStack] = {}
        self._sockets: dict[int, Connection] = {}
        self._previews: dict[int, AsyncGenerator[Event | bytes, None]] = {}

    async def open_socket(self, number: int, stream_id: str, tokens: bool) -> None:
        self._closings[number] = closing = ExitStack()
        connection = self._sockets[number] = closing.enter_context(
            self._hub.connect(stream_id, tokens=tokens)
        )

        async def relay() -> None:
            async for event in connection.events:
                if event["type"] != "alert":  # the front announces those, since it knows what is stored
                    self._wire.cast("note_for_socket", number, event)
            self._wire.cast("note_for_socket", number, None)

        self._tasks[number] = asyncio.create_task(relay())

    def push_image(self, number: int, data: bytes, index: int) -> None:
        if connection := self._sockets.get(number):
            connection.push_image(data, index)

    def set_queries(self, number: int, queries: object) -> None:
        try:
            if connection := self._sockets.get(number):
                connection.set_queries(queries)
        except InputError as error:
            self.report(number, error)

    def report(self, number: int, error: InputError) -> None:
        if connection := self._sockets.get(number):
            connection.report(error)

    async def next_preview(self, number: int, stream_id: str) -> Event | bytes | None:
        """Asked for one at a time, so that a slow viewer gets fewer."""
        if number not in self._previews:
            self._previews[number] = self.preview(stream_id)
        self._tasks[number] = task = asyncio.ensure_future(anext(self._previews[number], None))
        await asyncio.wait([task])
        return None if task.cancelled() else task.result()

    def ask(self, number: int, parts: Sequence[Part], branch: Branch) -> None:
        async def relay() -> None:
            try:
                with self.call() as call:
                    await call.ask(parts, branch)
                    while not isinstance(event := await call.next_event(), Result):
                        self._wire.cast("note_for_call", number, event)
                self._wire.cast("note_for_call", number, event)
            except InputError as error:
                self._wire.cast("note_for_call", number, error)

        self._tasks[number] = asyncio.create_task(relay())

    def close(self, number: int) -> None:
        if task := self._tasks.pop(number, None):
            task.cancel()
        self._previews.pop(number, None)  # asyncio closes it
        self._sockets.pop(number, None)
        self._closings.pop(number, ExitStack()).close()
