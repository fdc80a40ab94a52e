"""Finds the changes in stored streams' results. On Ray each replica does this, and sends only changes."""

import json
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from stream_service.events import ChangeEvent, ErrorEvent, ResultEvent, StatusEvent, now_as_text, time_as_text
from stream_service.queries.spec import Query
from stream_service.streams.listeners import Listeners, LocalListener, LocalResult
from stream_service.streams.stream import Stream

_NOTICED_WITHIN = timedelta(seconds=30)  # an outage's gap starts at the last answer, at most this long ago
_SKIPPED = object()


def count_of(query: Query, value: Any) -> int | None:
    """Returns the number of boxes, points or tracked objects in a value, or None if it is no such list."""
    return len(value) if value is not None and (query.locates or query.each) else None


def _compared(query: Query, result: ResultEvent) -> object:
    """Returns what is compared to find a change. Boxes move in every frame, so only their number is."""
    if result["finish"] == "skipped":
        return _SKIPPED
    if query.each:
        return sorted(json.dumps(each["value"]) for each in result["value"])
    return len(result["value"]) if query.locates else result["value"]


@dataclass
class _Followed:
    """A stored stream, with the last answer that was published for each query."""

    stream: Stream
    queries: dict[str, Query] = field(default_factory=dict)
    answers: dict[str, object] = field(default_factory=dict)  # by query, except those in a gap
    interrupted: set[str] = field(default_factory=set)  # the queries whose gap began with the present outage
    answered_at: str = ""  # the time of the newest frame that any query answered


class ChangeFilter(LocalListener):
    """Publishes a `change` to `listeners` when a stored stream's answer changes, or a gap begins."""

    def __init__(self, listeners: Listeners) -> None:
        self._listeners = listeners
        self._streams: dict[str, _Followed] = {}

    def on_stream(self, stream: Stream) -> None:
        if stream.config.origin == "socket":
            return
        followed = self._streams.setdefault(stream.id, _Followed(stream))
        queries = {query.id: query for query in stream.config.own_queries}
        for query_id in list(followed.answers):
            if queries.get(query_id) is not followed.queries[query_id]:
                self._begin_gap(followed, query_id, now_as_text())
        followed.queries = queries
        if stream.is_removed:
            del self._streams[stream.id]

    def on_result(self, event: ResultEvent) -> None:
        followed = self._streams.get(event["stream"])
        if not (followed and (query := followed.queries.get(event["query"]))):
            return
        followed.answered_at = max(followed.answered_at, event["time"])
        if event.get("unfamiliar"):
            if query.id in followed.answers:
                self._begin_gap(followed, query.id, event["time"])
            return
        if followed.stream.state != "live" and query.id in followed.interrupted:
            return  # a late result of a frame from before the outage must not split the gap
        answer = _compared(query, event)
        if query.id in followed.answers and followed.answers[query.id] == answer:
            return
        followed.answers[query.id] = answer
        self._publish(followed, query, event["time"], event)
        if followed.stream.state != "live":  # the last frame before an outage is still answered
            self._begin_gap(followed, query.id, event["time"])

    def on_skip(self, answer: LocalResult) -> None:
        self.on_result(answer.event)  # repeated skips are not published, but must still end a gap

    def on_status(self, event: StatusEvent) -> None:
        if not (followed := self._streams.get(event["stream"])):
            return
        if event["state"] == "live":
            followed.interrupted.clear()
        else:
            followed.interrupted |= followed.answers.keys()
            self._begin_outage(followed)

    def on_error(self, event: ErrorEvent) -> None:
        followed = self._streams.get(event["stream"])
        if followed and event.get("query") in followed.answers and event["code"] != "storage_failed":
            self._begin_gap(followed, event["query"], now_as_text())

    def on_model_restart(self) -> None:
        for followed in self._streams.values():
            self._begin_outage(followed)

    def _begin_outage(self, followed: _Followed) -> None:
        time = max(followed.answered_at, time_as_text(datetime.now(UTC) - _NOTICED_WITHIN))
        for query_id in list(followed.answers):
            self._begin_gap(followed, query_id, time)

    def _begin_gap(self, followed: _Followed, query_id: str, time: str) -> None:
        del followed.answers[query_id]
        self._publish(followed, followed.queries[query_id], time, None)

    def _publish(self, followed: _Followed, query: Query, time: str, result: ResultEvent | None) -> None:
        change: ChangeEvent = {
            "type": "change",
            "stream": followed.stream.id,
            "query": query.id,
            "kind": query.kind,
            "prompt": query.prompt,
            "time": time,
            "pts": result["pts"] if result else None,
            "value": result["value"] if result else None,
            "probability": result["probability"] if result else None,
            "count": count_of(query, result["value"]) if result else None,
            "mark": "gap" if not result else "skipped" if result["finish"] == "skipped" else None,
        }
        self._listeners.change(change)
