"""A stream's part in one lane: from its due queries to a request, and from the answers to events."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from operator import attrgetter

from engine import DetectorInfo, Event, Picture, Request, Result, Timing, Token
from engine.events import Reuse
from engine.process.arena import Lease
from stream_service.alerts.monitor import Alerting
from stream_service.app.metrics import Metrics
from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.queries.spec import Query
from stream_service.scheduling.change_gate import Answered, thumbnails
from stream_service.scheduling.lane import Lane, ModelInfo, Preparation
from stream_service.scheduling.window import Shot
from stream_service.sources.frame import PictureLost
from stream_service.sources.threads import in_thread
from stream_service.sources.views import Crop, TileView
from stream_service.streams import events
from stream_service.streams.stream import Arrival, Run, Standing, Stream

_REPEAT_FAILURE_S = 5.0
_LAST_SERIAL = attrgetter("last_serial")
_request_numbers = count()


@dataclass(eq=False)
class _CropState:
    """What a stream's queries on one crop have in common. It is worked out once, and not for each frame."""

    crop: Crop
    has_window: bool = False
    view: TileView | None = None
    name: str | None = None  # under which the engine keeps its pictures' patches
    token: str | None = None  # the stream's, when it got that name


class StreamShare:
    def __init__(
        self,
        stream: Stream,
        lane: Lane,
        lane_of: Callable[[Query], Lane],
        limits: Limits,
        metrics: Metrics,
        alerting: Alerting,
    ) -> None:
        self.device_ms = 0.0
        self.lane = lane
        self._stream = stream
        self._lane_of = lane_of
        self._limits, self._metrics, self._alerting = limits, metrics, alerting
        self.standing: list[Standing] = []  # the stream's queries that go down this lane
        self._crops: dict[Standing, _CropState] = {}

    def note_queries(self) -> None:
        """Call when the stream's queries, or their lanes, have changed."""
        self.standing = [s for s in self._stream.standing.values() if self._lane_of(s.query) is self.lane]
        former = {state.crop: state for state in self._crops.values()}
        states = {s.crop: former.get(s.crop) or _CropState(s.crop) for s in self.standing}
        self._crops = {standing: states[standing.crop] for standing in self.standing}
        for crop, state in states.items():
            state.has_window, state.view = any(s.window and s.crop == crop for s in self.standing), None
        for crop, state in former.items():
            if state.name and crop not in states:
                self.lane.link.forget(state.name)

    @property
    def running(self) -> int:
        return len([standing for standing in self.standing if standing.run])

    def take_credit(self, info: ModelInfo) -> Preparation | None:
        """A request takes the due queries that see the same pictures as the one that has waited longest."""
        arrival = self._stream.newest
        due = [standing for standing in self.standing if arrival and standing.wants(arrival)]
        if not (arrival and due):
            return None
        first = min(due, key=_LAST_SERIAL)
        state, earlier, runs = self._crops[first], first.earlier(arrival), []
        for standing in due:
            if standing is first or (self._crops[standing] is state and standing.earlier(arrival) == earlier):
                standing.take(arrival)
                standing.run = Run(standing, arrival)
                runs.append(standing.run)
        if len(runs) < len(due):
            self.lane.nominate(self)
        if state.view is None or state.view.tiling is not info.tiling:
            state.view = TileView(info.tiling, state.crop, self._stream.has_several_views)
        started, lease = time.monotonic(), self.lane.link.lease()  # the tile may be done before the task runs
        return self._submit_when_ready(runs, [*earlier, arrival.shot(state.view, lease)], lease, started)

    def give_up(self, reason: str) -> None:
        if arrival := self._stream.newest:
            for standing in self.standing:
                if standing.wants(arrival):
                    standing.take(arrival)
                    standing.due_at = max(standing.due_at, arrival.frame.moment + _REPEAT_FAILURE_S)
                    self._report(Run(standing, arrival), InputError("model_failed", reason))
        self._stream.progressed.set()

    async def _submit_when_ready(
        self, runs: list[Run], wanted: list[Shot], lease: Lease | None, started: float
    ) -> None:
        shots = []
        for shot in wanted:
            try:
                await shot.making
                shots.append(shot)
            except Exception:  # a window does without that frame; the newest one's fault is reported below
                continue
        try:
            is_readable = self._is_readable(runs[0].arrival, wanted[-1])
            small = None
            if self._stream.change_gate:
                small = await in_thread(thumbnails, [shot.making.result() for shot in shots])
            runs = [run for run in runs if run.wanted]
            for run in runs:
                run.preprocess_ms = (time.monotonic() - started) * 1e3
                run.frames, run.thumbnails = [shot.frame for shot in shots], small
            if asking := self._still_asking(runs, wanted[-1], is_readable):
                self._submit(asking, shots, lease)
        finally:
            if lease:
                lease.release()

    def _still_asking(self, runs: list[Run], newest: Shot, is_readable: bool) -> list[Run]:
        """Ends the runs that cannot be asked or that the change gate answers, and returns the others."""
        asking = []
        for run in runs:
            answered, small = run.standing.answered, run.thumbnails
            if not is_readable or self.lane.link.info is None:  # nothing was asked, so the query is due again
                run.standing.last_serial, run.standing.due_at = -1, newest.moment
                self._end(run)
            elif small and answered and answered.stands(newest.moment, small):
                self._publish(run, replace(answered.result, timing=Timing(), reuse=Reuse()), reused=True)
                self.lane.charge(self, 0.0)
                self._end(run)
            else:
                asking.append(run)
        return asking

    def _submit(self, runs: list[Run], shots: list[Shot], lease: Lease | None) -> None:
        state, link, token = self._crops[runs[0].standing], self.lane.link, self._stream.token
        if state.token != token:
            if state.name:
                link.forget(state.name)
            state.token, state.name = token, f"{token} {state.crop}"
        live, pictures = not runs[0].arrival.frame.can_wait, []
        for shot in shots:
            # Only what a window may hold gets a key, or every frame would push those out of the engine.
            tile, key = shot.making.result(), f"{state.name} {shot.serial}" if state.has_window else None
            pictures.append(Picture(tile.pixels, key, tile.grid, state.name, live))
        branches = [run.standing.branch(self._limits) for run in runs]
        request, listeners = Request(pictures, branches, id=str(next(_request_numbers))), []
        for branch, run in enumerate(runs):
            run.request, run.cancel = request.id, partial(link.cancel, request.id, branch)
            listeners.append(partial(self._hear, run))
        self.lane.submit(self, request, listeners, lease=lease, tokens=self._stream.wants_tokens)

    def _is_readable(self, arrival: Arrival, shot: Shot) -> bool:
        stream = self._stream
        try:
            shot.making.result()
            return True
        except PictureLost:
            pass
        except (InputError, ValueError, MemoryError) as error:
            if not arrival.is_bad:  # said once, however many crops it has
                stream.counters.frames_bad += 1
                message = str(error) or "there is not enough memory for the frame"
                stream.publish(events.error(stream.id, "bad_frame", message, frame=shot.frame), arrival)
        arrival.is_bad = True
        if stream.newest is arrival:
            stream.newest = None
        return False

    def _hear(self, run: Run, news: Event) -> None:
        stream, query, frame = self._stream, run.standing.query, run.arrival.frame
        if not run.wanted:
            return
        if isinstance(news, Token):
            stream.publish(events.token(stream.id, query, frame, news.text), run.arrival)
            return
        if news.error:
            self._report(run, self.lane.error_of(news))
        else:
            run.standing.draft = news.tokens
            run.standing.answered = Answered(frame.moment, run.thumbnails, news) if run.thumbnails else None
            self._publish(run, news, reused=False)
        self._end(run)

    def _publish(self, run: Run, answer: Result, *, reused: bool) -> None:
        stream, query, frame = self._stream, run.standing.query, run.arrival.frame
        # A detector counts no patches or tokens, and zeros would say that its answer was free.
        is_counted = reused or not isinstance(self.lane.link.info, DetectorInfo)
        work = events.work(answer) if is_counted else None
        result = events.result(
            stream.id, query, frame, answer, run.preprocess_ms, run.frames, reused=reused, work=work
        )
        stream.latest[query.id] = result
        stream.counters.results += 1
        stream.counters.results_reused += reused
        stream.publish(result, run.arrival)
        if not reused:
            self._metrics.count_result(result, answer)
        self._alerting.see(stream, run, result)

    def _report(self, run: Run, error: InputError) -> None:
        query, frame = run.standing.query.id, run.arrival.frame.index
        event = events.error(self._stream.id, error.code, str(error), query=query, frame=frame)
        self._stream.publish(event, run.arrival)
        self._metrics.errors.labels(error.code).inc()

    def _end(self, run: Run) -> None:
        run.standing.run = None
        self._stream.progressed.set()
        self.lane.nominate(self)
