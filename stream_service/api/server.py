"""Binds the port and runs the application on it."""

import asyncio
import socket
from collections.abc import Generator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from stream_service.api.protocols import SocketProtocol, http_protocol
from stream_service.errors import InputError
from stream_service.settings.model import Settings

_GRACE_S = 2  # for replies that are under way when the service ends


def bind(settings: Settings) -> socket.socket:
    host, port = settings.bind_host, settings.port
    try:
        server_socket = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise InputError("bad_settings", f"cannot listen on {host} port {port}: {error.strerror}") from None
    # Connections inherit this. Without it, a result can wait 40 ms behind its last token.
    server_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return server_socket


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Generator[None, None, None]:
        """Leaves the signals to the command, which must end the models' processes too."""
        yield

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Drops the connections still open after `_GRACE_S`, so that their handlers need no cancelling."""

        def drop_all() -> None:
            for connection in list(self.server_state.connections):
                connection.transport.abort()

        dropping = asyncio.get_running_loop().call_later(_GRACE_S, drop_all)
        await super().shutdown(sockets)
        dropping.cancel()


async def serve_on(server_socket: socket.socket, app: ASGIApp, settings: Settings) -> None:
    """Serves the application until cancelled."""
    config = uvicorn.Config(
        app,
        lifespan="off",
        log_config=None,
        access_log=False,
        http=http_protocol(settings.request_timeout_s),
        ws=SocketProtocol,
        ws_per_message_deflate=False,  # it costs milliseconds a frame, and JPEG does not shrink
        # Beyond this a socket is closed. Below it, an image over the limit gets an error event.
        ws_max_size=2 * max(settings.max_image_bytes, settings.max_json_bytes),
        ssl_certfile=settings.tls_cert,
        ssl_keyfile=settings.tls_key,
        timeout_graceful_shutdown=_GRACE_S + 2,
    )
    config.load()
    if config.ssl:
        # TLS 1.3 sends session tickets after its handshake. A client that reads them on one thread while it
        # writes on another, as ours does, now and then stalls.
        config.ssl.num_tickets = 0
    server = _Server(config)
    serving = asyncio.create_task(server.serve([server_socket]))
    try:
        await asyncio.shield(serving)
    finally:
        server.should_exit = True
        await serving
