"""The ordered messages between the front and one replica: frames, events, tokens and alerts.

A Ray call for each of those would cost several times the processor time, and an async actor runs its calls in
any order. So one batch is in flight in each direction, and the busier a side is, the larger the batches grow.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from stream_service.tasks import wait_at_most

log = logging.getLogger(__name__)
Receiver = TypeVar("Receiver")
P = ParamSpec("P")

Message = tuple[Callable[..., Awaitable[None] | None], tuple[Any, ...]]  # a method, and its arguments


class RpcChannel(Generic[Receiver]):
    """One side's end. A message is a method that runs on the other side's `Receiver`."""

    def __init__(self) -> None:
        self.unsent: list[Message] = []
        self.is_closed = False
        self._has_unsent, self._has_delivered = asyncio.Event(), asyncio.Event()
        self._batches_taken = self._batches_delivered = 0

    def send(
        self, method: Callable[Concatenate[Receiver, P], Awaitable[None] | None], *args: P.args, **_: P.kwargs
    ) -> None:
        """Queues a message, whose arguments go by position. A closed channel drops it."""
        if not self.is_closed:
            self.unsent.append((method, args))
            self._has_unsent.set()

    async def take(self, within_s: float | None = None) -> list[Message]:
        """Waits for messages, and returns them as the next batch. It is empty if the time is up."""
        await wait_at_most(within_s, self._has_unsent.wait())
        self._has_unsent.clear()
        self._batches_taken += 1
        batch, self.unsent = self.unsent, []
        return batch

    async def deliver(self, batch: list[Message], receiver: object) -> None:
        """Runs a batch from the other side. A message that fails is logged, and affects no other."""
        for method, args in batch:
            try:
                if unfinished := method(receiver, *args):
                    await unfinished
            except Exception:
                log.exception("the message %s failed", method.__name__)
        self._batches_delivered += 1
        self._has_delivered.set()

    @property
    def position(self) -> int:
        """Marks all that has been sent so far. A Ray call carries this, so as not to overtake any of it."""
        return self._batches_taken + bool(self.unsent)

    async def catch_up(self, position: int) -> None:
        """Waits until the other side's messages have been delivered up to its `position`."""
        while self._batches_delivered < position:
            self._has_delivered.clear()
            await self._has_delivered.wait()
