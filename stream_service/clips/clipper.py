"""Keeps a ring for each stream whose rules want clips, and takes each alert's clip from it to the sink."""

import asyncio
import logging
import time
from collections import deque
from dataclasses import dataclass, field
from functools import partial

from stream_service.clips.maker import LONGEST_MAKING_S, Maker
from stream_service.clips.ring import Cut, Ring
from stream_service.clips.sink import ClipSink
from stream_service.errors import InputError
from stream_service.events import AlertEvent
from stream_service.ingest.messages import FOOTAGE_EACH_S
from stream_service.limits import Limits
from stream_service.queries.rule import Rule
from stream_service.sources.footage import Piece
from stream_service.sources.mask import Mask
from stream_service.streams.listeners import LocalListener, LocalResult, Onset
from stream_service.streams.stream import Stream
from stream_service.tasks import Tasks, wait_at_most

log = logging.getLogger(__name__)

# An alert begins only when its frame is answered, so a ring holds this and two latencies beyond `before_s`.
_SLACK_S = 20.0
_FIRST_LATENCY_S = 60.0  # assumed until the stream has a result
_LONGEST_REACH_S = 60.0  # by which a clip starts early, to show the arrival
_LONGEST_FOR_S = 300.0  # of a rule's `for_s`, that a clip reaches back over besides
_MOST_A_STREAM, _MOST_BYTES = 32, 2**30  # of unfinished clips; beyond these, an alert gets none
_LATE_S = FOOTAGE_EACH_S + 1.5  # after a cut's end, its stream is taken to have fallen silent
_ANNOUNCED_WITHIN_S = 900.0  # beyond the time that its verifier may take
_MARGIN_S = 0.1  # so that with `before_s` or `after_s` at 0, a clip still has its alert's frame


@dataclass(eq=False)
class _ClipJob:
    """An unfinished clip."""

    stream: Stream
    alert: AlertEvent
    cut: Cut
    rotate: int
    mask: Mask  # every polygon that its stream has had since the alert began, before `rotate`
    after_s: float
    announced_within_s: float
    can_wait: bool  # its stream is a recording, whose moments are not our clock's
    is_announced: asyncio.Future[bool] = field(default_factory=asyncio.Future)


class Clipper(LocalListener):
    """Cuts a clip when its alert begins, and makes it once the alert is announced.

    So a verifier may take its time, and what it rejects costs no encoding and no room. Without a sink,
    nothing is kept.
    """

    def __init__(self, sink: ClipSink | None, limits: Limits) -> None:
        self._sink, self._maker = sink, Maker(limits)
        self._rings: dict[Stream, Ring] = {}
        self._masks: dict[Stream, Mask] = {}  # of the streams that have rings
        self._answered: dict[Stream, dict[str, deque[float]]] = {}  # by query, its last frames' moments
        self._jobs: dict[str, _ClipJob] = {}  # by alert
        self._tasks = Tasks()

    def on_stream(self, stream: Stream) -> None:
        """Starts, resizes or ends the stream's ring. One that no rule needs first completes its cuts."""
        self._follow_mask(stream)
        rules = [query.alert for query in stream.config.queries if query.alert]
        before = [rule.clip.before_s + _retry_s(rule) + _for_s(rule) for rule in rules if rule.clip]
        if before and self._sink and not stream.is_removed:
            ring = self._rings.setdefault(stream, Ring(0))
            self._masks[stream] = stream.config.source_mask
            stream.tap.connect(partial(_keep, stream, ring, max(before)))
        elif stream in self._rings and (stream.is_removed or not self._rings[stream].is_cutting):
            self._rings.pop(stream).end_cuts()
            self._answered.pop(stream, None)
            del self._masks[stream]
            stream.tap.connect(None)

    def _follow_mask(self, stream: Stream) -> None:
        """After a change of mask, empties the stream's ring. Its unfinished clips get both masks."""
        mask = stream.config.source_mask
        if self._masks.get(stream, mask) != mask:
            self._masks[stream] = mask
            self._rings[stream].restart(time.monotonic())
        for job in self._jobs.values():
            if job.stream is stream:
                job.mask = tuple(dict.fromkeys([*job.mask, *mask]))

    def on_answer(self, answer: LocalResult) -> None:
        if answer.stream in self._rings and answer.query.alert:
            moments = self._answered.setdefault(answer.stream, {}).setdefault(answer.query.id, deque())
            moments.append(moment := answer.received.frame.moment)
            while len(moments) > 2 and not moment - _for_s(answer.query.alert) < moments[2] <= moment:
                moments.popleft()

    def on_onset(self, onset: Onset) -> None:
        stream, alert, rule, moment, first_moment = onset
        if not (rule.clip and self._sink and (ring := self._rings.get(stream))):
            return
        unfinished = sum(job.stream is stream for job in self._jobs.values())
        can_wait = bool(stream.newest and stream.newest.frame.can_wait)
        is_crowded = unfinished >= _MOST_A_STREAM and not can_wait
        if is_crowded or sum(job.cut.size for job in self._jobs.values()) > _MOST_BYTES:
            log.warning("%s: an alert gets no clip, since too many wait to be made", stream.id)
            return
        earliest = moment - _for_s(rule) - _LONGEST_REACH_S
        first = moment if first_moment is None else max(first_moment, earliest)
        start = first - max(rule.clip.before_s, _MARGIN_S)
        # Where answers are far apart, the arrival may lie anywhere since the frame that was answered before.
        earlier = [each for each in self._answered.get(stream, {}).get(alert["query"], ()) if each < first]
        if earlier and rule.clip.before_s and not rule.crossing:
            start = min(start, max(earlier[-1], earliest))
        cut = ring.cut(start, moment + max(rule.clip.after_s, _MARGIN_S))
        within_s = _ANNOUNCED_WITHIN_S + (rule.verify.timeout_s if rule.verify else 0)
        rotate, mask = stream.config.rotate, stream.config.source_mask
        job = _ClipJob(stream, alert, cut, rotate, mask, rule.clip.after_s, within_s, can_wait)
        self._jobs[alert["id"]] = job
        self._sink.expect(alert["id"], within_s + LONGEST_MAKING_S)
        self._tasks.start(self._finish(job, self._sink))

    def on_alert(self, event: AlertEvent) -> None:
        self._decide(event["id"], is_announced=True)

    def on_unannounced(self, alert_id: str) -> None:
        self._decide(alert_id, is_announced=False)

    async def aclose(self) -> None:
        """Finishes the clips of announced alerts with the video that they have, as far as time allows."""
        for ring in self._rings.values():
            ring.end_cuts()
        for alert_id in self._jobs:
            self.on_unannounced(alert_id)
        await self._tasks.cancel(after_s=self._sink.closing_s if self._sink else 0)

    def _decide(self, alert_id: str, *, is_announced: bool) -> None:
        if (job := self._jobs.get(alert_id)) and not job.is_announced.done():
            job.is_announced.set_result(is_announced)
            if not is_announced:
                job.cut.complete.set()

    async def _finish(self, job: _ClipJob, sink: ClipSink) -> None:
        try:
            mp4 = None
            try:
                mp4 = await self._make(job)
            finally:
                await sink.store(job.alert, mp4)
        except InputError as error:
            log.warning("%s: an alert goes without its clip: %s", job.stream.id, error)
        finally:
            del self._jobs[job.alert["id"]]

    async def _make(self, job: _ClipJob) -> bytes | None:
        """Returns the MP4, or None for an alert that is not announced. Raises InputError."""
        await wait_at_most(None if job.can_wait else job.after_s + _LATE_S, job.cut.complete.wait())
        job.cut.complete.set()
        self.on_stream(job.stream)  # its ring may have been kept only for this cut
        await asyncio.wait([job.is_announced], timeout=job.announced_within_s)
        if not (job.is_announced.done() and job.is_announced.result()):
            return None
        making = asyncio.create_task(self._masked_mp4(job))
        if job.can_wait:  # or a recording would be read faster than its clips are made
            job.stream.add_task(making)
        return await making

    async def _masked_mp4(self, job: _ClipJob) -> bytes:
        """Makes the MP4, and makes it again if its mask has grown meanwhile."""
        while True:
            mp4 = await self._maker.make(job.stream.id, job.cut, job.rotate, mask := job.mask)
            if mask == job.mask:
                return mp4


def _for_s(rule: Rule) -> float:
    """Returns how much further back a clip may reach, to the frame that first met its rule."""
    return min(rule.for_s, _LONGEST_FOR_S)


def _retry_s(rule: Rule) -> float:
    """Returns how much further back a clip may reach, to the frame that its verifier last rejected."""
    return min(rule.verify.retry_s, _LONGEST_REACH_S) if rule.verify else 0.0


def _keep(stream: Stream, ring: Ring, before_s: float, pieces: list[Piece]) -> None:
    latency_s = stream.latency_s
    ring.seconds = before_s + _SLACK_S + 2 * (_FIRST_LATENCY_S if latency_s is None else latency_s)
    ring.add(pieces)
