"""The serving side of the engine's process: starts it, talks to it, and replaces it. Free of torch."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, NoReturn, TypeVar, cast

from engine.config import DetectorConfig, DetectorInfo, EngineConfig, EngineInfo, LoadError, Progress
from engine.events import Event, Result, Token, Usage
from engine.process import child
from engine.process.arena import Arena, SharedPicture
from engine.process.messages import Cancel, Failed, Forget, Message, Submit, Tick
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
    pictures: list[SharedPicture]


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
        self._arena: Arena | None = None
        self._writer: asyncio.StreamWriter | None = None
        self._submitted = self._submit_limit = 0

    @property
    def credits(self) -> int:
        return max(0, self._submit_limit - self._submitted)

    @property
    def pictures_held(self) -> int:
        return self._arena.taken if self._arena else 0

    def submit(self, request: Request) -> None:
        """Its pictures come from `info.tiling`. Call only while it is ready, and with a credit."""
        if not (self._arena and self._writer):
            raise RuntimeError("the engine is not ready")
        parts = cast(list[str | Role | Picture], request.prefix)
        prefix = [self._arena.store(part) if isinstance(part, Picture) else part for part in parts]
        pictures = [part for part in prefix if isinstance(part, SharedPicture)]
        self._in_flight[request.id] = _InFlight(set(range(len(request.branches))), pictures)
        self._submitted += 1
        self._writer.write(encode(Submit(request.id, prefix, request.branches)))

    def cancel(self, request: str, branch: int | None = None) -> None:
        if self._writer and request in self._in_flight:
            self._writer.write(encode(Cancel(request, branch)))

    def forget(self, stream: str) -> None:
        if self._writer:
            self._writer.write(encode(Forget(stream)))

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
        decoder = Decoder()
        with suppress(ConnectionError):
            while True:
                try:
                    async with asyncio.timeout(watchdog.period_s):
                        data = await reader.read(READ_BYTES)
                except TimeoutError:
                    # A first load is waited for, however long: it may be a download.
                    if self.has_been_ready and watchdog.gives_up(self.info.device if self.info else None):
                        return f"the engine did not answer for {watchdog.silent_s:g} s"
                    continue
                if not data:
                    break
                watchdog.feed()
                for message in decoder.feed(data):
                    if isinstance(message, Failed):
                        return message.reason
                    self._handle(message)
        return None

    def _handle(self, message: Message) -> None:
        events = []
        if isinstance(message, Progress):
            self.progress = message
        elif isinstance(message, EngineInfo | DetectorInfo):
            if self.has_been_ready:
                log.info("%s is ready again", self.config.model)
            self._arena = Arena(message.tiling.max_bytes)
            self.info, self.has_been_ready = cast(Info, message), True
        elif isinstance(message, Tick):
            self._submit_limit, events = message.submit_limit, message.events
            self._has_answered |= bool(events)
            self.usage_listener(message.usage)
            for event in events:
                self._release(event)
        self.listener(events)

    def _release(self, event: Event) -> None:
        """Pictures are free once any token shows that their step has committed, or nothing is left to run."""
        work = self._in_flight[event.request]
        if isinstance(event, Result):
            work.branches.remove(event.branch)
        if not work.branches:
            del self._in_flight[event.request]
        if self._arena and (isinstance(event, Token) or not work.branches):
            self._arena.free += [picture.slot for picture in work.pictures]
            work.pictures = []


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
