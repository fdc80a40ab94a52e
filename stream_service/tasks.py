"""Runs coroutines side by side or for a limited time, and times the silence of a peer."""

import asyncio
from collections.abc import Awaitable, Coroutine
from contextlib import suppress
from typing import Any, NoReturn, TypeVar

T = TypeVar("T")

_CHECK_S = 0.5


async def first_to_end(*jobs: Coroutine[Any, Any, T]) -> T:
    """Returns or raises as the first job to end does, once the others have been cancelled and are gone."""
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


class SilenceTimer:
    """Times a peer's silence in checks, not by the clock, so that this process's own pause does not count."""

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
