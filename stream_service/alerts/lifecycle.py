"""An alert's life, from the first result that meets its rule to its end.

    MET -> BEGUN ------------------> STORED -> DESCRIBED -> ANNOUNCED <-> IN_GAP
             |                          ^                        |          |
             +-> PENDING -> CONFIRMED --+                        +-> ENDED <+
                    |
                    +-> REJECTED

While its rule is unarmed, an alert stays MET. One that has begun goes on, whether its rule is armed or not.
Results drive an alert through `judge`, and never wait. The steps that store it or ask a model run as tasks,
in each rule's order. An alert can therefore be over before it is announced, and its end then follows its
start. A cooldown changes no state: the store only leaves the alert out of the outbox (`AlertTable.start`).
Nor does the wait for its picture, which `pictures.py` chooses meanwhile.
"""

import asyncio
import copy
import logging
import math
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from enum import Enum, auto
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar

from stream_service.alerts.arming import Arming
from stream_service.alerts.pictures import PictureChoice, Pictures
from stream_service.alerts.questions import Questioner, SecondOpinion
from stream_service.alerts.queues import RuleQueues, Turn
from stream_service.alerts.sink import AlertSink
from stream_service.errors import InputError
from stream_service.events import AlertEvent, Direction, Observation, OpenAlert, now_as_text, time_as_text
from stream_service.queries.rule import Rule
from stream_service.queries.spec import Query
from stream_service.storage.alerts import PendingAlert
from stream_service.streams import events
from stream_service.streams.listeners import Listeners, Onset
from stream_service.streams.received import ReceivedFrame
from stream_service.streams.stream import Stream

log = logging.getLogger(__name__)
T = TypeVar("T")

RETRY_S = 2.0  # of a write that has failed
_SLACK_S = 1e-6  # as floats, ten tenths are under one
_MOST_PENDING_A_RULE, _MOST_PENDING = 64, 256  # each holds its image; further alerts go unverified
_MOST_WAITING_A_RULE, _MOST_WAITING = 16, 512  # unannounced starts and ends; beyond these, timers stand still
_OBJECT_FIELDS = ("id", "x_min", "y_min", "x_max", "y_max")

Reason = Literal["gap", "verifier"]


class AlertState(Enum):
    MET = auto()  # its rule is met, but not yet for `for_s`, or is unarmed
    BEGUN = auto()  # it has its id, and waits for its image and its turn
    PENDING = auto()  # it awaits its verifier. It is stored meanwhile, so that a kill cannot lose it
    REJECTED = auto()  # nobody is told. While its rule stays met, a new alert begins after each `retry_s`
    CONFIRMED = auto()  # the verifier has agreed or given no answer, and it waits for its turn
    STORED = auto()  # with its image and its events in the outbox, which wait for the description
    DESCRIBED = auto()  # it has its description, or will have none
    ANNOUNCED = auto()  # sockets, listeners and receivers are told
    IN_GAP = auto()  # it is announced, and nothing can be seen of its subject
    ENDED = auto()


class Subject(NamedTuple):
    """What an alert is about. Each subject has at most one alert that is not over."""

    query: str
    track: int | None = None  # for a query with `each`, a crossing or `dwell_s`

    @classmethod
    def of(cls, alert: AlertEvent) -> "Subject":
        return cls(alert["query"], alert["object"]["id"] if "object" in alert else None)


class Sight(NamedTuple):
    """What one frame shows of a subject."""

    received: ReceivedFrame
    seen: Observation
    box: dict[str, Any] | None = None
    direction: Direction | None = None  # in which it has crossed a line
    is_glimpse: bool = False  # the usual scene came since the last sight, so that time does not count


@dataclass
class AlertContext:
    """What a node's alerts share."""

    sink: AlertSink
    questioner: Questioner
    listeners: Listeners
    pictures: Pictures
    arming: Arming = field(default_factory=Arming)
    current: dict[str, dict[Subject, "Alert"]] = field(default_factory=dict)  # not over; by stream
    verifying: RuleQueues = field(default_factory=lambda: RuleQueues(_MOST_PENDING_A_RULE, _MOST_PENDING))
    announcing: RuleQueues = field(default_factory=lambda: RuleQueues(_MOST_WAITING_A_RULE, _MOST_WAITING))


class RuleTimer:
    """The timer behind a rule's `for_s` and `clear_s`."""

    def __init__(self, rule: Rule) -> None:
        self._rule = rule
        self._contrary_s: float | None = None  # for how long results have been against the present state
        self._last_moment: float | None = None
        self.first_moment = 0.0  # of the first of those results

    def flips(self, is_active: bool, is_met: bool, moment: float) -> bool:
        """Takes one result, and returns whether the alert is to start or end with it."""
        passed = 0.0 if self._last_moment is None else max(moment - self._last_moment, 0.0)
        self._last_moment = moment
        if is_met == is_active:
            self._contrary_s = None
            return False
        if self._contrary_s is None:
            self._contrary_s, self.first_moment = 0.0, moment
        else:
            self._contrary_s += passed
        if self._contrary_s + _SLACK_S < (self._rule.clear_s if is_active else self._rule.for_s):
            return False
        self._contrary_s = None
        return True

    def pause(self) -> None:
        """Leaves out the time from the last result to the next."""
        self._last_moment = None


@dataclass
class _Gap:
    """An alert is in a gap while its stream is not live, and while its answers are missing."""

    since: str | None = None  # the start of the present gap
    missing_since: str | None = None  # from when answers are missing, which may lie ahead
    missing_moment: float | None = None  # on a recording, of the first frame whose answer said nothing
    answered_at: str | None = None  # the time of the last frame whose answer said something
    is_since_sight: bool = False  # there has been a gap since the rule was last met


class Alert:
    """One alert. `query` is None for one of an earlier run whose rule has gone."""

    event: AlertEvent  # its start, once it has begun
    _last_sight: Observation | str  # the last that met its rule, or only a time if another run had that

    def __init__(self, context: AlertContext, stream: Stream, subject: Subject, query: Query | None) -> None:
        self.state, self.subject = AlertState.MET, subject
        self._context, self._stream, self._query = context, stream, query
        self.timer = RuleTimer(self._rule)
        self._gap = _Gap()
        self._gap_timer: asyncio.TimerHandle | None = None
        self._ending: tuple[Observation | str, Reason | None] | None = None  # once it is over
        self._asked_at = -math.inf  # the moment of the last frame that the verifier was asked about
        self._confirmed_at = -math.inf  # and of the last for which it did not say no
        self._is_asking_again = False
        self._awaits_arming = False  # it would have begun, if its rule were armed
        self._unarmed_sight: Sight | None = None  # what it would begin with, while that is current
        self._choice: PictureChoice | None = None
        context.current.setdefault(stream.id, {})[subject] = self

    @property
    def is_open(self) -> bool:
        """Whether users have been told of it, or will be."""
        return self.state not in (AlertState.MET, AlertState.PENDING, AlertState.REJECTED)

    @property
    def _rule(self) -> Rule:
        return (self._query and self._query.alert) or Rule()

    # 1. The rule is met, and the alert begins

    def judge(self, sight: Sight, is_met: bool | None) -> None:
        """Takes a result about its subject. `is_met` is None if the answer says nothing."""
        has_begun, moment = self.state is not AlertState.MET, sight.received.frame.moment
        if has_begun:
            self._note_answer(sight, is_met)
        if self._choice:
            self._choice.offer(sight.received, sight.seen, sight.box, is_met=bool(is_met))
        if sight.is_glimpse:
            self.timer.pause()
        if is_met is None or not self._context.announcing.has_room(self._stream, self.subject.query):
            self.timer.pause()
            self._unarmed_sight = None
        elif is_met and self._awaits_arming:
            self.begin(sight)
        elif self.timer.flips(has_begun, is_met, moment):
            self.clear(sight.seen) if has_begun else self.begin(sight, self.timer.first_moment)
        elif not has_begun and not is_met:
            self.forget()
        elif has_begun and is_met and self._is_verifier_due(moment):
            self._verify_again(sight)

    def begin(self, sight: Sight, first_moment: float | None = None) -> None:
        """Starts the alert. `first_moment` is when its rule was first met, or its verifier last said no."""
        context, stream, rule, frame = self._context, self._stream, self._rule, sight.received.frame
        self._awaits_arming = not (
            frame.can_wait or context.arming.is_armed(rule)
        )  # a recording has no clock
        self._unarmed_sight = sight if self._awaits_arming else None
        if self._awaits_arming:
            return context.arming.call_when_changed(self._begin_if_armed)
        self.state, self.event, self._last_sight = AlertState.BEGUN, _start_event(sight), sight.seen
        if rule.dwell_s:
            self.event["dwell_s"] = rule.dwell_s
        self._asked_at = self._confirmed_at = frame.moment
        self._gap.answered_at = sight.seen["time"]
        self.update_gap()  # the answer may have come after its stream went dark
        if rule.clip:
            context.listeners.onset(Onset(stream, self.event, rule, frame.moment, first_moment))
        image = context.pictures.jpeg(sight.received)
        if self._query and rule.picture_wait_s:
            self._choice = context.pictures.begin(stream, self._query, self.event, sight.received)
            self._choice.offer(sight.received, sight.seen, sight.box, is_met=True)
        if rule.verify:
            self.event["verified"] = None
            if context.verifying.has_room(stream, self.subject.query):
                return self._hold(partial(self._store_pending, image), can_wait=frame.can_wait)
            log.warning("%s: an alert goes unverified, since too many wait for the verifier", stream.id)
        return self._queue(partial(self._announce, rule, image))

    def _begin_if_armed(self) -> None:
        """Begins without waiting for a result, since with a still scene or a low `max_fps` none may come."""
        sight, stream = self._unarmed_sight, self._stream
        if sight and stream.state == "live" and sight.received.scene == stream.scene:
            self.begin(sight._replace(seen={**sight.seen, "time": now_as_text()}))

    def resume(self, left: OpenAlert) -> None:
        """Goes on with an alert that an earlier run or another replica left. It starts in a gap."""
        since = left.unseen_since or now_as_text()
        self.state, self.event, self._last_sight = AlertState.IN_GAP, left.event, since
        self._gap = _Gap(since, since, is_since_sight=True)
        if isinstance(left, PendingAlert):
            self._hold(partial(self._record, self._context.sink.snapshot, self.event["id"]), can_wait=False)

    # 2. Under `verify`, it is pending until a second model confirms or rejects it

    def _hold(self, image: Callable[[], Awaitable[bytes | None]], *, can_wait: bool) -> None:
        self.state = AlertState.PENDING
        verify = partial(self._verify, self._query, self._rule, image, can_wait)
        self._context.verifying.add(self._stream, self.subject.query, verify)

    async def _store_pending(self, image: Awaitable[bytes | None]) -> bytes | None:
        await self._record(self._context.sink.hold, self.event, jpeg := await image)
        return jpeg

    async def _verify(
        self,
        query: Query | None,
        rule: Rule,
        image: Callable[[], Awaitable[bytes | None]],
        can_wait: bool,
        turn: Turn,
    ) -> None:
        """A rule's alerts are verified side by side, and each then waits for its turn."""
        context, jpeg, verdict = self._context, await image(), None
        if query and rule.verify and jpeg:
            opinion = SecondOpinion(query, self.event, self._stream)
            verdict = await context.questioner.verdict(opinion, jpeg, can_wait)
        if verdict is False:
            await self._record(context.sink.reject, self.event)
        await turn()
        self.event["verified"] = verdict
        if verdict is False:
            self.state = AlertState.REJECTED
            log.debug("%s: the alert %r was rejected", self._stream.id, self.subject.query)
            self._drop_unannounced()
            return
        self.state = AlertState.CONFIRMED
        (made := asyncio.Future[bytes | None]()).set_result(jpeg)
        self._queue(partial(self._announce, rule, made))
        if self._ending:
            self._queue(partial(self._announce_end, *self._ending))

    # 3. It is stored, described and announced

    async def _announce(self, rule: Rule, image: Awaitable[bytes | None]) -> None:
        context, event, jpeg = self._context, self.event, await image
        try:
            links = await self._record(context.sink.start, event, jpeg, rule.cooldown_s)
        except InputError:
            self._drop_unannounced()
            raise
        self.state = AlertState.STORED
        event["snapshot"], event["picture"], event["clip"] = (
            links["snapshot"],
            links["picture"],
            links["clip"],
        )
        if self._choice:
            self._choice.note_stored()

        if rule.describe and jpeg:
            event["description"] = await context.questioner.description(event, jpeg, rule, self._stream)
        self.state = AlertState.DESCRIBED
        await self._record(context.sink.complete, event)

        self.state = AlertState.ANNOUNCED
        if jpeg:
            context.listeners.alert_picture(self._stream.id, jpeg)
        self._publish(event.copy())
        if self._gap.since and not self._ending:  # the gap began before the sink had the alert
            self._note_gap()

    # 4. While it lasts, its rule may change, its verifier is asked again, and it may be in a gap

    def follow(self, query: Query | None) -> None:
        """Goes on under the stream's present query. It outlasts a change of rule, but not of question."""
        if self.state is AlertState.MET:
            return None if query is self._query else self.forget()
        is_inherited, has_object = isinstance(self._last_sight, str), "object" in self.event
        rule = query.alert if query else None
        is_alike = query and rule and not rule.crossing and has_object == bool(query.each or rule.dwell_s)
        # Tracks end with their run, and so do their alerts.
        if not (is_alike and has_wording(query, self.event)) or (has_object and is_inherited):
            return self.end(self._last_sight if is_inherited and self._gap.since else now_as_text())
        if query is not self._query:
            self._query = query
            self.timer = RuleTimer(self._rule)
        return self.update_gap()

    def _is_verifier_due(self, moment: float) -> bool:
        if not (verify := self._rule.verify):
            return self.state is AlertState.REJECTED
        is_recent = 0 <= moment - self._asked_at < verify.retry_s - _SLACK_S
        return not (self.state is AlertState.PENDING or self._is_asking_again or is_recent)

    def _verify_again(self, sight: Sight) -> None:
        assert self._query
        if self.state is AlertState.REJECTED:  # or a misfire would hide the real visitor
            self.end(sight.seen)
            Alert(self._context, self._stream, self.subject, self._query).begin(sight, self._asked_at)
            return
        self._asked_at, self._is_asking_again = sight.received.frame.moment, True
        opinion = SecondOpinion(self._query, _start_event(sight), self._stream)
        asking = self._ask_again(opinion, self._context.pictures.jpeg(sight.received), sight.seen)
        self._stream.add_task(self._context.verifying.tasks.start(asking))

    async def _ask_again(
        self, opinion: SecondOpinion, image: Awaitable[bytes | None], seen: Observation
    ) -> None:
        """Ends an alert that only its rule keeps open, so that the next visitor gets another."""
        verdict = await self._context.questioner.later_verdict(opinion, await image)
        self._is_asking_again = False
        if verdict is not False:
            self._confirmed_at = self._asked_at
        elif self._is_current and abs(self._asked_at - self._confirmed_at) + _SLACK_S >= self._rule.clear_s:
            rejected = copy.copy(self)  # it stands for the misfire that goes on
            rejected.state, rejected._gap = AlertState.REJECTED, replace(self._gap)
            self.end(seen, "verifier")
            self._context.current.setdefault(self._stream.id, {})[self.subject] = rejected
            rejected.update_gap()

    def _note_answer(self, sight: Sight, is_met: bool | None) -> None:
        """Begins a gap with an answer that says nothing, and ends it with any other."""
        gap, frame = self._gap, sight.received.frame
        if is_met is not None:
            gap.missing_since, gap.missing_moment, gap.answered_at = None, None, sight.seen["time"]
            if is_met:
                self._last_sight, gap.is_since_sight = sight.seen, False
            self.update_gap()
        elif frame.can_wait:  # a recording's gaps are measured in its own time
            gap.is_since_sight = True
            gap.missing_moment = frame.moment if gap.missing_moment is None else gap.missing_moment
            if frame.moment - gap.missing_moment + _SLACK_S >= self._longest_gap_s:
                self.end_at_last_sight("gap")
        else:
            self.miss_answers()

    def miss_answers(self, *, once_due: bool = False) -> None:
        """Notes that answers are missing: from now, or with `once_due` from when the next one is due."""
        self.timer.pause()
        self._unarmed_sight = None
        if self.state is AlertState.MET:
            return
        gap, missed = self._gap, datetime.now(UTC)
        if once_due and self._query:
            answered = min(datetime.fromisoformat(gap.answered_at), missed) if gap.answered_at else missed
            missed = max(missed, answered + _interval(self._stream, self._query))
        gap.missing_since = min(filter(None, (gap.missing_since, time_as_text(missed))))
        self.update_gap()

    def update_gap(self) -> None:
        """Begins or ends a gap, and sets the timer that ends the alert after `gap_s`."""
        if self.state is AlertState.MET:
            return
        gap, now, former = self._gap, now_as_text(), self._gap.since
        is_unseen = self._stream.state != "live" or (
            gap.missing_since is not None and gap.missing_since <= now
        )
        gap.since = (former or now) if is_unseen else None
        gap.is_since_sight |= is_unseen
        if gap.since != former:
            self._note_gap()
        self.stop_gap_timer()
        if gap.since and self._longest_gap_s < math.inf:
            self._gap_timer = _call_after(
                min(gap.since, now), self._longest_gap_s, partial(self.end_at_last_sight, "gap")
            )
        elif gap.missing_since and not gap.since:
            self._gap_timer = _call_after(gap.missing_since, 0, self.update_gap)

    def _note_gap(self) -> None:
        if self.state in (AlertState.ANNOUNCED, AlertState.IN_GAP):
            self.state = AlertState.IN_GAP if self._gap.since else AlertState.ANNOUNCED
        self._context.sink.note_gap(self.event["id"], self._gap.since)

    def stop_gap_timer(self) -> None:
        if self._gap_timer:
            self._gap_timer.cancel()

    @property
    def _longest_gap_s(self) -> float:
        has_source = self._stream.config.source is not None or self._context.sink.reads_source
        return self._rule.longest_gap_s(has_source=has_source)

    # 5. It ends

    def clear(self, seen: Observation) -> None:
        """Ends it because its subject has gone. If a gap lies in between, it ends at the last sight."""
        self.end_at_last_sight("gap") if self._gap.is_since_sight else self.end(seen)

    def end_at_last_sight(self, reason: Reason | None = None) -> None:
        self.end(self._last_sight, reason)

    def end(self, last: Observation | str, reason: Reason | None = None) -> None:
        """Ends it at a result or a time. The end is announced after the start, if that ever is."""
        self.forget()
        self._ending = last, reason
        if self.is_open:
            self._queue(partial(self._announce_end, last, reason))

    async def _announce_end(self, last: Observation | str, reason: Reason | None) -> None:
        ended: AlertEvent = {**events.alert_end(self.event, last), "reason": reason}
        await self._record(self._context.sink.end, ended)
        self.state = AlertState.ENDED
        self._publish(ended)

    def forget(self) -> None:
        """Stops judging it, without an end. It has not begun, or another run or replica goes on with it."""
        self.stop_gap_timer()
        self._unarmed_sight = None
        if self._choice and "direction" not in self.event:  # a crossing's object is followed further
            self._choice.finish()
        if self._is_current:
            del self._context.current[self._stream.id][self.subject]
            if not self._context.current[self._stream.id]:
                del self._context.current[self._stream.id]

    # What the steps share

    @property
    def _is_current(self) -> bool:
        return self._context.current.get(self._stream.id, {}).get(self.subject) is self

    def _drop_unannounced(self) -> None:
        self._context.listeners.unannounced(self.event["id"])
        if self._choice:
            self._choice.give_up()

    def _queue(self, step: Callable[[], Awaitable[None]]) -> None:
        """Runs a step after the rule's earlier starts and ends."""

        async def in_turn(turn: Turn) -> None:
            await turn()
            await step()

        self._context.announcing.add(self._stream, self.subject.query, in_turn)

    async def _record(self, method: Callable[..., Awaitable[T]], *arguments: Any) -> T:
        """Retries the call until it succeeds, if the sink allows it. The first failure is reported."""
        is_reported = False
        while True:
            try:
                return await method(*arguments)
            except InputError as error:
                if not is_reported:
                    self._stream.publish_error(error, self.subject.query)
                is_reported = True
                if not self._context.sink.retries:
                    raise
            await asyncio.sleep(RETRY_S)

    def _publish(self, event: AlertEvent) -> None:
        log.info("%s: the alert %r %s", self._stream.id, event["query"], event["state"])
        self._stream.publish(event)


def has_wording(query: Query | None, alert: AlertEvent) -> bool:
    return query is not None and (query.kind, query.prompt) == (alert["kind"], alert["prompt"])


def _start_event(sight: Sight) -> AlertEvent:
    event = events.alert_start(uuid.uuid4().hex, sight.seen)
    if sight.box:
        event["object"] = {name: sight.box[name] for name in _OBJECT_FIELDS}
    if sight.direction:
        event["direction"] = sight.direction
    return event


def _interval(stream: Stream, query: Query) -> timedelta:
    """Returns how long a query waits between answers, by its own `max_fps` or that of one it follows."""
    names = (query.id, query.when, query.each)
    rates = [other.max_fps for other in stream.config.queries if other.id in names and other.max_fps]
    return timedelta(seconds=min(1 / min(rates), 366 * 86400) if rates else 0)


def _call_after(time: str, seconds: float, callback: Callable[[], None]) -> asyncio.TimerHandle:
    passed_s = (datetime.now(UTC) - datetime.fromisoformat(time)).total_seconds()
    return asyncio.get_running_loop().call_later(seconds - passed_s, callback)
