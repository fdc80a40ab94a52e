"""Spends the engine's credits on the newest frames, fairly, and turns what comes back into events."""

import asyncio
import time
from collections.abc import Callable
from typing import Protocol

import engine
from engine import EngineInfo, Request, Result, Token
from engine.request import Pixels
from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.queries.answers import to_branch
from stream_service.queries.spec import Query
from stream_service.scheduling import events
from stream_service.scheduling.stream import Arrival, Run, Standing, Stream
from stream_service.sources.frame import PictureLost
from stream_service.sources.views import TileView


class EngineLink(Protocol):
    """What the scheduler needs of `EngineProcess`."""

    info: EngineInfo | None
    listener: Callable[[list[engine.Event]], None]

    @property
    def credits(self) -> int: ...

    def submit(self, request: Request) -> None: ...

    def cancel(self, request: str, branch: int | None = None) -> None: ...


class Scheduler:
    def __init__(self, link: EngineLink, limits: Limits) -> None:
        self._engine = link
        self._limits = limits
        self._candidates: dict[Stream, None] = {}  # those that may have a query due, in order of asking
        self._preparing: set[asyncio.Task[None]] = set()  # each holds a credit
        self._submitted: dict[tuple[str, int], Run] = {}
        self._fair_ms = 0.0  # the device time of the stream that was served last
        self.engine_has_loaded = asyncio.Event()
        link.listener = self._hear

    def offer(self, stream: Stream) -> None:
        """Call when a stream has a new frame."""
        self._nominate(stream)
        self._spend_credits()

    def set_queries(self, stream: Stream, queries: list[Query]) -> None:
        """Those that did not change run on undisturbed. Nothing more is heard of the others."""
        former, stream.standing = stream.standing, {}
        for query in queries:
            unchanged = query.id in former and former[query.id].query == query
            stream.standing[query.id] = former.pop(query.id) if unchanged else Standing(query)
        for query_id, standing in former.items():
            run, standing.run = standing.run, None
            if run and run.submitted_as:
                self._engine.cancel(*run.submitted_as)
            stream.latest.pop(query_id, None)
        if stream.state != "live":
            stream.newest = None  # a new query must not pass an old picture off as the present
        stream.progressed.set()
        self.offer(stream)

    def withdraw(self, stream: Stream) -> None:
        self._candidates.pop(stream, None)

    def _nominate(self, stream: Stream) -> None:
        # Time spent idle is not saved up, or a stream that wakes would shut the others out.
        if not stream.running:
            stream.device_ms = max(stream.device_ms, self._fair_ms)
        self._candidates[stream] = None

    def _spend_credits(self) -> None:
        while self._candidates and self._engine.info and self._engine.credits > len(self._preparing):
            stream = min(self._candidates, key=lambda stream: stream.device_ms)
            del self._candidates[stream]
            if stream.newest and (due := stream.due()):
                self._fair_ms = max(self._fair_ms, stream.device_ms)
                self._start(stream, stream.newest, due, self._engine.info)

    def _start(self, stream: Stream, arrival: Arrival, due: list[Standing], info: EngineInfo) -> None:
        """A request has one picture, so it takes the queries of one crop: the one that has waited longest."""
        crop = min(due, key=lambda standing: standing.last_serial).crop
        runs = [Run(stream, standing, arrival) for standing in due if standing.crop == crop]
        for run in runs:
            run.standing.take(arrival)
            run.standing.run = run
        if len(runs) < len(due):
            self._nominate(stream)
        if crop not in arrival.tiles:
            arrival.tiles[crop] = arrival.frame.picture.tile(TileView(info, crop))
        task = asyncio.create_task(self._submit_when_ready(runs, arrival.tiles[crop]))
        self._preparing.add(task)
        task.add_done_callback(self._prepared)

    def _prepared(self, task: asyncio.Task[None]) -> None:
        self._preparing.remove(task)
        if not task.cancelled():
            self._spend_credits()
            task.result()  # a fault of ours belongs in the log

    async def _submit_when_ready(self, runs: list[Run], making: asyncio.Future[Pixels]) -> None:
        started = time.monotonic()
        tile = await _tile_or_none(runs[0].stream, runs[0].arrival, making)
        runs = [run for run in runs if run.wanted]
        if tile is None or self._engine.info is None:
            for run in runs:  # nothing was asked, so the query is due again
                run.standing.last_serial, run.standing.due_at = -1, run.arrival.frame.moment
                self._end(run)
        elif runs:
            request = Request([tile], [to_branch(run.standing.query, self._limits) for run in runs])
            for branch, run in enumerate(runs):
                run.preprocess_ms = (time.monotonic() - started) * 1e3
                run.submitted_as = (request.id, branch)
                self._submitted[run.submitted_as] = run
            self._engine.submit(request)

    def _hear(self, news: list[engine.Event]) -> None:
        if self._engine.info:
            self.engine_has_loaded.set()
        for event in news:
            if isinstance(event, Token):
                run = self._submitted[event.request, event.branch]
                if run.wanted:
                    delta = events.token(run.stream.id, run.standing.query, run.arrival.frame, event.text)
                    run.stream.publish(delta, run.arrival)
            else:
                run = self._submitted.pop((event.request, event.branch))
                run.stream.device_ms += event.timing.device_ms
                if run.wanted:
                    self._publish(run, event)
                    self._end(run)
        self._spend_credits()

    def _publish(self, run: Run, answer: Result) -> None:
        stream, query, frame = run.stream, run.standing.query, run.arrival.frame
        if answer.error:
            code = "bad_query" if self._engine.info else "engine_failed"
            event = events.error(stream.id, code, answer.error, query=query.id, frame=frame.index)
        else:
            event = stream.latest[query.id] = events.result(
                stream.id, query, frame, answer, run.preprocess_ms
            )
            stream.counters.results += 1
        stream.publish(event, run.arrival)

    def _end(self, run: Run) -> None:
        run.standing.run = None
        run.stream.progressed.set()
        self._nominate(run.stream)


async def _tile_or_none(stream: Stream, arrival: Arrival, making: asyncio.Future[Pixels]) -> Pixels | None:
    try:
        return await making
    except PictureLost:
        pass
    except (InputError, ValueError, MemoryError) as error:
        if not arrival.is_bad:  # said once, however many crops it has
            stream.counters.frames_bad += 1
            message = str(error) or "there is not enough memory for the frame"
            stream.publish(events.error(stream.id, "bad_frame", message, frame=arrival.frame.index), arrival)
    arrival.is_bad = True
    if stream.newest is arrival:
        stream.newest = None
    return None
