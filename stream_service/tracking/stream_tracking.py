"""Runs one stream's trackers beside its frames, and publishes their tracks, crossings and visits."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

from engine import Box, Result
from stream_service.errors import InputError
from stream_service.events import CrossingEvent, Direction, TracksEvent
from stream_service.queries.anchors import with_anchor
from stream_service.queries.answers import box_fields, box_in_frame, is_reported, most_objects
from stream_service.queries.spec import Query
from stream_service.sources.faults import PreparationError
from stream_service.sources.frame import Frame, ImageLost
from stream_service.sources.motion import MotionMeter
from stream_service.sources.threads import in_thread
from stream_service.sources.views import Crop, MotionView
from stream_service.streams import events
from stream_service.streams.counts import LineCounts
from stream_service.streams.listeners import Listeners, Sighting
from stream_service.streams.received import ReceivedFrame
from stream_service.streams.stream import Stream
from stream_service.tracking.lines import LineJudge
from stream_service.tracking.tracker import Tracker
from stream_service.tracking.visits import Visit, VisitJudge

log = logging.getLogger(__name__)

OnIds = Callable[[Sequence[int | None]], None]


class Objects(NamedTuple):
    """Where a query's objects are."""

    received: ReceivedFrame
    shown: dict[int, dict[str, Any]]  # by id, the boxes that events give
    alive: set[int]
    outside: set[int]
    visible: dict[int, dict[str, Any]]  # the shown boxes, and those outside the zone or past `max_objects`
    clear: set[int]  # the ids of the shown boxes that are in good view


@dataclass(eq=False)
class _Tracked:
    """A query with its tracker. An edit makes a new one, so late results for the old one can be dropped."""

    query: Query
    tracker: Tracker
    judge: LineJudge | None
    detected_frame: int | None = None
    visits: VisitJudge = field(default_factory=VisitJudge)
    objects: Objects | None = None

    def look(self, received: ReceivedFrame) -> Objects:
        query = self.query
        boxes = {
            track: with_anchor({"label": query.prompt, **box_fields(box), "id": track}, query)
            for track, box in self.tracker.boxes().items()
        }
        inside = [track for track, box in boxes.items() if is_reported(query, box)]
        shown = {track: boxes[track] for track in inside[: most_objects(query)]}
        clear = self.tracker.in_good_view() & shown.keys()
        return Objects(received, shown, self.tracker.ids, boxes.keys() - inside, boxes, clear)

    def begin_visits(self, frame: Frame, found: dict[int | None, Box], newest: int) -> None:
        """Begins the visits of a detection's new objects, whose ids are above `newest`."""
        inside = [track for track, box in found.items() if is_reported(self.query, box_fields(box))]
        for track in inside[: most_objects(self.query)]:
            if track and track > newest:
                self.visits.begin(track, frame)

    def judge_frame(self, received: ReceivedFrame) -> tuple[Objects, list[tuple[int, Direction]]]:
        objects = self.look(received)
        crossed = self.judge.crossings(objects.visible, objects.alive) if self.judge else []
        return objects, [(track, direction) for track, direction in crossed if track in objects.shown]


class _Detection(NamedTuple):
    query_id: str
    received: ReceivedFrame
    output: Result
    on_ids: OnIds


class StreamTracking:
    """Runs a stream's tracking jobs in a thread, one at a time. A newer frame replaces one that is waiting.

    `is_awaited` says whether a detection of this frame is still to come; a recording's tracks wait for it.
    `on_progress` is called when there are new objects, and when nothing is left to do.
    """

    def __init__(
        self,
        stream: Stream,
        counts: LineCounts,
        listeners: Listeners,
        is_awaited: Callable[[ReceivedFrame], bool],
        on_progress: Callable[[], None],
    ) -> None:
        self._stream, self._counts, self._listeners = stream, counts, listeners
        self._is_awaited, self._on_progress = is_awaited, on_progress
        self._tracked: dict[str, _Tracked] = {}  # by query
        self._ids, self._meter = count(1), MotionMeter()
        self._waiting: ReceivedFrame | None = None
        self._last: ReceivedFrame | None = None  # the frame that the trackers were last moved to
        self._is_published = True  # whether that frame's tracks have been published
        self._detections: deque[_Detection] = deque()  # at most one for each query
        self._task: asyncio.Task[None] | None = None

    @property
    def is_busy(self) -> bool:
        return self._task is not None or not self._is_published

    def objects(self, query_id: str) -> Objects | None:
        return tracked.objects if (tracked := self._tracked.get(query_id)) else None

    def set_queries(self, queries: Sequence[Query]) -> None:
        """Sets the tracked queries. A query keeps its tracks unless its prompt or its crop has changed."""
        former, self._tracked = self._tracked, {}
        for query in queries:
            old = former.get(query.id)
            if old and old.query is query:
                self._tracked[query.id] = old
            elif old and (old.query.prompt, old.query.crop) == (query.prompt, query.crop):
                is_same_line = (old.query.line, old.query.anchor) == (query.line, query.anchor)
                judge = old.judge if is_same_line else _judge(query)
                self._tracked[query.id] = _Tracked(query, old.tracker, judge, old.detected_frame, old.visits)
            else:
                self._tracked[query.id] = self._start(query)
        for name, old in former.items():
            if name not in self._tracked or self._tracked[name].visits is not old.visits:
                self._publish_visits(old.query, old.visits.end_all())
        if not queries:
            self._waiting, self._last, self._is_published, self._meter = None, None, True, MotionMeter()

    def end_tracks(self, query_id: str) -> None:
        """Ends a query's tracks, since no detection will confirm them."""
        if tracked := self._tracked.get(query_id):
            self._tracked[query_id] = self._start(tracked.query)
            self._publish_visits(tracked.query, tracked.visits.end_all())

    def end_visits(self) -> None:
        """Ends every visit at its last sight, since the stream is no longer live."""
        for tracked in self._tracked.values():
            self._publish_visits(tracked.query, tracked.visits.end_all())

    def offer(self, received: ReceivedFrame) -> None:
        """Queues the stream's newest frame for tracking."""
        last = self._last
        if self._tracked and received is not last and received.serial >= (last or received).serial:
            self._waiting = received
            self.resume()

    def correct(self, query_id: str, received: ReceivedFrame, output: Result, on_ids: OnIds) -> None:
        """Queues a detection. `on_ids` is always called later, with the track id of each of its boxes."""
        self._detections.append(_Detection(query_id, received, output, on_ids))
        self.resume()

    def resume(self) -> None:
        """Starts work, if there is any."""
        if not self._task and self._next_job():
            self._task = asyncio.create_task(self._work())

    def _start(self, query: Query) -> _Tracked:
        return _Tracked(query, Tracker(self._ids, query.crop), _judge(query))

    def _next_job(self) -> Callable[[], Coroutine[Any, Any, None]] | None:
        last, waiting = self._last, self._waiting
        if last and not self._is_published and not (last.frame.can_wait and self._is_awaited(last)):
            return self._publish
        if self._detections and not (
            waiting and (not last or self._detections[0].received.serial > last.serial)
        ):
            return self._correct
        return self._move if waiting else None

    async def _work(self) -> None:
        while job := self._next_job():
            try:
                await job()
            except Exception:  # carry on, or the stream's detections would wait for ever
                log.exception("%s: tracking failed", self._stream.id)
        self._task = None
        self._on_progress()

    async def _move(self) -> None:
        received, self._waiting = self._waiting, None
        assert received
        if self._last and self._last.scene != received.scene:
            for name in list(self._tracked):
                self.end_tracks(name)
        self._last, self._is_published = received, True
        if any(t.query.alert and t.query.alert.judges_tracks for t in self._tracked.values()):
            received.keep_image()
        try:
            motion = await received.frame.image.motion(MotionView(), self._meter)
        except ImageLost:  # its source reports that
            return
        except (InputError, MemoryError) as error:
            self._stream.discard(received, str(error) or "there is not enough memory for the frame")
            return
        except Exception as error:
            self._stream.discard(received, str(PreparationError.logged(error)))
            return
        for tracked in list(self._tracked.values()):
            await in_thread(tracked.tracker.move, received.serial, received.frame.moment, motion)
        self._is_published = self._last is not received

    async def _correct(self) -> None:
        query_id, received, output, on_ids = self._detections.popleft()
        ids: Sequence[int | None] = [None] * len(output.boxes)
        tracked, last = self._tracked.get(query_id), self._last
        try:
            if tracked and last and last.scene == received.scene:
                crop, frame = tracked.query.crop or Crop(), received.frame
                strong, weak = (
                    [box_in_frame(b, crop) for b in boxes] for boxes in (output.boxes, output.weak_boxes)
                )
                newest = tracked.tracker.newest_id
                ids = await in_thread(tracked.tracker.correct, received.serial, frame.moment, strong, weak)
                tracked.detected_frame, tracked.objects = frame.index, await in_thread(tracked.look, last)
                if self._tracked.get(query_id) is tracked and self._is_current(received):
                    tracked.begin_visits(frame, dict(zip(ids, strong, strict=True)), newest)
        finally:
            on_ids(ids)

    async def _publish(self) -> None:
        received = self._last
        assert received
        try:
            for name, tracked in list(self._tracked.items()):
                objects, crossed = await in_thread(tracked.judge_frame, received)
                if self._tracked.get(name) is tracked:
                    tracked.objects = objects
                    self._announce(tracked, objects, crossed)
        finally:
            self._is_published = True
        self._on_progress()

    def _announce(self, tracked: _Tracked, objects: Objects, crossed: list[tuple[int, Direction]]) -> None:
        stream, query, received = self._stream, tracked.query, objects.received
        fields, counts = events.frame_fields(received.frame), self._counts.of(stream.id).get(query.id, {})
        crossings: list[CrossingEvent] = []
        for track, direction in crossed:
            counts = counts | {direction: counts[direction] + 1}
            crossing: CrossingEvent = {
                "type": "crossing",
                "stream": stream.id,
                "query": query.id,
                **fields,
                "id": track,
                "direction": direction,
                "counts": counts,
            }
            crossings.append(crossing)
            stream.publish(crossing)
        shown, visits = objects.shown, tracked.visits
        if self._is_current(received):
            ended = visits.ended(received.frame, shown, objects.outside, objects.alive, query.alert)
            self._publish_visits(query, ended)
            if query.alert and query.alert.dwell_s:
                shown = {track: box | {"dwell_s": visits.open[track].seconds} for track, box in shown.items()}
        event: TracksEvent = {
            "type": "tracks",
            "stream": stream.id,
            "query": query.id,
            **fields,  # type: ignore[typeddict-item]
            "value": list(shown.values()),
            "detected_frame": tracked.detected_frame,
            "latency_ms": {"total": round((time.monotonic() - received.frame.received) * 1e3, 2)},
        }
        if query.line:
            event["counts"] = counts
        stream.publish_tracks(event, received)
        visiting = set(visits.open)
        self._listeners.sighting(
            Sighting(stream, query, received, event, objects.alive, objects.outside, crossings, visiting)
        )

    def _is_current(self, received: ReceivedFrame) -> bool:
        """Returns False for a frame from before an outage, which would begin visits that nothing ends."""
        return self._stream.state == "live" and received.scene == self._stream.scene

    def _publish_visits(self, query: Query, visits: list[Visit]) -> None:
        for visit in visits:
            self._stream.publish(visit.to_event(self._stream.id, query))


def _judge(query: Query) -> LineJudge | None:
    return LineJudge(query.line) if query.line else None
