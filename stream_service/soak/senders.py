"""How frames get to the service. This is the WebSocket's way, and what the others have in common."""

import json
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import Any, Protocol

from websockets.asyncio.client import ClientConnection

from stream_service.soak.footage import Footage
from stream_service.soak.service import Service


@dataclass(frozen=True)
class Line:
    """One stream's socket, on which its results come."""

    service: Service
    socket: ClientConnection
    stream: str
    number: int
    footage: Footage
    queries: list[dict[str, object]]

    @property
    def our_address(self) -> str:
        """As the service reaches it."""
        return str(self.socket.local_address[0])

    async def ask(self) -> None:
        await self.socket.send(json.dumps({"type": "queries", "queries": self.queries}))


class Sender(Protocol):
    async def send(self, index: int) -> None: ...

    def frame_of(self, result: dict[str, Any]) -> int:
        """The index under which it was sent."""


Opener = Callable[[Line], AbstractAsyncContextManager[Sender]]


class _SocketSender:
    def __init__(self, line: Line) -> None:
        self._line = line

    async def send(self, index: int) -> None:
        await self._line.socket.send(self._line.footage.frame(self._line.number, index))

    def frame_of(self, result: dict[str, Any]) -> int:
        return int(result["frame"])


@asynccontextmanager
async def socket_sender(line: Line) -> AsyncIterator[Sender]:
    await line.ask()
    yield _SocketSender(line)
