"""Sends one receiver its part of the outbox, each event at least once, and probes a receiver that fails."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from stream_service.errors import InputError
from stream_service.events import AlertEvent, HealthEvent
from stream_service.storage.alerts import AlertStore, Failure
from stream_service.storage.outbox import HEALTH
from stream_service.tasks import Backoff, wait_at_most

log = logging.getLogger(__name__)

FIRST_RETRY_S, _LONGEST_RETRY_S = 0.5, 60.0
_MOST_REFUSALS = 4  # of one alert's message, after which others may pass it


class Down(Exception):
    """The receiver is down, so any other event would fail too. Only the log shows its `__cause__`."""


class Refused(Exception):
    """The receiver did not accept this event, and may accept another."""


def failure_of(status: int) -> Down | Refused:
    """Returns what a failing HTTP status means. A 500 may be a handler that fails on just one event."""
    if status > 500 or status in (408, 429):
        return Down(f"it answered {status}")
    return Refused(f"it rejected an alert with {status}")


class Item(NamedTuple):
    """One message that is to be sent."""

    alert: str  # an alert's items keep their order
    numbers: Sequence[int]  # the rows that it stands for


class AlertSender(ABC):
    """Sends a receiver its events, oldest first. A subclass says how, in `deliver`.

    After a failure it waits, for longer each time, and tries one message again. An alert that is refused
    again and again is set aside, so that it holds back no other, and is still tried before them.
    `name` is shown without a key, so it has no part of the address. The log calls it `logged_name`.
    """

    merges_health = False  # whether all the health events that wait make one message

    def __init__(self, store: AlertStore, key: str, name: str, logged_name: str) -> None:
        self._store, self._key, self._name, self._logged_name = store, key, name, logged_name
        self._refusals: dict[str, int] = {}  # by alert, the least recently refused first
        self._backoff = Backoff(FIRST_RETRY_S, _LONGEST_RETRY_S)

    @abstractmethod
    async def deliver(self, event: AlertEvent) -> None:
        """Sends one event. Raises Down, Refused or InputError."""

    @abstractmethod
    async def deliver_health(self, events: list[HealthEvent]) -> None:
        """Sends one message. Raises as `deliver` does."""

    def plan(self, waiting: dict[int, str]) -> list[Item]:
        """Returns the messages for these rows, in their order."""
        return [Item(alert, [number]) for number, alert in waiting.items()]

    async def send_item(self, item: Item) -> None:
        database = self._store.database
        if item.alert.startswith(HEALTH):
            if events := await database.read(database.outbox.events, item.numbers):
                await self.deliver_health(events)
        elif event := await self._store.unsent_event(item.numbers[0]):
            await self.deliver(event)

    async def run(self) -> NoReturn:
        has_unsent, is_blocked = self._store.has_unsent[self._key], False
        while True:
            has_unsent.clear()
            trouble: Exception | None
            try:
                trouble, is_blocked = await self._send_waiting(may_repeat=not is_blocked), False
            except (Down, Refused, InputError) as error:
                trouble, is_blocked = error, True
            self._report(trouble)
            if is_blocked:
                await self._backoff.sleep()
            elif trouble:
                await wait_at_most(self._backoff.next_s(), has_unsent.wait())
            else:
                self._backoff.reset()
                await has_unsent.wait()

    async def _send_waiting(self, *, may_repeat: bool) -> Refused | None:
        """Sends until a message fails, and raises why. Returns the refusal of one that is set aside.

        Of those that are set aside it tries the first, and with `may_repeat` one more, in turns.
        """
        waiting = await self._store.ready_to_send(self._key)
        health = [number for number in waiting if self.merges_health and waiting[number].startswith(HEALTH)]
        for number in health:
            del waiting[number]
        items = self.plan(waiting) + [Item(HEALTH, health)] * bool(health)
        alerts = {item.alert for item in items}
        self._refusals = {alert: count for alert, count in self._refusals.items() if alert in alerts}
        aside = [alert for alert, count in self._refusals.items() if count >= _MOST_REFUSALS]
        passed, held = set(aside[may_repeat:]), set[str]()
        refusal = None
        for item in items:
            if item.alert in held or (refusal and item.alert in passed):
                continue
            try:
                await self.send_item(item)
            except Refused as error:
                self._refusals[item.alert] = self._refusals.pop(item.alert, 0) + 1
                if self._refusals[item.alert] < _MOST_REFUSALS:
                    raise
                refusal = error
                held.add(item.alert)
            else:
                self._refusals.pop(item.alert, None)
                self._backoff.reset()
                await self._store.discard_unsent(*item.numbers)
        return refusal

    def _report(self, trouble: Exception | None) -> None:
        former = self._store.failures.pop(self._key, None)
        if trouble:
            self._store.failures[self._key] = failure = Failure(self._name, str(trouble))
            if failure != former:
                cause = f" ({trouble.__cause__!r})" if trouble.__cause__ else ""
                log.warning("%s: %s%s; its alerts are kept and sent again", self._logged_name, trouble, cause)
        elif former:
            log.info("%s has all its alerts", self._logged_name)
