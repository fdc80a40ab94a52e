"""Decides when an object's visit to a zone, or to the view, begins and ends."""

from collections.abc import Collection, Set
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from stream_service.events import VisitEvent, time_as_text
from stream_service.queries.rule import Rule
from stream_service.queries.spec import Query
from stream_service.sources.frame import Frame

_USUAL_RULE = Rule()


class Instant(NamedTuple):
    """A frame's times. The frame itself would keep its pixels in memory."""

    moment: float
    time: datetime
    pts: float | None

    @classmethod
    def of(cls, frame: Frame) -> "Instant":
        return cls(frame.moment, frame.time, frame.pts)


@dataclass
class Visit:
    """The first and the last frame in which an object was seen inside."""

    id: int
    entered: Instant
    left: Instant

    @property
    def seconds(self) -> float:
        return round(max(self.left.moment - self.entered.moment, 0.0), 2)

    def to_event(self, stream_id: str, query: Query) -> VisitEvent:
        event: VisitEvent = {
            "type": "visit",
            "stream": stream_id,
            "query": query.id,
            "prompt": query.prompt,
            "id": self.id,
            "entered": time_as_text(self.entered.time),
            "left": time_as_text(self.left.time),
            "seconds": self.seconds,
        }
        if self.entered.pts is not None and self.left.pts is not None:
            event["entered_pts"], event["left_pts"] = self.entered.pts, self.left.pts
        return event


class VisitJudge:
    """Keeps one query's open visits. One goes on while its object is hidden, or briefly steps outside."""

    def __init__(self) -> None:
        self.open: dict[int, Visit] = {}  # by track

    def begin(self, track: int, frame: Frame) -> None:
        """Begins a visit in an earlier frame. A new track is known only once the detector has answered."""
        self.open[track] = Visit(track, Instant.of(frame), Instant.of(frame))

    def ended(
        self, frame: Frame, inside: Collection[int], outside: Set[int], alive: Set[int], rule: Rule | None
    ) -> list[Visit]:
        """Takes a frame's tracks, and returns the visits that are over. `alive` has hidden tracks too."""
        now = Instant.of(frame)
        for track in inside:
            self.open.setdefault(track, Visit(track, now, now)).left = now
        clear_s = (rule if rule and rule.dwell_s else _USUAL_RULE).clear_s
        over = [
            track
            for track, visit in self.open.items()
            if track not in alive or (track in outside and now.moment - visit.left.moment >= clear_s)
        ]
        return [self.open.pop(track) for track in over]

    def end_all(self) -> list[Visit]:
        visits, self.open = list(self.open.values()), {}
        return visits
