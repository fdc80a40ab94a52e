"""Sends one receiver its part of an outbox, each event at least once, and probes a receiver that fails."""

import asyncio
import logging
from collections.abc import Sequence
from typing import NamedTuple, NoReturn, Protocol

from stream_service.errors import InputError
from stream_service.events import AlertEvent
from stream_service.storage.alerts import Failure
from stream_service.storage.database import OutboxRow
from stream_service.tasks import wait_at_most

log = logging.getLogger(__name__)

FIRST_RETRY_S, _LONGEST_RETRY_S = 0.5, 60.0
_MOST_REFUSALS = 4  # of one alert's message, after which others may pass it


class AlertOutbox(Protocol):
    """The events that receivers have yet to accept. Its methods raise InputError."""

    has_unsent: dict[str, asyncio.Event]  # by receiver
    failures: dict[str, Failure]  # by receiver, while it fails
    incomplete: set[str]  # alerts that wait for their description

    async def waiting(self, target: str) -> dict[int, str]:
        """Returns the alert of each of a receiver's rows, by the row's number and oldest first."""

    async def unsent(self, target: str, after: int, limit: int = 100) -> list[OutboxRow]: ...

    async def discard_unsent(self, *numbers: int) -> None: ...

    async def picture(self, alert_id: str) -> bytes | None: ...

    async def stream_name(self, stream_id: str) -> str: ...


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


class Sender:
    """Sends a receiver its events, oldest first. A subclass says how, in `deliver`.

    After a failure it waits, for longer each time, and tries one message again. An alert that is refused
    again and again is set aside, so that it holds back no other, and is still tried before them.
    `name` is shown without a key, so it has no part of the address. The log calls it `logged_name`.
    """

    def __init__(self, outbox: AlertOutbox, key: str, name: str, logged_name: str) -> None:
        self._outbox, self._key, self._name, self._logged_name = outbox, key, name, logged_name
        self._refusals: dict[str, int] = {}  # by alert, the least recently refused first
        self._retry_s = FIRST_RETRY_S

    async def deliver(self, event: AlertEvent) -> None:
        """Sends one event. Raises Down, Refused or InputError."""
        raise NotImplementedError

    def plan(self, waiting: dict[int, str]) -> list[Item]:
        """Returns the messages for these rows, in their order."""
        return [Item(alert, [number]) for number, alert in waiting.items()]

    async def send_item(self, item: Item) -> None:
        if event := await unsent_event(self._outbox, self._key, item.numbers[0]):
            await self.deliver(event)

    async def run(self) -> NoReturn:
        has_unsent, is_blocked = self._outbox.has_unsent[self._key], False
        while True:
            has_unsent.clear()
            trouble: Exception | None
            try:
                trouble, is_blocked = await self._send_waiting(may_repeat=not is_blocked), False
            except (Down, Refused, InputError) as error:
                trouble, is_blocked = error, True
            self._report(trouble)
            if is_blocked:
                await asyncio.sleep(self._retry_s)
            else:
                await wait_at_most(self._retry_s if trouble else None, has_unsent.wait())
            self._retry_s = min(2 * self._retry_s, _LONGEST_RETRY_S) if trouble else FIRST_RETRY_S

    async def _send_waiting(self, *, may_repeat: bool) -> Refused | None:
        """Sends until a message fails, and raises why. Returns the refusal of one that is set aside.

        Of those that are set aside it tries the first, and with `may_repeat` one more, in turns.
        """
        items = self.plan(await ready_rows(self._outbox, self._key))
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
                self._retry_s = FIRST_RETRY_S
                await self._outbox.discard_unsent(*item.numbers)
        return refusal

    def _report(self, trouble: Exception | None) -> None:
        former = self._outbox.failures.pop(self._key, None)
        if trouble:
            self._outbox.failures[self._key] = failure = Failure(self._name, str(trouble))
            if failure != former:
                cause = f" ({trouble.__cause__!r})" if trouble.__cause__ else ""
                log.warning("%s: %s%s; its alerts are kept and sent again", self._logged_name, trouble, cause)
        elif former:
            log.info("%s has all its alerts", self._logged_name)


async def unsent_event(outbox: AlertOutbox, target: str, number: int) -> AlertEvent | None:
    """Returns a row's event, or None if it has expired meanwhile."""
    return next(
        (row.event for row in await outbox.unsent(target, number - 1, 1) if row.number == number), None
    )


async def ready_rows(outbox: AlertOutbox, target: str) -> dict[int, str]:
    """Returns a receiver's waiting rows, without those of alerts that wait for their description."""
    undescribed = set(outbox.incomplete)  # also one that is completed while this reads
    waiting = await outbox.waiting(target)
    undescribed |= outbox.incomplete
    return {number: alert for number, alert in waiting.items() if alert not in undescribed}
