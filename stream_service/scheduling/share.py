"""A stream's part in one lane: from its due queries to a request, and from the answers to events."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from engine import DetectorInfo, Event, Request, Result, Timing, Token
from engine.events import Reuse
from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.queries.answers import to_branch
from stream_service.queries.spec import Query
from stream_service.scheduling import events
from stream_service.scheduling.alerting import Alerting
from stream_service.scheduling.gate import Answered, thumbnails
from stream_service.scheduling.lane import Lane, ModelInfo, Preparation
from stream_service.scheduling.metrics import Metrics
from stream_service.scheduling.stream import Arrival, Run, Standing, Stream
from stream_service.scheduling.window import Shot
from stream_service.sources.frame import PictureLost
from stream_service.sources.views import Crop, TileView

_REPEAT_FAILURE_S = 5.0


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
        self._names: dict[Crop, str] = {}  # under which the engine keeps its pictures' patches

    @property
    def standing(self) -> list[Standing]:
        return [s for s in self._stream.standing.values() if self._lane_of(s.query) is self.lane]

    @property
    def running(self) -> int:
        return sum(standing.run is not None for standing in self.standing)

    def take_credit(self, info: ModelInfo) -> Preparation | None:
        """A request takes the due queries that see the same pictures as the one that has waited longest."""
        arrival = self._stream.newest
        due = [standing for standing in self.standing if arrival and standing.wants(arrival)]
        if not (arrival and due):
            return None
        first = min(due, key=lambda standing: standing.last_serial)
        earlier = first.earlier(arrival)
        alike = [s for s in due if s.crop == first.crop and s.earlier(arrival) == earlier]
        runs = [Run(standing, arrival) for standing in alike]
        for run in runs:
            run.standing.take(arrival)
            run.standing.run = run
        if len(runs) < len(due):
            self.lane.nominate(self)
        return self._submit_when_ready(runs, earlier, arrival.shot(TileView(info.tiling, first.crop)))

    def give_up(self, reason: str) -> None:
        if arrival := self._stream.newest:
            for standing in self.standing:
                if standing.wants(arrival):
                    standing.take(arrival)
                    standing.due_at = max(standing.due_at, arrival.frame.moment + _REPEAT_FAILURE_S)
                    self._report(Run(standing, arrival), InputError("model_failed", reason))
        self._stream.progressed.set()

    async def _submit_when_ready(self, runs: list[Run], earlier: list[Shot], newest: Shot) -> None:
        started = time.monotonic()
        await asyncio.wait([shot.making for shot in (*earlier, newest)])
        is_readable = self._is_readable(runs[0].arrival, newest)
        shots = [shot for shot in (*earlier, newest) if not shot.making.exception()]
        pictures = [shot.making.result() for shot in shots]
        small = await asyncio.to_thread(thumbnails, pictures) if self._stream.change_gate else None
        asking = []
        for run in [run for run in runs if run.wanted]:
            run.preprocess_ms = (time.monotonic() - started) * 1e3
            run.frames, run.thumbnails = [shot.frame for shot in shots], small
            answered = run.standing.answered
            if not is_readable or self.lane.link.info is None:  # nothing was asked, so the query is due again
                run.standing.last_serial, run.standing.due_at = -1, newest.moment
                self._end(run)
            elif small and answered and answered.stands(newest.moment, small):
                self._publish(run, replace(answered.result, timing=Timing(), reuse=Reuse()), reused=True)
                self.lane.charge(self, 0.0)
                self._end(run)
            else:
                asking.append(run)
        if asking:
            self._submit(asking, shots)

    def _submit(self, runs: list[Run], shots: list[Shot]) -> None:
        crop = runs[0].standing.crop
        name = f"{self._stream.token} {crop}"
        if self._names.setdefault(crop, name) != name:
            self.lane.link.forget(self._names[crop])
            self._names[crop] = name
        # Only what a window may hold gets a key, or every frame would push those out of the engine.
        has_window = any(standing.window and standing.crop == crop for standing in self.standing)
        live = not runs[0].arrival.frame.can_wait
        request = Request(
            [
                replace(
                    s.making.result(),
                    stream=name,
                    key=f"{name} {s.serial}" if has_window else None,
                    live=live,
                )
                for s in shots
            ],
            [to_branch(run.standing.query, self._limits, run.standing.draft) for run in runs],
        )
        for branch, run in enumerate(runs):
            run.cancel = partial(self.lane.link.cancel, request.id, branch)
        self.lane.submit(self, request, [partial(self._hear, run) for run in runs])

    def forget_unused_crops(self) -> None:
        for crop in self._names.keys() - {standing.crop for standing in self.standing}:
            self.lane.link.forget(self._names.pop(crop))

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
