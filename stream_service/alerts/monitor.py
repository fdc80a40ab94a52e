"""Applies rules to results and crossings, and decides when an alert starts and ends."""

import logging
import math
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from stream_service.alerts.announcer import Announcer, picture_of
from stream_service.alerts.gaps import Gap, interval_s
from stream_service.alerts.sink import AlertSink
from stream_service.alerts.state import Alert, Subject, WatchedRule
from stream_service.alerts.timer import SLACK_S, RuleTimer
from stream_service.alerts.verifier import Candidate, Verifier
from stream_service.events import AlertEvent, ErrorEvent, Observation, OpenAlert, StatusEvent, now_as_text
from stream_service.limits import Limits
from stream_service.scheduling.calls import Call
from stream_service.streams import events
from stream_service.streams.listeners import Listeners, LocalListener, LocalResult, Onset, Sighting
from stream_service.streams.received import ReceivedFrame
from stream_service.streams.stream import Stream

log = logging.getLogger(__name__)

_OBJECT_FIELDS = ("id", "x_min", "y_min", "x_max", "y_max")


class AlertMonitor(LocalListener):
    """Owns the rules' timers and the open alerts."""

    def __init__(
        self, sink: AlertSink, new_call: Callable[[], Call], limits: Limits, listeners: Listeners
    ) -> None:
        self._announcer = Announcer(sink, new_call, limits, listeners)
        self._verifier = Verifier(sink, self._announcer, new_call, limits, listeners)
        self._sink, self._listeners = sink, listeners
        self._rules: dict[str, dict[str, WatchedRule]] = {}  # by stream and query
        self._open: dict[str, dict[Subject, Alert]] = {}  # by stream
        self._inherited: dict[str, list[Alert]] = {}  # by stream, until it comes; oldest first
        for alert in sink.unended():
            self._inherit(alert)
        self._streams: dict[str, Stream] = {}  # those that have rules

    def adopt(self, stream_id: str, alerts: list[OpenAlert]) -> None:
        """Takes over the open alerts of a stream that is about to come to this replica."""
        for former in self._open.pop(stream_id, {}).values():
            former.gap.stop_timer()
        self._inherited.pop(stream_id, None)
        for alert in alerts:
            self._inherit(alert)

    def alerting(self, stream_id: str) -> frozenset[str]:
        """Returns the ids of the stream's queries that have an open alert."""
        alerts = self._open.get(stream_id, {}).items()
        return frozenset(
            about.query for about, alert in alerts if not (alert.is_pending or alert.is_rejected)
        )

    def on_stream(self, stream: Stream) -> None:
        """Gives new rules their timers. An alert outlasts a change of its rule, but not of its question."""
        former, rules = self._rules.pop(stream.id, {}), {}
        for query in stream.config.queries:
            if query.id in former and former[query.id].query is query:
                rules[query.id] = former[query.id]
            elif query.alert:
                rules[query.id] = WatchedRule(query, query.alert)
        self._streams.pop(stream.id, None)
        if rules:
            self._rules[stream.id], self._streams[stream.id] = rules, stream
        self._resume(stream, rules)
        for subject, alert in list(self._open.get(stream.id, {}).items()):
            if not (subject.query in rules and alert.fits(rules[subject.query])):
                is_inherited = isinstance(alert.last_sight, str) and alert.gap.since
                self._close(stream, subject, alert.last_sight if is_inherited else now_as_text())
        self._time_gaps(stream)

    def on_status(self, event: StatusEvent) -> None:
        if event["state"] in ("offline", "connecting"):
            self._pause(event["stream"])
        if stream := self._streams.get(event["stream"]):
            self._time_gaps(stream)

    def on_model_restart(self) -> None:
        """Any model may be the one that failed, so a query's gap begins only when its answer is due."""
        for stream_id, stream in self._streams.items():
            self._pause(stream_id)
            for subject, alert in self._open.get(stream_id, {}).items():
                alert.gap.miss(interval_s(stream, self._rules[stream_id][subject.query].query))
            self._time_gaps(stream)

    def on_error(self, event: ErrorEvent) -> None:
        watched = self._rules.get(event["stream"], {}).get(event.get("query", ""))
        if watched and event["code"] != "storage_failed":
            for subject, alert in self._open.get(event["stream"], {}).items():
                if subject.query == watched.query.id:
                    alert.gap.miss()
                    self._time_gap(self._streams[event["stream"]], subject, alert)
            for timer in watched.timers.values():
                timer.pause()

    def on_alert(self, event: AlertEvent) -> None:
        """Tells the sink of a gap that began before it had the alert."""
        alert = self._open.get(event["stream"], {}).get(Subject.of(event))
        if alert and alert.gap.since:
            self._sink.note_gap(alert.event["id"], alert.gap.since)

    def on_answer(self, answer: LocalResult) -> None:
        stream, query, received, event, _ = answer
        if not (rule := query.alert) or rule.crossing:
            return
        if not query.each:
            self._judge(stream, Subject(query.id), received, event, rule.is_met(event))
            return
        for found in (each for each in event["value"] if each["frame"] == event["frame"]):
            seen = events.observation(stream.id, query, received.frame, found["value"], found["probability"])
            is_met = None if found.get("unfamiliar") else rule.is_met(seen)
            self._judge(stream, Subject(query.id, found["id"]), received, seen, is_met, found)

    def on_skip(self, answer: LocalResult) -> None:
        watched = self._rules.get(answer.stream.id, {}).get(answer.query.id)
        if watched and watched.query is answer.query:  # a new query may be skipped before `on_stream`
            for subject in self._subjects(answer.stream.id, answer.query.id):
                self._judge(answer.stream, subject, answer.received, answer.event, is_met=False)

    def on_sighting(self, sighting: Sighting) -> None:
        stream, received = sighting.stream, sighting.received
        for name, watched in self._rules.get(stream.id, {}).items():
            if watched.rule.crossing and name == sighting.query.id:
                self._announce_crossings(sighting, watched)
            elif watched.query.each == sighting.query.id:
                unseen = events.observation(stream.id, watched.query, received.frame, None, None)
                for subject in self._subjects(stream.id, name):
                    if subject.track in sighting.outside:
                        self._judge(stream, subject, received, unseen, is_met=False)
                    elif subject.track not in sighting.alive:
                        watched.timers.pop(subject.track, None)
                        if subject in self._open.get(stream.id, ()):
                            self._close_cleared(stream, subject, unseen)

    async def aclose(self) -> None:
        for alerts in self._open.values():
            for alert in alerts.values():
                alert.gap.stop_timer()
        await self._verifier.aclose()
        await self._announcer.aclose()

    def _inherit(self, left: OpenAlert) -> None:
        alert, stream_id = Alert.inherited(left), left.event["stream"]
        self._inherited.setdefault(stream_id, []).append(alert)
        self._open.setdefault(stream_id, {})[Subject.of(alert.event)] = alert

    def _resume(self, stream: Stream, rules: dict[str, WatchedRule]) -> None:
        """Verifies the pending alerts of a former run, and ends those that a later alert has followed."""
        for alert in self._inherited.pop(stream.id, ()):
            event = alert.event
            if alert.candidate:
                query = watched.query if (watched := rules.get(event["query"])) else None
                is_same = query and (query.kind, query.prompt) == (event["kind"], event["prompt"])
                self._verifier.resume(stream, query if is_same else None, alert.candidate)
            if self._open.get(stream.id, {}).get(Subject.of(event)) is not alert:
                self._end(stream, alert, partial(events.alert_end, event, alert.last_sight))

    def _subjects(self, stream_id: str, query_id: str) -> list[Subject]:
        """Returns those of a query's subjects that have an open alert or a timer."""
        opened = [subject for subject in self._open.get(stream_id, ()) if subject.query == query_id]
        timed = [Subject(query_id, track) for track in self._rules[stream_id][query_id].timers]
        return list(dict.fromkeys(opened + timed))

    def _judge(
        self,
        stream: Stream,
        subject: Subject,
        received: ReceivedFrame,
        seen: Observation,
        is_met: bool | None,
        box: dict[str, Any] | None = None,
    ) -> None:
        watched, alert = self._rules[stream.id][subject.query], self._open.get(stream.id, {}).get(subject)
        if not (timer := watched.timers.get(subject.track)):
            timer = watched.timers[subject.track] = RuleTimer(watched.rule)
        if alert:
            self._note_answer(stream, subject, alert, received, seen, is_met)
        if is_met is None or not self._announcer.has_room(stream, subject.query):
            timer.pause()
        elif timer.flips(alert is not None, is_met, received.frame.moment):
            if alert:
                self._close_cleared(stream, subject, seen)
            else:
                self._begin(stream, subject, received, seen, box, timer.first_moment)
        elif is_met and alert and alert.is_due(watched.rule, received.frame.moment):
            if alert.is_rejected:  # or a misfire would hide the real visitor
                self._begin(stream, subject, received, seen, box, alert.asked_at)
            else:
                alert.asked_at, alert.is_asked_again = received.frame.moment, True
                on_verdict = partial(self._on_later_verdict, stream, subject, alert, seen)
                self._verifier.ask_again(stream, watched.query, _start_of(seen, box), received, on_verdict)

    def _note_answer(
        self,
        stream: Stream,
        subject: Subject,
        alert: Alert,
        received: ReceivedFrame,
        seen: Observation,
        is_met: bool | None,
    ) -> None:
        """Begins a gap with an answer that says nothing, and ends it with any other."""
        gap, frame = alert.gap, received.frame
        if is_met is None and frame.can_wait:  # a recording's gaps are measured in its own time
            gap.is_since_sight = True
            gap.missing_moment = frame.moment if gap.missing_moment is None else gap.missing_moment
            if frame.moment - gap.missing_moment + SLACK_S >= self._longest_gap_s(stream, subject):
                self._end_in_gap(stream, subject, alert)
            return
        if is_met is None:
            gap.miss()
        else:
            gap.missing_since, gap.missing_moment, gap.answered_at = None, None, seen["time"]
        if is_met:
            alert.last_sight, gap.is_since_sight = seen, False
        self._time_gap(stream, subject, alert)

    def _begin(
        self,
        stream: Stream,
        subject: Subject,
        received: ReceivedFrame,
        seen: Observation,
        box: dict[str, Any] | None,
        first_moment: float,
    ) -> None:
        """Opens an alert. `first_moment` is when its rule was first met, or its verifier last said no."""
        moment = received.frame.moment
        alert = Alert(
            _start_of(seen, box), seen, Gap(answered_at=seen["time"]), asked_at=moment, confirmed_at=moment
        )
        if subject in self._open.get(stream.id, {}):  # a rejected one
            self._close(stream, subject, seen)
        self._open.setdefault(stream.id, {})[subject] = alert
        self._time_gap(stream, subject, alert)  # the answer may have come after its stream went dark
        watched = self._rules[stream.id][subject.query]
        self._start(stream, watched, alert, received, first_moment)

    def _start(
        self,
        stream: Stream,
        watched: WatchedRule,
        alert: Alert,
        received: ReceivedFrame,
        first_moment: float | None = None,
    ) -> None:
        """Announces a new alert, or first has it verified."""
        event, rule = alert.event, watched.rule
        if rule.clip:
            event["clip"] = "wanted"  # the sink makes a link of it
            self._listeners.onset(Onset(stream, event, rule, received.frame.moment, first_moment))
        if rule.verify:
            event["verified"] = None
            if self._verifier.has_room(stream, event["query"]):
                alert.candidate = self._verifier.submit(stream, watched.query, event, received)
                return
            log.warning("%s: an alert goes unverified, since too many wait for the verifier", stream.id)
        self._announcer.start(stream, event, picture_of(received.kept_image), rule)

    def _on_later_verdict(
        self, stream: Stream, subject: Subject, alert: Alert, seen: Observation, verdict: bool | None
    ) -> None:
        """Ends an alert that only its rule keeps open, so that the next visitor gets another."""
        alert.is_asked_again = False
        if self._open.get(stream.id, {}).get(subject) is not alert:
            return
        clear_s = self._rules[stream.id][subject.query].rule.clear_s
        if verdict is not False:
            alert.confirmed_at = alert.asked_at
        elif abs(alert.asked_at - alert.confirmed_at) + SLACK_S >= clear_s:
            ended = partial(events.alert_end, alert.event, seen)
            self._end(stream, alert, lambda: {**ended(), "reason": "verifier"})
            alert.candidate = Candidate(alert.event, is_pending=False, is_rejected=True)

    def _announce_crossings(self, sighting: Sighting, watched: WatchedRule) -> None:
        stream, query, received, rule = sighting.stream, sighting.query, sighting.received, watched.rule
        for crossing in (each for each in sighting.crossings if rule.crossing in ("any", each["direction"])):
            if self._announcer.is_full:
                log.warning("%s: a crossing gets no alert, since too many wait to be stored", stream.id)
                continue
            box = next(box for box in sighting.event["value"] if box["id"] == crossing["id"])
            seen = events.observation(stream.id, query, received.frame, [box], None)
            alert = Alert(_start_of(seen, box), seen)
            alert.event["direction"] = crossing["direction"]
            self._start(stream, watched, alert, received)
            self._end(stream, alert, partial(events.alert_end, alert.event, seen))

    def _pause(self, stream_id: str) -> None:
        for watched in self._rules.get(stream_id, {}).values():
            for timer in watched.timers.values():
                timer.pause()

    def _time_gaps(self, stream: Stream) -> None:
        for subject, alert in self._open.get(stream.id, {}).items():
            self._time_gap(stream, subject, alert)

    def _time_gap(self, stream: Stream, subject: Subject, alert: Alert) -> None:
        """Begins or ends an alert's gap, and sets the timer that ends the alert after `gap_s`."""
        gap, former = alert.gap, alert.gap.since
        gap.stop_timer()
        gap.update(is_live=stream.state == "live")
        if gap.since != former:
            self._sink.note_gap(alert.event["id"], gap.since)
        if not gap.since:
            if gap.missing_since:
                gap.call_after(gap.missing_since, 0, partial(self._time_gap, stream, subject, alert))
        elif (gap_s := self._longest_gap_s(stream, subject)) < math.inf:
            gap.call_after(
                min(gap.since, now_as_text()), gap_s, partial(self._end_in_gap, stream, subject, alert)
            )

    def _longest_gap_s(self, stream: Stream, subject: Subject) -> float:
        has_source = stream.config.source is not None or self._sink.reads_source
        return self._rules[stream.id][subject.query].rule.longest_gap_s(has_source=has_source)

    def _close_cleared(self, stream: Stream, subject: Subject, seen: Observation) -> None:
        """Ends an alert whose subject has gone. If a gap lies in between, it ends when that was last seen."""
        if (alert := self._open[stream.id][subject]).gap.is_since_sight:
            self._close(stream, subject, alert.last_sight, "gap")
        else:
            self._close(stream, subject, seen)

    def _end_in_gap(self, stream: Stream, subject: Subject, alert: Alert) -> None:
        self._rules[stream.id][subject.query].timers.pop(subject.track, None)
        self._close(stream, subject, alert.last_sight, "gap")

    def _close(
        self, stream: Stream, subject: Subject, last: Observation | str, reason: Literal["gap"] | None = None
    ) -> None:
        alert = self._open[stream.id].pop(subject)
        if not self._open[stream.id]:
            del self._open[stream.id]
        alert.gap.stop_timer()
        self._end(stream, alert, partial(events.alert_end, alert.event, last, reason))

    def _end(self, stream: Stream, alert: Alert, build: Callable[[], AlertEvent]) -> None:
        """Announces an end, once the start has been. A rejected alert has neither."""
        if alert.candidate and alert.is_pending:
            alert.candidate.end = build
        elif not alert.is_rejected:
            self._announcer.end(stream, alert.event["query"], build)


def _start_of(seen: Observation, box: dict[str, Any] | None) -> AlertEvent:
    alert = events.alert_start(uuid.uuid4().hex, seen)
    if box:
        alert["object"] = {name: box[name] for name in _OBJECT_FIELDS}
    return alert
