"""Sends one target its part of an outbox: in order, and each event at least once."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import NoReturn, Protocol

from stream_service.errors import InputError
from stream_service.events import AlertEvent
from stream_service.storage.database import OutboxRow
from stream_service.tasks import wait_at_most

log = logging.getLogger(__name__)

FIRST_RETRY_S, _LONGEST_RETRY_S = 0.5, 60.0


class AlertOutbox(Protocol):
    """The events that targets have yet to accept. Its methods raise InputError."""

    has_unsent: dict[str, asyncio.Event]  # by target
    incomplete: set[str]  # alerts that wait for their description

    async def unsent(self, target: str, after: int) -> list[OutboxRow]: ...

    async def discard_unsent(self, number: int) -> None: ...

    async def picture(self, alert_id: str) -> bytes | None: ...

    async def stream_name(self, stream_id: str) -> str: ...


class Down(Exception):
    """The receiver is down, so the next event would fail too."""


class Refused(Exception):
    """The receiver did not accept this event, and may accept the next."""


def failure_of(status: int) -> Down | Refused:
    """Returns what a failing HTTP status means."""
    if status >= 500 or status in (408, 429):
        return Down(f"it answered {status}")
    return Refused(f"it rejected an alert with {status}")


async def send_unsent(
    outbox: AlertOutbox, target: str, send: Callable[[AlertEvent], Awaitable[bool]]
) -> None:
    """Sends all that is unsent. Raises InputError, and whatever `send` does.

    `send` returns whether the event was accepted. A start that was not, or that still waits for its
    description, holds back its own alert's end, and no other alert.
    """
    after, held = 0, set()
    while True:
        undescribed = set(outbox.incomplete)  # also one that is completed while this reads
        if not (rows := await outbox.unsent(target, after)):
            return
        held |= undescribed | outbox.incomplete
        for after, event in rows:
            if event["id"] not in held and await send(event):
                await outbox.discard_unsent(after)
            else:
                held.add(event["id"])


async def keep_sending(
    outbox: AlertOutbox, target: str, name: str, send: Callable[[AlertEvent], Awaitable[None]]
) -> NoReturn:
    """Sends a target its events as they come. `send` raises Down or Refused. The log calls it `name`."""
    has_unsent, retry_s = outbox.has_unsent[target], FIRST_RETRY_S
    trouble: str | None = None

    async def is_accepted(event: AlertEvent) -> bool:
        nonlocal trouble
        try:
            await send(event)
        except Refused as refusal:
            trouble = str(refusal)
            return False
        return True

    while True:
        has_unsent.clear()
        former, trouble, is_down = trouble, None, False
        try:
            await send_unsent(outbox, target, is_accepted)
        except (Down, InputError) as error:
            trouble, is_down = str(error), True
        if trouble and trouble != former:
            log.warning("%s: %s; its alerts are kept and sent again", name, trouble)
        elif former and not trouble:
            log.info("%s has all its alerts", name)
        if is_down:
            await asyncio.sleep(retry_s)
        else:
            await wait_at_most(retry_s if trouble else None, has_unsent.wait())
        retry_s = min(2 * retry_s, _LONGEST_RETRY_S) if trouble else FIRST_RETRY_S
