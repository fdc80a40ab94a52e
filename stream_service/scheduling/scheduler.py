"""Spends the engine's credits on the newest frames, fairly, and turns what comes back into events."""

import asyncio
import time
from collections.abc import Callable
from typing import Protocol

import engine
from engine import EngineInfo, Request, Result, Token
from engine.request import Pixels
from engine.tile import to_tile
from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.queries.answers import to_branch
from stream_service.scheduling import events
from stream_service.scheduling.stream import Arrival, Run, Standing, Stream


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
        link.listener = self._hear

    def offer(self, stream: Stream) -> None:
        """Call when a stream has a new frame or new queries."""
        self._nominate(stream)
        self._spend_credits()

    def cancel(self, standing: Standing) -> None:
        """From now on nothing is heard of its run."""
        run, standing.run = standing.run, None
        if run and run.submitted_as:
            self._engine.cancel(*run.submitted_as)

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
        runs = [Run(stream, standing, arrival) for standing in due]
        for run in runs:
            run.standing.take(arrival)
            run.standing.run = run
        arrival.tile = arrival.tile or asyncio.create_task(_make_tile(stream, arrival, info))
        task = asyncio.create_task(self._submit_when_ready(runs, arrival.tile))
        self._preparing.add(task)
        task.add_done_callback(self._prepared)

    def _prepared(self, task: asyncio.Task[None]) -> None:
        self._preparing.remove(task)
        if not task.cancelled():
            self._spend_credits()
            task.result()  # a fault of ours belongs in the log

    async def _submit_when_ready(self, runs: list[Run], making: asyncio.Future[Pixels | None]) -> None:
        started = time.monotonic()
        tile = await making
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
            stream.lag_ms = event["latency_ms"]["total"]
            stream.counters.results += 1
        stream.publish(event, run.arrival)

    def _end(self, run: Run) -> None:
        run.standing.run = None
        run.stream.progressed.set()
        self._nominate(run.stream)


async def _make_tile(stream: Stream, arrival: Arrival, info: EngineInfo) -> Pixels | None:
    frame = arrival.frame
    try:
        return await asyncio.to_thread(lambda: to_tile(frame.load(), info))
    except (InputError, ValueError, MemoryError) as error:
        stream.counters.frames_bad += 1
        if stream.newest is arrival:
            stream.newest = None
        message = str(error) or "there is not enough memory for the frame"
        stream.publish(events.error(stream.id, "bad_frame", message, frame=frame.index), arrival)
        return None
