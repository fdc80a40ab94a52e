"""A replica: a node with its own models and ingest workers, in a Ray actor. It stores nothing."""

import asyncio
import gc
import os
import sys
from collections.abc import Callable, Coroutine, Sequence
from contextlib import ExitStack, aclosing, suppress
from typing import NoReturn

import ray

from engine import Branch, Result
from stream_service.app.backend import Health, LocalBackend, awaited
from stream_service.app.memory import release_memory_after_removals
from stream_service.app.models import Models
from stream_service.app.node import Node, StreamState
from stream_service.cluster.channel import Message, RpcChannel
from stream_service.cluster.inbox import FrontSink, Inbox
from stream_service.errors import InputError
from stream_service.logs import log_as_a_service
from stream_service.queries.schedule import ModeName
from stream_service.scheduling.calls import Part
from stream_service.settings.model import Settings
from stream_service.streams.connection import Connection
from stream_service.streams.listeners import Listeners
from stream_service.tasks import Tasks

_HEARTBEAT_S = 0.5


class Replica:
    """The Ray actor. The front gives each socket, preview and call a number, by which it closes them."""

    def __init__(self, settings: Settings, front_address: str, bound: str) -> None:
        log_as_a_service()
        os.environ.pop("MALLOC_ARENA_MAX", None)  # `launch.py` sets it for this process, not for the models'
        # Or each child process, also a clip's, would import Ray's main module, and all of Ray with it.
        vars(sys.modules["__main__"]).pop("__file__", None)
        self._settings, self._address = settings, ray.util.get_node_ip_address()
        self._media_host = bound if self._address == front_address else self._address
        self._channel, self._tasks = RpcChannel[Inbox](), Tasks()
        self._closings: dict[int, ExitStack] = {}
        self._sockets: dict[int, Connection] = {}
        self._previews: dict[int, asyncio.Semaphore] = {}

    # What the front calls through Ray

    async def start(self, relayed: list[str], clips_closing_s: float) -> str:
        """Makes the node, and returns its machine's address. The front gets the `relayed` types of event."""
        self._models, self._sink = Models(self._settings), FrontSink(self._channel, clips_closing_s)
        listeners = Listeners()
        listeners.subscribe("summary", lambda summary: self._channel.send(Inbox.note_summary, summary))
        for event_type in relayed:
            listeners.subscribe(event_type, lambda event: self._channel.send(Inbox.publish, event))
        self._node = self._models.node(self._media_host, self._sink, listeners, self._sink.remember)
        self._backend = LocalBackend(self._node, self._models.default)
        self._reported = Health()
        self._tasks.start(release_memory_after_removals(lambda: (each.id for each in self._node.streams)))
        gc.freeze()
        return str(self._address)

    async def run_models(self) -> NoReturn:
        """Raises LoadError."""
        await self._models.run()

    async def request(self, position: int, work: Callable[[Node], object]) -> tuple[object, int]:
        """Runs `work` after the front's earlier messages. Returns its result or error, and our position."""
        await self._channel.catch_up(position)
        try:
            result = await awaited(work(self._node))
        except InputError as error:
            result = error
        await asyncio.sleep(0)  # so that the sockets' events that it caused come before its reply
        return result, self._channel.position

    async def put_messages(self, batch: list[Message]) -> None:
        await self._channel.deliver(batch, self)

    async def take_messages(self) -> tuple[list[Message], Health | None]:
        """Returns the next batch, or an empty one as a heartbeat, and the models' health if it changed."""
        batch = await self._channel.take(_HEARTBEAT_S)
        former, self._reported = self._reported, self._backend.health()
        return batch, None if self._reported == former else self._reported

    # What the front sends through the channel

    def note_reply(self, ticket: int, result: object) -> None:
        self._sink.note_reply(ticket, result)

    def take_over(self, stream_id: str, state: StreamState) -> None:
        self._node.take_over(stream_id, state)

    def set_mode(self, mode: ModeName) -> None:
        self._node.monitor.arming.set_mode(mode)

    def stop_streams(self) -> None:
        self._node.streams.close()

    def open_socket(self, number: int, stream_id: str, tokens: bool, tracks: bool) -> None:
        async def relay() -> None:
            async for event in connection.events:
                if event["type"] != "alert":  # the front announces those, since it knows what is stored
                    self._channel.send(Inbox.to_socket, number, event)
            self._channel.send(Inbox.to_socket, number, None)

        closing = self._relay(number, relay())
        connection = self._sockets[number] = closing.enter_context(
            self._node.streams.connect(stream_id, tokens=tokens, tracks=tracks, number=number)
        )
        closing.callback(self._sockets.pop, number)

    def push_image(self, number: int, data: bytes, index: int) -> None:
        self._sockets[number].push_image(data, index)

    def set_queries(self, number: int, queries: object) -> None:
        try:
            self._sockets[number].set_queries(queries)
        except InputError as error:
            self.report(number, error)

    def flush(self, number: int) -> None:
        self._sockets[number].flush()

    def report(self, number: int, error: InputError) -> None:
        self._sockets[number].report(error)

    def ask(
        self, number: int, parts: Sequence[Part], branch: Branch, model: str | None, session: str | None
    ) -> None:
        async def relay() -> None:
            try:
                with self._backend.call() as call:
                    await call.ask(parts, branch, model, session)
                    while not isinstance(event := await call.next_event(), Result):
                        self._channel.send(Inbox.to_call, number, event)
                self._channel.send(Inbox.to_call, number, event)
            except InputError as error:
                self._channel.send(Inbox.to_call, number, error)

        self._relay(number, relay())

    def open_preview(self, number: int, stream_id: str) -> None:
        """Starts a preview that sends a message for each `want_preview`, so a slow viewer gets fewer."""
        wanted = self._previews[number] = asyncio.Semaphore(0)

        async def relay() -> None:
            with suppress(InputError):  # the stream has just been removed
                async with aclosing(self._node.streams.preview(stream_id)) as preview:
                    async for message in preview:
                        self._channel.send(Inbox.to_preview, number, message)
                        await wanted.acquire()
            self._channel.send(Inbox.to_preview, number, None)

        self._relay(number, relay()).callback(self._previews.pop, number)

    def want_preview(self, number: int) -> None:
        self._previews[number].release()

    def close(self, number: int) -> None:
        self._closings.pop(number).close()

    def _relay(self, number: int, relay: Coroutine[None, None, None]) -> ExitStack:
        """Runs `relay` until the front closes this number. Returns the stack that is closed then."""
        closing = self._closings[number] = ExitStack()
        closing.callback(self._tasks.start(relay).cancel)
        return closing
