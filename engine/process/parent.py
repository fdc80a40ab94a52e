"""The serving side of the engine's process: starts it, talks to it, and replaces it. Free of torch."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, NoReturn, TypeVar, cast

from engine.config import DetectorConfig, DetectorInfo, EngineConfig, EngineInfo, LoadError, Progress
from engine.events import Event, Result, Usage
from engine.process import child
from engine.process.arena import Arena, Lease, PlainPicture, Slot, describe
from engine.process.messages import BranchPickler, Cancel, Failed, Forget, Message, Tick, WantTokens
from engine.process.spawning import READ_BYTES, Decoder, encode, spawned
from engine.process.watchdog import HANG_S, Watchdog
from engine.request import Picture, Request, Role

log = logging.getLogger(__name__)

_FIRST_BACKOFF_S = 0.25
_LONGEST_BACKOFF_S = 30.0

Info = TypeVar("Info", EngineInfo, DetectorInfo)


@dataclass
class _InFlight:
    branches: set[int]  # those without a result
    slots: list[Slot]  # of its pictures, until the child is done with them


class _Process(Generic[Info]):
    """`listener` gets each tick's events, and is also called when only the credits or the state changed.

    With `null_device`, an engine does only the host's part of the work, for `bench --host`.
    """

    def __init__(
        self, config: EngineConfig | DetectorConfig, *, hang_s: float = HANG_S, null_device: bool = False
    ) -> None:
        self.config = config
        self.info: Info | None = None  # None unless it is ready
        self.failure: str | None = None  # why it cannot be loaded
        self.progress = Progress("loading")
        self.has_been_ready = False
        self.pid: int | None = None
        self.listener: Callable[[list[Event]], None] = lambda _: None
        self.usage_listener: Callable[[Usage], None] = lambda _: None
        self.restarts = 0
        self.last_fault: str | None = None  # why the last child ended
        self._hang_s, self._null_device = hang_s, null_device
        self._has_answered = False  # the present child
        self._in_flight: dict[str, _InFlight] = {}
        self._branches = BranchPickler()
        self._arena: Arena | None = None
        self._writer: asyncio.StreamWriter | None = None
        self._submitted = self._submit_limit = 0

    @property
    def credits(self) -> int:
        return max(0, self._submit_limit - self._submitted)

    @property
    def pictures_held(self) -> int:
        return self._arena.taken if self._arena else 0

    def lease(self) -> Lease | None:
        """Room for one picture of a coming request. None unless it is ready."""
        return self._arena.lease() if self._arena else None

    def submit(self, request: Request, *, lease: Lease | None = None, tokens: bool = True) -> None:
        """Its pictures come from `info.tiling`. Call only while it is ready, and with a credit.

        A picture that was copied into `lease` is not copied again. Without `tokens`, only results come back.
        """
        if not (self._arena and self._writer):
            raise RuntimeError("the engine is not ready")
        prefix: list[str | Role | PlainPicture] = []
        slots = []
        for part in request.prefix:
            if not isinstance(part, Picture):
                prefix.append(cast(str | Role, part))
                continue
            room = lease
            if not (room and room.arena is self._arena and room.source is part.pixels):
                room = self._arena.lease()
                room.fill(part)
            slots.append(room.hand_over())
            prefix.append(describe(room.slot, part))
        self._in_flight[request.id] = _InFlight(set(range(len(request.branches))), slots)
        self._submitted += 1
        self._send((request.id, prefix, list(map(self._branches.pickle, request.branches)), tokens))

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
        """Keeps a child running until cancelled. Raises LoadError if the first one cannot load."""
        backoff = _FIRST_BACKOFF_S
        while True:
            reason = await self._run_child()
            if not self.has_been_ready:
                raise LoadError(reason)
            if self._has_answered:
                backoff = _FIRST_BACKOFF_S
            log.error("%s; starting it again in %g s", reason, backoff)
            self.restarts, self.last_fault, self._has_answered = self.restarts + 1, reason, False
            self.usage_listener(Usage())
            self._fail_in_flight(reason)
            await asyncio.sleep(backoff)
            backoff = min(2 * backoff, _LONGEST_BACKOFF_S)

    async def _run_child(self) -> str:
        """Returns why it ended. Each child has its own socket and memory, so a former one is never heard."""
        async with spawned(child.main, self.config, self._null_device) as (process, reader, self._writer):
            self.pid = process.pid
            try:
                reason = await self._listen(reader, Watchdog(cast(int, process.pid), self._hang_s))
                self.last_fault = reason  # the exit code is yet to come
            finally:
                if self._arena:
                    self._arena.close()
                self.info = self.pid = self._arena = self._writer = None
                self.progress = Progress("loading")
                self._submitted = self._submit_limit = 0
        return reason or f"the engine's process {process.ending}"

    def _fail_in_flight(self, reason: str) -> None:
        lost = [(request, branch) for request, work in self._in_flight.items() for branch in work.branches]
        self._in_flight.clear()
        self.listener([Result(request=r, branch=b, finish="error", error=reason) for r, b in lost])

    async def _listen(self, reader: asyncio.StreamReader, watchdog: Watchdog) -> str | None:
        """Returns why the child is given up, or None if it ended by itself."""
        decoder, was_heard = Decoder(), False
        reason: str | None = None

        async def watch() -> None:  # a timeout around each read would cost as much as the read
            nonlocal reason, was_heard
            while not reason:
                was_heard = False
                await asyncio.sleep(watchdog.period_s)
                if was_heard:
                    watchdog.feed()
                # A first load is waited for, however long: it may be a download.
                elif self.has_been_ready and watchdog.gives_up(self.info.device if self.info else None):
                    reason = f"the engine did not answer for {watchdog.silent_s:g} s"
            reader.set_exception(ConnectionAbortedError())

        watching = asyncio.create_task(watch())
        try:
            with suppress(ConnectionError):
                while data := await reader.read(READ_BYTES):
                    was_heard = True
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
            self.usage_listener(message.usage)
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
        elif isinstance(message, EngineInfo | DetectorInfo):
            self._note_info(cast(Info, message))
        self.listener(events)

    def _note_info(self, info: Info) -> None:
        """It comes when the child is ready, and again if it has had to fall back since."""
        if not self.info:
            if self.has_been_ready:
                log.info("%s is ready again", self.config.model)
            self._arena = Arena(info.tiling.max_bytes)
        for sentence in getattr(info, "fallbacks", ())[len(getattr(self.info, "fallbacks", ())) :]:
            log.warning("%s", sentence)
        self.info, self.has_been_ready = info, True

    def _release(self, work: _InFlight) -> None:
        if self._arena:
            self._arena.free += work.slots
        work.slots = []


class EngineProcess(_Process[EngineInfo]):
    def want(self) -> None:
        """It loads from the start."""


class DetectorProcess(_Process[DetectorInfo]):
    def __init__(self, config: DetectorConfig, *, hang_s: float = HANG_S) -> None:
        super().__init__(config, hang_s=hang_s)
        self._wanted = asyncio.Event()

    def want(self) -> None:
        self._wanted.set()

    async def run(self) -> NoReturn:
        """Starts when it is first wanted. One that cannot load is tried again when it is wanted later."""
        while True:
            await self._wanted.wait()
            try:
                await super().run()
            except LoadError as error:
                self.failure = str(error)
            self.listener([])
            await asyncio.sleep(_LONGEST_BACKOFF_S)
            self.failure = None
            self._wanted.clear()
