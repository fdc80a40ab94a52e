"""Counts which planted events were seen, and how soon.

An event is seen if the model answered one of its frames, which is the service's part. It is confirmed if such
an answer was yes, which is the model's part.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from stream_service.soak.planting import PlantedFootage
from stream_service.soak.tally import Latencies, Percentiles, StreamTally, Tally


@dataclass(frozen=True)
class Sightings:
    """The events of one kind. Times run from an event's first frame, and leave out those that were missed."""

    planted: int
    seen: int
    confirmed: int
    seen_ms: Percentiles | None
    confirmed_ms: Percentiles | None

    @property
    def share(self) -> float | None:
        """The share that was seen."""
        return self.seen / self.planted if self.planted else None


@dataclass(frozen=True)
class EventFigures:
    visits: Sightings
    lasting: Sightings
    empty_answers: int  # for frames with no visitor
    false_yeses: int  # among those
    longest_wait_s: float  # of any camera, between two answers


class EventTally:
    """One camera's events. It counts those whose first frame is due while the soak measures."""

    def __init__(
        self, footage: PlantedFootage, number: int, query: str, stream: StreamTally, whole: Tally
    ) -> None:
        self.seen_ms: dict[range, float] = {}  # by the event's frames
        self.confirmed_ms: dict[range, float] = {}
        self.empty_answers = self.false_yeses = 0
        self._footage, self._number, self._query = footage, number, query
        self._stream, self._whole = stream, whole
        self._newest, self._answered_at, self._longest_wait_s = -1, -math.inf, 0.0

    def record(self, result: dict[str, Any], frame: int, now: float) -> None:
        if result["query"] != self._query or not self._newest < frame < self._stream.sent:
            return
        self._longest_wait_s = max(self._longest_wait_s, self._waited(now))
        self._newest, self._answered_at = frame, now
        if result.get("reused"):
            return
        is_yes = result["value"] is True
        if event := self._footage.event_at(self._number, frame):
            ms = (now - self._stream.due(event[0].start)) * 1e3
            self.seen_ms.setdefault(event[0], ms)
            if is_yes:
                self.confirmed_ms.setdefault(event[0], ms)
        elif self._whole.counts(self._stream.due(frame)):
            self.empty_answers += 1
            self.false_yeses += is_yes

    def _waited(self, now: float) -> float:
        """Returns the seconds since the last answer that lie within the measurement."""
        return min(now, self._whole.end) - max(self._answered_at, self._whole.start)

    @property
    def longest_wait_s(self) -> float:
        return max(self._longest_wait_s, self._waited(self._whole.end))

    @property
    def is_complete(self) -> bool:
        """Whether no later answer can change the figures of an event that began in time."""
        event = self._footage.event_at(self._number, self._newest + 1)
        return not event or event[0] in self.confirmed_ms or not self._counts(event[0])

    def planted(self, *, lasting: bool) -> list[range]:
        due = self._stream.measured_frames
        events = filter(None, (self._footage.event_at(self._number, index) for index in due))
        return [
            frames for frames, is_lasting in set(events) if is_lasting == lasting and self._counts(frames)
        ]

    def _counts(self, frames: range) -> bool:
        return frames.start in self._stream.measured_frames


def event_figures(tallies: Sequence[EventTally]) -> EventFigures:
    def sightings(*, lasting: bool) -> Sightings:
        events = [(tally, frames) for tally in tallies for frames in tally.planted(lasting=lasting)]
        seen = [tally.seen_ms[frames] for tally, frames in events if frames in tally.seen_ms]
        confirmed = [tally.confirmed_ms[frames] for tally, frames in events if frames in tally.confirmed_ms]
        return Sightings(len(events), len(seen), len(confirmed), _spread(seen), _spread(confirmed))

    return EventFigures(
        sightings(lasting=False),
        sightings(lasting=True),
        sum(tally.empty_answers for tally in tallies),
        sum(tally.false_yeses for tally in tallies),
        max(tally.longest_wait_s for tally in tallies),
    )


def _spread(times_ms: list[float]) -> Percentiles | None:
    histogram = Latencies()
    for ms in times_ms:
        histogram.record(ms)
    return histogram.percentiles()
