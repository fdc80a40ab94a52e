"""The front's record of where a stream runs."""

import asyncio
import time
from dataclasses import dataclass, field

from stream_service.cluster.link import ReplicaLink
from stream_service.cluster.remotes import RemoteSocket
from stream_service.cluster.channel import Wire


@dataclass(eq=False)
class Place:
    link: ReplicaLink
    wire: Wire  # cut, while the stream waits for another replica
    sockets: list[RemoteSocket] = field(default_factory=list)
    users: int = 0  # sockets and requests that count on it, whether or not the stream is there
    is_loss_published: bool = False  # to its sockets and the listeners
    moving: asyncio.Lock = field(default_factory=asyncio.Lock)  # held while it changes its replica
    stays_until: float = 0.0  # after its replica has refused to give it up

    @property
    def may_move(self) -> bool:
        """Whether the stream is running, with no request under way and no recent refusal to move."""
        is_quiet = self.users == len(self.sockets) and not self.moving.locked()
        return is_quiet and not self.wire.is_cut and time.monotonic() > self.stays_until
