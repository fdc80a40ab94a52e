"""One stream's state: its newest frame, its standing queries, and who listens."""

import asyncio
import logging
import math
import uuid
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from engine import Branch, Picture
from engine.process.arena import Lease
from engine.request import Pixels
from stream_service.alerts.timer import Trigger
from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.queries.answers import to_branch
from stream_service.queries.spec import Query
from stream_service.scheduling.change_gate import Answered
from stream_service.scheduling.window import Shot, Window
from stream_service.sources.address import Source
from stream_service.sources.frame import Frame, State
from stream_service.sources.frame import Picture as FramePicture
from stream_service.sources.views import Crop, JpegView, TileView
from stream_service.streams import events
from stream_service.streams.events import Event
from stream_service.streams.outbox import Outbox

log = logging.getLogger(__name__)
Origin = Literal["socket", "api", "settings"]  # one from a socket ends with its last connection

# A camera at twice `max_fps` must not fall to a third of its rate because a frame came a moment early.
_JITTER_S = 0.005
_WHOLE = Crop()
NOTHING_SENT = "no frame has been sent yet"


@dataclass(eq=False)
class Arrival:
    """A frame in the scheduler's hands."""

    frame: Frame
    sender: object
    serial: int  # unlike the frame's index, never starts again
    tiles: dict[TileView, asyncio.Future[Picture]] = field(default_factory=dict)  # each from its first use
    jpegs: dict[JpegView, asyncio.Future[bytes]] = field(default_factory=dict)
    is_bad: bool = False
    kept: FramePicture | None = None  # once a query with a rule has taken it

    def shot(self, view: TileView, lease: Lease | None = None) -> Shot:
        """`lease` is filled only if the tile has yet to be made."""
        if (making := self.tiles.get(view)) is None:
            making = self.tiles[view] = self.frame.picture.tile(view, lease)
        return Shot(self.serial, self.frame.index, self.frame.moment, making)


@dataclass(eq=False)
class Standing:
    """A query on a stream: the scheduler's unit, with at most one run in flight."""

    query: Query
    run: "Run | None" = None
    last_serial: int = -1
    draft: tuple[int, ...] = ()  # its last answer's tokens
    answered: Answered | None = None  # while the change gate is on
    due_at: float = -math.inf
    _branch: Branch | None = None

    def __post_init__(self) -> None:
        frames = self.query.frames or 1
        self.window = Window(frames, self.query.span_s or frames - 1) if frames > 1 else None
        self.trigger = Trigger(self.query.alert) if self.query.alert else None

    def branch(self, limits: Limits) -> Branch:
        """What the model is asked. It is built again only when the draft has changed."""
        if self._branch is None or self._branch.draft != self.draft:
            self._branch = to_branch(self.query, limits, self.draft)
        return self._branch

    def earlier(self, arrival: Arrival) -> list[Shot]:
        return self.window.before(arrival.serial, arrival.frame.moment) if self.window else []

    @property
    def crop(self) -> Crop:
        return self.query.crop or _WHOLE

    def wants(self, arrival: Arrival) -> bool:
        is_due = arrival.frame.moment >= self.due_at - _JITTER_S
        return self.run is None and arrival.serial > self.last_serial and is_due

    def take(self, arrival: Arrival) -> None:
        self.last_serial = arrival.serial
        if self.trigger and not arrival.kept:
            arrival.kept = arrival.frame.picture.keep()
        if self.query.max_fps:
            # Keeping to a schedule holds the rate; starting a new one when late avoids a burst.
            interval, moment = 1 / self.query.max_fps, arrival.frame.moment
            self.due_at = interval + (moment if moment - self.due_at >= interval else self.due_at)


@dataclass(eq=False)
class Run:
    """One query on one frame."""

    standing: Standing
    arrival: Arrival
    cancel: Callable[[], None] | None = None  # once it is submitted
    frames: list[int] = field(default_factory=list)  # that the model is shown
    thumbnails: list[Pixels] | None = None  # of those frames, for the change gate
    preprocess_ms: float = 0.0
    request: str | None = None  # once it is submitted

    @property
    def wanted(self) -> bool:
        return self.standing.run is self


@dataclass
class Counters:
    frames_received: int = 0
    frames_skipped: int = 0  # replaced before any query took them
    frames_bad: int = 0
    results: int = 0
    results_reused: int = 0  # by the change gate


@dataclass(eq=False)
class Stream:
    id: str
    origin: Origin = "socket"
    source: Source | None = None
    feeding: asyncio.Task[Any] | None = None  # follows its source, or receives its WebRTC peer
    removed: bool = False
    change_gate: bool = False
    standing: dict[str, Standing] = field(default_factory=dict)
    newest: Arrival | None = None  # the slot: frames are never queued
    state: State = "connecting"
    reason: str | None = NOTHING_SENT
    sender: object = None  # a socket's outbox, or `feeding`
    outboxes: list[Outbox] = field(default_factory=list)
    observer: Callable[[Event], None] | None = None
    unannounced: int = 0  # starts and ends of alerts
    counters: Counters = field(default_factory=Counters)
    latest: dict[str, Event] = field(default_factory=dict)  # by query
    lag_ms: float = 0.0
    watchers: set[asyncio.Event] = field(default_factory=set)  # set at each new frame or state
    _next_index: int = 0
    token: str = field(default_factory=lambda: uuid.uuid4().hex)  # unlike its id, never used again
    progressed: asyncio.Event = field(default_factory=asyncio.Event)  # set whenever a run ends

    @property
    def running(self) -> bool:
        return self.unannounced > 0 or any(standing.run for standing in self.standing.values())

    @property
    def wants_tokens(self) -> bool:
        return any(outbox.wants_tokens for outbox in self.outboxes)

    @property
    def has_several_views(self) -> bool:
        """Whether a frame is cut more than once: for several crops, or for the engine and the detector."""
        return len({(standing.crop, standing.query.locates) for standing in self.standing.values()}) > 1

    def due(self) -> list[Standing]:
        newest = self.newest
        return [standing for standing in self.standing.values() if newest and standing.wants(newest)]

    def receive(self, frame: Frame, sender: object) -> None:
        replaced = self.newest is not None and not self.newest.tiles
        self._count(frame.index)
        self.counters.frames_skipped += replaced
        self.newest = Arrival(frame, sender, self.counters.frames_received)
        self.lag_ms = frame.lag_ms
        self.set_state("live", None)

    def pass_by(self, frame: Frame, sender: object) -> Arrival:
        """Counts a frame that no query is to answer."""
        self._count(frame.index)
        return Arrival(frame, sender, self.counters.frames_received)

    def refuse(self, index: int) -> None:
        """Counts a frame that was bad on arrival."""
        self._count(index)
        self.counters.frames_bad += 1

    def _count(self, index: int) -> None:
        never_seen = max(index - self._next_index, 0)  # dropped by its reader
        self.counters.frames_received += 1 + never_seen
        self.counters.frames_skipped += never_seen
        self._next_index = index + 1

    def set_state(self, state: State, reason: str | None) -> None:
        for watcher in self.watchers:
            watcher.set()
        if (state, reason) != (self.state, self.reason):
            self.state, self.reason = state, reason
            if state == "offline":
                self._start_afresh()
            if self.source:
                log.info("%s is %s%s", self.id, state, f": {reason}" if reason else "")
            self.publish(events.status(self.id, state, reason))

    def _start_afresh(self) -> None:
        """What comes after an outage may be another scene, from another sender."""
        self.token = uuid.uuid4().hex
        self.pause_timers()
        for standing in self.standing.values():
            standing.answered = None
            if standing.window:
                standing.window.clear()

    def pause_timers(self) -> None:
        for standing in self.standing.values():
            if standing.trigger:
                standing.trigger.pause()

    def report(self, error: InputError, *, query: str | None = None) -> None:
        self.publish(events.error(self.id, error.code, str(error), query=query))

    def publish(self, event: Event, about: Arrival | None = None) -> None:
        if self.observer:
            self.observer(event)
        for outbox in self.outboxes:
            # A sender would take another sender's frame numbers for its own.
            if not (about and outbox is self.sender and outbox is not about.sender):
                outbox.put(event)

    @property
    def written(self) -> dict[str, Any]:
        """What makes it again, secrets included."""
        source = self.source
        login = (
            {"source": source.location, "username": source.username, "password": source.password}
            if source
            else {}
        )
        queries = [standing.query.written for standing in self.standing.values()]
        return {**login, "change_gate": self.change_gate, "queries": queries}

    def describe(self) -> dict[str, Any]:
        source = self.source
        return {
            "id": self.id,
            "source": source and source.shown,
            "username": source and source.username,
            "queries": [standing.query.written for standing in self.standing.values()],
            "change_gate": self.change_gate,
            "origin": self.origin,
            "state": self.state,
            "reason": self.reason,
            "counters": asdict(self.counters),
            "lag_ms": round(self.lag_ms, 1),
            "latest": dict(self.latest),
        }
