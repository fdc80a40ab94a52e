"""Sends a simulated camera's frames over its WebSocket, and is the base of the other transports."""

import json
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import Any

from websockets.asyncio.client import ClientConnection

from stream_service.soak.footage import Footage
from stream_service.soak.service import Service


@dataclass(frozen=True)
class Channel:
    """One stream's socket, on which its results come, and the footage and queries that it is sent."""

    service: Service
    socket: ClientConnection
    stream: str
    number: int
    footage: Footage
    queries: list[dict[str, object]]

    @property
    def our_address(self) -> str:
        """The generator's address, as the service reaches it."""
        return str(self.socket.local_address[0])

    async def set_queries(self) -> None:
        await self.socket.send(json.dumps({"type": "queries", "queries": self.queries}))


class FrameSender:
    """Sends a stream's frames over its socket. The other transports override `send`."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    async def send(self, index: int) -> None:
        await self._channel.socket.send(self._channel.footage.frame(self._channel.number, index))

    def frame_of(self, result: dict[str, Any]) -> int:
        """Returns the index under which a result's frame was sent."""
        return int(result["frame"])


Opener = Callable[[Channel], AbstractAsyncContextManager[FrameSender]]


@asynccontextmanager
async def socket_sender(channel: Channel) -> AsyncIterator[FrameSender]:
    await channel.set_queries()
    yield FrameSender(channel)
