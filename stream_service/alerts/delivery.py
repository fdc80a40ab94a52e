"""Sends one target its part of the stored outbox: in order, and each event at least once."""

from collections.abc import Awaitable, Callable

from stream_service.events import AlertEvent
from stream_service.storage.alerts import AlertStore


async def send_unsent(store: AlertStore, target: str, send: Callable[[AlertEvent], Awaitable[bool]]) -> None:
    """Sends all that is unsent. Raises InputError, and whatever `send` does.

    `send` returns whether the event was accepted. A start that was not, or that still waits for its
    description, holds back its own alert's end, and no other alert.
    """
    after, held = 0, set()
    while True:
        undescribed = set(store.incomplete)  # also one that is completed while this reads
        if not (rows := await store.read(store.database.unsent, target, after)):
            return
        held |= undescribed | store.incomplete
        for after, event in rows:
            if event["id"] not in held and await send(store.linked(event)):
                await store.write(store.database.discard_unsent, after)
            else:
                held.add(event["id"])
