"""The one way to streams (put, remove, describe, view, connect) and to one-off calls."""

import asyncio
import logging
import secrets
from collections.abc import AsyncGenerator, Coroutine, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from prometheus_client import generate_latest

from stream_service.alerts.keeper import Keeper
from stream_service.errors import InputError
from stream_service.ingest.pool import Ingest
from stream_service.limits import Limits
from stream_service.queries.spec import Query, StreamSpec, parse_stored
from stream_service.scheduling import events, viewing
from stream_service.scheduling.calls import Call
from stream_service.scheduling.connection import Connection, sender_busy
from stream_service.scheduling.lane import ModelLink
from stream_service.scheduling.metrics import Metrics, ProcessCensus, StreamCensus
from stream_service.scheduling.outbox import Outbox
from stream_service.scheduling.roster import Roster
from stream_service.scheduling.scheduler import Scheduler
from stream_service.scheduling.stream import NOTHING_SENT, Stream
from stream_service.sources.address import PROTOCOLS, Source
from stream_service.sources.frame import Frame, Status
from stream_service.validation import check_id

log = logging.getLogger(__name__)

_SENDER_LEFT = "the sender left"


class Hub:
    def __init__(
        self,
        engine: ModelLink,
        detector: ModelLink,
        ingest: Ingest,
        limits: Limits,
        keeper: Keeper | None = None,
        roster: Roster | None = None,
    ) -> None:
        self.limits = limits
        self._roster = roster or Roster()
        self._ingest = ingest
        self._streams: dict[str, Stream] = {}
        self._metrics, self._census = Metrics(engine, detector), StreamCensus(self._streams.values())
        self._metrics.registry.register(self._census)
        self._metrics.registry.register(
            ProcessCensus({"engine": engine, "detector": detector}, lambda: [w.pid for w in ingest.workers])
        )
        self._scheduler = Scheduler(engine, detector, limits, self._metrics, keeper or Keeper())
        self._alerting = self._scheduler.alerting
        self._alerting.on_picture = self._roster.show_picture

    def put(self, stream_id: str, spec: StreamSpec, *, from_settings: bool = False) -> dict[str, Any]:
        """Makes or replaces a stream. A source and queries that did not change run on undisturbed."""
        stored = self._streams[stream_id].source if stream_id in self._streams else None
        source = _with_stored_secrets(spec.origin, stored)
        if source and source != stored and not (source.is_network or from_settings):
            message = f"through the API a source is a URL ({', '.join(PROTOCOLS)}), not a file or a device"
            raise InputError("bad_source", message, param="source")
        self._scheduler.check(spec.queries)
        stream = self._find_or_make(stream_id)
        stream.origin = "settings" if from_settings or stream.origin == "settings" else "api"
        stream.change_gate = spec.change_gate
        if source != stored or (source and stream.state == "ended"):
            self._stop_feeding(stream)
            self._scheduler.set_queries(stream, [])  # what runs is about the former source
            stream.source = source
            stream.set_state("connecting", None if source else NOTHING_SENT)
            if source:
                self._start_feeding(stream, self._follow(stream, source))
        self._set_queries(stream, spec.queries)
        return self._describe(stream)

    async def put_and_store(self, stream_id: str, spec: StreamSpec) -> dict[str, Any]:
        described = self.put(stream_id, spec)
        if described["origin"] == "api":
            await self._store(stream_id, self._streams[stream_id].written)
        return described

    async def remove_and_store(self, stream_id: str) -> None:
        if stream_id in self._streams or stream_id not in self._roster.stored:
            self.remove(stream_id)
        if stream_id in self._roster.stored:
            await self._store(stream_id, None)

    def restore(self) -> None:
        """After the settings' streams, which stand before stored ones. What is passed over stays stored."""
        passed_over = set()
        for stream_id, written in self._roster.stored.items():
            try:
                if stream_id in self._streams:
                    raise InputError("bad_stream", "the settings have one of that name")
                self.put(stream_id, parse_stored(written, self.limits))
            except InputError as error:
                log.warning("the stored stream %r is not started: %s", stream_id, error)
                passed_over.add(stream_id)
        for stream_id in self._alerting.streams_with_open_alerts - self._streams.keys() - passed_over:
            self._alerting.end_those_without_a_rule(Stream(stream_id))

    def remove(self, stream_id: str) -> None:
        self._end(self._find(stream_id))

    def describe(self, stream_id: str) -> dict[str, Any]:
        return self._describe(self._find(stream_id))

    def describe_all(self) -> list[dict[str, Any]]:
        return [self._describe(stream) for stream in self._streams.values()]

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

        def set_queries(queries: list[Query]) -> None:
            self._set_queries(stream, queries)
            self._roster.store_later(stream)

        try:
            yield Connection(stream, outbox, self._scheduler, self.limits, set_queries)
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
        await self._roster.aclose()  # first, while the streams still have their queries
        for stream in self._streams.values():
            self._stop_feeding(stream)
            self._scheduler.set_queries(stream, [])  # its alerts stay open, for the next run
        await self._alerting.aclose()
        await self._ingest.aclose()

    def _set_queries(self, stream: Stream, queries: list[Query]) -> None:
        self._scheduler.set_queries(stream, queries)
        self._alerting.end_those_without_a_rule(stream)
        self._roster.show(stream, self._alerting.open_queries(stream.id))

    def _describe(self, stream: Stream) -> dict[str, Any]:
        return stream.describe() | {"alerting": sorted(self._alerting.open_queries(stream.id))}

    async def _store(self, stream_id: str, written: dict[str, Any] | None) -> None:
        try:
            await self._roster.store(stream_id, written)
        except InputError as error:
            raise InputError(error.code, f"it is done, but only until a restart: {error}") from None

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
        if stream.origin == "socket" and not (stream.removed or stream.outboxes or stream.feeding):
            self._end(stream)

    def _end(self, stream: Stream) -> None:
        del self._streams[stream.id]
        stream.removed = True
        self._census.retire(stream)
        self._stop_feeding(stream)
        stream.set_state("ended", "the stream was removed")
        self._set_queries(stream, [])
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
            self._streams[stream_id] = Stream(stream_id)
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
