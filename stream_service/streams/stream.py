"""One stream's state: its configuration, its newest frame, its latest results and its subscribers."""

import asyncio
import copy
import logging
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any

from stream_service.errors import InputError
from stream_service.events import ErrorEvent, ResultEvent, State, StreamEvent, TracksEvent
from stream_service.queries.spec import tracked_ids
from stream_service.sources.frame import Frame, Status
from stream_service.sources.framing import framed
from stream_service.sources.tap import Tap
from stream_service.streams import events
from stream_service.streams.config import StreamConfig
from stream_service.streams.outbox import Outbox
from stream_service.streams.received import ReceivedFrame
from stream_service.tasks import Tasks

log = logging.getLogger(__name__)

NOTHING_SENT = "no frame has been sent yet"
SENDER_LEFT = "the sender left"


@dataclass
class Counters:
    frames_received: int = 0
    frames_skipped: int = 0  # replaced before any query took them
    frames_bad: int = 0
    results: int = 0
    results_reused: int = 0  # by the change gate


class Stream:
    """One stream. Anyone may read its fields, and only its methods change them.

    `on_event` gets every event that is published.
    """

    def __init__(self, stream_id: str, on_event: Callable[[StreamEvent], None] = lambda _: None) -> None:
        self.id = stream_id
        self.config = StreamConfig()
        self.state: State = "connecting"
        self.reason: str | None = NOTHING_SENT
        self.is_removed = False
        self.sender: object = None  # a socket's outbox, or the task that reads a source or a WebRTC peer
        self.newest: ReceivedFrame | None = None  # a new frame replaces it, though a query may keep it
        self.scene = uuid.uuid4().hex  # new after an outage, `rotate` or `mask`, to end all reuse
        self.flushed_serial: int | None = None  # of the last frame that its sender flushed
        self.lag_ms = 0.0
        self.counters = Counters()
        self.tap = Tap()
        self._on_event = on_event
        self._next_index = 0
        self._taken_late = 0  # frames that were counted as skipped, and then taken
        self._latest: dict[str, ResultEvent] = {}  # by query
        self._tracks: dict[str, TracksEvent] = {}  # by query
        self.alerting_objects: dict[str, list[int]] = {}  # by tracked query, the ids that meet a rule
        self._errors: dict[str, ErrorEvent] = {}  # by query, until the query is answered again
        self._outboxes: list[Outbox] = []
        self._watchers: set[asyncio.Event] = set()
        self._tasks = Tasks()

    def configure(self, config: StreamConfig) -> None:
        """Replaces the configuration. A query that did not change stays the same object, with its result."""
        former = {query.id: query for query in self.config.queries}
        kept = {query.id: former[query.id] for query in config.queries if former.get(query.id) == query}
        if (config.rotate, config.mask) != (self.config.rotate, self.config.mask):
            # As new objects the queries start afresh, without the frames that they keep or are answering.
            config, kept = replace(config, queries=tuple(map(copy.copy, config.queries))), {}
            self._reframe(config)
        self.config = replace(config, queries=tuple(kept.get(query.id, query) for query in config.queries))
        self._latest = {query_id: result for query_id, result in self._latest.items() if query_id in kept}
        self._errors = {query_id: error for query_id, error in self._errors.items() if query_id in kept}
        if self._tracks:
            tracked = tracked_ids(self.config.queries) & kept.keys()
            self._tracks = {name: tracks for name, tracks in self._tracks.items() if name in tracked}
        if self.state != "live":
            self.newest = None  # a new query must not answer a frame from before the outage

    def _reframe(self, config: StreamConfig) -> None:
        """Begins a new scene, and gives the newest frame the new rotation and mask."""
        self.scene = uuid.uuid4().hex
        if old := self.newest:
            frame = framed(old.frame, config.rotate, config.source_mask)
            self.newest = ReceivedFrame(frame, old.sender, old.serial, self.scene)
        self.set_state(self.state, self.reason)  # which wakes its previews

    def describe(self) -> dict[str, Any]:
        return {
            "id": self.id,
            **self.config.describe(),
            "state": self.state,
            "reason": self.reason,
            "counters": asdict(self.counters),
            "lag_ms": round(self.lag_ms, 1),
            "latest": dict(self._latest),
            "errors": dict(self._errors),
            "tracks": dict(self._tracks),
        }

    def result_of(self, query_id: str) -> ResultEvent | None:
        return self._latest.get(query_id)

    def error_of(self, query_id: str) -> ErrorEvent | None:
        """Returns why the query's last frame got no answer, if it got none."""
        return self._errors.get(query_id)

    def remove(self) -> None:
        self.is_removed = True
        self.set_state("ended", "the stream was removed")

    def release(self) -> None:
        """Marks the stream as gone from this node. No event is published, since it continues on another."""
        self.is_removed = True
        self.set_state(self.state, self.reason)  # which wakes its previews

    @property
    def has_tasks(self) -> bool:
        return bool(self._tasks)

    @property
    def latency_s(self) -> float | None:
        """The longest that any query's latest result took, or None if there is no result yet."""
        return max((each["latency_ms"]["total"] / 1e3 for each in self._latest.values()), default=None)

    # Frames

    def set_sender(self, sender: object) -> None:
        """Hands the stream to another sender, or to none. The former sender's frame is dropped."""
        self.sender, self.newest, self.lag_ms = sender, None, 0.0

    def receive(self, frame: Frame, sender: object) -> None:
        """Makes this the newest frame."""
        if self.newest and not self.newest.was_used:
            self.counters.frames_skipped += not self._taken_late
            self._taken_late = max(self._taken_late - 1, 0)
        self.newest = self.count(frame, sender)
        self.sender, self.lag_ms = sender, frame.lag_ms
        self.set_state("live", None)

    def count(self, frame: Frame, sender: object) -> ReceivedFrame:
        """Counts a frame without making it the newest, so that no query answers it."""
        self._count_up_to(frame.index)
        if self.tap.receiver:
            self.tap.take(frame)
        if self.config.rotate or self.config.mask:
            frame = framed(frame, self.config.rotate, self.config.source_mask)
        return ReceivedFrame(frame, sender, self.counters.frames_received, self.scene)

    def count_taken(self, received: ReceivedFrame) -> None:
        """Notes that a query takes a kept frame. A counter cannot fall, so the next skip makes up for it."""
        self._taken_late += received is not self.newest and not received.was_used

    def count_bad(self, index: int) -> None:
        """Counts a frame that was refused when it arrived."""
        self._count_up_to(index)
        self.counters.frames_bad += 1

    def discard(self, received: ReceivedFrame, fault: str | None) -> None:
        """Drops a frame that could not be read. Reports the fault once, however many crops failed."""
        if fault and not received.is_bad:
            self.counters.frames_bad += 1
            self.publish(events.error(self.id, "bad_frame", fault, frame=received.frame.index), received)
        received.is_bad = True
        if self.newest is received:
            self.newest = None

    def _count_up_to(self, index: int) -> None:
        never_seen = max(index - self._next_index, 0)  # frames that the source's reader dropped
        self.counters.frames_received += 1 + never_seen
        self.counters.frames_skipped += never_seen
        self._next_index = index + 1

    # State

    def set_source_status(self, status: Status) -> None:
        if status.state == "offline":
            self.newest = None
        self.lag_ms = status.lag_ms
        self.set_state(status.state, status.reason)

    def set_state(self, state: State, reason: str | None) -> None:
        for watcher in self._watchers:
            watcher.set()
        if (state, reason) != (self.state, self.reason):
            self.state, self.reason = state, reason
            if state == "offline":
                self.scene = uuid.uuid4().hex
            if self.config.source:
                log.info("%s is %s%s", self.id, state, f": {reason}" if reason else "")
            self.publish(events.status(self.id, state, reason))

    @contextmanager
    def watch(self) -> Iterator[asyncio.Event]:
        """Yields a flag that is set at each new frame or state."""
        self._watchers.add(changed := asyncio.Event())
        try:
            yield changed
        finally:
            self._watchers.remove(changed)

    # Events

    @property
    def has_subscribers(self) -> bool:
        return bool(self._outboxes)

    @property
    def wants_tokens(self) -> bool:
        return any(outbox.wants_tokens for outbox in self._outboxes)

    def subscribe(self, outbox: Outbox) -> None:
        outbox.put(events.status(self.id, self.state, self.reason))
        self._outboxes.append(outbox)

    def unsubscribe(self, outbox: Outbox) -> None:
        self._outboxes.remove(outbox)
        outbox.close()
        if self.sender is outbox:  # its last frame stays, and is still answered
            self.sender = None
            self.set_state("offline", SENDER_LEFT)

    def close_outboxes(self) -> None:
        """Closes the outboxes once the listeners' tasks are done, so that subscribers see alerts end."""
        if pending := next((task for task in self._tasks if not task.done()), None):
            pending.add_done_callback(lambda _: self.close_outboxes())
            return
        for outbox in self._outboxes:
            outbox.close()

    def publish(self, event: StreamEvent, about: ReceivedFrame | None = None) -> None:
        self._on_event(event)
        for outbox in self._outboxes:
            # The sender gets no events about an earlier sender's frames: it would mistake them for its own.
            if not (about and outbox is self.sender and outbox is not about.sender):
                outbox.put(event)

    def publish_result(self, result: ResultEvent, about: ReceivedFrame) -> None:
        self._latest[result["query"]] = result
        self._errors.pop(result["query"], None)
        self.counters.results += result["finish"] != "skipped"
        self.counters.results_reused += result["reused"]
        self.publish(result, about)

    def set_alerting_objects(self, query_id: str, ids: set[int]) -> None:
        """Names the objects that the query's next `tracks` give as `alerting`."""
        self.alerting_objects.pop(query_id, None)
        if ids:
            self.alerting_objects[query_id] = sorted(ids)

    def publish_tracks(self, tracks: TracksEvent, about: ReceivedFrame) -> None:
        if ids := self.alerting_objects.get(tracks["query"]):
            tracks["alerting"] = ids
        self._tracks[tracks["query"]] = tracks
        self.publish(tracks, about)

    def publish_error(self, error: InputError, query: str, about: ReceivedFrame | None = None) -> None:
        frame = about.frame.index if about else None
        event = events.error(self.id, error.code, str(error), query=query, frame=frame)
        if about:  # an error without a frame is about an alert, and the query itself still works
            self._errors[query] = event
        self.publish(event, about)

    def add_task(self, task: asyncio.Task[Any]) -> None:
        """Registers a listener's task that will publish an event, so that a recording can wait for it."""
        self._tasks.add(task)

    async def wait_for_tasks(self) -> None:
        await self._tasks.wait()
