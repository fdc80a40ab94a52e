"""Joins each query's results into spans of time in which its answer stayed the same."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, TypedDict

from stream_service.events import ResultEvent
from stream_service.queries.spec import Query
from stream_service.sources.frame import Frame
from stream_service.streams.changes import count_of


class SpanEvent(TypedDict):
    """From `start` to `end`, in seconds, a query's answer was `value`."""

    type: Literal["span"]
    stream: str
    query: str
    value: Any  # for boxes and points, their number. None where the query was skipped or unfamiliar
    start: float
    end: float


@dataclass
class _Open:
    span: SpanEvent
    answered_at: float


class Spans:
    """A span ends where its query's next begins, or at the last frame.

    A recording has its own seconds. A live source's are counted by the clock, from its first frame.
    """

    def __init__(self, queries: Sequence[Query]) -> None:
        self._queries = {query.id: query for query in queries}
        self._open: dict[str, _Open] = {}
        self._live_since: datetime | None = None
        self._last_s = 0.0

    def note(self, frame: Frame, *, is_recording: bool) -> None:
        """Takes every frame, before its results."""
        if not is_recording:
            self._live_since = self._live_since or frame.time
        self._last_s = self._seconds(frame.pts, frame.time)

    def add(self, result: ResultEvent) -> list[SpanEvent]:
        """Returns the span that this result ends, if it ends one."""
        name, seconds = result["query"], self._seconds(result["pts"], datetime.fromisoformat(result["time"]))
        value, former = self._value(result), self._open.get(name)
        if former and (former.span["value"] == value or seconds < former.answered_at):
            former.answered_at = max(former.answered_at, seconds)
            return []
        span = SpanEvent(type="span", stream=result["stream"], query=name, value=value, start=seconds, end=0)
        self._open[name] = _Open(span, seconds)
        return [{**former.span, "end": seconds}] if former else []

    def end(self) -> list[SpanEvent]:
        """Ends the open spans, because the source has ended or gone offline."""
        ended, self._open = self._open.values(), {}
        return [{**each.span, "end": max(self._last_s, each.answered_at)} for each in ended]

    def _value(self, result: ResultEvent) -> Any:
        query, value = self._queries[result["query"]], result["value"]
        if value is None or result.get("unfamiliar"):
            return None
        if query.each:
            return [{"id": each["id"], "value": each["value"]} for each in value]
        return count_of(query, value) if query.locates else value

    def _seconds(self, pts: float | None, time: datetime) -> float:
        if not self._live_since:
            return pts or 0.0
        return max(0.0, round((time - self._live_since).total_seconds(), 3))
