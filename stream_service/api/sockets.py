"""A stream's two WebSockets: `ws` for frames, queries and events, and `preview` for viewers."""

import asyncio
import json
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager, closing, suppress

from fastapi import APIRouter, WebSocket, WebSocketDisconnect

from stream_service.api.protocols import PROTOCOL
from stream_service.api.roles import Role, check_allowed, event_for, role_of
from stream_service.api.senders import SocketSender
from stream_service.api.transfer import flag, until_closed
from stream_service.app.backend import Backend, SocketHandle
from stream_service.app.stream_editor import StreamEditor
from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.queries.schemas import off_loop
from stream_service.queries.stream_spec import parse_query_message
from stream_service.streams import events
from stream_service.tasks import first_to_end
from stream_service.validation import parse_json

_POLICY_VIOLATION, _TRY_AGAIN_LATER = 1008, 1013
# Gives the same text as `send_json`, which would make a new encoder for each event.
_to_json = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, check_circular=False).encode


def socket_routes(backend: Backend, editor: StreamEditor) -> APIRouter:
    router = APIRouter()
    pushers: dict[str, list[SocketSender]] = {}

    @router.websocket("/v1/streams/{stream_id}/ws")
    async def stream_socket(socket: WebSocket, stream_id: str) -> None:
        tokens, tracks = flag(socket, "tokens"), flag(socket, "tracks")
        with closing(SocketSender(stream_id, socket.scope["state"][PROTOCOL], pushers)) as sender:
            async with _accepted(socket, stream_id):
                editor.check_started(stream_id)
                may_create = "create" not in socket.query_params or flag(socket, "create")
                if not may_create or role_of(socket) != "owner":
                    await backend.describe(stream_id)  # which refuses an unknown id
                async with backend.connect(stream_id, tokens=tokens, tracks=tracks) as connection:
                    receiving = _receive(socket, sender, connection, backend.limits)
                    await first_to_end(receiving, _send_events(socket, connection))

    @router.websocket("/v1/streams/{stream_id}/preview")
    async def preview_socket(socket: WebSocket, stream_id: str) -> None:
        async with _accepted(socket, stream_id):
            await first_to_end(until_closed(socket), _send_preview(socket, backend, stream_id))

    return router


@asynccontextmanager
async def _accepted(socket: WebSocket, stream_id: str) -> AsyncIterator[None]:
    """Accepts a socket, and sends a refusal as an event: a browser cannot read why a handshake failed."""
    await socket.accept()
    with suppress(WebSocketDisconnect):
        try:
            yield
        except InputError as error:
            await socket.send_json(events.error(stream_id[:64], error.code, str(error)))
            await socket.close(_POLICY_VIOLATION, error.code)


async def _send_preview(socket: WebSocket, backend: Backend, stream_id: str) -> None:
    async with aclosing(backend.preview(stream_id)) as preview:
        async for item in preview:
            if isinstance(item, bytes):
                await socket.send_bytes(item)
            else:
                await socket.send_json(event_for(role_of(socket), item))
    await socket.close()


async def _receive(socket: WebSocket, sender: SocketSender, connection: SocketHandle, limits: Limits) -> None:
    role = role_of(socket)
    while (message := await socket.receive())["type"] != "websocket.disconnect":
        if (image := message.get("bytes")) is not None:
            await _handle_image(connection, sender, image, role)
        else:
            editing = asyncio.create_task(_handle_text(connection, message["text"], limits, role))
            try:
                await asyncio.shield(editing)
            finally:
                await editing  # finishes the edit even if the socket closes while a schema is compiled
        await asyncio.sleep(0)  # otherwise reading a backlog would never yield to other sockets


async def _handle_image(connection: SocketHandle, sender: SocketSender, image: bytes, role: Role) -> None:
    try:
        check_allowed(role, "SEND frame")
    except InputError as error:
        return connection.report(error)
    if sender.count_frame():
        await sender.drop_vanished_rivals()
    return connection.push_image(image)


async def _handle_text(connection: SocketHandle, text: str, limits: Limits, role: Role) -> None:
    try:
        limits.enforce("max_json_bytes", len(text.encode()), "bytes in the message")
        written = parse_json(text.removeprefix("\ufeff"), "bad_message")
        if isinstance(written, dict) and isinstance(written.get("type"), str):
            check_allowed(role, f"SEND {written['type']}")
        match written:
            case {"type": "queries", **fields} if _is_query_message(fields):
                connection.set_queries(await off_loop(parse_query_message, fields, limits))
            case {"type": "flush", **rest} if not rest:
                connection.flush()
            case _:
                message = 'a text message must be {"type": "queries", "queries": [...]} or {"type": "flush"}'
                raise InputError("bad_message", message)
    except InputError as error:
        connection.report(error)


def _is_query_message(fields: Mapping[object, object]) -> bool:
    """Returns whether the fields are a list of `queries`, a `mask`, or both."""
    return (
        bool(fields) and fields.keys() <= {"queries", "mask"} and isinstance(fields.get("queries", []), list)
    )


async def _send_events(socket: WebSocket, connection: SocketHandle) -> None:
    role = role_of(socket)
    async for event in connection.events:
        await socket.send({"type": "websocket.send", "text": _to_json(event_for(role, event))})
    if connection.events.has_overflowed:
        return await socket.close(
            _TRY_AGAIN_LATER, "too many alerts, crossings or visits were left unread: see /v1/alerts"
        )
    return await socket.close()
