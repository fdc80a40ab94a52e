"""Binds the port and runs the application on it."""

import asyncio
import socket
from collections.abc import Generator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from stream_service.api.guard import is_loopback
from stream_service.errors import InputError
from stream_service.settings.model import Settings


def bind(settings: Settings) -> socket.socket:
    host, port = settings.host, settings.port
    if not (is_loopback(host) or settings.no_auth):
        message = f"anyone who reaches {host} could use the service; pass --no-auth if you mean that"
        raise InputError("bad_settings", message)
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise InputError("bad_settings", f"cannot listen on {host} port {port}: {error.strerror}") from None
    # Connections inherit this. Without it, a result can wait 40 ms behind its last token.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Generator[None, None, None]:
        """The command owns the signals: it has the engine's process to end too."""
        yield


async def serve_on(listener: socket.socket, app: ASGIApp, settings: Settings) -> None:
    """Until cancelled."""
    config = uvicorn.Config(
        app,
        lifespan="off",
        log_config=None,
        access_log=False,
        ws="websockets-sansio",
        ws_per_message_deflate=False,  # milliseconds a frame, and JPEG does not shrink
        # Beyond this a socket is closed. Below it, an image over the limit gets an error event.
        ws_max_size=2 * max(settings.max_image_bytes, settings.max_json_bytes),
        timeout_graceful_shutdown=2,
    )
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    try:
        await asyncio.shield(serving)
    finally:
        server.should_exit = True
        await serving
