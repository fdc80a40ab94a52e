"""The one way to streams (put, remove, describe, view, connect) and to one-off calls."""

import asyncio
import secrets
from collections.abc import AsyncGenerator, Coroutine, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from prometheus_client import generate_latest

from stream_service.errors import InputError
from stream_service.ingest.pool import Ingest
from stream_service.limits import Limits
from stream_service.queries.spec import StreamSpec
from stream_service.scheduling import events, viewing
from stream_service.scheduling.calls import Call
from stream_service.scheduling.connection import Connection, sender_busy
from stream_service.scheduling.lane import ModelLink
from stream_service.scheduling.metrics import Metrics, ProcessCensus, StreamCensus
from stream_service.scheduling.outbox import Outbox
from stream_service.scheduling.scheduler import Scheduler
from stream_service.scheduling.stream import NOTHING_SENT, Stream
from stream_service.sources.address import PROTOCOLS, Source
from stream_service.sources.frame import Frame, Status
from stream_service.validation import check_id

_SENDER_LEFT = "the sender left"


class Hub:
    def __init__(self, engine: ModelLink, detector: ModelLink, ingest: Ingest, limits: Limits) -> None:
        self.limits = limits
        self._ingest = ingest
        self._streams: dict[str, Stream] = {}
        self._metrics, self._census = Metrics(engine, detector), StreamCensus(self._streams.values())
        self._metrics.registry.register(self._census)
        self._metrics.registry.register(
            ProcessCensus({"engine": engine, "detector": detector}, lambda: [w.pid for w in ingest.workers])
        )
        self._scheduler = Scheduler(engine, detector, limits, self._metrics)

    def put(self, stream_id: str, spec: StreamSpec, *, allow_local: bool = False) -> dict[str, Any]:
        """Makes or replaces a stream. A source and queries that did not change run on undisturbed."""
        stored = self._streams[stream_id].source if stream_id in self._streams else None
        source = _with_stored_secrets(spec.origin, stored)
        if source and source != stored and not (source.is_network or allow_local):
            message = f"through the API a source is a URL ({', '.join(PROTOCOLS)}), not a file or a device"
            raise InputError("bad_source", message, param="source")
        self._scheduler.check(spec.queries)
        stream = self._find_or_make(stream_id)
        stream.ephemeral, stream.change_gate = False, spec.change_gate
        if source != stored or (source and stream.state == "ended"):
            self._stop_feeding(stream)
            self._scheduler.set_queries(stream, [])  # what runs is about the former source
            stream.source = source
            stream.set_state("connecting", None if source else NOTHING_SENT)
            if source:
                self._start_feeding(stream, self._follow(stream, source))
        self._scheduler.set_queries(stream, spec.queries)
        return stream.describe()

    def remove(self, stream_id: str) -> None:
        self._end(self._find(stream_id))

    def describe(self, stream_id: str) -> dict[str, Any]:
        return self._find(stream_id).describe()

    def describe_all(self) -> list[dict[str, Any]]:
        return [stream.describe() for stream in self._streams.values()]

    def metrics(self) -> bytes:
        return generate_latest(self._metrics.registry)

    async def snapshot(self, stream_id: str) -> tuple[events.Event, bytes]:
        return await viewing.snapshot(self._find(stream_id))

    def preview(self, stream_id: str) -> AsyncGenerator[events.Event | bytes, None]:
        return viewing.preview(self._find(stream_id))

    def call(self) -> AbstractContextManager[Call]:
        return self._scheduler.call()

    @contextmanager
    def connect(self, stream_id: str, *, tokens: bool = False) -> Iterator[Connection]:
        """An unknown id makes a stream that ends with its last connection."""
        stream = self._find_or_make(stream_id)
        outbox = Outbox(tokens=tokens)
        outbox.put(events.status(stream.id, stream.state, stream.reason))
        stream.outboxes.append(outbox)
        try:
            yield Connection(stream, outbox, self._scheduler, self.limits)
        finally:
            stream.outboxes.remove(outbox)
            outbox.close()
            if stream.sender is outbox:
                stream.sender = None
                stream.set_state("offline", _SENDER_LEFT)
            self._end_if_deserted(stream)

    async def accept_peer(self, stream_id: str, offer: str) -> tuple[str, str]:
        """The SDP answer, and the session's name. The peer is a connection, and the stream's sender."""
        stream = self._find_or_make(stream_id)
        if stream.sender:
            raise sender_busy(stream)
        answer: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        session = self._start_feeding(stream, self._receive(stream, offer, answer))
        await asyncio.wait([answer, session], return_when=asyncio.FIRST_COMPLETED)
        if answer.done():
            return answer.result(), session.get_name()
        raise (
            InputError("offline", "the stream was changed meanwhile")
            if session.cancelled()
            else session.result()
        )

    def end_peer(self, stream_id: str, session: str) -> None:
        stream = self._find(stream_id)
        if stream.source or not stream.feeding or stream.feeding.get_name() != session:
            raise InputError("not_found", "there is no such WebRTC session; it may have ended")
        self._lose_peer(stream, _SENDER_LEFT)

    async def aclose(self) -> None:
        for stream in self._streams.values():
            self._stop_feeding(stream)
        await self._ingest.aclose()

    async def _follow(self, stream: Stream, source: Source) -> None:
        if source.scheme == "file":  # or a short one would be over before it could be answered
            await self._scheduler.engine_has_loaded.wait()
        await self._ingest.follow(source, partial(self._hear, stream))

    async def _receive(self, stream: Stream, offer: str, answer: asyncio.Future[str]) -> InputError:
        """Returns why it ended, for a caller that still waits for the answer."""
        try:
            reason = await self._ingest.receive(offer, answer.set_result, partial(self._hear, stream))
            ending = InputError("offline", reason)
        except InputError as error:
            ending = error
        stream.feeding = None  # it is over, and must not be cancelled
        self._lose_peer(stream, str(ending))
        return ending

    def _hear(self, stream: Stream, news: Frame | Status) -> None:
        if isinstance(news, Frame):
            stream.receive(news, stream.feeding)
            self._scheduler.offer(stream)
        else:
            if news.state == "offline":
                stream.newest = None
            stream.lag_ms = news.lag_ms
            stream.set_state(news.state, news.reason)

    def _start_feeding(self, stream: Stream, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        stream.sender = stream.feeding = task = asyncio.create_task(work, name=secrets.token_urlsafe())
        return task

    def _stop_feeding(self, stream: Stream) -> None:
        if stream.feeding:
            stream.feeding.cancel()
        stream.sender = stream.feeding = stream.newest = None
        stream.lag_ms = 0.0

    def _lose_peer(self, stream: Stream, reason: str) -> None:
        self._stop_feeding(stream)
        stream.set_state("offline", reason)
        self._end_if_deserted(stream)

    def _end_if_deserted(self, stream: Stream) -> None:
        if stream.ephemeral and not (stream.removed or stream.outboxes or stream.feeding):
            self._end(stream)

    def _end(self, stream: Stream) -> None:
        del self._streams[stream.id]
        stream.removed = True
        self._census.retire(stream)
        self._stop_feeding(stream)
        stream.set_state("ended", "the stream was removed")
        self._scheduler.set_queries(stream, [])
        self._scheduler.withdraw(stream)
        for outbox in stream.outboxes:
            outbox.close()

    def _find(self, stream_id: str) -> Stream:
        if stream_id not in self._streams:
            raise InputError("not_found", f"there is no stream {stream_id[:80]!r}", param="id")
        return self._streams[stream_id]

    def _find_or_make(self, stream_id: str) -> Stream:
        if stream_id not in self._streams:
            try:
                check_id(stream_id)
            except ValueError as error:
                raise InputError("bad_stream", str(error), param="id") from None
            self.limits.enforce("max_streams", len(self._streams) + 1, "streams")
            self._streams[stream_id] = Stream(stream_id, ephemeral=True)
        return self._streams[stream_id]


def _with_stored_secrets(source: Source | None, stored: Source | None) -> Source | None:
    """No reply holds a secret, so a stream that is read, edited and put back comes without them."""
    if not (source and stored and source.is_network):
        return source
    if source.location == stored.shown:
        source = replace(source, location=stored.location)
    if source.password is None:
        source = replace(source, username=source.username or stored.username, password=stored.password)
    return source
