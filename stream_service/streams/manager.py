"""The one way to streams (put, remove, describe, view, connect) and to one-off calls."""

import asyncio
import secrets
from collections.abc import AsyncGenerator, Coroutine, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from prometheus_client import Metric

from stream_service.alerts.sink import Alert, Keeper
from stream_service.app.metrics import Metrics, ProcessCensus, StreamCensus
from stream_service.errors import InputError
from stream_service.ingest.pool import Ingest
from stream_service.limits import Limits
from stream_service.queries.spec import Query, StreamSpec
from stream_service.scheduling.calls import Call
from stream_service.scheduling.lane import ModelLink
from stream_service.scheduling.scheduler import Scheduler
from stream_service.sources.address import PROTOCOLS, Source
from stream_service.sources.frame import Frame, Status
from stream_service.streams import events, previews
from stream_service.streams.connection import Connection, sender_busy
from stream_service.streams.listeners import Listing, Observer
from stream_service.streams.outbox import Outbox
from stream_service.streams.stream import NOTHING_SENT, Origin, Stream
from stream_service.validation import check_id

_SENDER_LEFT = "the sender left"


class Hub:
    def __init__(
        self,
        engine: ModelLink,
        detector: ModelLink,
        ingest: Ingest,
        limits: Limits,
        keeper: Keeper | None = None,
        observer: Observer | None = None,
    ) -> None:
        self.limits = limits
        self._observer = observer or Observer()
        self._ingest = ingest
        self._streams: dict[str, Stream] = {}
        self._metrics, self._census = Metrics(engine, detector), StreamCensus(self._streams.values())
        self._metrics.registry.register(self._census)
        self._metrics.registry.register(
            ProcessCensus({"engine": engine, "detector": detector}, lambda: [w.pid for w in ingest.workers])
        )
        self._scheduler = Scheduler(engine, detector, limits, self._metrics, keeper or Keeper())
        self._alerting = self._scheduler.alerting
        self._alerting.on_picture = self._observer.show_picture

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
        return self._set(stream, source, spec)

    def resume(self, stream_id: str, origin: Origin, spec: StreamSpec) -> None:
        """For a stream that another hub had accepted, which must not be lost to a refusal."""
        stream = self._find_or_make(stream_id)
        stream.origin = origin
        self._set(stream, spec.origin, spec)

    def _set(self, stream: Stream, source: Source | None, spec: StreamSpec) -> dict[str, Any]:
        stream.change_gate = spec.change_gate
        if source != stream.source or (source and stream.state == "ended"):
            self._stop_feeding(stream)
            self._scheduler.set_queries(stream, [])  # what runs is about the former source
            stream.source = source
            stream.set_state("connecting", None if source else NOTHING_SENT)
            if source:
                self._start_feeding(stream, self._follow(stream, source))
        self._set_queries(stream, spec.queries)
        return self._describe(stream)

    def adopt(self, stream_id: str, alerts: list[Alert]) -> None:
        """Before a stream comes here: the alerts that it has open."""
        self._alerting.adopt(stream_id, alerts)

    def remove(self, stream_id: str) -> None:
        self._end(self._find(stream_id))

    def describe(self, stream_id: str) -> dict[str, Any]:
        return self._describe(self._find(stream_id))

    def describe_all(self) -> list[dict[str, Any]]:
        return [self._describe(stream) for stream in self._streams.values()]

    def metrics(self) -> list[Metric]:
        return list(self._metrics.registry.collect())

    async def snapshot(self, stream_id: str) -> tuple[events.Event, bytes]:
        return await previews.snapshot(self._find(stream_id))

    def preview(self, stream_id: str) -> AsyncGenerator[events.Event | bytes, None]:
        return previews.preview(self._find(stream_id))

    def call(self) -> AbstractContextManager[Call]:
        return self._scheduler.call()

    @contextmanager
    def connect(self, stream_id: str, *, tokens: bool = False) -> Iterator[Connection]:
        """An unknown id makes a stream that ends with its last connection."""
        stream = self._find_or_make(stream_id)
        outbox = Outbox(tokens=tokens)
        outbox.put(events.status(stream.id, stream.state, stream.reason))
        stream.outboxes.append(outbox)
        if tokens:
            self._scheduler.want_tokens(stream)
        set_queries = partial(self._set_queries, stream, is_edit=True)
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
        for stream in self._streams.values():
            self._stop_feeding(stream)
            self._scheduler.set_queries(stream, [])  # its alerts stay open, for the next run
        await self._alerting.aclose()
        await self._ingest.aclose()

    def _set_queries(self, stream: Stream, queries: list[Query], *, is_edit: bool = False) -> None:
        self._scheduler.set_queries(stream, queries)
        self._alerting.end_those_without_a_rule(stream)
        self._show(stream, is_edit=is_edit)

    def _show(self, stream: Stream, *, is_edit: bool = False) -> None:
        queries = [standing.query for standing in stream.standing.values()]
        alerting, is_live = self._alerting.open_queries(stream.id), stream.state == "live"
        listing = Listing(
            stream.id, stream.origin, stream.written, queries, alerting, is_live, stream.removed
        )
        self._observer.show(listing, is_edit=is_edit)

    def _describe(self, stream: Stream) -> dict[str, Any]:
        return stream.describe() | {"alerting": sorted(self._alerting.open_queries(stream.id))}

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
            raise no_such_stream(stream_id)
        return self._streams[stream_id]

    def _find_or_make(self, stream_id: str) -> Stream:
        if stream_id not in self._streams:
            check_new_stream(stream_id, len(self._streams), self.limits)
            self._streams[stream_id] = Stream(stream_id, observer=self._observer.hear)
            self._show(self._streams[stream_id])
        return self._streams[stream_id]


def no_such_stream(stream_id: str) -> InputError:
    return InputError("not_found", f"there is no stream {stream_id[:80]!r}", param="id")


def check_new_stream(stream_id: str, others: int, limits: Limits) -> None:
    try:
        check_id(stream_id)
    except ValueError as error:
        raise InputError("bad_stream", str(error), param="id") from None
    limits.enforce("max_streams", others + 1, "streams")


def _with_stored_secrets(source: Source | None, stored: Source | None) -> Source | None:
    """No reply holds a secret, so a stream that is read, edited and put back comes without them."""
    if not (source and stored and source.is_network):
        return source
    if source.location == stored.shown:
        source = replace(source, location=stored.location)
    if source.password is None:
        source = replace(source, username=source.username or stored.username, password=stored.password)
    return source
