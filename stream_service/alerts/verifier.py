"""Holds alerts back until a second model has confirmed them."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from stream_service.alerts import questions
from stream_service.alerts.announcer import Announcer, picture_of, record
from stream_service.alerts.questions import SecondOpinion
from stream_service.alerts.sink import AlertSink
from stream_service.errors import InputError
from stream_service.events import AlertEvent
from stream_service.limits import Limits
from stream_service.queries.answers import to_branch
from stream_service.queries.refusals import check_wording
from stream_service.queries.rule import Rule
from stream_service.queries.spec import Query
from stream_service.scheduling.calls import Call
from stream_service.streams.listeners import Listeners
from stream_service.streams.received import ReceivedFrame
from stream_service.streams.stream import Stream

log = logging.getLogger(__name__)

RETRY_S = 2.0  # after a verifier's failure
_MOST_PENDING_A_RULE, _MOST_PENDING = 64, 256  # each holds its picture; further alerts go unverified


@dataclass(eq=False)
class Candidate:
    """An alert that is stored before it is announced, so that a kill cannot lose it meanwhile."""

    event: AlertEvent
    is_pending: bool = True
    is_rejected: bool = False
    end: Callable[[], AlertEvent] | None = None  # builds its end, if that came while it was pending


class Verifier:
    """Asks about candidates side by side, and hands those that stand to the announcer in their order."""

    def __init__(
        self,
        sink: AlertSink,
        announcer: Announcer,
        new_call: Callable[[], Call],
        limits: Limits,
        listeners: Listeners,
    ) -> None:
        self._listeners = listeners
        self._sink, self._announcer, self._new_call, self._limits = sink, announcer, new_call, limits
        self._last: dict[tuple[str, str], asyncio.Task[None]] = {}  # of the pending, by stream and query
        self._pending: Counter[tuple[str, str]] = Counter()
        self._tasks: set[asyncio.Task[None]] = set()

    def has_room(self, stream: Stream, query_id: str) -> bool:
        return self._pending[stream.id, query_id] < _MOST_PENDING_A_RULE and len(self._tasks) < _MOST_PENDING

    def submit(self, stream: Stream, query: Query, alert: AlertEvent, received: ReceivedFrame) -> Candidate:
        """Stores an alert, and then announces or rejects it."""
        making = picture_of(received.kept_image)

        async def hold() -> bytes | None:
            jpeg = await making
            await record(self._sink, stream, alert, partial(self._sink.hold, alert, jpeg))
            return jpeg

        return self._begin(stream, query, Candidate(alert), hold, can_wait=received.frame.can_wait)

    def resume(self, stream: Stream, query: Query | None, candidate: Candidate) -> None:
        """Goes on with an alert that another run held. If its rule has gone, it is announced unverified."""
        alert = candidate.event
        read = partial(record, self._sink, stream, alert, partial(self._sink.picture, alert["id"]))
        self._begin(stream, query, candidate, read, can_wait=False)

    def ask_again(
        self,
        stream: Stream,
        query: Query,
        alert: AlertEvent,
        received: ReceivedFrame,
        on_verdict: Callable[[bool | None], None],
    ) -> None:
        """Asks whether an announced alert still holds on a later frame. Nothing is stored."""
        making, opinion = picture_of(received.kept_image), SecondOpinion(query, alert)

        async def ask() -> None:
            verdict = None
            with suppress(InputError, TimeoutError):
                if jpeg := await making:
                    async with asyncio.timeout(opinion.verify.timeout_s):
                        verdict = await self._ask(opinion, jpeg)
            on_verdict(verdict)

        self._spawn(stream, ask())

    async def aclose(self) -> None:
        """Stops at once. What is pending is stored, and the next run goes on with it."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _spawn(self, stream: Stream, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        stream.add_task(task)
        return task

    def _begin(
        self,
        stream: Stream,
        query: Query | None,
        candidate: Candidate,
        picture: Callable[[], Awaitable[bytes | None]],
        *,
        can_wait: bool,
    ) -> Candidate:
        alert, rule = candidate.event, (query and query.alert) or Rule()
        name = (stream.id, alert["query"])
        earlier = self._last.get(name)

        async def decide() -> None:
            try:
                jpeg, verdict = await picture(), None
                if query and rule.verify and jpeg:
                    verdict = await self._verdict(stream, SecondOpinion(query, alert), jpeg, can_wait)
                if verdict is False:
                    await record(self._sink, stream, alert, partial(self._sink.reject, alert))
                if earlier:
                    await asyncio.wait([earlier])
                self._settle(stream, rule, candidate, jpeg, verdict)
            finally:
                self._pending[name] -= 1
                if not self._pending[name]:
                    del self._pending[name], self._last[name]

        self._pending[name] += 1
        self._last[name] = self._spawn(stream, decide())
        return candidate

    def _settle(
        self, stream: Stream, rule: Rule, candidate: Candidate, jpeg: bytes | None, verdict: bool | None
    ) -> None:
        alert = candidate.event
        alert["verified"], candidate.is_pending, candidate.is_rejected = verdict, False, verdict is False
        if candidate.is_rejected:
            log.debug("%s: the alert %r was rejected", stream.id, alert["query"])
            self._listeners.unannounced(alert["id"])
            return
        made = asyncio.get_running_loop().create_future()
        made.set_result(jpeg)
        self._announcer.start(stream, alert, made, rule)
        if candidate.end:
            self._announcer.end(stream, alert["query"], candidate.end)

    async def _verdict(
        self, stream: Stream, opinion: SecondOpinion, jpeg: bytes, can_wait: bool
    ) -> bool | None:
        """Asks until there is an answer, or returns None after `timeout_s`."""
        trouble = f"it gave no answer within {opinion.verify.timeout_s:g} s"
        with suppress(TimeoutError):
            async with asyncio.timeout(opinion.verify.timeout_s) as deadline:
                while True:
                    try:
                        return await self._ask(opinion, jpeg, deadline if can_wait else None)
                    except InputError as error:
                        trouble = str(error)
                        if error.code == "bad_query":  # it would refuse again
                            break
                    await asyncio.sleep(RETRY_S)
        log.warning("%s: an alert goes unverified by %r: %s", stream.id, opinion.verify.model, trouble)
        return None

    async def _ask(
        self, opinion: SecondOpinion, jpeg: bytes, deadline: asyncio.Timeout | None = None
    ) -> bool | None:
        """Asks once. `deadline` stands still while the model loads, so a recording's verdicts repeat."""
        branch = to_branch(opinion.query, self._limits)
        with closing(self._new_call()) as call:
            try:
                with _stopped(deadline) if deadline else nullcontext():
                    check_wording(opinion.query, await call.model_info(opinion.verify.model))
                    await questions.ask(call, jpeg, branch, opinion.verify.model, opinion.crop)
                return opinion.confirms(await questions.answer(call))
            except InputError:
                raise
            except Exception:  # it must not cost the alert
                log.exception("the verifier %r could not be asked", opinion.verify.model)
                return None


@contextmanager
def _stopped(deadline: asyncio.Timeout) -> Iterator[None]:
    loop = asyncio.get_running_loop()
    left_s = (deadline.when() or 0.0) - loop.time()
    deadline.reschedule(None)
    try:
        yield
    finally:
        deadline.reschedule(loop.time() + left_s)
