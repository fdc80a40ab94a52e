"""Lets a sender that reconnects take its stream over from its own vanished connection.

A stream has one sender. A sender that loses its network does not close its socket, and would hold the stream
until its keepalive ran out. So when another socket pushes a frame, the earlier senders are pinged first.
"""

import asyncio
import time

from stream_service.api.protocols import SocketProtocol

_PING_S = 2.0  # how long to wait for a pong, and then how long before that socket is pinged again


class SocketSender:
    """A socket that may push frames. The shared `pushers` lists each stream's senders, oldest first."""

    def __init__(
        self, stream_id: str, protocol: SocketProtocol, pushers: dict[str, list["SocketSender"]]
    ) -> None:
        self._stream_id, self._protocol, self._pushers = stream_id, protocol, pushers
        self._frames = 0
        self._trusted_until = 0.0
        self._closed = asyncio.Event()

    def count_frame(self) -> bool:
        """Counts a pushed frame, and returns whether another socket pushed before this one."""
        if not self._frames:
            self._pushers.setdefault(self._stream_id, []).append(self)
        self._frames += 1
        return self._pushers[self._stream_id][0] is not self

    async def drop_vanished_rivals(self) -> None:
        pushers = self._pushers[self._stream_id]
        await asyncio.gather(*(rival._drop_if_vanished() for rival in pushers[: pushers.index(self)]))

    def close(self) -> None:
        """Takes the socket off the list. Call it once the socket has left its stream."""
        self._closed.set()
        if self._frames:
            self._pushers[self._stream_id].remove(self)
            if not self._pushers[self._stream_id]:
                del self._pushers[self._stream_id]

    async def _drop_if_vanished(self) -> None:
        frames = self._frames
        if time.monotonic() < self._trusted_until:
            return
        if await self._protocol.answers_ping(_PING_S) or self._frames > frames:
            self._trusted_until = time.monotonic() + _PING_S
        else:
            self._protocol.transport.abort()
            await self._closed.wait()
