"""One party on a stream: a socket, or a command."""

from collections.abc import Callable

from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.queries.spec import Query, parse_stream
from stream_service.scheduling.scheduler import Scheduler
from stream_service.sources.frame import Frame, LocalPicture
from stream_service.sources.images import image_picture
from stream_service.streams import events
from stream_service.streams.outbox import Outbox
from stream_service.streams.stream import Stream


def sender_busy(stream: Stream) -> InputError:
    taken_by = "a source" if stream.source else "a sender"
    return InputError("sender_busy", f"the stream {stream.id!r} already has {taken_by}")


class Connection:
    """Its own mistakes come back as `error` events, to it alone."""

    def __init__(
        self,
        stream: Stream,
        outbox: Outbox,
        scheduler: Scheduler,
        limits: Limits,
        set_queries: Callable[[list[Query]], None],
    ) -> None:
        self._set_queries = set_queries
        self.events = outbox
        self._stream = stream
        self._scheduler = scheduler
        self._limits = limits
        self._images = 0
        self._last: tuple[bytes, LocalPicture] | None = None  # the last image, and its picture

    def push_image(self, data: bytes, index: int | None = None, *, can_wait: bool = False) -> None:
        index = self._images if index is None else index
        self._images = index + 1
        try:
            self.push(Frame(index=index, picture=self._picture(data), can_wait=can_wait))
        except InputError as error:
            if self._may_send:
                self._stream.refuse(index)
            self.report(error, frame=index)

    def _picture(self, data: bytes) -> LocalPicture:
        """Returns the image's picture. One that is sent again and again is not decoded again and again."""
        if self._last and self._last[0] == data:
            self._last[1].keeps_tiles = True
        else:
            self._last = (data, image_picture(data, self._limits))
        return self._last[1]

    @property
    def _may_send(self) -> bool:
        return self._stream.sender in (None, self.events)

    def push(self, frame: Frame) -> None:
        stream = self._stream
        if not self._may_send:
            self.report(sender_busy(stream), frame=frame.index)
        elif not stream.removed:
            stream.sender = self.events
            stream.receive(frame, self.events)
            self._scheduler.offer(stream)

    def push_for_windows(self, frame: Frame) -> None:
        """A frame that is not answered, but that a question about time may be shown later."""
        self._scheduler.remember(self._stream, self._stream.pass_by(frame, self.events))

    def set_queries(self, queries: object) -> None:
        """Raises InputError, and then the former queries stand."""
        spec = parse_stream({"queries": queries}, self._limits)
        self._scheduler.check(spec.queries)
        if not self._stream.removed:
            self._set_queries(spec.queries)

    def report(self, error: InputError, *, frame: int | None = None) -> None:
        self.events.put(events.error(self._stream.id, error.code, str(error), frame=frame))

    async def settled(self) -> None:
        """Returns once every query that wants the newest frame has had its say. A file waits for this."""
        stream = self._stream
        while stream.due() or stream.running:
            stream.progressed.clear()
            await stream.progressed.wait()
