"""Pushes frames to a vlmstream service, and iterates over its events. What this module exports is public."""

import io
import json
import ssl
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from websockets.exceptions import ConnectionClosed, ConnectionClosedOK, InvalidStatus, WebSocketException
from websockets.sync.client import connect

from stream_service.events import AlertEvent, ErrorEvent, ResultEvent, StatusEvent, TokenEvent
from stream_service.events import StreamEvent as Event
from stream_service.sources.images import to_rgb

__all__ = [
    "AlertEvent",
    "Client",
    "ClientError",
    "ErrorEvent",
    "Event",
    "ResultEvent",
    "StatusEvent",
    "TokenEvent",
]


class ClientError(Exception):
    """`code` is the service's own, or `connection` if it could not be reached."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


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
        ssl_context: ssl.SSLContext | None = None,
    ) -> None:
        """`url` is the page's. Without `queries`, the stream keeps those that it has."""
        base = url.rstrip("/").removesuffix("/v1").replace("http", "ws", url.startswith("http"))
        self._frames = 0
        self._cleanup = ExitStack()
        try:
            opening = connect(
                f"{base}/v1/streams/{quote(stream, safe='')}/ws?tokens={str(tokens).lower()}",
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
        """A wrong one comes back as an `error` event, and the former ones stand."""
        self._send(json.dumps({"type": "queries", "queries": [dict(query) for query in queries]}))

    def push(self, frame: bytes | Path | str | Image.Image | NDArray[np.uint8]) -> int:
        """An encoded image, its file, a Pillow image or RGB pixels. Returns the `frame` of its results."""
        self._send(_encoded(frame))
        self._frames += 1
        return self._frames - 1

    def events(self, timeout: float | None = None) -> Iterator[Event]:
        """Until the stream or this client ends. Raises TimeoutError after `timeout` seconds without one."""
        try:
            while True:
                yield json.loads(self._socket.recv(timeout))
        except ConnectionClosedOK:
            return
        except ConnectionClosed as error:
            raise _lost(error) from None

    def results(self, timeout: float | None = None) -> Iterator[ResultEvent]:
        """The results alone. An `error` event raises ClientError; the socket stays open."""
        for event in self.events(timeout):
            if event["type"] == "error":
                raise ClientError(event["code"], event["message"])
            if event["type"] == "result":
                yield event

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


def _encoded(frame: bytes | Path | str | Image.Image | NDArray[np.uint8]) -> bytes:
    if isinstance(frame, Path | str):
        return Path(frame).read_bytes()
    if not isinstance(frame, Image.Image | np.ndarray):
        return frame
    image = Image.fromarray(frame) if isinstance(frame, np.ndarray) else ImageOps.exif_transpose(frame)
    buffer = io.BytesIO()
    Image.fromarray(to_rgb(image)).save(buffer, "JPEG", quality=92)
    return buffer.getvalue()


def _refusal(error: InvalidStatus) -> ClientError:
    try:
        said = json.loads(error.response.body)["error"]
        return ClientError(said["code"], said["message"])
    except (ValueError, LookupError, TypeError):  # a proxy's page
        return ClientError("connection", str(error))


def _lost(error: ConnectionClosed) -> ClientError:
    return ClientError("connection", f"the connection is closed: {error}")
