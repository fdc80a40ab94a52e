"""Applies rules to results and crossings, and decides when an alert starts and ends."""

import asyncio
import logging
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import Any, Literal, NamedTuple

from stream_service.alerts.announcer import Announcer
from stream_service.alerts.sink import AlertSink
from stream_service.alerts.timer import RuleTimer
from stream_service.events import AlertEvent, Observation, OpenAlert, StatusEvent, now_as_text
from stream_service.limits import Limits
from stream_service.queries.rule import Rule
from stream_service.queries.spec import Query
from stream_service.scheduling.calls import Call
from stream_service.streams import events
from stream_service.streams.listeners import Answer, Listeners, LocalListener, Sighting
from stream_service.streams.received import ReceivedFrame
from stream_service.streams.stream import Stream

log = logging.getLogger(__name__)

_OBJECT_FIELDS = ("id", "x_min", "y_min", "x_max", "y_max")


class _Subject(NamedTuple):
    """What an alert is about. Each subject has at most one open alert."""

    query: str
    track: int | None = None  # for a query with `each`

    @classmethod
    def of(cls, alert: AlertEvent) -> "_Subject":
        return cls(alert["query"], alert["object"]["id"] if "object" in alert else None)


@dataclass(eq=False)
class _WatchedRule:
    query: Query
    rule: Rule
    timers: dict[int | None, RuleTimer] = field(default_factory=dict)  # by track


@dataclass(eq=False)
class _Alert:
    """An open alert."""

    event: AlertEvent  # its start
    last_sight: Observation | str  # the last that met its rule, or only a time if another run had that
    unseen_since: str | None = None  # the time since which its stream has not been live
    gap_timer: asyncio.TimerHandle | None = None

    @classmethod
    def inherited(cls, alert: OpenAlert) -> "_Alert":
        since = alert.unseen_since or now_as_text()
        return cls(alert.event, since, since)

    def fits(self, watched: _WatchedRule) -> bool:
        """Returns whether it can go on under this rule. Tracks, and so their alerts, end with their run."""
        query, event = watched.query, self.event
        if "object" in event and isinstance(self.last_sight, str):
            return False
        is_alike = ("object" in event) == bool(query.each) and not watched.rule.crossing
        return is_alike and (event["kind"], event["prompt"]) == (query.kind, query.prompt)


class AlertMonitor(LocalListener):
    """Owns the rules' timers and the open alerts."""

    def __init__(
        self, sink: AlertSink, new_call: Callable[[], Call], limits: Limits, listeners: Listeners
    ) -> None:
        self._announcer = Announcer(sink, new_call, limits, listeners)
        self._rules: dict[str, dict[str, _WatchedRule]] = {}  # by stream and query
        self._open: dict[str, dict[_Subject, _Alert]] = {}  # by stream
        for alert in sink.unended():
            self._open.setdefault(alert.event["stream"], {})[_Subject.of(alert.event)] = _Alert.inherited(
                alert
            )
        self._streams: dict[str, Stream] = {}  # those that have rules

    def adopt(self, stream_id: str, alerts: list[OpenAlert]) -> None:
        """Takes over the open alerts of a stream that is about to come to this replica."""
        for former in self._open.pop(stream_id, {}).values():
            if former.gap_timer:
                former.gap_timer.cancel()
        if alerts:
            self._open[stream_id] = {_Subject.of(alert.event): _Alert.inherited(alert) for alert in alerts}

    def alerting(self, stream_id: str) -> frozenset[str]:
        """Returns the ids of the stream's queries that have an open alert."""
        return frozenset(subject.query for subject in self._open.get(stream_id, ()))

    def on_stream(self, stream: Stream) -> None:
        """Gives new rules their timers. An alert outlasts a change of its rule, but not of its question."""
        former, rules = self._rules.pop(stream.id, {}), {}
        for query in stream.config.queries:
            if query.id in former and former[query.id].query is query:
                rules[query.id] = former[query.id]
            elif query.alert:
                rules[query.id] = _WatchedRule(query, query.alert)
        self._streams.pop(stream.id, None)
        if rules:
            self._rules[stream.id], self._streams[stream.id] = rules, stream
        for subject, alert in list(self._open.get(stream.id, {}).items()):
            if not (subject.query in rules and alert.fits(rules[subject.query])):
                is_inherited = isinstance(alert.last_sight, str) and alert.unseen_since
                self._close(stream, subject, alert.last_sight if is_inherited else now_as_text())
        self._time_gaps(stream)

    def on_status(self, event: StatusEvent) -> None:
        if event["state"] == "offline":
            self._pause(event["stream"])
        if stream := self._streams.get(event["stream"]):
            self._time_gaps(stream)

    def on_model_restart(self) -> None:
        for stream_id in self._rules:
            self._pause(stream_id)

    def on_answer(self, answer: Answer) -> None:
        stream, query, received, event, _ = answer
        if not (rule := query.alert) or rule.crossing:
            return
        if not query.each:
            self._judge(stream, _Subject(query.id), received, event, rule.is_met(event))
            return
        for found in (each for each in event["value"] if each["frame"] == event["frame"]):
            seen = events.observation(stream.id, query, received.frame, found["value"], found["probability"])
            self._judge(stream, _Subject(query.id, found["id"]), received, seen, rule.is_met(seen), found)

    def on_skip(self, answer: Answer) -> None:
        watched = self._rules.get(answer.stream.id, {}).get(answer.query.id)
        if watched and watched.query is answer.query:  # a new query may be skipped before `on_stream`
            for subject in self._subjects(answer.stream.id, answer.query.id):
                self._judge(answer.stream, subject, answer.received, answer.event, is_met=False)

    def on_sighting(self, sighting: Sighting) -> None:
        stream, received = sighting.stream, sighting.received
        for name, watched in self._rules.get(stream.id, {}).items():
            if watched.rule.crossing and name == sighting.query.id:
                self._announce_crossings(sighting, watched.rule)
            elif watched.query.each == sighting.query.id:
                unseen = events.observation(stream.id, watched.query, received.frame, None, None)
                for subject in self._subjects(stream.id, name):
                    if subject.track in sighting.outside:
                        self._judge(stream, subject, received, unseen, is_met=False)
                    elif subject.track not in sighting.alive:
                        watched.timers.pop(subject.track, None)
                        if subject in self._open.get(stream.id, ()):
                            self._close(stream, subject, unseen)

    async def aclose(self) -> None:
        for alerts in self._open.values():
            for timer in filter(None, (alert.gap_timer for alert in alerts.values())):
                timer.cancel()
        await self._announcer.aclose()

    def _subjects(self, stream_id: str, query_id: str) -> list[_Subject]:
        """Returns those of a query's subjects that have an open alert or a timer."""
        opened = [subject for subject in self._open.get(stream_id, ()) if subject.query == query_id]
        timed = [_Subject(query_id, track) for track in self._rules[stream_id][query_id].timers]
        return list(dict.fromkeys(opened + timed))

    def _judge(
        self,
        stream: Stream,
        subject: _Subject,
        received: ReceivedFrame,
        seen: Observation,
        is_met: bool | None,
        box: dict[str, Any] | None = None,
    ) -> None:
        watched, alert = self._rules[stream.id][subject.query], self._open.get(stream.id, {}).get(subject)
        if not (timer := watched.timers.get(subject.track)):
            timer = watched.timers[subject.track] = RuleTimer(watched.rule)
        if is_met and alert:
            alert.last_sight = seen
        if is_met is None or not self._announcer.has_room(stream, subject.query):
            timer.pause()
        elif timer.flips(alert is not None, is_met, received.frame.moment):
            if alert:
                self._close(stream, subject, seen)
                return
            started = _start_of(seen, box)
            self._open.setdefault(stream.id, {})[subject] = _Alert(started, seen)
            self._time_gaps(stream)  # the answer may have come after its stream went dark
            self._announcer.start(stream, started, received.kept_image, watched.rule)

    def _announce_crossings(self, sighting: Sighting, rule: Rule) -> None:
        stream, query, received = sighting.stream, sighting.query, sighting.received
        for crossing in (each for each in sighting.crossings if rule.crossing in ("any", each["direction"])):
            if self._announcer.is_full:
                log.warning("%s: a crossing gets no alert, since too many wait to be stored", stream.id)
                continue
            box = next(box for box in sighting.event["value"] if box["id"] == crossing["id"])
            seen = events.observation(stream.id, query, received.frame, [box], None)
            started = _start_of(seen, box)
            started["direction"] = crossing["direction"]
            self._announcer.start(stream, started, received.kept_image, rule)
            self._announcer.end(stream, query.id, partial(events.alert_end, started, seen))

    def _pause(self, stream_id: str) -> None:
        for watched in self._rules.get(stream_id, {}).values():
            for timer in watched.timers.values():
                timer.pause()

    def _time_gaps(self, stream: Stream) -> None:
        """Sets the timers that end the stream's alerts after `gap_s`, or stops them if it is live."""
        for subject, alert in self._open.get(stream.id, {}).items():
            if alert.gap_timer:
                alert.gap_timer.cancel()
            if stream.state == "live":
                alert.unseen_since = None
                continue
            alert.unseen_since = alert.unseen_since or now_as_text()
            if (gap_s := self._rules[stream.id][subject.query].rule.gap_s) is not None:
                unseen_s = (datetime.now(UTC) - datetime.fromisoformat(alert.unseen_since)).total_seconds()
                end = partial(self._end_in_gap, stream, subject, alert)
                alert.gap_timer = asyncio.get_running_loop().call_later(gap_s - max(unseen_s, 0), end)

    def _end_in_gap(self, stream: Stream, subject: _Subject, alert: _Alert) -> None:
        self._rules[stream.id][subject.query].timers.pop(subject.track, None)
        self._close(stream, subject, alert.last_sight, "gap")

    def _close(
        self, stream: Stream, subject: _Subject, last: Observation | str, reason: Literal["gap"] | None = None
    ) -> None:
        alert = self._open[stream.id].pop(subject)
        if not self._open[stream.id]:
            del self._open[stream.id]
        if alert.gap_timer:
            alert.gap_timer.cancel()
        self._announcer.end(stream, subject.query, partial(events.alert_end, alert.event, last, reason))


def _start_of(seen: Observation, box: dict[str, Any] | None) -> AlertEvent:
    alert = events.alert_start(uuid.uuid4().hex, seen)
    if box:
        alert["object"] = {name: box[name] for name in _OBJECT_FIELDS}
    return alert
