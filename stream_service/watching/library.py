"""The function `watch`, and the iterator that it returns."""

import asyncio
import logging
import os
import weakref
from collections.abc import AsyncIterable, Callable, Iterable, Mapping, Sequence
from typing import Any, Self

from stream_service.settings.model import Settings
from stream_service.watching.feeds import FrameRequest
from stream_service.watching.output import Event
from stream_service.watching.plan import make_plan
from stream_service.watching.run import Run
from stream_service.watching.thread import RunThread

log = logging.getLogger(__name__)

_Path = str | os.PathLike[str]


def watch(
    source: _Path | Iterable[Any] | AsyncIterable[Any],
    queries: Sequence[Mapping[str, Any]] | _Path | None = None,
    *,
    config: _Path | Settings | None = None,
    on_progress: Callable[[str], None] = log.info,
    **settings: Any,
) -> "Watch":
    """Answers queries on a source, and yields the events that `vlmstream watch` prints.

    `source` is what the command takes, or an iterable of frames. `queries` is a list, or a file of one.
    The keywords are the command's flags, a stream's fields and the settings. `on_progress` gets the lines
    that the command prints for its user, on another thread. Raises InputError, LoadError or OSError.
    """
    plan = make_plan(source, queries, config, settings)
    return Watch(Run(plan, on_progress), plan.frames)


class Watch:
    """The events of one run, for `for` or `async for`. It starts when the first is wanted.

    It ends when a loop over it is left, when it raises, and when it is closed or dropped. An iterable of
    frames is read here, by the caller, once the last frame's events have been taken.
    """

    def __init__(self, run: Run, frames: Iterable[Any] | AsyncIterable[Any]) -> None:
        self._run, self._thread = run, RunThread(run)
        self._frames: Any = aiter(frames) if isinstance(frames, AsyncIterable) else iter(frames)
        weakref.finalize(self, self._thread.stop)

    def __next__(self) -> Event:
        try:
            if isinstance(self._frames, AsyncIterable):
                raise TypeError("these frames come from an async iterable, so use `async for`")
            while isinstance(item := self._thread.take().result(), FrameRequest):
                item.answer(next(self._frames, item.END))
            if item is None:
                raise StopIteration
        except BaseException:
            self.close()
            raise
        return item

    async def __anext__(self) -> Event:
        try:
            while isinstance(item := await asyncio.wrap_future(self._thread.take()), FrameRequest):
                if isinstance(self._frames, AsyncIterable):
                    item.answer(await anext(aiter(self._frames), item.END))
                else:
                    item.answer(await asyncio.to_thread(next, self._frames, item.END))
            if item is None:
                raise StopAsyncIteration
        except BaseException:
            await self.aclose()
            raise
        return item

    def close(self) -> None:
        """Ends the run, and returns once its processes have ended and its files are whole."""
        self._thread.close()

    def rest(self) -> list[Event]:
        """Closes it, and returns the events that were not taken, with the spans and visits that were open."""
        self.close()
        return self._run.rest()

    async def aclose(self) -> None:
        self._thread.stop()
        await asyncio.to_thread(self.close)

    def __iter__(self) -> "_Loop":
        return _Loop(self)

    __aiter__ = __iter__

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


class _Loop:
    """One loop over a `Watch`. Python drops it when the loop is left, and that closes the `Watch`.

    An async generator would be closed only at some later turn of its event loop.
    """

    def __init__(self, events: Watch) -> None:
        self._events = events

    def __iter__(self) -> Self:
        return self

    __aiter__ = __iter__

    def __next__(self) -> Event:
        return next(self._events)

    async def __anext__(self) -> Event:
        return await anext(self._events)

    def __del__(self) -> None:
        self._events.close()
