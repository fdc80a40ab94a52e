"""The front's record of where a stream runs."""

import asyncio
import time
from dataclasses import dataclass, field

from stream_service.cluster.link import ReplicaLink
from stream_service.cluster.remotes import RemoteSocket


@dataclass(eq=False)
class StreamPlacement:
    """A stream's replica, and the sockets that follow the stream when it moves."""

    link: ReplicaLink  # a lost one, while the stream waits for another replica
    sockets: list[RemoteSocket] = field(default_factory=list)
    users: int = 0  # the sockets and requests that need this record, even if the stream does not exist
    is_loss_published: bool = False  # to its sockets and the listeners
    moving: asyncio.Lock = field(default_factory=asyncio.Lock)  # held while it changes its replica
    teaching: asyncio.Lock = field(default_factory=asyncio.Lock)  # or older examples could overtake newer
    stays_until: float = 0.0  # after its replica has refused to release it

    @property
    def may_move(self) -> bool:
        """Whether the stream is running, with no request under way and no recent refusal to move."""
        is_quiet = self.users == len(self.sockets) and not self.moving.locked()
        return is_quiet and self.link.is_running and time.monotonic() > self.stays_until
