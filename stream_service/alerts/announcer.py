"""Gives an alert its picture and description, stores it, and announces it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from stream_service.alerts import questions
from stream_service.alerts.sink import AlertSink
from stream_service.errors import InputError
from stream_service.events import AlertEvent
from stream_service.limits import Limits
from stream_service.queries.rule import Rule
from stream_service.scheduling.calls import Call
from stream_service.sources.frame import FrameImage, ImageLost
from stream_service.sources.views import JpegView
from stream_service.streams.listeners import Listeners
from stream_service.streams.stream import Stream

log = logging.getLogger(__name__)
T = TypeVar("T")

RETRY_S = 2.0
_DESCRIBE_S = 60.0
_CLOSING_S = 2.0
_MOST_WAITING_A_RULE, _MOST_WAITING = 16, 512  # unannounced starts and ends; beyond these, timers stand still
_SNAPSHOT = JpegView(longest_side=1920, quality=85)


@dataclass(eq=False)
class _Backlog:
    """One rule's unannounced starts and ends. Each is a task that waits for the one before it."""

    last: asyncio.Task[None]
    length: int


class Announcer:
    """Keeps each rule's starts and ends in their order."""

    def __init__(
        self, sink: AlertSink, new_call: Callable[[], Call], limits: Limits, listeners: Listeners
    ) -> None:
        self._sink, self._new_call, self._limits, self._listeners = sink, new_call, limits, listeners
        self._backlogs: dict[tuple[str, str], _Backlog] = {}  # by stream and query
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def is_full(self) -> bool:
        return len(self._tasks) >= _MOST_WAITING

    def has_room(self, stream: Stream, query_id: str) -> bool:
        backlog = self._backlogs.get((stream.id, query_id))
        return not (self.is_full or (backlog and backlog.length >= _MOST_WAITING_A_RULE))

    def start(self, stream: Stream, alert: AlertEvent, jpeg: Awaitable[bytes | None], rule: Rule) -> None:
        """Announces a start, and meanwhile fills in its links and its `description`."""
        self._enqueue(stream, alert["query"], partial(self._announce_start, stream, alert, jpeg, rule))

    def end(self, stream: Stream, query_id: str, build: Callable[[], AlertEvent]) -> None:
        """Announces an end. It is built in its turn, when the start has its picture's link."""
        self._enqueue(stream, query_id, partial(self._announce_end, stream, build))

    async def aclose(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_CLOSING_S)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _enqueue(self, stream: Stream, query_id: str, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        name = (stream.id, query_id)
        backlog = self._backlogs.get(name)
        earlier = backlog.last if backlog else None

        async def in_turn() -> None:
            try:
                if earlier:
                    await asyncio.wait([earlier])
                with suppress(InputError):  # `record` has reported it
                    await work()
            finally:
                self._tasks.discard(task)
                self._backlogs[name].length -= 1
                if not self._backlogs[name].length:
                    del self._backlogs[name]

        self._tasks.add(task := asyncio.create_task(in_turn()))
        self._backlogs[name] = _Backlog(task, 1 + (backlog.length if backlog else 0))
        stream.add_task(task)

    async def _announce_start(
        self, stream: Stream, alert: AlertEvent, making: Awaitable[bytes | None], rule: Rule
    ) -> None:
        jpeg = await making
        start = partial(self._sink.start, alert, jpeg, rule.cooldown_s)
        try:
            links = await record(self._sink, stream, alert, start)
        except InputError:
            self._listeners.unannounced(alert["id"])
            raise
        alert["snapshot"], alert["clip"] = links["snapshot"], links["clip"]
        if rule.describe and jpeg:
            alert["description"] = await self._describe(stream, jpeg, rule)
        await record(self._sink, stream, alert, partial(self._sink.complete, alert))
        if jpeg:
            self._listeners.alert_picture(stream.id, jpeg)
        _announce(stream, alert.copy())

    async def _announce_end(self, stream: Stream, build: Callable[[], AlertEvent]) -> None:
        ended = build()
        await record(self._sink, stream, ended, partial(self._sink.end, ended))
        _announce(stream, ended)

    async def _describe(self, stream: Stream, jpeg: bytes, rule: Rule) -> str | None:
        branch = questions.description_branch(rule, self._limits)
        try:
            async with asyncio.timeout(_DESCRIBE_S):
                with closing(self._new_call()) as call:
                    await questions.ask(call, jpeg, branch, rule.describe_model)
                    return (await questions.answer(call)).text
        except (InputError, TimeoutError) as error:
            log.warning("%s: an alert goes without its description: %s", stream.id, str(error) or "no time")
            return None


async def record(sink: AlertSink, stream: Stream, alert: AlertEvent, use: Callable[[], Awaitable[T]]) -> T:
    """Uses the sink, again and again if that is worth it. The first failure is reported."""
    is_reported = False
    while True:
        try:
            return await use()
        except InputError as error:
            if not is_reported:
                stream.publish_error(error, alert["query"])
            is_reported = True
            if not sink.retries:
                raise
        await asyncio.sleep(RETRY_S)


def picture_of(image: FrameImage | None) -> asyncio.Future[bytes | None]:
    """Begins to make an alert's picture."""
    return asyncio.ensure_future(_jpeg(image))


def _announce(stream: Stream, alert: AlertEvent) -> None:
    log.info("%s: the alert %r %s", stream.id, alert["query"], alert["state"])
    stream.publish(alert)


async def _jpeg(image: FrameImage | None) -> bytes | None:
    """Returns an alert's picture, or None if its worker has died. The alert then goes without one."""
    with suppress(InputError, ImageLost, MemoryError):
        return await image.jpeg(_SNAPSHOT) if image else None
    return None
