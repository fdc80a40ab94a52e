"""All the streams of one process: making, changing, removing and connecting to them."""

from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

from stream_service.errors import InputError
from stream_service.events import PreviewEvent, PreviewMessage
from stream_service.ingest.pool import Ingest
from stream_service.limits import Limits
from stream_service.queries.spec import Query, check_links, with_ids
from stream_service.queries.stream_spec import QueryList, StreamSpec
from stream_service.sources.views import JpegView
from stream_service.streams import previews, socket_queries
from stream_service.streams.config import StreamConfig
from stream_service.streams.connection import Connection, QueryScheduler
from stream_service.streams.counts import LineCounts
from stream_service.streams.feeds import Feeds
from stream_service.streams.listeners import Listeners, StreamSummary
from stream_service.streams.outbox import Outbox
from stream_service.streams.stream import NOTHING_SENT, Stream
from stream_service.validation import check_id


class StreamManager:
    """Owns the streams. Its methods raise InputError.

    `alerting` gives the ids of a stream's queries that have an open alert.
    """

    def __init__(
        self,
        scheduler: QueryScheduler,
        ingest: Ingest,
        limits: Limits,
        listeners: Listeners,
        alerting: Callable[[str], frozenset[str]],
        counts: LineCounts,
    ) -> None:
        self.limits, self._counts = limits, counts
        self._scheduler, self._listeners, self._alerting = scheduler, listeners, alerting
        self._feeds = Feeds(ingest, scheduler, self._end_if_unused)
        self._streams: dict[str, Stream] = {}
        self._sockets: dict[int, Connection] = {}  # by number
        self._socket_numbers = count()
        self._is_closed = False

    def put(self, stream_id: str, spec: StreamSpec, from_settings: bool = False) -> dict[str, Any]:
        """Makes or replaces a stream. A source and queries that did not change run on undisturbed."""
        former = self._streams[stream_id].config if stream_id in self._streams else StreamConfig()
        config = StreamConfig.of(spec, "settings" if from_settings else "api")
        self._check_new(stream_id, former, config.queries)
        self.restore(stream_id, socket_queries.combined(config, config.queries, former.by_socket))
        return self.describe(stream_id)

    def set_query(self, stream_id: str, query_id: str, query: Query | None) -> dict[str, Any]:
        """Adds, replaces or with None removes one query. The others run on undisturbed."""
        stream = self.find(stream_id)
        config, queries = stream.config, {each.id: each for each in stream.config.own_queries}
        if query:
            self._check_new(stream_id, config, [query])
            queries[query_id] = query
            self.limits.enforce("max_queries", len(queries), "queries on a stream")
        elif not queries.pop(query_id, None):
            raise InputError("not_found", f"the stream {stream_id!r} has no query {query_id[:80]!r}")
        check_links(own := list(queries.values()))
        self._report_ended_queries(config, changed := socket_queries.combined(config, own, config.by_socket))
        self._configure(stream, changed)
        return self.describe(stream_id)

    def _check_new(self, stream_id: str, former: StreamConfig, queries: Sequence[Query]) -> None:
        """Checks new and changed queries. Unchanged ones are skipped, so they cannot block an edit."""
        standing = [query.written for query in former.queries]
        for index, query in enumerate(queries):
            try:
                if query.written not in standing:
                    self._scheduler.check(stream_id, [query])
            except InputError as error:
                raise InputError(error.code, str(error), param=f"queries[{index}]") from None

    def restore(self, stream_id: str, config: StreamConfig) -> None:
        """Like `put`, but checks nothing: a stored stream, or a lost replica's, must not be refused."""
        stream, source = self._find_or_make(stream_id), config.source
        self._report_ended_queries(stream.config, config)
        if source != stream.config.source or (source and stream.state == "ended"):
            self._stop(stream, config)  # the running queries are about the former source
            stream.set_state("connecting", None if source else NOTHING_SENT)
            if source:
                self._feeds.start_source(stream, source)
        self._configure(stream, config)

    def remove(self, stream_id: str) -> None:
        self._end(self.find(stream_id))

    async def release(self, stream_id: str, drop_alerts: Callable[[], None]) -> bool:
        """Stops a stream so that it can move to another node. Returns False if the move would lose anything.

        That is so if it has a WebRTC peer, reads a file or a device, or has an alert still being handled.
        """
        stream = self.find(stream_id)
        if not (stream.config.source or self._feeds.has_peer(stream)):  # a socket may await this answer
            await self._scheduler.wait_until_answered(stream)
        source = stream.config.source
        if (
            stream.is_removed
            or stream.has_tasks
            or self._feeds.has_peer(stream)
            or (source and not source.is_network)
        ):
            return False
        drop_alerts()
        del self._streams[stream_id]
        stream.release()
        self._stop(stream, stream.config)
        self._listeners.stream(stream)
        return True

    def describe(self, stream_id: str) -> dict[str, Any]:
        beside = {"alerting": sorted(self._alerting(stream_id)), "counts": self._counts.of(stream_id)}
        return self.find(stream_id).describe() | beside

    def find(self, stream_id: str) -> Stream:
        if stream_id not in self._streams:
            raise no_such_stream(stream_id)
        return self._streams[stream_id]

    def describe_all(self) -> list[dict[str, Any]]:
        return list(map(self.describe, self._streams))

    async def snapshot(self, stream_id: str, view: JpegView | None = None) -> tuple[PreviewEvent, bytes]:
        return await previews.snapshot(self.find(stream_id), view)

    def preview(self, stream_id: str) -> AsyncGenerator[PreviewMessage, None]:
        return previews.preview(self.find(stream_id))

    @contextmanager
    def connect(
        self, stream_id: str, *, tokens: bool = False, tracks: bool = False, number: int | None = None
    ) -> Iterator[Connection]:
        """Connects to a stream. An unknown id makes a stream that ends with its last connection.

        On Ray the front gives each socket its `number`, by which it finds its queries again after a move.
        """
        stream = self._find_or_make(stream_id)
        number = next(self._socket_numbers) if number is None else number
        stream.subscribe(outbox := Outbox(tokens=tokens, tracks=tracks))
        if tokens:
            self._scheduler.want_tokens(stream)
        set_queries = partial(self._set_socket_queries, stream, number)
        self._sockets[number] = Connection(stream, number, outbox, self._scheduler, self.limits, set_queries)
        try:
            yield self._sockets[number]
        finally:
            del self._sockets[number]
            stream.unsubscribe(outbox)
            self._end_socket_queries(stream)
            self._end_if_unused(stream)

    async def accept_peer(self, stream_id: str, offer: str, takes_over: bool = False) -> tuple[str, str]:
        """Makes a WebRTC peer a stream's sender. Returns the SDP answer and the session's name."""
        return await self._feeds.accept_peer(self._find_or_make(stream_id), offer, takes_over)

    def end_peer(self, stream_id: str, session: str) -> None:
        self._feeds.end_peer(self.find(stream_id), session)

    def close(self) -> None:
        """Stops every stream. Listeners are not told, so open alerts stay open for the next run."""
        self._is_closed = True
        for stream in self._streams.values():
            self._stop(stream, stream.config)

    def _stop(self, stream: Stream, config: StreamConfig) -> None:
        """Stops the stream's feed and cancels its queries."""
        self._feeds.stop(stream)
        stream.configure(replace(config, queries=()))
        self._scheduler.update(stream)

    def _set_socket_queries(self, stream: Stream, socket: int, message: QueryList) -> None:
        """Replaces a temporary stream's queries, or those that this socket runs beside a stored stream's.

        Only a temporary stream takes the message's mask. What the message leaves out is kept.
        """
        former, given = stream.config, message.model_fields_set
        mask = message.mask if "mask" in given else former.mask
        standing = former.queries if former.origin == "socket" else former.by_socket.get(socket, ())
        queries = message.queries if "queries" in given else standing
        if former.origin == "socket":
            config = replace(former, queries=(named := tuple(with_ids(queries))), mask=mask)
            check_links(named)
        elif mask != former.mask:
            cause = f"the stream {stream.id!r} is stored, so only a PUT can change its mask"
            raise InputError("bad_stream", f"mask: {cause}", param="mask")
        else:
            config = socket_queries.with_socket(former, socket, queries)
            named = config.by_socket.get(socket, ())
            self.limits.enforce("max_queries", len(config.queries), "queries on a stream", param="queries")
        self._check_new(stream.id, former, named)
        self._configure(stream, config)

    def _end_socket_queries(self, stream: Stream) -> None:
        """Ends the queries of the sockets that have left."""
        config = stream.config
        staying = {number: theirs for number, theirs in config.by_socket.items() if number in self._sockets}
        if staying != config.by_socket and not (stream.is_removed or self._is_closed):
            self._configure(stream, socket_queries.combined(config, config.own_queries, staying))

    def _report_ended_queries(self, former: StreamConfig, config: StreamConfig) -> None:
        """Tells each socket which of its queries an edit of the stream ends."""
        for number, queries in former.by_socket.items():
            for query in queries:
                if query not in config.by_socket.get(number, ()) and number in self._sockets:
                    cause = "an edit of the stream took its id, or the query that it waits for"
                    error = InputError("bad_query", f"the query {query.id!r} has ended: {cause}")
                    self._sockets[number].report(error)

    def _configure(self, stream: Stream, config: StreamConfig) -> None:
        stream.configure(config)
        self._scheduler.update(stream)
        self._listeners.stream(stream)
        self._summarize(stream)

    def _summarize(self, stream: Stream, *, is_new: bool = False) -> None:
        alerting, is_live = self._alerting(stream.id), stream.state == "live"
        self._listeners.summary(
            StreamSummary(stream.id, stream.config, alerting, is_live, stream.is_removed, is_new)
        )

    def _end_if_unused(self, stream: Stream) -> None:
        is_used = stream.has_subscribers or stream.sender or self._is_closed
        if stream.config.origin == "socket" and not (stream.is_removed or is_used):
            self._end(stream)

    def _end(self, stream: Stream) -> None:
        del self._streams[stream.id]
        self._feeds.stop(stream)
        stream.remove()
        self._configure(stream, replace(stream.config, queries=()))
        stream.close_outboxes()

    def _find_or_make(self, stream_id: str) -> Stream:
        if stream_id not in self._streams:
            check_new_stream(stream_id, len(self._streams), self.limits)
            self._streams[stream_id] = Stream(stream_id, self._listeners.publish)
            self._summarize(self._streams[stream_id], is_new=True)
        return self._streams[stream_id]

    def __iter__(self) -> Iterator[Stream]:
        return iter(self._streams.values())


def no_such_stream(stream_id: str) -> InputError:
    return InputError("not_found", f"there is no stream {stream_id[:80]!r}", param="id")


def check_new_stream(stream_id: str, others: int, limits: Limits) -> None:
    try:
        check_id(stream_id)
    except ValueError as error:
        raise InputError("bad_stream", str(error), param="id") from None
    limits.enforce("max_streams", others + 1, "streams")
