"""Pushes frames to a vlmstream service, and iterates over its events. What this module exports is public."""

import io
import json
import os
import ssl
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self, TypeGuard
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from websockets.exceptions import ConnectionClosed, ConnectionClosedOK, InvalidStatus, WebSocketException
from websockets.sync.client import connect

from stream_service.events import (
    AlertEvent,
    CrossingEvent,
    ErrorEvent,
    ResultEvent,
    StatusEvent,
    TokenEvent,
    TracksEvent,
)
from stream_service.events import StreamEvent as Event
from stream_service.sources.images import to_rgb

__all__ = [
    "AlertEvent",
    "Client",
    "ClientError",
    "CrossingEvent",
    "ErrorEvent",
    "Event",
    "ResultEvent",
    "StatusEvent",
    "TokenEvent",
    "TracksEvent",
]


_Frame = bytes | Path | str | Image.Image | NDArray[np.uint8]
_MOST_UNREAD = 4096
_ANSWERED = ("stop", "length")  # any other `finish` means that the query was skipped


class ClientError(Exception):
    """A failure. `code` is the service's own, or `connection` if the service could not be reached."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class _FrameError(ClientError, TypeError):
    """The value that was pushed is not a frame."""

    def __init__(self, message: str) -> None:
        super().__init__("bad_frame", message)


class Client:
    """One stream's socket. One thread may push while another iterates. Raises ClientError."""

    def __init__(
        self,
        url: str,
        stream: str,
        queries: Sequence[Mapping[str, Any]] | None = None,
        *,
        api_key: str | None = None,
        tokens: bool = False,
        tracks: bool = False,
        ssl_context: ssl.SSLContext | None = None,
    ) -> None:
        """Connects to the service at `url`. On a stored stream, `queries` run beside its own."""
        base = url.rstrip("/").removesuffix("/v1").replace("http", "ws", url.startswith("http"))
        wanted = f"tokens={tokens}&tracks={tracks}".lower()
        self._frames = 0
        self._unread: deque[Event] = deque(maxlen=_MOST_UNREAD)  # events that `ask` has passed over
        self._cleanup = ExitStack()
        try:
            opening = connect(
                f"{base}/v1/streams/{quote(stream, safe='')}/ws?{wanted}",
                additional_headers={"Authorization": f"Bearer {api_key}"} if api_key else None,
                ssl=ssl_context,
                compression=None,
                ping_interval=None,  # a pong would wait behind unread events
            )
            self._socket = self._cleanup.enter_context(opening)
        except InvalidStatus as error:
            raise _refusal(error) from None
        except (OSError, WebSocketException) as error:
            raise ClientError("connection", f"cannot connect to {url}: {error}") from error
        if queries is not None:
            self.set_queries(queries)

    def set_queries(self, queries: Sequence[Mapping[str, Any]]) -> None:
        """Replaces this client's queries. A wrong one comes back as an `error` event, and nothing changes."""
        self._send(json.dumps({"type": "queries", "queries": [dict(query) for query in queries]}))

    def push(self, frame: _Frame, *, bgr: bool = False) -> int:
        """Sends a frame, and returns the `frame` number that its results will have.

        A frame is an encoded image, its file, a Pillow image or pixels: RGB, or with `bgr` OpenCV's order.
        """
        self._send(_encoded(frame, bgr))
        self._frames += 1
        return self._frames - 1

    def ask(
        self, frame: _Frame, timeout: float | None = None, *, bgr: bool = False
    ) -> dict[str, ResultEvent]:
        """Pushes a frame, and returns its results by query id, without the queries that were skipped.

        If this client gave queries, only theirs are returned. Raises TimeoutError after `timeout` seconds in
        all. Other events are kept for `events`, which no other thread may be reading.
        """
        deadline = None if timeout is None else time.monotonic() + timeout
        number, answers = self.push(frame, bgr=bgr), list[Any]()
        self._send(json.dumps({"type": "flush"}))
        while event := self._receive(deadline and max(deadline - time.monotonic(), 0)):
            if event.get("frame", number) != number or event["type"] not in ("result", "error", "flushed"):
                self._unread.append(event)
            elif event["type"] == "flushed":
                own = (
                    each for each in answers if "queries" not in event or each["query"] in event["queries"]
                )
                return {r["query"]: r for r in filter(_is_result, own) if r["finish"] in _ANSWERED}
            elif "query" in event or _is_result(event):
                answers.append(event)
        raise ClientError("connection", "the stream ended before the frame was answered")

    def events(self, timeout: float | None = None) -> Iterator[Event]:
        """Iterates over the events, until the stream or this client ends.

        The iterator raises TimeoutError after `timeout` seconds without one, and can then be read on.
        """
        is_lost = False

        def next_event() -> Any:
            nonlocal is_lost
            try:
                return None if is_lost else self._unread.popleft() if self._unread else self._receive(timeout)
            except ClientError:
                is_lost = True
                raise

        # Unlike a generator, these iterators can be read on after an exception.
        return filter(lambda event: event["type"] != "flushed", iter(next_event, None))

    def results(self, timeout: float | None = None) -> Iterator[ResultEvent]:
        """Iterates over the results. At an `error` event it raises ClientError, and can then be read on."""
        return filter(_is_result, self.events(timeout))

    def close(self) -> None:
        self._cleanup.close()

    def __iter__(self) -> Iterator[Event]:
        return self.events()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send(self, message: str | bytes) -> None:
        try:
            self._socket.send(message)
        except ConnectionClosed as error:
            raise _lost(error) from None

    def _receive(self, timeout: float | None) -> Any:
        """Returns the socket's next event, or None once the socket has been closed normally."""
        try:
            return json.loads(self._socket.recv(timeout))
        except ConnectionClosedOK:
            return None
        except ConnectionClosed as error:
            raise _lost(error) from None


def _is_result(event: Event) -> TypeGuard[ResultEvent]:
    """Returns whether an event is a result. Raises ClientError if it is an error."""
    if event["type"] == "error":
        raise ClientError(event["code"], event["message"])
    return event["type"] == "result"


def _encoded(frame: object, bgr: bool) -> bytes:
    if isinstance(frame, os.PathLike | str):
        return Path(frame).read_bytes()
    if isinstance(frame, bytes | bytearray | memoryview):
        return bytes(frame)
    if isinstance(frame, np.ndarray):
        image = _from_pixels(frame, bgr)
    elif isinstance(frame, Image.Image):
        image = ImageOps.exif_transpose(frame)
    elif frame is None:
        raise _FrameError("the frame is None, which OpenCV gives when it cannot read a camera or a file")
    else:
        raise _FrameError(
            f"a frame is bytes, a path, a Pillow image or a NumPy array, not {type(frame).__name__}"
        )
    buffer = io.BytesIO()
    Image.fromarray(to_rgb(image)).save(buffer, "JPEG", quality=92)
    return buffer.getvalue()


def _from_pixels(pixels: NDArray[Any], bgr: bool) -> Image.Image:
    is_grey = pixels.ndim == 2 and pixels.dtype.name in ("bool", "uint8", "uint16", "int32")
    has_channels = pixels.ndim == 3 and pixels.shape[2] in (2, 3, 4) and pixels.dtype == np.uint8
    if not (pixels.size and (is_grey or has_channels)):
        raise _FrameError(
            f"a frame's pixels are uint8 [height, width, 3], not {pixels.dtype} {list(pixels.shape)}"
        )
    if bgr and has_channels and pixels.shape[2] > 2:
        pixels = pixels[..., [2, 1, 0, 3][: pixels.shape[2]]]
    return Image.fromarray(pixels)


def _refusal(error: InvalidStatus) -> ClientError:
    try:
        body = json.loads(error.response.body)["error"]
        return ClientError(body["code"], body["message"])
    except (ValueError, LookupError, TypeError):  # a proxy's page
        return ClientError("connection", str(error))


def _lost(error: ConnectionClosed) -> ClientError:
    return ClientError("connection", f"the connection is closed: {error}")
