"""The front's halves of a socket, a preview and a call. Their other halves are on a replica."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count

from engine import Branch, Event
from stream_service.cluster.channel import RpcChannel
from stream_service.cluster.link import ReplicaLink
from stream_service.cluster.replica import Replica
from stream_service.errors import InputError
from stream_service.events import PreviewMessage
from stream_service.scheduling.calls import Part
from stream_service.streams.outbox import Outbox

_numbers = count()

_MOST_UNSENT_BYTES, _MOST_UNSENT_IMAGES = 8 << 20, 8  # of a socket; its older frames are then skipped


class RemoteSocket:
    """A connection to a stream on a replica. It outlasts the replica, and its frames go on counting."""

    def __init__(self, stream_id: str, link: ReplicaLink, *, tokens: bool, tracks: bool) -> None:
        self.events = Outbox(tokens=tokens, tracks=tracks)
        self._stream_id, self._number, self._indices = stream_id, next(_numbers), count()
        self._held: RpcChannel[Replica] | None = None
        self._pending_queries: list[object] = []  # sent while it had no replica
        self._open(link)

    def move(self, link: ReplicaLink) -> None:
        self.close()
        self._open(link)
        pending, self._pending_queries = self._pending_queries, []
        for queries in pending:  # all of them, since only an earlier one may have the mask
            self.set_queries(queries)

    def close(self) -> None:
        self._link.channel.send(Replica.close, self._number)
        del self._link.inbox.sockets[self._number]

    @contextmanager
    def holding(self) -> Iterator[None]:
        """Keeps what the client sends while its stream moves, and then sends it to the stream's replica."""
        self._held = held = RpcChannel[Replica]()
        try:
            yield
        finally:
            self._held = None
            for method, args in held.unsent if self._number in self._link.inbox.sockets else ():
                if method is Replica.set_queries:  # these outlast a replica that is lost meanwhile
                    self.set_queries(args[1])
                else:
                    self._channel.send(method, *args)

    def push_image(self, data: bytes) -> None:
        unsent = self._channel.unsent
        ours = [args for method, args in unsent if method is Replica.push_image and args[0] == self._number]
        if len(ours) >= _MOST_UNSENT_IMAGES or sum(len(args[1]) for args in ours) > _MOST_UNSENT_BYTES:
            stale = set(map(id, ours))
            unsent[:] = [(method, args) for method, args in unsent if id(args) not in stale]
        self._channel.send(Replica.push_image, self._number, data, next(self._indices))

    def set_queries(self, queries: object) -> None:
        self._pending_queries = [*self._pending_queries, queries] if self._channel.is_closed else []
        self._channel.send(Replica.set_queries, self._number, queries)

    def flush(self) -> None:
        self._channel.send(Replica.flush, self._number)

    def report(self, error: InputError) -> None:
        """Reports an error by way of the replica, so that it keeps its place among the events."""
        self._channel.send(Replica.report, self._number, error)

    @property
    def _channel(self) -> RpcChannel[Replica]:
        return self._held or self._link.channel

    def _open(self, link: ReplicaLink) -> None:
        self._link, link.inbox.sockets[self._number] = link, self.events
        wanted = self.events.wants_tokens, self.events.wants_tracks
        link.channel.send(Replica.open_socket, self._number, self._stream_id, *wanted)


async def remote_preview(stream_id: str, link: ReplicaLink) -> AsyncGenerator[PreviewMessage, None]:
    """Yields a stream's preview until the stream leaves this replica. Raises InputError."""
    messages = link.inbox.previews[number := next(_numbers)] = asyncio.Queue()
    link.channel.send(Replica.open_preview, number, stream_id)
    try:
        while (message := await messages.get()) is not None:
            if isinstance(message, InputError):
                raise message
            yield message
            link.channel.send(Replica.want_preview, number)
    finally:
        del link.inbox.previews[number]
        link.channel.send(Replica.close, number)


class RemoteCall:
    """A call that a replica answers. `choose` picks that replica, given the call's session."""

    def __init__(self, choose: Callable[[str | None], ReplicaLink]) -> None:
        self._number, self._choose = next(_numbers), choose
        self._output: asyncio.Queue[Event | InputError] = asyncio.Queue()
        self._link: ReplicaLink | None = None

    async def ask(
        self, parts: Sequence[Part], branch: Branch, model: str | None = None, session: str | None = None
    ) -> None:
        self._link = self._choose(session)
        self._link.inbox.calls[self._number] = self._output
        self._link.channel.send(Replica.ask, self._number, parts, branch, model, session)

    async def next_event(self) -> Event:
        if isinstance(output := await self._output.get(), InputError):
            raise output
        return output

    def close(self) -> None:
        if self._link:
            del self._link.inbox.calls[self._number]
            self._link.channel.send(Replica.close, self._number)
