"""A stream's socket as `Client` and `AsyncClient` speak it. This module sends and receives nothing."""

import io
import json
import ssl
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any, TypeGuard
from urllib.parse import quote, urlencode

from PIL import Image
from websockets.exceptions import ConnectionClosed, ConnectionClosedOK, InvalidStatus, WebSocketException

from stream_service.errors import InputError
from stream_service.events import ResultEvent, StreamEvent
from stream_service.sources.given import contents

Queries = Sequence[Mapping[str, Any]]

FLUSH = json.dumps({"type": "flush"})
_MOST_UNREAD = 4096
_ANSWERED = ("stop", "length")  # any other `finish` means that the query was skipped


class ClientError(Exception):
    """A failure. `code` is the service's own, or `connection` if the service could not be reached."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class _FrameError(ClientError, TypeError):
    """The value that was pushed is not a frame."""


class Conversation:
    """One socket's address and state. `connection` has the arguments of websockets' `connect`."""

    def __init__(
        self, url: str, stream: str, api_key: str | None, ssl_context: ssl.SSLContext | None, **flags: bool
    ) -> None:
        base = url.rstrip("/").removesuffix("/v1").replace("http", "ws", url.startswith("http"))
        self.connection: dict[str, Any] = {
            "uri": f"{base}/v1/streams/{quote(stream, safe='')}/ws?{urlencode(flags).lower()}",
            "additional_headers": {"Authorization": f"Bearer {api_key}"} if api_key else None,
            "compression": None,
            "ping_interval": None,  # a pong would wait behind unread events
            "close_timeout": 2,  # and so does the reply to a close
            **({"ssl": ssl_context} if ssl_context else {}),
        }
        self.frame_numbers = count()
        self._url = url
        self._unread: deque[StreamEvent] = deque(maxlen=_MOST_UNREAD)  # events that were passed over

    @contextmanager
    def connecting(self) -> Iterator[None]:
        """Turns a failed handshake in the block into a ClientError."""
        try:
            yield
        except InvalidStatus as error:
            raise _refusal(error) from None
        except (OSError, WebSocketException) as error:
            raise ClientError("connection", f"cannot connect to {self._url}: {error}") from error

    def greet(self, first: StreamEvent | None) -> None:
        """Takes the socket's first event, which is the stream's status. Raises ClientError at a refusal."""
        if first is None:
            raise ClientError("connection", "the service closed the connection")
        _raise_error(first)
        self._unread.append(first)

    def take_unread(self) -> StreamEvent | None:
        return self._unread.popleft() if self._unread else None

    def collector(self, frame: int) -> Callable[[Any], dict[str, ResultEvent] | None]:
        """Returns a function that takes each event after a flush, and at last gives the frame's results."""
        answers: list[Any] = []

        def collect(event: Any) -> dict[str, ResultEvent] | None:
            if event is None:
                raise ClientError("connection", "the stream ended before the frame was answered")
            if event.get("frame", frame) != frame or event["type"] not in ("result", "error", "flushed"):
                self._unread.append(event)
            elif event["type"] == "flushed":
                own = (
                    each for each in answers if "queries" not in event or each["query"] in event["queries"]
                )
                return {r["query"]: r for r in filter(is_result, own) if r["finish"] in _ANSWERED}
            elif "query" in event or is_result(event):
                answers.append(event)
            return None

        return collect


@contextmanager
def sending() -> Iterator[None]:
    """Turns a closed socket in the block into a ClientError."""
    try:
        yield
    except ConnectionClosed as error:
        raise ClientError("connection", f"the connection is closed: {error}") from None


@contextmanager
def receiving() -> Iterator[None]:
    """Like `sending`, but a socket that was closed normally only ends the block."""
    with sending(), suppress(ConnectionClosedOK):
        yield


def queries_message(queries: Queries) -> str:
    return json.dumps({"type": "queries", "queries": [dict(query) for query in queries]})


def is_result(event: StreamEvent) -> TypeGuard[ResultEvent]:
    """Returns whether an event is a result. Raises ClientError if it is an error."""
    _raise_error(event)
    return event["type"] == "result"


def encoded(frame: object, bgr: bool) -> bytes:
    """Returns a frame as the socket takes it. Raises ClientError if it is no frame."""
    try:
        given = contents(frame, bgr)
    except InputError as error:
        raise _FrameError(error.code, str(error)) from None
    if isinstance(given, bytes):
        return given
    Image.fromarray(given).save(buffer := io.BytesIO(), "JPEG", quality=92)
    return buffer.getvalue()


def _raise_error(event: StreamEvent) -> None:
    if event["type"] == "error":
        raise ClientError(event["code"], event["message"])


def _refusal(error: InvalidStatus) -> ClientError:
    try:
        body = json.loads(error.response.body)["error"]
        return ClientError(body["code"], body["message"])
    except (ValueError, LookupError, TypeError):  # a proxy's page
        return ClientError("connection", str(error))
