"""Keeps the tasks of each rule in their order, and bounds their number."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from stream_service.errors import InputError
from stream_service.streams.stream import Stream
from stream_service.tasks import Tasks

Turn = Callable[[], Awaitable[None]]  # returns when the rule's earlier tasks have ended


class RuleQueues:
    def __init__(self, most_a_rule: int, most: int) -> None:
        self.tasks = Tasks()
        self._most_a_rule, self._most = most_a_rule, most
        self._queues: dict[tuple[str, str], list[asyncio.Task[None]]] = {}  # by stream and query

    @property
    def is_full(self) -> bool:
        return len(self.tasks) >= self._most

    def has_room(self, stream: Stream, query_id: str) -> bool:
        return not self.is_full and len(self._queues.get((stream.id, query_id), ())) < self._most_a_rule

    def add(self, stream: Stream, query_id: str, work: Callable[[Turn], Awaitable[None]]) -> None:
        """Starts `work` at once. It awaits its `Turn` before what must keep the order."""
        queue = self._queues.setdefault((stream.id, query_id), [])
        earlier = queue[-1:]

        async def turn() -> None:
            if earlier:
                await asyncio.wait(earlier)

        async def run() -> None:
            try:
                with suppress(InputError):  # the alert has reported it
                    await work(turn)
            finally:
                queue.remove(task)
                if not queue:
                    del self._queues[stream.id, query_id]

        queue.append(task := self.tasks.start(run()))
        stream.add_task(task)
