"""Spends one model's credits fairly: each goes to the participant that has had the least device time."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, Protocol

from engine import Branch, DetectorInfo, EngineInfo, Event, Request, Result
from engine.events import Usage
from engine.process.arena import Lease
from stream_service.errors import InputError
from stream_service.scheduling.fair_queue import Turns

ModelInfo = EngineInfo | DetectorInfo
Preparation = Coroutine[Any, Any, None]  # ends by submitting one request, or none

_SMOOTHING = 0.1


class ModelLink(Protocol):
    """What is needed of `EngineProcess` and `DetectorProcess`."""

    listener: Callable[[list[Event]], None]
    usage_listener: Callable[[Usage], None]
    failure: str | None
    pid: int | None
    restarts: int

    @property
    def info(self) -> ModelInfo | None: ...

    @property
    def credits(self) -> int: ...

    @property
    def pictures_held(self) -> int: ...

    def want(self) -> None: ...

    def lease(self) -> Lease | None: ...

    def submit(self, request: Request, *, lease: Lease | None = None, tokens: bool = True) -> None: ...

    def want_tokens(self, request: str) -> None: ...

    def cancel(self, request: str, branch: int | None = None) -> None: ...

    def forget(self, stream: str) -> None: ...


class Participant(Protocol):
    device_ms: float  # on the lane's fair clock

    @property
    def running(self) -> int: ...

    def take_credit(self, info: ModelInfo) -> Preparation | None:
        """None if it has nothing to ask."""

    def give_up(self, reason: str) -> None:
        """The model cannot be loaded."""


class Lane:
    def __init__(self, link: ModelLink, on_news: Callable[[], None]) -> None:
        self.link = link
        self._on_news = on_news
        self._candidates: Turns[Participant] = Turns()  # those that may have work
        self._preparing: set[asyncio.Task[None]] = set()  # each holds a credit
        self._submitted: dict[tuple[str, int], tuple[Participant, Callable[[Event], None]]] = {}
        self._fair_ms = 0.0  # the device time of the participant that was served last
        self._usual_ms = 1.0  # of an answer that used the device
        self._heard = asyncio.Event()
        link.listener = self._hear

    async def loaded(self) -> ModelInfo:
        """Raises InputError."""
        while not self.link.info:
            if self.link.failure:
                raise InputError("model_failed", self.link.failure)
            self.link.want()
            self._heard.clear()
            await self._heard.wait()
        return self.link.info

    def nominate(self, participant: Participant) -> None:
        # Time spent idle is not saved up, or a participant that wakes would shut the others out.
        if not (running := participant.running):
            participant.device_ms = max(participant.device_ms, self._fair_ms)
        # What is still running counts too, or a burst of long calls would take every credit.
        self._candidates.put(participant, participant.device_ms + running * self._usual_ms)

    def charge(self, participant: Participant, device_ms: float) -> None:
        """Advances a participant's clock for one answer.

        An answer that took no device time still took a credit, so it counts as a usual one. Otherwise still
        cameras would stay first in line for ever, and shut out those where something happens.
        """
        participant.device_ms += device_ms or self._usual_ms
        if device_ms:
            self._usual_ms += _SMOOTHING * (device_ms - self._usual_ms)

    def withdraw(self, participant: Participant) -> None:
        self._candidates.discard(participant)

    def spend_credits(self) -> None:
        while self._candidates and self.link.failure:
            self._candidates.pop().give_up(self.link.failure)
        while self._candidates and self.link.info and self.link.credits > len(self._preparing):
            participant = self._candidates.pop()
            if preparation := participant.take_credit(self.link.info):
                self._fair_ms = max(self._fair_ms, participant.device_ms)
                task = asyncio.create_task(preparation)
                self._preparing.add(task)
                task.add_done_callback(self._prepared)

    def submit(
        self,
        by: Participant,
        request: Request,
        listeners: Sequence[Callable[[Event], None]],
        *,
        lease: Lease | None = None,
        tokens: bool = True,
    ) -> None:
        """A listener for each branch."""
        for branch, listener in enumerate(listeners):
            self._submitted[request.id, branch] = (by, listener)
        self.link.submit(request, lease=lease, tokens=tokens)

    def check(self, branch: Branch, pictures: int) -> None:
        """Raises InputError for what the model, if it is loaded, is known to refuse."""
        try:
            if info := self.link.info:
                info.check_pictures(pictures)
                info.check_branch(branch)
        except ValueError as error:
            raise InputError("bad_query", str(error)) from None

    def error_of(self, result: Result) -> InputError:
        return InputError("bad_query" if self.link.info else "engine_failed", result.error or result.finish)

    def _prepared(self, task: asyncio.Task[None]) -> None:
        self._preparing.remove(task)
        if not task.cancelled():
            self.spend_credits()
            task.result()  # a fault of ours belongs in the log

    def _hear(self, news: list[Event]) -> None:
        self._on_news()
        self._heard.set()
        for event in news:
            participant, listener = self._submitted[event.request, event.branch]
            if isinstance(event, Result):
                del self._submitted[event.request, event.branch]
                self.charge(participant, event.timing.device_ms)
            listener(event)
        self.spend_credits()
