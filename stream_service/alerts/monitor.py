"""Applies rules to results. An alert gets its picture, is stored, is described, and is then announced."""

import asyncio
import logging
import uuid
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any, Literal, TypeVar

from engine import Result
from stream_service.alerts.sink import AlertSink
from stream_service.alerts.timer import RuleTimer
from stream_service.errors import InputError
from stream_service.events import AlertEvent, OpenAlert, ResultEvent, StatusEvent, now_as_text
from stream_service.limits import Limits
from stream_service.queries.answers import to_branch
from stream_service.queries.rule import Rule
from stream_service.queries.spec import Query
from stream_service.scheduling.calls import Call
from stream_service.sources.frame import FrameImage, ImageLost
from stream_service.sources.images import encoded_image
from stream_service.sources.views import JpegView
from stream_service.streams import events
from stream_service.streams.listeners import Answer, Listeners, LocalListener
from stream_service.streams.stream import Stream

log = logging.getLogger(__name__)
T = TypeVar("T")

RETRY_S = 2.0
_DESCRIBE_S = 60.0
_CLOSING_S = 2.0
_MOST_WAITING_A_RULE, _MOST_WAITING = 16, 512  # unannounced starts and ends; beyond these, timers stand still
_SNAPSHOT = JpegView(longest_side=1920, quality=85)
_CAPTION = Query(kind="caption")


@dataclass(eq=False)
class _Backlog:
    """One rule's unannounced starts and ends. Each is a task that waits for the one before it."""

    last: asyncio.Task[None]
    length: int


@dataclass(eq=False)
class _Alert:
    """An open alert."""

    event: AlertEvent  # its start
    last_sight: ResultEvent | str  # the last result that met its rule, or only a time if another run had that
    unseen_since: str | None = None  # the time since which its stream has not been live
    gap_timer: asyncio.TimerHandle | None = None

    @classmethod
    def inherited(cls, alert: OpenAlert) -> "_Alert":
        since = alert.unseen_since or now_as_text()
        return cls(alert.event, since, since)


class AlertMonitor(LocalListener):
    """Owns the rules' timers and the open alerts."""

    def __init__(
        self, sink: AlertSink, new_call: Callable[[], Call], limits: Limits, listeners: Listeners
    ) -> None:
        self._sink, self._new_call, self._limits, self._listeners = sink, new_call, limits, listeners
        self._timers: dict[str, dict[str, tuple[Query, RuleTimer]]] = {}  # by stream and query
        self._open: dict[str, dict[str, _Alert]] = {}  # likewise
        for alert in sink.unended():
            self._open.setdefault(alert.event["stream"], {})[alert.event["query"]] = _Alert.inherited(alert)
        self._streams: dict[str, Stream] = {}  # those that have rules
        self._backlogs: dict[tuple[str, str], _Backlog] = {}  # by stream and query
        self._tasks: set[asyncio.Task[None]] = set()

    def adopt(self, stream_id: str, alerts: list[OpenAlert]) -> None:
        """Takes over the open alerts of a stream that is about to come to this replica."""
        for former in self._open.pop(stream_id, {}).values():
            if former.gap_timer:
                former.gap_timer.cancel()
        if alerts:
            self._open[stream_id] = {alert.event["query"]: _Alert.inherited(alert) for alert in alerts}

    def alerting(self, stream_id: str) -> frozenset[str]:
        """Returns the ids of the stream's queries that have an open alert."""
        return frozenset(self._open.get(stream_id, ()))

    def on_stream(self, stream: Stream) -> None:
        """Gives new rules their timers. An alert outlasts a change of its rule, but not of its question."""
        former, timers = self._timers.pop(stream.id, {}), {}
        for query in stream.config.queries:
            if query.id in former and former[query.id][0] is query:
                timers[query.id] = former[query.id]
            elif query.alert:
                timers[query.id] = (query, RuleTimer(query.alert))
        self._streams.pop(stream.id, None)
        if timers:
            self._timers[stream.id], self._streams[stream.id] = timers, stream
        questions = {(query.id, query.kind, query.prompt) for query, _ in timers.values()}
        for query_id, alert in list(self._open.get(stream.id, {}).items()):
            if (query_id, alert.event["kind"], alert.event["prompt"]) not in questions:
                is_inherited = isinstance(alert.last_sight, str) and alert.unseen_since
                self._close(stream, query_id, alert.last_sight if is_inherited else now_as_text())
        self._time_gaps(stream)

    def on_status(self, event: StatusEvent) -> None:
        if event["state"] == "offline":
            self._pause(event["stream"])
        if stream := self._streams.get(event["stream"]):
            self._time_gaps(stream)

    def on_model_restart(self) -> None:
        for stream_id in self._timers:
            self._pause(stream_id)

    def on_answer(self, answer: Answer) -> None:
        stream, query = answer.stream, answer.query
        if not (rule := query.alert):
            return
        _, timer = self._timers[stream.id][query.id]
        backlog = self._backlogs.get((stream.id, query.id))
        is_full = len(self._tasks) >= _MOST_WAITING or (backlog and backlog.length >= _MOST_WAITING_A_RULE)
        alert = self._open.get(stream.id, {}).get(query.id)
        if (is_met := rule.is_met(answer.event)) and alert:
            alert.last_sight = answer.event
        if is_full or is_met is None:
            timer.pause()
        elif timer.flips(alert is not None, is_met, answer.received.frame.moment):
            self._close(stream, query.id, answer.event) if alert else self._begin(answer, rule)

    async def aclose(self) -> None:
        for alerts in self._open.values():
            for timer in filter(None, (alert.gap_timer for alert in alerts.values())):
                timer.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_CLOSING_S)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _pause(self, stream_id: str) -> None:
        for _, timer in self._timers.get(stream_id, {}).values():
            timer.pause()

    def _time_gaps(self, stream: Stream) -> None:
        """Sets the timers that end the stream's alerts after `gap_s`, or stops them if it is live."""
        for query_id, alert in self._open.get(stream.id, {}).items():
            if alert.gap_timer:
                alert.gap_timer.cancel()
            rule = self._timers[stream.id][query_id][0].alert
            if stream.state == "live":
                alert.unseen_since = None
                continue
            alert.unseen_since = alert.unseen_since or now_as_text()
            if rule and rule.gap_s is not None:
                unseen_s = (datetime.now(UTC) - datetime.fromisoformat(alert.unseen_since)).total_seconds()
                end = partial(self._end_in_gap, stream, query_id, alert)
                alert.gap_timer = asyncio.get_running_loop().call_later(rule.gap_s - max(unseen_s, 0), end)

    def _end_in_gap(self, stream: Stream, query_id: str, alert: _Alert) -> None:
        self._timers[stream.id][query_id][1].reset()
        self._close(stream, query_id, alert.last_sight, "gap")

    def _begin(self, answer: Answer, rule: Rule) -> None:
        stream, query_id = answer.stream, answer.query.id
        alert = events.alert_start(uuid.uuid4().hex, answer.event)
        self._open.setdefault(stream.id, {})[query_id] = _Alert(alert, answer.event)
        self._time_gaps(stream)  # the answer may have come after its stream went dark
        jpeg = asyncio.ensure_future(_jpeg(answer.received.kept_image))
        self._enqueue(stream, query_id, partial(self._announce_start, stream, alert, jpeg, rule))

    def _close(
        self, stream: Stream, query_id: str, last: ResultEvent | str, reason: Literal["gap"] | None = None
    ) -> None:
        alert = self._open[stream.id].pop(query_id)
        if not self._open[stream.id]:
            del self._open[stream.id]
        if alert.gap_timer:
            alert.gap_timer.cancel()
        # The end is built in its turn, since only then does the start have its picture's link.
        build = partial(events.alert_end, alert.event, last, reason)
        self._enqueue(stream, query_id, partial(self._announce_end, stream, build))

    def _enqueue(self, stream: Stream, query_id: str, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        name = (stream.id, query_id)
        backlog = self._backlogs.get(name)
        earlier = backlog.last if backlog else None

        async def in_turn() -> None:
            try:
                if earlier:
                    await asyncio.wait([earlier])
                with suppress(InputError):  # `_record` has reported it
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
        alert["snapshot"] = await self._record(stream, alert, start)
        if rule.describe and jpeg:
            alert["description"] = await self._describe(stream, jpeg)
        await self._record(stream, alert, partial(self._sink.complete, alert))
        if jpeg:
            self._listeners.alert_picture(stream.id, jpeg)
        _announce(stream, alert.copy())

    async def _announce_end(self, stream: Stream, build: Callable[[], AlertEvent]) -> None:
        ended = build()
        await self._record(stream, ended, partial(self._sink.end, ended))
        _announce(stream, ended)

    async def _record(self, stream: Stream, alert: AlertEvent, write: Callable[[], Awaitable[T]]) -> T:
        """Writes to the sink, again and again if that is worth it. The first failure is reported."""
        is_reported = False
        while True:
            try:
                return await write()
            except InputError as error:
                if not is_reported:
                    stream.publish_error(error, alert["query"])
                is_reported = True
                if not self._sink.retries:
                    raise
            await asyncio.sleep(RETRY_S)

    async def _describe(self, stream: Stream, jpeg: bytes) -> str | None:
        try:
            async with asyncio.timeout(_DESCRIBE_S):
                with closing(self._new_call()) as call:
                    await call.ask([encoded_image(jpeg, Limits())], to_branch(_CAPTION, self._limits))
                    while not isinstance(event := await call.next_event(), Result):
                        pass
                    return event.text
        except (InputError, TimeoutError) as error:
            log.warning("%s: an alert goes without its description: %s", stream.id, str(error) or "no time")
            return None


def _announce(stream: Stream, alert: AlertEvent) -> None:
    log.info("%s: the alert %r %s", stream.id, alert["query"], alert["state"])
    stream.publish(alert)


async def _jpeg(image: FrameImage | None) -> bytes | None:
    """Returns an alert's picture, or None if its worker has died. The alert then goes without one."""
    with suppress(InputError, ImageLost, MemoryError):
        return await image.jpeg(_SNAPSHOT) if image else None
    return None
