"""Applies rules to results. An alert gets its picture, is stored, is described, and only then announced."""

import asyncio
import logging
import uuid
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from engine import Result
from stream_service.alerts.sink import Alert, Keeper
from stream_service.app.metrics import Metrics
from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.queries.answers import to_branch
from stream_service.queries.rule import Rule
from stream_service.queries.spec import Query
from stream_service.scheduling.calls import Call
from stream_service.sources.frame import Picture, PictureLost
from stream_service.sources.images import image_picture
from stream_service.sources.views import JpegView
from stream_service.streams import events
from stream_service.streams.stream import Run, Stream

log = logging.getLogger(__name__)
T = TypeVar("T")
RuleName = tuple[str, str]  # a stream's id, and a query's

RETRY_S = 2.0
_DESCRIBE_S = 60.0
_CLOSING_S = 2.0
_MOST_WAITING_A_RULE, _MOST_WAITING = 16, 512  # beyond these, timers stand still
_SNAPSHOT = JpegView(longest_side=1920, quality=85)
_CAPTION = Query(kind="caption")


@dataclass(eq=False)
class _Chain:
    """One rule's changes, which are dealt with in order."""

    last: asyncio.Task[None]
    length: int


class Alerting:
    def __init__(
        self, keeper: Keeper, new_call: Callable[[], Call], limits: Limits, metrics: Metrics
    ) -> None:
        self.on_picture: Callable[[str, bytes], None] = lambda *_: None
        self._metrics = metrics
        self._keeper, self._new_call, self._limits = keeper, new_call, limits
        self._open: dict[str, dict[str, Alert]] = {}  # by stream and query
        for alert in keeper.unended():
            self._open.setdefault(alert["stream"], {})[alert["query"]] = alert
        self._chains: dict[RuleName, _Chain] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def adopt(self, stream_id: str, alerts: list[Alert]) -> None:
        self._open.pop(stream_id, None)
        if alerts:
            self._open[stream_id] = {alert["query"]: alert for alert in alerts}

    def open_queries(self, stream_id: str) -> set[str]:
        return set(self._open.get(stream_id, {}))

    def see(self, stream: Stream, run: Run, result: events.Event) -> None:
        query, trigger = run.standing.query, run.standing.trigger
        if not (query.alert and trigger):
            return None
        chain = self._chains.get((stream.id, query.id))
        is_full = len(self._tasks) >= _MOST_WAITING or (chain and chain.length >= _MOST_WAITING_A_RULE)
        if is_full or (is_met := query.alert.is_met(result)) is None:
            return trigger.pause()
        is_active = query.id in self._open.get(stream.id, {})
        if not trigger.flips(is_active, is_met, run.arrival.frame.moment):
            return None
        if is_active:
            return self._close(stream, query.id, result)
        alert = self._open.setdefault(stream.id, {})[query.id] = events.alert(uuid.uuid4().hex, result)
        jpeg = asyncio.ensure_future(_jpeg(run.arrival.kept))
        return self._enqueue(stream, query.id, partial(self._start, stream, alert, jpeg, query.alert))

    def end_those_without_a_rule(self, stream: Stream) -> None:
        """An alert outlasts a change of its rule's numbers, but not of its question."""
        for query_id, alert in list(self._open.get(stream.id, {}).items()):
            query = stream.standing[query_id].query if query_id in stream.standing else None
            if not (query and query.alert and (query.kind, query.prompt) == (alert["kind"], alert["prompt"])):
                self._close(stream, query_id, None)

    async def aclose(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_CLOSING_S)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _close(self, stream: Stream, query_id: str, result: events.Event | None) -> None:
        started = self._open[stream.id].pop(query_id)
        if not self._open[stream.id]:
            del self._open[stream.id]
        self._enqueue(stream, query_id, partial(self._end, stream, started, events.alert_end(result)))

    def _enqueue(self, stream: Stream, query_id: str, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        name = (stream.id, query_id)
        chain = self._chains.get(name)
        earlier = chain.last if chain else None

        async def in_turn() -> None:
            try:
                if earlier:
                    await asyncio.wait([earlier])
                with suppress(InputError):  # it has been reported
                    await work()
            finally:
                self._tasks.discard(task)
                self._chains[name].length -= 1
                if not self._chains[name].length:
                    del self._chains[name]
                stream.unannounced -= 1
                stream.progressed.set()

        self._tasks.add(task := asyncio.create_task(in_turn()))
        self._chains[name] = _Chain(task, 1 + (chain.length if chain else 0))
        stream.unannounced += 1

    async def _start(self, stream: Stream, alert: Alert, making: Awaitable[bytes | None], rule: Rule) -> None:
        jpeg = await making
        alert["snapshot"] = await self._kept(
            stream, alert, partial(self._keeper.start, alert, jpeg, rule.cooldown_s)
        )
        if rule.describe and jpeg:
            alert["description"] = await self._describe(stream, jpeg)
        await self._kept(stream, alert, partial(self._keeper.complete, alert))
        if jpeg:
            self.on_picture(stream.id, jpeg)
        self._announce(stream, dict(alert))

    async def _end(self, stream: Stream, started: Alert, end: events.Event) -> None:
        await self._kept(stream, started, partial(self._keeper.end, started | end))
        self._announce(stream, started | end)

    def _announce(self, stream: Stream, alert: Alert) -> None:
        log.info("%s: the alert %r %s", stream.id, alert["query"], alert["state"])
        self._metrics.alerts.labels(alert["state"]).inc()
        stream.publish(alert)

    async def _kept(self, stream: Stream, alert: Alert, keep: Callable[[], Awaitable[T]]) -> T:
        is_reported = False
        while True:
            try:
                return await keep()
            except InputError as error:
                if not is_reported:
                    self._metrics.errors.labels(error.code).inc()
                    stream.report(error, query=alert["query"])
                is_reported = True
                if not self._keeper.is_patient:
                    raise
            await asyncio.sleep(RETRY_S)

    async def _describe(self, stream: Stream, jpeg: bytes) -> str | None:
        try:
            async with asyncio.timeout(_DESCRIBE_S):
                with closing(self._new_call()) as call:
                    await call.ask([image_picture(jpeg, Limits())], to_branch(_CAPTION, self._limits))
                    while not isinstance(event := await call.next_event(), Result):
                        pass
                    return event.text
        except (InputError, TimeoutError) as error:
            log.warning("%s: an alert goes without its description: %s", stream.id, str(error) or "no time")
            return None


async def _jpeg(picture: Picture | None) -> bytes | None:
    """None if its worker has died meanwhile: an alert without a picture is better than none."""
    with suppress(InputError, PictureLost, MemoryError):
        return await picture.jpeg(_SNAPSHOT) if picture else None
    return None
