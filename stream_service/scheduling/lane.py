"""A lane shares one model among streams and calls.

The model gives a credit for each request that it can start. Each credit goes to the participant that has had
the least device time. A stream with news may go a few turns ahead, and is charged half for them. So however
much news the others have, each participant keeps half of its share. One that has waited long may go ahead
too, so that it pays for a costly answer over several turns and is never left unwatched for all of them.
"""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, NamedTuple, Protocol

from engine import Branch, Cause, Event, Request, Result
from engine.config import ModelInfo
from engine.events import Usage
from engine.process.arena import Lease
from engine.process.parent import ModelStatus
from stream_service.errors import Code, InputError
from stream_service.limits import DEFAULT
from stream_service.scheduling.fair_queue import FairQueue
from stream_service.tasks import Tasks

log = logging.getLogger(__name__)

Preparation = Coroutine[Any, Any, None]  # ends by submitting one request, or none

_SMOOTHING = 0.1
_NEWS_PRICE = 0.5  # the part of its device time that an answer to news is charged
_LONG_WAIT = 2.0  # in credits that went to others, for each participant in line
_LATE_LEAD = 2.5  # in usual requests, after such a wait
_CODES: dict[Cause | None, Code] = {Cause.REQUEST: "bad_query", Cause.ENGINE: "engine_failed"}


def error_of(result: Result) -> InputError:
    """Returns what users are told of a failed result."""
    return InputError(_CODES.get(result.cause, "model_failed"), result.error or result.finish)


class ModelLink(Protocol):
    """What a lane needs of a model. `ModelProcess` describes each member."""

    on_output: Callable[[list[Event]], None]
    on_usage: Callable[[Usage], None]
    failure: str | None
    pid: int | None
    restarts: int

    @property
    def info(self) -> ModelInfo | None: ...

    @property
    def status(self) -> ModelStatus: ...

    @property
    def credits(self) -> int: ...

    @property
    def pictures_held(self) -> int: ...

    def want(self) -> None: ...

    def give_way(self, *, is_urgent: bool) -> None: ...

    def lease(self) -> Lease | None: ...

    def submit(self, request: Request, *, lease: Lease | None = None, tokens: bool = True) -> None: ...

    def want_tokens(self, request: str) -> None: ...

    def cancel(self, request: str, branch: int | None = None) -> None: ...

    def forget(self, stream: str) -> None: ...


class Participant(Protocol):
    """A stream's dispatcher, or the queue of all calls."""

    device_ms: float  # the device time that it has been charged
    last_ms: float  # that of its last answer that used the device; infinite before the first

    @property
    def running(self) -> int:
        """How many answers it is waiting for."""

    @property
    def lead(self) -> float:
        """By how many usual requests it may go ahead of its turn, because it has news."""

    def take_credit(self, info: ModelInfo) -> Preparation | None:
        """Returns the work that prepares and submits its next request, or None if it has none."""

    def give_up(self, reason: str) -> None:
        """Fails its waiting work, because the model cannot be loaded."""


class _Submitted(NamedTuple):
    """A branch that awaits its answer."""

    by: Participant
    callback: Callable[[Event], None]
    branches: int  # of its request
    price: float


class Lane:
    """Spends one model's credits. `on_change` is called whenever the model has sent anything."""

    def __init__(self, link: ModelLink, on_change: Callable[[], None], name: str = DEFAULT) -> None:
        self.link, self.name = link, name
        self.on_submit: Callable[[], None] = lambda: None
        self._on_change = on_change
        self._candidates: FairQueue[Participant] = FairQueue()  # those that may have work
        self._credits_spent = 0
        self._in_line_since: dict[Participant, int] = {}  # each candidate's, in credits spent
        self._leads_ms: dict[Participant, float] = {}  # with which each candidate was last ranked
        self._preparing = Tasks()  # each holds a credit
        self._submitted: dict[tuple[str, int], _Submitted] = {}
        self._fair_ms = 0.0  # the device time of the participant that was served last
        self._usual_ms = 1.0  # of an answer that used the device
        self._request_ms = 0.0  # of a usual request, with all its answers
        self._changed = asyncio.Event()
        link.on_output = self._on_output

    @property
    def is_computing_on_cpu(self) -> bool:
        return bool(self._submitted and self.link.info and self.link.info.device == "cpu")

    async def loaded(self) -> ModelInfo:
        """Waits until the model is ready, starting it if need be. Raises InputError."""
        while not self.link.info:
            if self.link.failure:
                raise InputError("model_failed", self.link.failure)
            self.link.want()
            self._changed.clear()
            await self._changed.wait()
        return self.link.info

    def nominate(self, participant: Participant) -> None:
        """Puts a participant in line for a credit."""
        # Time spent idle is not saved up, or a participant that wakes would shut the others out.
        if not (running := participant.running):
            participant.device_ms = max(participant.device_ms, self._fair_ms)
        # What is still running counts too, or a burst of long calls would take every credit.
        running_ms = running * min(self._usual_ms, participant.last_ms)
        self._in_line_since.setdefault(participant, self._credits_spent)
        lead_ms = self._leads_ms[participant] = self._lead_ms(participant)
        self._candidates.put(participant, participant.device_ms + running_ms - lead_ms)

    def _lead_ms(self, participant: Participant) -> float:
        waited = self._credits_spent - self._in_line_since[participant]
        is_late = waited > _LONG_WAIT * len(self._in_line_since)
        return max(participant.lead, _LATE_LEAD if is_late else 0.0) * self._request_ms

    def charge(self, participant: Participant, device_ms: float, price: float = 1.0) -> None:
        """Advances a participant's clock for one answer.

        An answer that took no device time still took a credit, so it counts as a usual one. Otherwise still
        cameras would stay first in line for ever, and shut out those where something happens. It never counts
        as more than their own last answer, however long the others' answers are.
        """
        participant.device_ms += price * (device_ms or min(self._usual_ms, participant.last_ms))
        if device_ms:
            participant.last_ms = device_ms
            self._usual_ms += _SMOOTHING * (device_ms - self._usual_ms)

    def withdraw(self, participant: Participant) -> None:
        self._candidates.discard(participant)
        self._in_line_since.pop(participant, None)
        self._leads_ms.pop(participant, None)

    def spend_credits(self) -> None:
        while self._candidates and self.link.failure:
            self.withdraw(participant := self._candidates.pop())
            participant.give_up(self.link.failure)
        while self._candidates and self.link.info and self.link.credits > len(self._preparing):
            participant = self._candidates.pop()
            lead_ms = self._leads_ms[participant]
            self.withdraw(participant)
            if preparation := participant.take_credit(self.link.info):
                self._credits_spent += 1
                self._fair_ms = max(self._fair_ms, participant.device_ms - lead_ms)
                self._preparing.start(preparation).add_done_callback(self._prepared)

    def submit(
        self,
        by: Participant,
        request: Request,
        callbacks: Sequence[Callable[[Event], None]],
        *,
        lease: Lease | None = None,
        tokens: bool = True,
        is_news: bool = False,
    ) -> None:
        """Sends a request to the model. Each branch's output goes to its callback."""
        for branch, callback in enumerate(callbacks):
            self._submitted[request.id, branch] = _Submitted(
                by, callback, len(callbacks), _NEWS_PRICE if is_news else 1.0
            )
        self.on_submit()
        self.link.submit(request, lease=lease, tokens=tokens)

    def check(self, branch: Branch, images: int) -> None:
        """Raises InputError for what the model, if it is loaded, is known to refuse."""
        try:
            if info := self.link.info:
                info.check_pictures(images)
                info.check_branch(branch)
        except ValueError as error:
            raise InputError("bad_query", str(error)) from None

    def _prepared(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled():
            self.spend_credits()
            task.result()  # raises a fault of ours, which asyncio logs

    def _on_output(self, output: list[Event]) -> None:
        self._on_change()
        self._changed.set()
        for event in output:
            participant, callback, branches, price = self._submitted[event.request, event.branch]
            if isinstance(event, Result):
                del self._submitted[event.request, event.branch]
                self.charge(participant, device_ms := event.timing.device_ms, price)
                if device_ms:
                    self._request_ms += _SMOOTHING * (device_ms - self._request_ms / branches)
            try:
                callback(event)
            except Exception:  # it must not cost the other answers of this tick, or end the service
                log.exception("an answer could not be delivered")
        self.spend_credits()
