"""Reads a recording in a thread, for an event loop."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import TypeVar

T = TypeVar("T")


@asynccontextmanager
async def read_ahead(
    start: Callable[[threading.Event], Generator[T, None, None]],
) -> AsyncIterator[AsyncIterator[T]]:
    """Gives the items of `start(stop)`. Each is read while the one before is used.

    FFmpeg may crash unless one thread opens, reads and closes a file.
    """
    stop = threading.Event()
    items = start(stop)

    async def each() -> AsyncIterator[T]:
        coming = thread.submit(next, items, None)
        while (item := await asyncio.wrap_future(coming)) is not None:
            coming = thread.submit(next, items, None)
            yield item

    with ThreadPoolExecutor(1) as thread:
        try:
            yield each()
        finally:
            stop.set()
            thread.submit(items.close)
