"""What routes share: reading a request's body and flags, and sending a reply while it is being made."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine
from contextlib import aclosing, suppress
from typing import Any, NoReturn, TypeVar

from fastapi import Request, WebSocket
from fastapi.responses import StreamingResponse
from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.types import Send

from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.tasks import first_to_end
from stream_service.validation import D, parse_json, validate

T = TypeVar("T")

LIVE_HEADERS = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}  # so that no proxy holds a reply back
_UPLOAD_S = 60.0  # for the body to arrive; a call counts toward `max_calls` from its first byte


def flag(connection: HTTPConnection, name: str) -> bool:
    return connection.query_params.get(name, "").lower() in ("true", "1")


async def body_chunks(request: Request, limits: Limits, limit: str) -> AsyncIterator[bytes]:
    """Yields a body as it arrives. Raises InputError once it is over the named limit."""
    received = 0
    async for chunk in request.stream():
        limits.enforce(limit, received := received + len(chunk), "bytes in the body")
        yield chunk


async def read_body(request: Request, limits: Limits, limit: str = "max_json_bytes") -> bytes:
    """Returns a request's body. Raises InputError as soon as it is known to be over the named limit."""
    limits.enforce(limit, int(request.headers.get("content-length", 0)), "bytes in the body")
    body = bytearray()  # a list of tiny chunks would take many times the body's size
    async for chunk in body_chunks(request, limits, limit):
        body += chunk
    return bytes(body)


async def read_json(request: Request, model: type[D], limits: Limits, limit: str = "max_request_bytes") -> D:
    """Returns a request's JSON as a `model`. The default limit has room for images. Raises InputError."""
    try:
        async with asyncio.timeout(_UPLOAD_S):
            body = await read_body(request, limits, limit)
    except TimeoutError:
        raise InputError("bad_request", f"the body did not arrive within {_UPLOAD_S:g} s") from None
    # Values are counted before parsing, which can take twenty times the body's size in memory.
    values = sum(map(body.count, (b",", b"[", b"{")))
    limits.enforce("max_request_values", values, "commas and brackets in the body")
    return validate(model, parse_json(body, "bad_request"), "bad_request")


async def while_connected(request: Request, work: Coroutine[Any, Any, T]) -> T:
    """Returns the work's result. If the client leaves first, cancels it and raises ClientDisconnect."""

    async def fail_on_disconnect() -> NoReturn:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        raise ClientDisconnect

    return await first_to_end(work, fail_on_disconnect())


async def until_closed(socket: WebSocket) -> None:
    while (await socket.receive())["type"] != "websocket.disconnect":
        pass


class _AbortError(Exception):
    """Raised by the body of a streamed reply to close the connection without finishing the reply."""


class _AbortableResponse(StreamingResponse):
    async def stream_response(self, send: Send) -> None:
        with suppress(_AbortError):
            await super().stream_response(send)


async def streamed(
    request: Request,
    pieces: AsyncGenerator[str, None],
    media_type: str,
    error_text: Callable[[InputError], str],
    *,
    abort: bool = False,
) -> StreamingResponse:
    """Returns a reply that sends the pieces as they come.

    The reply starts only with the first piece, so that an earlier error still gets its own HTTP status.
    A later one is sent as `error_text`. With `abort`, the reply is then left unfinished.
    """

    async def first_piece() -> str:
        return await anext(pieces, "")

    async def body(first: str) -> AsyncIterator[str]:
        async with aclosing(pieces):
            try:
                yield first
                async for piece in pieces:
                    yield piece
            except InputError as error:
                yield error_text(error)
                if abort:
                    raise _AbortError from None

    first = await while_connected(request, first_piece())
    return _AbortableResponse(body(first), headers=LIVE_HEADERS, media_type=media_type)
