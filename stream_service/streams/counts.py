"""Counts the crossings of every stream's lines."""

import json
from typing import NamedTuple

from stream_service.events import Counts, CrossingEvent
from stream_service.queries.spec import Query
from stream_service.streams.listeners import Listener, StreamSummary


class LineTally(NamedTuple):
    subject: str  # the prompt and the line that were counted. When either changes, the counts start again
    counts: Counts


Tallies = dict[str, LineTally]  # by query


def subject_of(query: Query) -> str:
    return json.dumps([query.prompt, query.line])


class LineCounts(Listener):
    """Keeps each line's counts. Each node has one of these, and the front has one whose counts are stored."""

    def __init__(self) -> None:
        self.tallies: dict[str, Tallies] = {}  # by stream

    def of(self, stream_id: str) -> dict[str, Counts]:
        """Returns a stream's counts, by query."""
        return {query: tally.counts for query, tally in self.tallies.get(stream_id, {}).items()}

    def adopt(self, stream_id: str, tallies: Tallies) -> None:
        """Replaces a stream's counts, for example with those of an earlier run or another replica."""
        if tallies:
            self.tallies[stream_id] = tallies
        else:
            self.tallies.pop(stream_id, None)

    def on_summary(self, summary: StreamSummary) -> None:
        if summary.is_new:
            return
        former, tallies = self.tallies.get(summary.id, {}), {}
        for query in summary.config.queries:
            if query.line:
                zero = LineTally(subject_of(query), {"in": 0, "out": 0})
                kept = former.get(query.id, zero)
                tallies[query.id] = kept if kept.subject == zero.subject else zero
        if tallies != former:
            self.adopt(summary.id, tallies)

    def on_crossing(self, event: CrossingEvent) -> None:
        tallies = self.tallies.get(event["stream"], {})
        if tally := tallies.get(event["query"]):
            self.adopt(event["stream"], tallies | {event["query"]: tally._replace(counts=event["counts"])})
