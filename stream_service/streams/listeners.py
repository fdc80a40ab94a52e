"""Listeners: how rules, storage, MQTT and metrics learn what happens on streams.

To add one, subclass `Listener`, override the hooks that you need, and add it to the list in `app/front.py`.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVarTuple

from engine import Result
from stream_service.events import (
    AlertEvent,
    ChangeEvent,
    CrossingEvent,
    ErrorEvent,
    ResultEvent,
    StatusEvent,
    StreamEvent,
    TracksEvent,
    VisitEvent,
)
from stream_service.queries.rule import Rule
from stream_service.queries.spec import Query
from stream_service.streams.config import StreamConfig
from stream_service.streams.received import ReceivedFrame
from stream_service.streams.stream import Stream

log = logging.getLogger(__name__)

Ts = TypeVarTuple("Ts")

_LOG_EACH_S = 60.0  # the least time between two logged failures of one hook, which may fail at every frame


@dataclass(frozen=True)
class StreamSummary:
    """A stream as it was when it was made, changed or removed. Unlike a `Stream`, it can be pickled."""

    id: str
    config: StreamConfig
    alerting: frozenset[str]  # the queries that have an open alert
    is_live: bool
    is_removed: bool
    is_new: bool = False  # it has just been made, and has yet to get its configuration


class LocalResult(NamedTuple):
    """A result with its stream, its frame and the model's output, which never leave this process."""

    stream: Stream
    query: Query
    received: ReceivedFrame
    event: ResultEvent
    output: Result
    is_glimpse: bool = False  # the usual scene came, unanswered, between the query's last frame and this one


class Sighting(NamedTuple):
    """One query's tracks in one frame, with the stream and the frame, which never leave this process."""

    stream: Stream
    query: Query
    received: ReceivedFrame
    event: TracksEvent
    alive: set[int]  # ids of the tracks that have not ended, including those that the event leaves out
    outside: set[int]  # ids of the tracks that are in sight, but outside the query's zone
    crossings: list[CrossingEvent]
    visiting: set[int]  # ids of the tracks whose visits have not ended


class Onset(NamedTuple):
    """An alert that has just begun, before it is stored, verified or announced."""

    stream: Stream
    alert: AlertEvent
    rule: Rule
    moment: float  # of its frame
    first_moment: float | None = None  # when its rule was first met, or the verifier last rejected it


class Listener:
    """Is called for every stream, on Ray too. Its hooks run on the event loop, so they must not block.

    Events are shared with other listeners and with sockets, so a hook must not change them.
    """

    def on_result(self, event: ResultEvent) -> None:
        """A query was answered."""

    def on_change(self, event: ChangeEvent) -> None:
        """A stored stream's answer has changed, or a gap has begun."""

    def on_alert(self, event: AlertEvent) -> None:
        """An alert has started or ended, and is stored."""

    def on_crossing(self, event: CrossingEvent) -> None:
        """An object has crossed a line."""

    def on_visit(self, event: VisitEvent) -> None:
        """An object has left a zone or the view."""

    def on_status(self, event: StatusEvent) -> None:
        """A stream's state has changed."""

    def on_error(self, event: ErrorEvent) -> None:
        """A query or a frame has failed."""

    def on_summary(self, summary: StreamSummary) -> None:
        """A stream was made, changed or removed."""

    def on_alert_picture(self, stream_id: str, jpeg: bytes) -> None:
        """An alert with this image is about to be announced."""


class LocalListener(Listener):
    """A listener that needs frames or live streams. It runs beside the scheduler: on Ray, in each replica.

    `app/node.py` adds these.
    """

    def on_answer(self, answer: LocalResult) -> None:
        """A query was answered, and its result has been published."""

    def on_skip(self, answer: LocalResult) -> None:
        """A query's `when` has skipped it. Of consecutive skips, only the first is published as a result."""

    def on_sighting(self, sighting: Sighting) -> None:
        """A frame's tracks and crossings have been published."""

    def on_onset(self, onset: Onset) -> None:
        """An alert has begun. Either `on_alert` or `on_unannounced` follows."""

    def on_unannounced(self, alert_id: str) -> None:
        """An alert that began will never be announced: it was rejected, or could not be stored."""

    def on_stream(self, stream: Stream) -> None:
        """A stream was changed or removed. This comes before its summary."""

    def on_model_restart(self) -> None:
        """A model's process has failed, so answers were missed."""


def _calls(hook: Callable[[Any, *Ts], None]) -> Callable[["Listeners", *Ts], None]:
    """Returns a method of `Listeners` that calls this hook of every listener."""
    name = hook.__name__.removeprefix("on_")
    return lambda listeners, *arguments: listeners._call(name, *arguments)


class Listeners:
    """Calls the hooks of several listeners. A hook that raises is logged, and affects nothing else."""

    change = _calls(Listener.on_change)
    summary = _calls(Listener.on_summary)
    alert_picture = _calls(Listener.on_alert_picture)
    answer = _calls(LocalListener.on_answer)
    skip = _calls(LocalListener.on_skip)
    sighting = _calls(LocalListener.on_sighting)
    onset = _calls(LocalListener.on_onset)
    unannounced = _calls(LocalListener.on_unannounced)
    stream = _calls(LocalListener.on_stream)
    model_restart = _calls(LocalListener.on_model_restart)

    def __init__(self, *listeners: Listener) -> None:
        self._hooks: dict[str, list[Callable[..., None]]] = defaultdict(list)  # by name, without `on_`
        self._logged_at: dict[Callable[..., None], float] = {}
        self.add(*listeners)

    def add(self, *listeners: Listener) -> None:
        """Subscribes only the hooks that each listener overrides, so that unused hooks cost nothing."""
        for listener in listeners:
            for name in (name for name in dir(LocalListener) if name.startswith("on_")):
                if getattr(type(listener), name, None) not in (None, getattr(LocalListener, name)):
                    self.subscribe(name.removeprefix("on_"), getattr(listener, name))

    def subscribe(self, name: str, hook: Callable[..., None]) -> None:
        self._hooks[name].append(hook)

    def wants(self, name: str) -> bool:
        return bool(self._hooks[name])

    def publish(self, event: StreamEvent) -> None:
        self._call(event["type"], event)

    def _call(self, name: str, *arguments: Any) -> None:
        for hook in self._hooks[name]:
            try:
                hook(*arguments)
            except Exception:
                if (now := time.monotonic()) > self._logged_at.get(hook, -_LOG_EACH_S) + _LOG_EACH_S:
                    self._logged_at[hook] = now
                    hook_name = getattr(hook, "__qualname__", hook)
                    log.exception("the listener %s failed; answers go on", hook_name)
