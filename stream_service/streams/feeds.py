"""The tasks that feed streams from the ingest workers: one for each source or WebRTC peer."""

import asyncio
import secrets
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from stream_service.errors import InputError
from stream_service.ingest.pool import Ingest
from stream_service.sources.address import Source
from stream_service.sources.frame import Frame, Status
from stream_service.streams.connection import QueryScheduler, sender_busy
from stream_service.streams.outbox import Outbox
from stream_service.streams.stream import SENDER_LEFT, Stream


class Feeds:
    """Starts and stops feeds. `on_peer_lost` is called when a stream's WebRTC peer has gone."""

    def __init__(
        self, ingest: Ingest, scheduler: QueryScheduler, on_peer_lost: Callable[[Stream], None]
    ) -> None:
        self._ingest, self._scheduler, self._on_peer_lost = ingest, scheduler, on_peer_lost
        self._tasks: dict[Stream, asyncio.Task[Any]] = {}  # a peer's task is named after its session

    def start_source(self, stream: Stream, source: Source) -> None:
        stream.set_sender(self._start(stream, self._follow(stream, source)))

    def stop(self, stream: Stream) -> None:
        """Stops the stream's feed, if it has one, and leaves it without a sender."""
        self._cancel(stream)
        stream.set_sender(None)

    async def accept_peer(self, stream: Stream, offer: str, takes_over: bool) -> tuple[str, str]:
        """Makes a WebRTC peer the stream's sender. Returns the SDP answer and the session's name.

        A peer that `takes_over` becomes the sender only at its first frame. A socket may send until then.
        """
        if stream in self._tasks or (stream.sender and not takes_over):
            raise sender_busy(stream)
        answer: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        session = self._start(stream, self._receive_peer(stream, offer, answer))
        if not takes_over:
            stream.set_sender(session)
        await asyncio.wait([answer, session], return_when=asyncio.FIRST_COMPLETED)
        if answer.done():
            return answer.result(), session.get_name()
        if session.cancelled():
            raise InputError("offline", "the stream was changed meanwhile")
        raise session.result()

    def has_peer(self, stream: Stream) -> bool:
        return stream in self._tasks and not stream.config.source

    def end_peer(self, stream: Stream, session: str) -> None:
        task = self._tasks.get(stream)
        if stream.config.source or not task or task.get_name() != session:
            raise InputError("not_found", "there is no such WebRTC session; it may have ended")
        self._lose_peer(stream, SENDER_LEFT)

    def _start(self, stream: Stream, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = self._tasks[stream] = asyncio.create_task(work, name=secrets.token_urlsafe())
        return task

    def _cancel(self, stream: Stream) -> None:
        if task := self._tasks.pop(stream, None):
            task.cancel()

    async def _follow(self, stream: Stream, source: Source) -> None:
        if source.scheme == "file":  # a short file would be over before it could be answered
            await self._scheduler.wait_until_loaded(stream)
        await self._ingest.follow(source, partial(self._deliver, stream), stream.tap)

    async def _receive_peer(self, stream: Stream, offer: str, answer: asyncio.Future[str]) -> InputError:
        """Feeds the stream from a peer. Returns why it ended, in case the SDP answer never came."""
        peer = asyncio.current_task()

        def deliver(item: Frame | Status) -> None:
            if isinstance(item, Frame) and stream.sender is not peer and self._tasks.get(stream) is peer:
                stream.set_sender(peer)
            if stream.sender is peer:
                self._deliver(stream, item)

        try:
            reason = await self._ingest.receive(offer, answer.set_result, deliver, stream.tap)
            ending = InputError("offline", reason)
        except InputError as error:
            ending = error
        del self._tasks[stream]  # this task must not cancel itself
        self._lose_peer(stream, str(ending))
        return ending

    def _deliver(self, stream: Stream, item: Frame | Status) -> None:
        if isinstance(item, Frame):
            stream.receive(item, stream.sender)
            self._scheduler.offer(stream)
        else:
            stream.set_source_status(item)

    def _lose_peer(self, stream: Stream, reason: str) -> None:
        if isinstance(stream.sender, Outbox):  # the peer never took over, so the socket keeps sending
            self._cancel(stream)
            return
        self.stop(stream)
        stream.set_state("offline", reason)
        self._on_peer_lost(stream)
