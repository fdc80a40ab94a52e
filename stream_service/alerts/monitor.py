"""Passes each stream's results, tracks and states to its alerts, whose life is in `lifecycle.py`."""

import logging
from collections.abc import Callable

from stream_service.alerts.lifecycle import Alert, AlertContext, Sight, Subject, has_wording
from stream_service.alerts.pictures import Pictures
from stream_service.alerts.questions import Questioner
from stream_service.alerts.sink import AlertSink
from stream_service.events import ErrorEvent, OpenAlert, StatusEvent
from stream_service.limits import Limits
from stream_service.queries.rule import Rule
from stream_service.queries.spec import Query
from stream_service.scheduling.calls import Call
from stream_service.storage.alerts import PendingAlert
from stream_service.streams import events
from stream_service.streams.listeners import Listeners, LocalListener, LocalResult, Sighting
from stream_service.streams.stream import Stream

log = logging.getLogger(__name__)

_CLOSING_S = 2.0


class AlertMonitor(LocalListener):
    def __init__(
        self, sink: AlertSink, new_call: Callable[[], Call], limits: Limits, listeners: Listeners
    ) -> None:
        self._context = AlertContext(sink, Questioner(new_call, limits), listeners, Pictures(sink))
        self.arming = self._context.arming
        self._queries: dict[str, dict[str, Query]] = {}  # those with a rule, by stream and id
        self._inherited: dict[str, list[OpenAlert]] = {}  # by stream, until it comes; oldest first
        for left in sink.unended():
            self._inherited.setdefault(left.event["stream"], []).append(left)

    def adopt(self, stream_id: str, alerts: list[OpenAlert]) -> None:
        """Takes over the open alerts of a stream that is about to come to this replica."""
        for former in self._alerts(stream_id):
            former.forget()
        self._context.pictures.finish(stream_id)
        self._inherited.pop(stream_id, None)
        if alerts:
            self._inherited[stream_id] = list(alerts)

    def alerting(self, stream_id: str) -> frozenset[str]:
        """Returns the ids of the stream's queries that have an open alert."""
        inherited = [
            left for left in self._inherited.get(stream_id, ()) if not isinstance(left, PendingAlert)
        ]
        own = {alert.subject.query for alert in self._alerts(stream_id) if alert.is_open}
        return frozenset(own | {left.event["query"] for left in inherited})

    def on_stream(self, stream: Stream) -> None:
        self._context.pictures.follow(stream)
        self._queries.pop(stream.id, None)
        if queries := {query.id: query for query in stream.config.queries if query.alert}:
            self._queries[stream.id] = queries
        for left in self._inherited.pop(stream.id, ()):
            subject, query = Subject.of(left.event), queries.get(left.event["query"])
            if earlier := self._context.current.get(stream.id, {}).get(subject):
                earlier.end_at_last_sight()
            Alert(self._context, stream, subject, query if has_wording(query, left.event) else None).resume(
                left
            )
        for alert in self._alerts(stream.id):
            alert.follow(queries.get(alert.subject.query))

    def on_status(self, event: StatusEvent) -> None:
        if event["state"] != "live":
            self._context.pictures.finish(event["stream"])
        for alert in self._alerts(event["stream"]):
            if event["state"] in ("offline", "connecting"):
                alert.timer.pause()
            alert.update_gap()

    def on_model_restart(self) -> None:
        """Any model may be the one that failed, so a query's gap begins only when its answer is due."""
        for stream_id in self._queries:
            for alert in self._alerts(stream_id):
                alert.miss_answers(once_due=True)

    def on_error(self, event: ErrorEvent) -> None:
        if "query" in event and event["code"] != "storage_failed":
            for alert in self._alerts(event["stream"], event["query"]):
                alert.miss_answers()

    def on_answer(self, answer: LocalResult) -> None:
        stream, query, received, event, _, is_glimpse = answer
        if not (rule := query.alert) or rule.judges_tracks:
            return
        if not query.each:
            if (is_met := rule.is_met(event)) is False:
                self._context.pictures.note_unmet(stream, query, received)
            self._judge(stream, Subject(query.id), Sight(received, event, is_glimpse=is_glimpse), is_met)
            return
        for found in (each for each in event["value"] if each["frame"] == event["frame"]):
            seen = events.observation(stream.id, query, received.frame, found["value"], found["probability"])
            is_met = None if found.get("unfamiliar") else rule.is_met(seen)
            self._judge(stream, Subject(query.id, found["id"]), Sight(received, seen, found), is_met)

    def on_skip(self, answer: LocalResult) -> None:
        # A new query may be skipped before `on_stream`.
        if self._queries.get(answer.stream.id, {}).get(answer.query.id) is answer.query:
            self._context.pictures.note_unmet(answer.stream, answer.query, answer.received)
            for alert in self._alerts(answer.stream.id, answer.query.id):
                alert.judge(Sight(answer.received, answer.event, is_glimpse=answer.is_glimpse), is_met=False)

    def on_sighting(self, sighting: Sighting) -> None:
        stream, received = sighting.stream, sighting.received
        self._context.pictures.follow_crossings(sighting)
        for query in self._queries.get(stream.id, {}).values():
            if query.id == sighting.query.id and query.alert and query.alert.crossing:
                self._announce_crossings(sighting, query, query.alert.crossing)
            elif query.id == sighting.query.id and query.alert and query.alert.dwell_s:
                self._judge_stays(sighting, query, query.alert)
            elif query.each == sighting.query.id:
                unseen = events.observation(stream.id, query, received.frame, None, None)
                for alert in self._alerts(stream.id, query.id):
                    if alert.subject.track in sighting.outside:
                        alert.judge(Sight(received, unseen), is_met=False)
                    elif alert.subject.track not in sighting.alive:
                        alert.clear(unseen)
        if stream.id in self._queries or stream.alerting_objects:
            stream.set_alerting_objects(sighting.query.id, self._alerting_objects(sighting))

    def finish_pictures(self) -> None:
        """Chooses each waiting alert's picture from the frames so far, since no more will come."""
        self._context.pictures.finish_all()

    async def aclose(self) -> None:
        """Pending alerts stop at once, since they are stored and the next run goes on with them."""
        self.arming.close()
        for alerts in self._context.current.values():
            for alert in alerts.values():
                alert.stop_gap_timer()
        self.finish_pictures()
        await self._context.verifying.tasks.cancel()
        await self._context.announcing.tasks.cancel(after_s=_CLOSING_S)
        await self._context.pictures.tasks.cancel(after_s=_CLOSING_S)

    def _alerts(self, stream_id: str, query_id: str | None = None) -> list[Alert]:
        current = self._context.current.get(stream_id, {})
        return [alert for subject, alert in current.items() if query_id in (None, subject.query)]

    def _alerting_objects(self, sighting: Sighting) -> set[int]:
        """Returns the tracks that have an open alert, or have crossed the line as their rule says."""
        stream, query, ids = sighting.stream, sighting.query, set[int]()
        if query.alert and query.alert.crossing:
            ids.update(stream.alerting_objects.get(query.id, ()))
            ids.update(
                each["id"]
                for each in sighting.crossings
                if query.alert.crossing in ("any", each["direction"])
            )
        for alert in (alert for alert in self._alerts(stream.id) if alert.is_open):
            if alert.subject.track is not None:
                ids.add(alert.subject.track)
            elif query.alert and alert.subject.query == query.id:
                ids.update(box["id"] for box in query.alert.places(sighting.event["value"]))
        return ids & sighting.alive

    def _judge(self, stream: Stream, subject: Subject, sight: Sight, is_met: bool | None) -> None:
        if alert := self._context.current.get(stream.id, {}).get(subject):
            alert.judge(sight, is_met)
        elif is_met:
            Alert(self._context, stream, subject, self._queries[stream.id][subject.query]).judge(
                sight, is_met
            )

    def _judge_stays(self, sighting: Sighting, query: Query, rule: Rule) -> None:
        """Gives each object that has stayed for `dwell_s` one alert, which ends with its visit."""
        stream, received = sighting.stream, sighting.received
        alerts = {alert.subject.track: alert for alert in self._alerts(stream.id, query.id)}
        for track in alerts.keys() - sighting.visiting:
            alerts[track].clear(events.observation(stream.id, query, received.frame, None, None))
        for box in (box for box in sighting.event["value"] if box["id"] in sighting.visiting):
            if box["id"] in alerts or box["dwell_s"] >= rule.dwell_s:
                seen = events.observation(stream.id, query, received.frame, [box], None)
                is_met = box["id"] in alerts or rule.is_met(seen)
                self._judge(stream, Subject(query.id, box["id"]), Sight(received, seen, box), is_met)

    def _announce_crossings(self, sighting: Sighting, query: Query, wanted: str) -> None:
        """Gives each crossing an alert that ends as it begins."""
        stream, received = sighting.stream, sighting.received
        for crossing in (each for each in sighting.crossings if wanted in ("any", each["direction"])):
            if self._context.announcing.is_full:
                log.warning("%s: a crossing gets no alert, since too many wait to be stored", stream.id)
                continue
            box = next(box for box in sighting.event["value"] if box["id"] == crossing["id"])
            seen = events.observation(stream.id, sighting.query, received.frame, [box], None)
            alert = Alert(self._context, stream, Subject(query.id, crossing["id"]), query)
            alert.begin(Sight(received, seen, box, crossing["direction"]))
            alert.end(seen)
