"""A socket's or a command's connection to a stream: it pushes frames, sets queries and reads events."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Protocol

from stream_service.errors import InputError
from stream_service.events import FlushedEvent
from stream_service.limits import Limits
from stream_service.queries.spec import Query
from stream_service.queries.stream_spec import QueryList, parse_queries
from stream_service.sources.frame import Frame, LocalImage, Status
from stream_service.sources.images import encoded_image
from stream_service.streams import events
from stream_service.streams.outbox import Outbox
from stream_service.streams.received import ReceivedFrame
from stream_service.streams.stream import Stream


class QueryScheduler(Protocol):
    """What streams need of the scheduler. `scheduling/scheduler.py` describes each method."""

    def check(self, stream_id: str, queries: Sequence[Query]) -> None: ...

    def update(self, stream: Stream) -> None: ...

    def offer(self, stream: Stream) -> None: ...

    def offer_unanswered(self, stream: Stream, received: ReceivedFrame) -> None: ...

    def want_tokens(self, stream: Stream) -> None: ...

    async def wait_until_loaded(self, stream: Stream) -> None: ...

    async def wait_until_answered(self, stream: Stream) -> None: ...


def sender_busy(stream: Stream) -> InputError:
    taken_by = "a source" if stream.config.source else "a sender"
    return InputError("sender_busy", f"the stream {stream.id!r} already has {taken_by}")


class Connection:
    """One client's connection to a stream. Only that client gets the `error` events for its bad input."""

    def __init__(
        self,
        stream: Stream,
        number: int,
        outbox: Outbox,
        scheduler: QueryScheduler,
        limits: Limits,
        set_queries: Callable[[QueryList], None],
    ) -> None:
        self.events = outbox
        self._stream, self._scheduler, self._limits = stream, scheduler, limits
        self._number, self._set_queries = number, set_queries
        self._next_index = 0
        self._flushing: asyncio.Task[None] | None = None
        self._last: tuple[bytes, LocalImage] | None = None  # the last bytes that were pushed, and their image

    def push_image(self, data: bytes, index: int | None = None, *, can_wait: bool = False) -> None:
        """Pushes an encoded image as the next frame."""
        index = self._next_index if index is None else index
        self._next_index = index + 1
        try:
            self.push(Frame(index=index, image=self._image(data), can_wait=can_wait))
        except InputError as error:
            if self._may_send:
                self._stream.count_bad(index)
            self.report(error, frame=index)

    def _image(self, data: bytes) -> LocalImage:
        """Returns the image in these bytes. If they repeat the last ones, its tiles are reused."""
        if self._last and self._last[0] == data:
            self._last[1].keep_tiles()
        else:
            self._last = (data, encoded_image(data, self._limits))
        return self._last[1]

    @property
    def _may_send(self) -> bool:
        return self._stream.sender in (None, self.events)

    def push(self, frame: Frame) -> None:
        stream = self._stream
        if not self._may_send:
            self.report(sender_busy(stream), frame=frame.index)
        elif not stream.is_removed:
            stream.receive(frame, self.events)
            self._scheduler.offer(stream)

    def push_for_windows(self, frame: Frame) -> None:
        """Pushes a frame that no query answers. Windows and tracking still use it."""
        self._scheduler.offer_unanswered(self._stream, self._stream.count(frame, self.events))

    def push_outage(self, reason: str | None) -> None:
        """Marks the stream as offline until the next frame, for a sender whose own source has failed."""
        if self._may_send:
            self._stream.set_source_status(Status("offline", reason))

    def set_queries(self, queries: object) -> None:
        """Replaces this connection's queries. Raises InputError, and then the former queries stand.

        `queries` is a checked `QueryList`, or a list as the user wrote it. Checking such a list may block.
        """
        checked = queries if isinstance(queries, QueryList) else parse_queries(queries, self._limits)
        if not self._stream.is_removed:
            self._set_queries(checked)

    def report(self, error: InputError, *, frame: int | None = None) -> None:
        self.events.put(events.error(self._stream.id, error.code, str(error), frame=frame))

    def flush(self) -> None:
        """Sends a `flushed` event once the last pushed frame is answered. It replaces an earlier flush."""

        async def flush(frame: int) -> None:
            if self._may_send:
                await self._scheduler.wait_until_answered(self._stream)
            flushed: FlushedEvent = {"type": "flushed", "stream": self._stream.id, "frame": frame}
            if own := self._stream.config.by_socket.get(self._number):
                flushed["queries"] = [query.id for query in own]
            self.events.put(flushed)

        if self._may_send and self._stream.newest:
            self._stream.flushed_serial = self._stream.newest.serial
        if self._flushing:
            self._flushing.cancel()
        self._flushing = asyncio.create_task(flush(self._next_index - 1))

    async def settled(self) -> None:
        """Waits until the newest frame is answered and its alerts are announced. Recordings use this."""
        await self._scheduler.wait_until_answered(self._stream)
        await self._stream.wait_for_tasks()
