"""Uvicorn's protocols, extended to notice clients that have stalled or vanished."""

import asyncio

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame
from websockets.http11 import Request
from websockets.protocol import State

from stream_service.tasks import wait_at_most

PROTOCOL = "vlmstream.protocol"  # the key of a socket's `SocketProtocol` in its scope's `state`

_CHECKS = 4  # per timeout. Counting checks, not seconds, means that a pause of this process closes nothing


def http_protocol(timeout_s: float) -> type[H11Protocol]:
    """Returns a protocol that drops a request if its headers take this long, or its body stalls as long."""

    class HttpProtocol(H11Protocol):
        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._stalled_checks = 0
            self.loop.call_later(timeout_s / _CHECKS, self._check)

        def data_received(self, data: bytes) -> None:
            super().data_received(data)
            if self.conn.their_state is not h11.IDLE:  # more bytes of the headers do not reset the timer
                self._stalled_checks = 0

        def _check(self) -> None:
            if self not in self.connections:  # it is closed, or has become a WebSocket
                return
            is_awaited = self.conn.their_state in (h11.IDLE, h11.SEND_BODY) and not self.flow.read_paused
            is_kept_alive = self.timeout_keep_alive_task is not None  # that timer closes an idle connection
            self._stalled_checks = self._stalled_checks + 1 if is_awaited and not is_kept_alive else 0
            if self._stalled_checks > _CHECKS:
                self.transport.abort()
            else:
                self.loop.call_later(timeout_s / _CHECKS, self._check)

    return HttpProtocol


class SocketProtocol(WebSocketsSansIOProtocol):
    """A WebSocket whose handler can ping the client, which ASGI itself does not allow."""

    _pong: asyncio.Event | None = None

    def handle_connect(self, event: Request) -> None:
        self.app_state = {**self.app_state, PROTOCOL: self}
        super().handle_connect(event)

    def handle_pong(self, event: Frame) -> None:
        super().handle_pong(event)
        if pong := self._pong:
            self._pong = None
            pong.set()

    async def answers_ping(self, within_s: float) -> bool:
        if self.conn.state is not State.OPEN or self.transport.is_closing():
            return False
        pong = self._pong = self._pong or asyncio.Event()
        self.conn.send_ping(b"")
        self.transport.write(b"".join(self.conn.data_to_send()))
        await wait_at_most(within_s, pong.wait())
        return pong.is_set()
