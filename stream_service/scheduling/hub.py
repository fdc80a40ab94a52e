"""The one way to streams: put, remove, describe, and connect to push frames and hear events."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.queries.spec import StreamSpec, parse_stream
from stream_service.scheduling import events
from stream_service.scheduling.outbox import Outbox
from stream_service.scheduling.scheduler import EngineLink, Scheduler
from stream_service.scheduling.stream import Standing, Stream
from stream_service.sources.frame import Frame
from stream_service.sources.images import image_frame
from stream_service.validation import check_id


class Hub:
    def __init__(self, link: EngineLink, limits: Limits) -> None:
        self.limits = limits
        self.scheduler = Scheduler(link, limits)
        self._streams: dict[str, Stream] = {}

    def put(self, stream_id: str, spec: StreamSpec) -> dict[str, Any]:
        """Makes a stream or replaces its queries. Those that did not change run on undisturbed."""
        stream = self._find_or_make(stream_id)
        stream.ephemeral = False
        self.apply(stream, spec)
        return stream.describe()

    def remove(self, stream_id: str) -> None:
        self._end(self._find(stream_id))

    def describe(self, stream_id: str) -> dict[str, Any]:
        return self._find(stream_id).describe()

    def describe_all(self) -> list[dict[str, Any]]:
        return [stream.describe() for stream in self._streams.values()]

    @contextmanager
    def connect(self, stream_id: str, *, tokens: bool = False) -> Iterator["Connection"]:
        """An unknown id makes a stream that ends with its last connection."""
        stream = self._find_or_make(stream_id)
        outbox = Outbox(tokens=tokens)
        outbox.put(events.status(stream.id, stream.state, stream.reason))
        stream.outboxes.append(outbox)
        try:
            yield Connection(self, stream, outbox)
        finally:
            stream.outboxes.remove(outbox)
            outbox.close()
            if stream.state != "ended":
                self._leave(stream, outbox)

    def apply(self, stream: Stream, spec: StreamSpec) -> None:
        former, stream.spec, stream.standing = stream.standing, spec, {}
        for query in spec.queries:
            unchanged = query.id in former and former[query.id].query == query
            stream.standing[query.id] = former.pop(query.id) if unchanged else Standing(query)
        for query_id, standing in former.items():
            self.scheduler.cancel(standing)
            stream.latest.pop(query_id, None)
        if stream.state != "live":
            stream.newest = None  # a new query must not pass an old picture off as the present
        stream.progressed.set()
        self.scheduler.offer(stream)

    def _leave(self, stream: Stream, outbox: Outbox) -> None:
        if stream.ephemeral and not stream.outboxes:
            self._end(stream)
        elif stream.sender is outbox:
            stream.sender = None
            stream.set_state("offline", "the sender left")

    def _end(self, stream: Stream) -> None:
        del self._streams[stream.id]
        stream.set_state("ended", "the stream was removed")
        self.apply(stream, StreamSpec())
        self.scheduler.withdraw(stream)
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


class Connection:
    """One party on a stream. Its own mistakes come back as `error` events, to it alone."""

    def __init__(self, hub: Hub, stream: Stream, outbox: Outbox) -> None:
        self.events = outbox
        self._hub = hub
        self._stream = stream
        self._images = 0

    def push_image(self, data: bytes) -> None:
        index, self._images = self._images, self._images + 1
        try:
            self.push(image_frame(data, index, self._hub.limits))
        except InputError as error:
            self._stream.counters.frames_received += 1
            self._stream.counters.frames_bad += 1
            self.report(error, frame=index)

    def push(self, frame: Frame) -> None:
        stream = self._stream
        if stream.sender not in (None, self.events):
            busy = InputError("sender_busy", f"the stream {stream.id!r} already has a sender")
            self.report(busy, frame=frame.index)
        elif stream.state != "ended":
            stream.sender = self.events
            stream.receive(frame, self.events)
            self._hub.scheduler.offer(stream)

    def set_queries(self, queries: object) -> None:
        """Raises InputError, and then the former queries stand."""
        spec = parse_stream({"queries": queries}, self._hub.limits)
        if self._stream.state != "ended":
            self._hub.apply(self._stream, spec)

    def report(self, error: InputError, *, frame: int | None = None) -> None:
        self.events.put(events.error(self._stream.id, error.code, str(error), frame=frame))

    async def settled(self) -> None:
        """Returns once every query that wants the newest frame has had its say. A file waits for this."""
        stream = self._stream
        while stream.due() or stream.running:
            stream.progressed.clear()
            await stream.progressed.wait()
