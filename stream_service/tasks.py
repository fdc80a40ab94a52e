"""Tools for asyncio: sets of tasks, pauses between retries, time limits, and a timer for silence."""

import asyncio
from collections.abc import Awaitable, Coroutine, Iterator
from contextlib import suppress
from typing import Any, NoReturn, TypeVar

T = TypeVar("T")

_CHECK_S = 0.5


async def first_to_end(*jobs: Coroutine[Any, Any, T]) -> T:
    """Runs the jobs until one ends, cancels and awaits the others, and returns or raises as that one did."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    return next(task for task in tasks if task in done).result()


async def wait_at_most(seconds: float | None, awaited: Awaitable[object]) -> None:
    """Returns when `awaited` ends or the time is up. None is no limit."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await awaited


class Tasks:
    """Holds background tasks until they end, since the event loop keeps only weak references to them."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def __len__(self) -> int:
        return len(self._tasks)

    def __iter__(self) -> Iterator[asyncio.Task[Any]]:
        return iter(self._tasks)

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        return self.add(asyncio.create_task(work))

    def add(self, task: asyncio.Task[T]) -> asyncio.Task[T]:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def wait(self) -> None:
        """Waits until no task is left, including any that start meanwhile."""
        while self._tasks:
            await asyncio.wait(self._tasks)

    async def cancel(self, after_s: float = 0) -> None:
        """Gives the tasks this long to end, and then cancels the rest and waits for them."""
        await wait_at_most(after_s, self.wait())
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)


class Backoff:
    """The pauses between retries. Each is twice the one before, up to `longest_s`."""

    def __init__(self, first_s: float, longest_s: float) -> None:
        self._first_s, self._longest_s, self._next_s = first_s, longest_s, first_s

    def next_s(self) -> float:
        pause_s, self._next_s = self._next_s, min(2 * self._next_s, self._longest_s)
        return pause_s

    async def sleep(self) -> None:
        await asyncio.sleep(self.next_s())

    def reset(self) -> None:
        self._next_s = self._first_s


class SilenceTimer:
    """Times a peer's silence. It counts checks, not seconds, so that a pause of this process is left out."""

    def __init__(self, limit_s: float) -> None:
        self._left_s = limit_s

    def reset(self, limit_s: float) -> None:
        self._left_s = limit_s

    async def run(self) -> NoReturn:
        """Raises TimeoutError once the limit has passed without a `reset`."""
        while self._left_s > 0:
            self._left_s -= _CHECK_S
            await asyncio.sleep(_CHECK_S)
        raise TimeoutError
