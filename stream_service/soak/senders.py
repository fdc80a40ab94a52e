"""The interface of a soak's transports, and the one that sends over the WebSocket."""

import json
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import Any, Protocol

from websockets.asyncio.client import ClientConnection

from stream_service.soak.footage import Footage
from stream_service.soak.service import Service


@dataclass(frozen=True)
class Channel:
    """One stream's socket, on which its results come."""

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


class FrameSender(Protocol):
    async def send(self, index: int) -> None: ...

    def frame_of(self, result: dict[str, Any]) -> int:
        """Returns the index under which the result's frame was sent."""


Opener = Callable[[Channel], AbstractAsyncContextManager[FrameSender]]


class _SocketSender:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    async def send(self, index: int) -> None:
        await self._channel.socket.send(self._channel.footage.frame(self._channel.number, index))

    def frame_of(self, result: dict[str, Any]) -> int:
        return int(result["frame"])


@asynccontextmanager
async def socket_sender(channel: Channel) -> AsyncIterator[FrameSender]:
    await channel.set_queries()
    yield _SocketSender(channel)
