"""Calls between the front and one replica, in order. Ray carries them, a batch at a time in each direction.

An async actor runs its calls in any order, and cannot call its driver. So one batch is in flight at a time.
"""

import asyncio
import logging
from collections.abc import Coroutine
from itertools import count
from typing import Any, NamedTuple

from stream_service.errors import InputError
from stream_service.tasks import wait_at_most

log = logging.getLogger(__name__)

HEARTBEAT_S = 0.5
LOST = "its replica was lost"


class Message(NamedTuple):
    method: str | None  # None in a reply
    arguments: tuple[Any, ...]
    ticket: int | None = None  # of a call, and of its reply


class Wire:
    """One side's end of the calls. `outgoing` and `incoming` connect it to the other side."""

    def __init__(self) -> None:
        self.unsent: list[Message] = []
        self.is_cut = False
        self._has_unsent = asyncio.Event()
        self._tickets = count()
        self._replies: dict[int, asyncio.Future[Any]] = {}
        self._serving: set[asyncio.Task[None]] = set()

    def cast(self, method: str, *arguments: Any) -> None:
        """Calls a plain method on the other side, without waiting."""
        self._send(Message(method, arguments))

    async def call(self, method: str, *arguments: Any) -> Any:
        """Awaits a coroutine on the other side, which runs on if this is cancelled. Raises InputError."""
        if self.is_cut:
            raise InputError("engine_failed", LOST)
        reply = self._replies[ticket := next(self._tickets)] = asyncio.get_running_loop().create_future()
        self._send(Message(method, arguments, ticket))
        try:
            return await reply
        finally:
            del self._replies[ticket]

    async def outgoing(self) -> list[Message]:
        """Returns the next batch to send. An empty one is a heartbeat."""
        await wait_at_most(HEARTBEAT_S, self._has_unsent.wait())
        self._has_unsent.clear()
        batch, self.unsent = self.unsent, []
        return batch

    async def incoming(self, batch: list[Message], handler: object) -> None:
        for method, arguments, ticket in batch:
            if method and ticket is None:
                getattr(handler, method)(*arguments)
            elif method:
                self._serving.add(
                    task := asyncio.create_task(self._serve(getattr(handler, method)(*arguments), ticket))
                )
                task.add_done_callback(self._serving.discard)
                await asyncio.sleep(0)  # so that it begins before what was sent after it
            elif ticket is not None and (reply := self._replies.get(ticket)) and not reply.done():
                result, error = arguments
                reply.set_exception(error) if error else reply.set_result(result)

    async def cut(self) -> None:
        """Ends the wire. Our calls fail, and those that we are serving run to their end."""
        self.is_cut = True
        for reply in self._replies.values():
            if not reply.done():
                reply.set_exception(InputError("engine_failed", LOST))
        if self._serving:
            await asyncio.wait(self._serving)

    async def _serve(self, work: Coroutine[Any, Any, Any], ticket: int | None) -> None:
        try:
            self._send(Message(None, (await work, None), ticket))
        except InputError as error:
            self._send(Message(None, (None, error), ticket))
        except Exception as error:
            log.exception("a call failed")
            self._send(Message(None, (None, RuntimeError(type(error).__name__)), ticket))

    def _send(self, message: Message) -> None:
        if not self.is_cut:
            self.unsent.append(message)
            self._has_unsent.set()
