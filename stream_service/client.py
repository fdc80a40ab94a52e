"""Pushes frames to a vlmstream service, and iterates over its events. What this module exports is public."""

import asyncio
import json
import ssl
import time
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from contextlib import ExitStack
from typing import Any, Generic, Self, TypeGuard, TypeVar

from websockets.asyncio.client import ClientConnection
from websockets.asyncio.client import connect as connect_async
from websockets.sync.client import connect

from stream_service.client_protocol import (
    FLUSH,
    ClientError,
    Conversation,
    Queries,
    encoded,
    is_result,
    queries_message,
    receiving,
    sending,
)
from stream_service.events import (
    AlertEvent,
    CrossingEvent,
    ErrorEvent,
    ResultEvent,
    StatusEvent,
    TokenEvent,
    TracksEvent,
    VisitEvent,
)
from stream_service.events import StreamEvent as Event
from stream_service.sources.given import GivenFrame

__all__ = [
    "AlertEvent",
    "AsyncClient",
    "Client",
    "ClientError",
    "CrossingEvent",
    "ErrorEvent",
    "Event",
    "ResultEvent",
    "StatusEvent",
    "TokenEvent",
    "TracksEvent",
    "VisitEvent",
]


_T = TypeVar("_T", bound=Event)


class Client:
    """One stream's socket. One thread may push while another iterates. Raises ClientError."""

    def __init__(
        self,
        url: str,
        stream: str,
        queries: Queries | None = None,
        *,
        api_key: str | None = None,
        tokens: bool = False,
        tracks: bool = False,
        create: bool = True,
        ssl_context: ssl.SSLContext | None = None,
    ) -> None:
        """Connects to the service at `url`. On a stored stream, `queries` run beside its own.

        An unknown stream is made, and ends with its last socket. With `create=False` it is refused.
        """
        self._talk = Conversation(
            url, stream, api_key, ssl_context, tokens=tokens, tracks=tracks, create=create
        )
        with ExitStack() as cleanup:
            with self._talk.connecting():
                self._socket = cleanup.enter_context(connect(**self._talk.connection))
            if not create:
                self._talk.greet(self._receive(None))
            if queries is not None:
                self.set_queries(queries)
            self._cleanup = cleanup.pop_all()

    def set_queries(self, queries: Queries) -> None:
        """Replaces this client's queries. A wrong one comes back as an `error` event, and nothing changes."""
        self._send(queries_message(queries))

    def push(self, frame: GivenFrame, *, bgr: bool = False) -> int:
        """Sends a frame, and returns the `frame` number that its results will have.

        A frame is an encoded image, its file, a Pillow image or pixels: RGB, or with `bgr` OpenCV's order.
        """
        self._send(encoded(frame, bgr))
        return next(self._talk.frame_numbers)

    def ask(
        self, frame: GivenFrame, timeout: float | None = None, *, bgr: bool = False
    ) -> dict[str, ResultEvent]:
        """Pushes a frame, and returns its results by query id, without the queries that were skipped.

        If this client gave queries, only theirs are returned. Raises TimeoutError after `timeout` seconds in
        all. Other events are kept for `events`, which no other thread may be reading.
        """
        deadline = None if timeout is None else time.monotonic() + timeout
        collect = self._talk.collector(self.push(frame, bgr=bgr))
        self._send(FLUSH)
        while (results := collect(self._receive(deadline and max(deadline - time.monotonic(), 0)))) is None:
            pass
        return results

    def events(self, timeout: float | None = None) -> Iterator[Event]:
        """Iterates over the events, until the stream or this client ends.

        The iterator raises TimeoutError after `timeout` seconds without one, and can then be read on.
        """
        is_lost = False

        def next_event() -> Any:
            nonlocal is_lost
            try:
                return None if is_lost else self._talk.take_unread() or self._receive(timeout)
            except ClientError:
                is_lost = True
                raise

        # Unlike a generator, these iterators can be read on after an exception.
        return filter(_is_for_users, iter(next_event, None))

    def results(self, timeout: float | None = None) -> Iterator[ResultEvent]:
        """Iterates over the results. At an `error` event it raises ClientError, and can then be read on."""
        return filter(is_result, self.events(timeout))

    def close(self) -> None:
        self._cleanup.close()

    def __iter__(self) -> Iterator[Event]:
        return self.events()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send(self, message: str | bytes) -> None:
        with sending():
            self._socket.send(message)

    def _receive(self, timeout: float | None) -> Any:
        """Returns the socket's next event, or None once the socket has been closed normally."""
        with receiving():
            return json.loads(self._socket.recv(timeout))
        return None


class AsyncClient:
    """`Client` for asyncio. `async with` or `await` connects it. One task may push while another iterates."""

    def __init__(
        self,
        url: str,
        stream: str,
        queries: Queries | None = None,
        *,
        api_key: str | None = None,
        tokens: bool = False,
        tracks: bool = False,
        create: bool = True,
        ssl_context: ssl.SSLContext | None = None,
    ) -> None:
        self._talk = Conversation(
            url, stream, api_key, ssl_context, tokens=tokens, tracks=tracks, create=create
        )
        self._queries, self._create = queries, create
        self._opened: ClientConnection | None = None
        self._asking = asyncio.Lock()

    async def set_queries(self, queries: Queries) -> None:
        await self._send(queries_message(queries))

    async def push(self, frame: GivenFrame, *, bgr: bool = False) -> int:
        """Encodes the frame in a thread, so that the event loop goes on."""
        image = await asyncio.to_thread(encoded, frame, bgr)
        number = next(self._talk.frame_numbers)  # first, since a send that is cancelled has still sent it
        await self._send(image)
        return number

    async def ask(
        self,
        frame: GivenFrame,
        timeout: float | None = None,  # noqa: ASYNC109 (as `Client` has it)
        *,
        bgr: bool = False,
    ) -> dict[str, ResultEvent]:
        """Tasks that ask at the same time take turns, since a new frame would replace one that waits."""
        async with asyncio.timeout(timeout), self._asking:
            collect = self._talk.collector(await self.push(frame, bgr=bgr))
            await self._send(FLUSH)
            while (results := collect(await self._receive())) is None:
                pass
        return results

    def events(self, timeout: float | None = None) -> AsyncIterator[Event]:
        return _Events(self, timeout, _is_for_users)

    def results(self, timeout: float | None = None) -> AsyncIterator[ResultEvent]:
        return _Events(self, timeout, is_result)

    async def close(self) -> None:
        if self._opened:
            await self._opened.close()

    def __aiter__(self) -> AsyncIterator[Event]:
        return self.events()

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        if self._opened:
            return self
        with self._talk.connecting():
            self._opened = await connect_async(**self._talk.connection)
        try:
            if not self._create:
                self._talk.greet(await self._receive())
            if self._queries is not None:
                await self.set_queries(self._queries)
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def _socket(self) -> ClientConnection:
        if not self._opened:
            raise ClientError("connection", "the client is not connected: use `async with`, or await it")
        return self._opened

    async def _send(self, message: str | bytes) -> None:
        with sending():
            await self._socket.send(message)

    async def _receive(self) -> Any:
        with receiving():
            return json.loads(await self._socket.recv())
        return None


class _Events(Generic[_T]):
    """An `AsyncClient`'s events. Unlike a generator, it can be read on after an exception."""

    def __init__(
        self, client: AsyncClient, timeout: float | None, is_wanted: Callable[[Event], TypeGuard[_T]]
    ) -> None:
        self._client, self._timeout, self._is_wanted = client, timeout, is_wanted
        self._is_lost = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> _T:
        while not self._is_lost and (event := self._client._talk.take_unread() or await self._receive()):
            if self._is_wanted(event):
                return event
        raise StopAsyncIteration

    async def _receive(self) -> Any:
        try:
            async with asyncio.timeout(self._timeout):
                return await self._client._receive()
        except ClientError:
            self._is_lost = True
            raise


def _is_for_users(event: Event) -> TypeGuard[Event]:
    return event["type"] != "flushed"
