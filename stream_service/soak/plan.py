"""What a soak sends, and the targets that the service must meet."""

from typing import Literal, Self

from pydantic import Field, model_validator

from stream_service.queries.spec import Query, tracked_ids
from stream_service.validation import Document, Integer, Number

Transport = Literal["ws", "webrtc", "rtsp"]
Clock = Literal["sender", "server"]

LONGEST_LOOP = 1200  # frames of footage with events


class EventPlan(Document):
    """The events of `--events`. Each field is the flag of its name."""

    motion: Literal["foliage", "rain", "exposure", "mixed", "none"] = "mixed"
    event_every: Number = Field(default=20, gt=0)  # seconds, on each camera
    visit_s: Number = Field(default=0.5, gt=0)
    lasting: Number = Field(default=0.25, ge=0, le=1)  # the share of events that last half of `event_every`
    visitor_height: Number = Field(default=0.7, gt=0, le=1)  # as a share of the frame's
    min_seen: Number = Field(default=0.95, ge=0, le=1)


class Plan(Document):
    streams: Integer = Field(ge=1)
    fps: Number = Field(ge=0.01, le=240)
    duration: Number = Field(gt=0, le=7 * 86400)
    warmup: Number | None = Field(default=None, ge=0, le=86400)
    transport: Transport = "ws"
    queries: list[Query] = Field(min_length=1)
    p99_ms: Number | None = Field(default=None, gt=0, le=600_000)
    min_answered: Number | None = Field(default=None, gt=0, le=1)
    tracks: bool = False  # `tracks` events are timed, and the models' answers are only load
    events: EventPlan | None = None

    @property
    def least_answered(self) -> float:
        """The share of its frames that a stream must have answered. With events, skipping is expected."""
        return self.min_answered or (0 if self.events else 0.99)

    @property
    def event_query(self) -> str | None:
        """The query that is asked about the events: the first timed yes/no."""
        return next((q.id for q in self.queries if q.kind == "yes_no" and q.id in self.strides), None)

    @property
    def clock(self) -> Clock:
        """The clock that is judged. Codecs add a frame or more, which is not the service's delay."""
        return "sender" if self.transport == "ws" else "server"

    @property
    def strides(self) -> dict[str, float]:
        """By query, how many frames apart its answers are due. With `when` or `each`, none are due."""
        if self.tracks:
            return dict.fromkeys(sorted(tracked_ids(self.queries)), 1.0)
        timed = [query for query in self.queries if not (query.when or query.each)]
        return {query.id: max(self.fps / (query.max_fps or self.fps), 1.0) for query in timed}

    @property
    def longest_gap_s(self) -> float:
        return max(self.strides.values()) / self.fps

    @property
    def written_queries(self) -> list[dict[str, object]]:
        return [query.written for query in self.queries]

    @model_validator(mode="after")
    def _check_duration(self) -> Self:
        if not self.strides:
            raise ValueError("--tracks needs a query with `track: true` or a line")
        if self.duration < 2 * self.longest_gap_s:
            raise ValueError(f"the duration must be {2 * self.longest_gap_s:g} s or more, for two answers")
        return self

    @model_validator(mode="after")
    def _check_events(self) -> Self:
        if not self.events:
            return self
        every = self.events.event_every
        if not self.event_query:
            raise ValueError("--events needs a yes/no query without `when` or `each`, and no --tracks")
        if not 4 <= every * self.fps <= LONGEST_LOOP:
            raise ValueError(
                f"--event-every must span 4 to {LONGEST_LOOP:,} frames, not {every * self.fps:g}"
            )
        if not 2 * self.events.visit_s <= every <= self.duration:
            raise ValueError(f"--event-every, {every:g} s, must be from twice --visit-s to --duration")
        return self
