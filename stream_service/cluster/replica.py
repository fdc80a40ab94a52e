"""A replica: a node with its own models and ingest workers, in a Ray actor. It stores nothing."""

import asyncio
import gc
import os
from collections.abc import AsyncGenerator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import ray

from engine import Branch, LoadError, Result
from stream_service.app.backend import Health, LocalBackend
from stream_service.app.models import Models
from stream_service.app.node import Node
from stream_service.clips.sink import ClipSink
from stream_service.cluster.channel import Message, Wire
from stream_service.errors import InputError
from stream_service.events import AlertEvent, OpenAlert, PreviewMessage
from stream_service.logs import log_as_a_service
from stream_service.scheduling.calls import Part
from stream_service.settings.model import Settings
from stream_service.storage.alerts import Links
from stream_service.streams.connection import Connection
from stream_service.streams.listeners import Listeners

_RELEASE_S = 30.0  # for the answer to a pushed frame, before its stream moves


class Replica:
    """The Ray actor. `relayed` names the types of event that the front's listeners want."""

    def __init__(self, settings: Settings, front_node: str, bound: str, relayed: list[str]) -> None:
        self._address = ray.util.get_node_ip_address()
        self._settings, self._relayed = settings, relayed
        self._media_host = bound if self._address == front_node else self._address
        self._running: asyncio.Task[None] | None = None

    async def begin(self) -> str:
        """Starts the replica, and returns its machine's address."""
        if self._running:  # the front gave it up and moved its streams, so Ray is to start it afresh
            os._exit(1)
        log_as_a_service()
        self._wire, self._sent_health = Wire(), Health()
        self._models, listeners = Models(self._settings), Listeners()
        listeners.subscribe("summary", partial(self._wire.cast, "note_summary"))
        for event_type in self._relayed:
            listeners.subscribe(event_type, partial(self._wire.cast, "note_event"))
        node = self._models.node(self._media_host, _FrontSink(self._wire), listeners)
        self._requests = _Requests(node, self._models, self._wire)
        self._running = asyncio.create_task(self._run())
        gc.freeze()
        return str(self._address)

    async def put_messages(self, batch: list[Message]) -> None:
        await self._wire.incoming(batch, self._requests)

    async def take_messages(self) -> list[Message]:
        batch = await self._wire.outgoing()
        if self._sent_health != (health := self._requests.health()):
            self._sent_health = health
            batch.insert(0, Message("note_health", (health,)))
        return batch

    async def _run(self) -> None:
        try:
            await self._models.run()
        except LoadError as error:
            self._wire.cast("note_failure", str(error))


class _FrontSink:
    """An `AlertSink` that passes alerts to the front's."""

    retries, reads_source = True, False

    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self.clips: ClipSink | None = _FrontClips(wire)

    def unended(self) -> list[OpenAlert]:
        return []  # each stream's come with the stream, through `adopt`

    async def hold(self, alert: AlertEvent, jpeg: bytes | None) -> None:
        await self._wire.call("hold_alert", alert.copy(), jpeg)

    async def reject(self, alert: AlertEvent) -> None:
        await self._wire.call("reject_alert", alert.copy())

    async def picture(self, alert_id: str) -> bytes | None:
        jpeg: bytes | None = await self._wire.call("picture_of_alert", alert_id)
        return jpeg

    async def start(self, alert: AlertEvent, jpeg: bytes | None, cooldown_s: float) -> Links:
        links: Links = await self._wire.call("start_alert", alert.copy(), jpeg, cooldown_s)
        return links

    async def complete(self, alert: AlertEvent) -> None:
        await self._wire.call("complete_alert", alert.copy())

    async def end(self, alert: AlertEvent) -> None:
        await self._wire.call("end_alert", alert)

    def note_gap(self, alert_id: str, since: str | None) -> None:
        self._wire.cast("note_gap", alert_id, since)


class _FrontClips:
    """A `ClipSink` that passes clips to the front's."""

    closing_s = 0.0  # a replica is never closed; it ends with its process

    def __init__(self, wire: Wire) -> None:
        self._wire = wire

    def expect(self, alert_id: str, within_s: float) -> None:
        self._wire.cast("expect_clip", alert_id, within_s)

    async def store(self, alert: AlertEvent, mp4: bytes | None) -> None:
        await self._wire.call("store_clip", alert.copy(), mp4)


class _Requests(LocalBackend):
    """The methods that the front calls over the wire. It gives each socket, preview and call a number."""

    def __init__(self, node: Node, models: Models, wire: Wire) -> None:
        super().__init__(node, models.default)
        self.adopt = node.monitor.adopt
        self.adopt_counts, self.adopt_examples = node.counts.adopt, node.scheduler.teacher.adopt
        self._wire = wire
        self._tasks: dict[int, asyncio.Task[Any]] = {}
        self._closings: dict[int, ExitStack] = {}
        self._sockets: dict[int, Connection] = {}
        self._previews: dict[int, AsyncGenerator[PreviewMessage, None]] = {}

    async def release(self, stream_id: str) -> bool:
        """Gives a stream and its open alerts up to another replica. Returns False if it must stay."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_RELEASE_S):
                if await self._streams.release(stream_id, partial(self.adopt, stream_id, [])):
                    await asyncio.sleep(0)  # its sockets' last events go before this reply
                    return True
        return False

    async def open_socket(self, number: int, stream_id: str, tokens: bool, tracks: bool) -> None:
        self._closings[number] = closing = ExitStack()
        connection = self._sockets[number] = closing.enter_context(
            self._streams.connect(stream_id, tokens=tokens, tracks=tracks, number=number)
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

    def flush(self, number: int) -> None:
        if connection := self._sockets.get(number):
            connection.flush()

    def report(self, number: int, error: InputError) -> None:
        if connection := self._sockets.get(number):
            connection.report(error)

    async def next_preview(self, number: int, stream_id: str) -> PreviewMessage | None:
        """Returns a preview's next message. They are fetched one at a time, so a slow viewer gets fewer."""
        if number not in self._previews:
            self._previews[number] = self.preview(stream_id)
        self._tasks[number] = task = asyncio.ensure_future(anext(self._previews[number], None))
        await asyncio.wait([task])
        return None if task.cancelled() else task.result()

    def ask(
        self, number: int, parts: Sequence[Part], branch: Branch, model: str | None, session: str | None
    ) -> None:
        async def relay() -> None:
            try:
                with self.call() as call:
                    await call.ask(parts, branch, model, session)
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
