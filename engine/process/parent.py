"""Starts a model's process, talks to it, and replaces it when it fails. This module imports no torch."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Generic, NamedTuple, NoReturn, TypeVar, cast

from engine.config import EngineInfo, LoadError, ModelConfig, ModelInfo, Progress
from engine.events import Cause, Event, Result, Usage
from engine.process import child
from engine.process.arena import Arena, Buffer, Lease, describe
from engine.process.messages import (
    SHARING_S,
    Attach,
    BranchPickler,
    Cancel,
    Failed,
    Forget,
    Message,
    Part,
    ShareCores,
    Tick,
    WantTokens,
)
from engine.process.spawning import READ_BYTES, Decoder, encode, spawned
from engine.process.watchdog import HANG_S, Watchdog
from engine.request import Picture, Request, Role
from engine.runners.registry import RUNNERS, StartRunner

log = logging.getLogger(__name__)

_FIRST_BACKOFF_S = 0.25
_LONGEST_BACKOFF_S = 30.0
# For a model that has never loaded. Each try imports torch, which takes seconds from the models that run.
_FIRST_RELOAD_S = 5.0
_LONGEST_RELOAD_S = 300.0

Info = TypeVar("Info", bound=ModelInfo)


@dataclass
class _InFlight:
    branches: set[int]  # those without a result
    buffers: list[Buffer]  # of its pictures, until the child is done with them


class ModelStatus(NamedTuple):
    runner: str
    state: str  # idle, downloading, loading, ready, recovering or failed
    device: str | None


class ModelProcess(Generic[Info]):
    """A model in a child process.

    `on_output` gets each tick's events, and is also called when only the credits or the state have changed.
    With `on_demand`, the model is loaded only when it is first wanted. An `optional` one is loaded at once.
    If either cannot be loaded, it sets `failure` and does not raise. `start` replaces the config's runner.
    """

    def __init__(
        self,
        config: ModelConfig,
        *,
        hang_s: float = HANG_S,
        on_demand: bool = False,
        optional: bool = False,
        start: StartRunner | None = None,
    ) -> None:
        self.config = config
        self.info: Info | None = None  # None unless it is ready
        self.failure: str | None = None  # why it cannot be loaded
        self.progress = Progress("loading")
        self.has_been_ready = False
        self.pid: int | None = None
        self.on_output: Callable[[list[Event]], None] = lambda _: None
        self.on_usage: Callable[[Usage], None] = lambda _: None
        self.restarts = 0
        self.last_fault: str | None = None  # why the last child ended
        self._hang_s, self._on_demand, self._start = hang_s, on_demand, start or RUNNERS[config.runner]
        self._optional = optional
        self._wanted = asyncio.Event()
        self._runner = config.runner  # until a child says which one took the model
        self._has_answered = False  # whether the present child has
        self._gave_way_at = {False: -math.inf, True: -math.inf}  # by urgency
        self._in_flight: dict[str, _InFlight] = {}
        self._branches = BranchPickler()
        self._arena: Arena | None = None
        self._writer: asyncio.StreamWriter | None = None
        self._submitted = self._submit_limit = 0

    @property
    def status(self) -> ModelStatus:
        if self.info:
            return ModelStatus(self._runner, "failed" if self.info.outage else "ready", self.info.device)
        is_idle = self._on_demand and not self._wanted.is_set()
        starting = "recovering" if self.has_been_ready else self.progress.stage
        return ModelStatus(self._runner, "failed" if self.failure else "idle" if is_idle else starting, None)

    @property
    def credits(self) -> int:
        """How many more requests the model can start now."""
        return max(0, self._submit_limit - self._submitted)

    @property
    def pictures_held(self) -> int:
        return self._arena.taken if self._arena else 0

    def want(self) -> None:
        """Starts a model that loads on demand."""
        self._wanted.set()

    def give_way(self, *, is_urgent: bool) -> None:
        """Has a model on the CPU leave room for other work. Call it again and again while that lasts.

        It halves its threads, and for urgent work also lowers its priority, until soon after the last call.
        """
        is_due = (now := time.monotonic()) > self._gave_way_at[is_urgent] + SHARING_S / 3
        if is_due and self.info and self.info.device == "cpu":
            self._gave_way_at[is_urgent] = now
            self._send(ShareCores(is_urgent))

    def lease(self) -> Lease | None:
        """Returns shared memory for one picture of a coming request, or None if there is none to be had."""
        return self._arena.lease() if self._arena else None

    def submit(self, request: Request, *, lease: Lease | None = None, tokens: bool = True) -> None:
        """Sends a request whose pictures come from `info.tiling`. The model must be ready and have a credit.

        A picture that is in `lease` already is not copied again. Without `tokens`, only results come back.
        """
        if not (self._arena and self._writer):
            raise RuntimeError(f"the {self.config.runner} is not ready")
        prefix: list[Part] = []
        buffers = []
        for part in request.prefix:
            if not isinstance(part, Picture):
                prefix.append(cast(str | Role, part))
                continue
            room = lease
            if not (room and room.arena is self._arena and room.source is part.pixels):
                room = self._arena.lease()
                if not room:
                    prefix.append(part)
                    continue
                room.fill(part)
            buffers.append(room.hand_over())
            prefix.append(describe(room.buffer, part))
        self._in_flight[request.id] = _InFlight(set(range(len(request.branches))), buffers)
        self._submitted += 1
        branches = list(map(self._branches.pickle, request.branches))
        self._send((request.id, prefix, branches, request.owner, tokens))

    def want_tokens(self, request: str) -> None:
        """Turns on the tokens of a request that was submitted without them."""
        self._send(WantTokens(request))

    def cancel(self, request: str, branch: int | None = None) -> None:
        if request in self._in_flight:
            self._send(Cancel(request, branch))

    def forget(self, stream: str) -> None:
        self._send(Forget(stream))

    def _send(self, message: Message) -> None:
        if self._writer and not self._writer.is_closing():
            self._writer.write(encode(message))

    async def run(self) -> NoReturn:
        """Keeps a child running until cancelled. Raises LoadError if the first one cannot load.

        A model that loads on demand sets `failure` instead, and is tried again when it is wanted later.
        An optional one is tried again after longer and longer waits, and keeps `failure` until it is ready.
        """
        if self._on_demand:
            await self._load_when_wanted()
        if self._optional:
            await self._load_until_ready()
        await self._keep_running()

    async def _load_when_wanted(self) -> NoReturn:
        while True:
            await self._wanted.wait()
            await self._run_until_failure()
            await asyncio.sleep(_LONGEST_BACKOFF_S)
            self.failure = None
            self._wanted.clear()

    async def _load_until_ready(self) -> NoReturn:
        backoff = _FIRST_RELOAD_S
        while True:
            await self._run_until_failure()
            log.error("%s; trying again in %g s", self.failure, backoff)
            await asyncio.sleep(backoff)
            backoff = min(2 * backoff, _LONGEST_RELOAD_S)

    async def _run_until_failure(self) -> None:
        """Keeps a child running, and returns only if the model cannot be loaded."""
        try:
            await self._keep_running()
        except LoadError as error:
            self.failure = str(error)
        self.on_output([])

    async def _keep_running(self) -> NoReturn:
        backoff = _FIRST_BACKOFF_S
        while True:
            reason = await self._run_child()
            if not self.has_been_ready:
                raise LoadError(reason)
            if self._has_answered:
                backoff = _FIRST_BACKOFF_S
            log.error("%s; starting it again in %g s", reason, backoff)
            self.restarts, self.last_fault, self._has_answered = self.restarts + 1, reason, False
            self.on_usage(Usage())
            self._fail_in_flight(reason)
            await asyncio.sleep(backoff)
            backoff = min(2 * backoff, _LONGEST_BACKOFF_S)

    async def _run_child(self) -> str:
        """Runs one child, with its own socket and shared memory. Returns why it ended."""
        async with spawned(child.main, self.config, self._start) as (process, reader, self._writer):
            self.pid = process.pid
            try:
                reason = await self._read_messages(reader, Watchdog(cast(int, process.pid), self._hang_s))
                self.last_fault = reason  # the exit code is yet to come
            finally:
                if self._arena:
                    self._arena.close()
                self.info = self.pid = self._arena = self._writer = None
                self.progress = Progress("loading")
                self._submitted = self._submit_limit = 0
        return reason or f"the {self.config.runner}'s process {process.ending}"

    def _fail_in_flight(self, reason: str) -> None:
        lost = [(request, branch) for request, work in self._in_flight.items() for branch in work.branches]
        self._in_flight.clear()
        failed = partial(Result, finish="error", error=reason, cause=Cause.ENGINE)
        self.on_output([failed(request=request, branch=branch) for request, branch in lost])

    async def _read_messages(self, reader: asyncio.StreamReader, watchdog: Watchdog) -> str | None:
        """Handles the child's messages. Returns why it is given up, or None if it ended by itself."""
        decoder, has_written = Decoder(), False
        reason: str | None = None

        async def watch() -> None:  # a timeout around each read would cost as much as the read
            nonlocal reason, has_written
            while not reason:
                has_written = False
                await asyncio.sleep(watchdog.period_s)
                if has_written:
                    watchdog.feed()
                # A first load is waited for, however long: it may be a download.
                elif self.has_been_ready and watchdog.gives_up(self.info.device if self.info else None):
                    reason = f"the {self.config.runner} did not answer for {watchdog.silent_s:g} s"
            reader.set_exception(ConnectionAbortedError())

        watching = asyncio.create_task(watch())
        try:
            with suppress(ConnectionError):
                while data := await reader.read(READ_BYTES):
                    has_written = True
                    for message in decoder.feed(data):
                        if isinstance(message, Failed):
                            return message.reason
                        self._handle(message)
        finally:
            watching.cancel()
        return reason

    def _handle(self, message: Message) -> None:
        events = []
        if isinstance(message, Tick):
            self._submit_limit, events = message.submit_limit, message.events
            self._has_answered |= bool(events or message.released)
            self.on_usage(message.usage)
            for request in message.released:
                self._release(self._in_flight[request])
            for event in events:
                if isinstance(event, Result):
                    work = self._in_flight[event.request]
                    work.branches.remove(event.branch)
                    if not work.branches:
                        self._release(self._in_flight.pop(event.request))
        elif isinstance(message, Progress):
            self.progress = message
        elif isinstance(message, ModelInfo):
            self._set_info(cast(Info, message))
        self.on_output(events)

    def _set_info(self, info: Info) -> None:
        """Takes the child's info, which comes when it is ready, and again whenever it changes."""
        if not self.info:
            if self.has_been_ready:
                log.info("%s is ready again", self.config.model)
            self._arena = Arena(info.tiling.max_bytes, lambda segment: self._send(Attach(segment.name)))
        for sentence in info.fallbacks[len(self.info.fallbacks) if self.info else 0 :]:
            log.warning("%s", sentence)
        self.info, self.has_been_ready, self.failure = info, True, None
        self._runner = info.runner

    def _release(self, work: _InFlight) -> None:
        if self._arena:
            self._arena.free += work.buffers
        work.buffers = []


EngineProcess = ModelProcess[EngineInfo]
