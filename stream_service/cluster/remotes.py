"""The front's halves of a connection and of a call. Their other halves are on a replica."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count

from engine import Branch, Event
from stream_service.cluster.link import ReplicaLink
from stream_service.cluster.channel import Wire
from stream_service.errors import InputError
from stream_service.scheduling.calls import Part
from stream_service.streams.outbox import Outbox

numbers = count()

_MOST_UNSENT_BYTES, _MOST_UNSENT_IMAGES = 8 << 20, 8  # of a socket; its older frames are then skipped


class RemoteSocket:
    """A connection to a stream on a replica. It outlasts the replica, and its frames go on counting."""

    def __init__(self, *, tokens: bool, tracks: bool = False) -> None:
        self.events = Outbox(tokens=tokens, tracks=tracks)
        self._number, self._images = next(numbers), count()
        self._link: ReplicaLink | None = None
        self._wire = Wire()
        self._wire.is_cut = True
        self._held: Wire | None = None
        self._pending_queries: object = None  # sent while it had no replica

    async def open(self, stream_id: str, link: ReplicaLink, wire: Wire) -> None:
        self.close()
        self._link, self._wire, link.outboxes[self._number] = link, wire, self.events
        await wire.call(
            "open_socket", self._number, stream_id, self.events.wants_tokens, self.events.wants_tracks
        )
        if self._pending_queries is not None:
            self.set_queries(self._pending_queries)

    def close(self) -> None:
        self._wire.cast("close", self._number)
        if self._link:
            self._link.outboxes.pop(self._number, None)

    @contextmanager
    def holding(self) -> Iterator[None]:
        """Keeps what the client sends while its stream moves, and then sends it to wherever that is."""
        self._held = held = Wire()
        try:
            yield
        finally:
            self._held = None
            for method, arguments, _ in held.unsent:
                self._wire.cast(str(method), *arguments)

    @property
    def _outlet(self) -> Wire:
        return self._held or self._wire

    def push_image(self, data: bytes) -> None:
        unsent = self._outlet.unsent
        ours = [m for m in unsent if m.method == "push_image" and m.arguments[0] == self._number]
        if len(ours) >= _MOST_UNSENT_IMAGES or sum(len(m.arguments[1]) for m in ours) > _MOST_UNSENT_BYTES:
            stale = set(map(id, ours))
            unsent[:] = [message for message in unsent if id(message) not in stale]
        self._outlet.cast("push_image", self._number, data, next(self._images))

    def set_queries(self, queries: object) -> None:
        self._pending_queries = queries if self._outlet.is_cut else None
        self._outlet.cast("set_queries", self._number, queries)

    def flush(self) -> None:
        self._outlet.cast("flush", self._number)

    def report(self, error: InputError) -> None:
        self._outlet.cast("report", self._number, error)  # by the replica, to keep its place among the events


class RemoteCall:
    """A call that a replica answers. `choose` picks that replica, given the call's session."""

    def __init__(self, choose: Callable[[str | None], tuple[ReplicaLink, Wire]]) -> None:
        self._number, self._choose = next(numbers), choose
        self._output: asyncio.Queue[Event | InputError] = asyncio.Queue()
        self._place: tuple[ReplicaLink, Wire] | None = None

    async def ask(
        self, parts: Sequence[Part], branch: Branch, model: str | None = None, session: str | None = None
    ) -> None:
        link, wire = self._place = self._choose(session)
        link.calls[self._number] = self._output
        wire.cast("ask", self._number, parts, branch, model, session)

    async def next_event(self) -> Event:
        if isinstance(output := await self._output.get(), InputError):
            raise output
        return output

    def close(self) -> None:
        if self._place:
            del self._place[0].calls[self._number]
            self._place[1].cast("close", self._number)
