"""The threads that decode, cut and copy images for an event loop.

`run_in_executor` does the same, but its second future and its locks cost the loop several times as much,
and the loop's time for a frame decides how many cameras a service holds.
"""

import asyncio
import atexit
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
_Job = tuple[asyncio.Future[Any], Callable[..., Any], tuple[Any, ...]]

_THREADS = min(32, (os.cpu_count() or 1) + 4)  # more than the cores, so huge images block no others


def in_thread(work: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
    """Runs `work(*arguments)` in a thread, unless the future is cancelled before that starts."""
    future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
    _jobs().put((future, work, arguments))
    return future


@cache
def _jobs() -> "SimpleQueue[_Job | None]":
    """Returns the queue of jobs. The first call starts the threads."""
    jobs: SimpleQueue[_Job | None] = SimpleQueue()
    threads = [threading.Thread(target=_work, args=(jobs,), daemon=True) for _ in range(_THREADS)]
    for thread in threads:
        thread.start()

    @atexit.register  # a thread that is inside OpenCV while the interpreter ends would abort the process
    def finish() -> None:
        for _ in threads:
            jobs.put(None)
        for thread in threads:
            thread.join()

    return jobs


def _work(jobs: "SimpleQueue[_Job | None]") -> None:
    while job := jobs.get():
        _run(*job)
        del job  # an idle thread must not hold on to a frame


def _run(future: asyncio.Future[Any], work: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    loop = future.get_loop()
    if future.cancelled() or loop.is_closed():
        return
    try:
        outcome = (future, future.set_result, work(*arguments))
    except Exception as error:
        outcome = (future, future.set_exception, error)
    with suppress(RuntimeError):  # the loop has closed meanwhile
        loop.call_soon_threadsafe(_settle, *outcome)
    del future, outcome  # an error's traceback holds this frame, and would tie them into a cycle


def _settle(future: asyncio.Future[Any], settle: Callable[[Any], None], outcome: Any) -> None:
    if not future.cancelled():
        settle(outcome)
