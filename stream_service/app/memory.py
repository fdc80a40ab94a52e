"""Gives a removed stream's memory back to the system."""

import asyncio
from collections.abc import Callable, Iterable
from typing import NoReturn

from stream_service.system import release_free_memory


async def release_memory_after_removals(stream_ids: Callable[[], Iterable[str]]) -> NoReturn:
    """Checks the streams once a second, so that many removals at once cost one release."""
    while True:
        before = set(stream_ids())
        await asyncio.sleep(1)
        if before.difference(stream_ids()):
            await asyncio.to_thread(release_free_memory)
