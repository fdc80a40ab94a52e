"""One stream's state: its newest frame, its standing queries, and who listens."""

import asyncio
import math
from dataclasses import asdict, dataclass, field
from typing import Any

from engine.request import Pixels
from stream_service.queries.spec import Query, StreamSpec
from stream_service.scheduling import events
from stream_service.scheduling.events import Event, State
from stream_service.scheduling.outbox import Outbox
from stream_service.sources.frame import Frame

# A camera at twice `max_fps` must not fall to a third of its rate because a frame came a moment early.
_JITTER_S = 0.005


@dataclass(eq=False)
class Arrival:
    """A frame in the scheduler's hands."""

    frame: Frame
    sender: Outbox
    serial: int  # unlike the frame's index, never starts again
    tile: asyncio.Future[Pixels | None] | None = None  # from its first use; None within if it is bad


@dataclass(eq=False)
class Standing:
    """A query on a stream: the scheduler's unit, with at most one run in flight."""

    query: Query
    run: "Run | None" = None
    last_serial: int = -1
    due_at: float = -math.inf

    def wants(self, arrival: Arrival) -> bool:
        is_due = arrival.frame.moment >= self.due_at - _JITTER_S
        return self.run is None and arrival.serial > self.last_serial and is_due

    def take(self, arrival: Arrival) -> None:
        self.last_serial = arrival.serial
        if self.query.max_fps:
            # Keeping to a schedule holds the rate; starting a new one when late avoids a burst.
            interval, moment = 1 / self.query.max_fps, arrival.frame.moment
            self.due_at = interval + (moment if moment - self.due_at > interval / 2 else self.due_at)


@dataclass(eq=False)
class Run:
    """One query on one frame."""

    stream: "Stream"
    standing: Standing
    arrival: Arrival
    submitted_as: tuple[str, int] | None = None  # the engine's request and branch
    preprocess_ms: float = 0.0

    @property
    def wanted(self) -> bool:
        return self.standing.run is self


@dataclass
class Counters:
    frames_received: int = 0
    frames_skipped: int = 0  # replaced before any query took them
    frames_bad: int = 0
    results: int = 0


@dataclass(eq=False)
class Stream:
    id: str
    ephemeral: bool  # ends with its last connection
    spec: StreamSpec = field(default_factory=StreamSpec)
    standing: dict[str, Standing] = field(default_factory=dict)
    newest: Arrival | None = None  # the slot: frames are never queued
    state: State = "connecting"
    reason: str | None = "no frame has been sent yet"
    sender: Outbox | None = None
    outboxes: list[Outbox] = field(default_factory=list)
    counters: Counters = field(default_factory=Counters)
    latest: dict[str, Event] = field(default_factory=dict)  # by query
    lag_ms: float | None = None
    device_ms: float = 0.0  # what it has had of the engine, on the scheduler's fair clock
    progressed: asyncio.Event = field(default_factory=asyncio.Event)  # set whenever a run ends

    @property
    def running(self) -> bool:
        return any(standing.run for standing in self.standing.values())

    def due(self) -> list[Standing]:
        newest = self.newest
        return [standing for standing in self.standing.values() if newest and standing.wants(newest)]

    def receive(self, frame: Frame, sender: Outbox) -> None:
        if self.newest and self.newest.tile is None:
            self.counters.frames_skipped += 1
        self.newest = Arrival(frame, sender, self.counters.frames_received)
        self.counters.frames_received += 1
        self.set_state("live", None)

    def set_state(self, state: State, reason: str | None) -> None:
        if (state, reason) != (self.state, self.reason):
            self.state, self.reason = state, reason
            self.publish(events.status(self.id, state, reason))

    def publish(self, event: Event, about: Arrival | None = None) -> None:
        for outbox in self.outboxes:
            # A sender would take another sender's frame numbers for its own.
            if not (about and outbox is self.sender and outbox is not about.sender):
                outbox.put(event)

    def describe(self) -> dict[str, Any]:
        return {
            "id": self.id,
            **self.spec.model_dump(exclude_none=True),
            "state": self.state,
            "reason": self.reason,
            "counters": asdict(self.counters),
            "lag_ms": self.lag_ms,
            "latest": dict(self.latest),
        }
