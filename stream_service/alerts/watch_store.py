"""The sink of a command that has no database, and sends its alerts to webhooks and notified services."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import NamedTuple

from stream_service.alerts.senders import senders
from stream_service.alerts.sink import FolderSink
from stream_service.events import AlertEvent
from stream_service.settings.model import Settings
from stream_service.storage.alerts import Failure, Links, targets_of
from stream_service.storage.database import OutboxRow

log = logging.getLogger(__name__)

PATIENCE_S = 30.0  # at the end, for any receiver to accept one more event
_MOST_UNSENT = 500  # of one target, each with its picture; the oldest are given up


class _Unsent(NamedTuple):
    target: str
    event: AlertEvent
    jpeg: bytes | None


class SendingSink(FolderSink):
    """An `AlertSink` and an `AlertOutbox` in memory. On a recording, cooldowns count video time."""

    reads_source = True

    def __init__(self, settings: Settings, folder: Path | None, name: str, *, is_recording: bool) -> None:
        super().__init__(folder)
        self._settings, self._name, self._is_recording = settings, name, is_recording
        self._targets = targets_of(settings)
        self.has_unsent = {target.key: asyncio.Event() for target in self._targets}
        self.failures: dict[str, Failure] = {}
        self.incomplete: set[str] = set()  # none is in the outbox before it is complete
        self._unsent: dict[int, _Unsent] = {}
        self._numbers = count(1)
        self._has_sent = asyncio.Event()
        self._pictures: dict[str, bytes | None] = {}  # of alerts that wait for their description
        self._muted: set[str] = set()  # open alerts that started within a cooldown
        self._last_sent: dict[str, float] = {}  # by query, the time of the last alert that was not muted

    @asynccontextmanager
    async def sending(self) -> AsyncIterator[None]:
        """Sends while the block runs. After a block that ends well, it goes on while that gets anywhere."""
        tasks = [asyncio.create_task(job) for job in senders(self._settings, self)]
        try:
            yield
            with suppress(TimeoutError):
                while self._unsent:
                    self._has_sent.clear()
                    async with asyncio.timeout(PATIENCE_S):
                        await self._has_sent.wait()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            if self._unsent:
                log.warning("%d events for webhooks or notified services were not sent", len(self._unsent))

    async def start(self, alert: AlertEvent, jpeg: bytes | None, cooldown_s: float) -> Links:
        links = await super().start(alert, jpeg, cooldown_s)
        time = (
            (alert["pts"] or 0.0) if self._is_recording else datetime.fromisoformat(alert["time"]).timestamp()
        )
        if alert["query"] in self._last_sent and 0 <= time - self._last_sent[alert["query"]] < cooldown_s:
            self._muted.add(alert["id"])
        else:
            self._last_sent[alert["query"]] = time
        self._pictures[alert["id"]] = jpeg
        return links

    async def complete(self, alert: AlertEvent) -> None:
        self._add(alert, self._pictures.pop(alert["id"]))

    async def end(self, alert: AlertEvent) -> None:
        self._add(alert, None)
        self._muted.discard(alert["id"])

    async def waiting(self, target: str) -> dict[int, str]:
        return {number: row.event["id"] for number, row in self._unsent.items() if row.target == target}

    async def unsent(self, target: str, after: int, limit: int = 100) -> list[OutboxRow]:
        numbers = [number for number in await self.waiting(target) if number > after]
        return [OutboxRow(number, self._unsent[number].event) for number in numbers[:limit]]

    async def discard_unsent(self, *numbers: int) -> None:
        for number in numbers:
            self._unsent.pop(number, None)
        self._has_sent.set()

    async def picture(self, alert_id: str) -> bytes | None:
        return next((row.jpeg for row in self._unsent.values() if row.event["id"] == alert_id), None)

    async def stream_name(self, stream_id: str) -> str:
        return self._name

    def _add(self, alert: AlertEvent, jpeg: bytes | None) -> None:
        is_muted = alert["id"] in self._muted
        for key in {target.key for target in self._targets if target.wants(alert, is_muted=is_muted)}:
            waiting = [number for number, row in self._unsent.items() if row.target == key]
            if len(waiting) >= _MOST_UNSENT:
                log.warning("an unsent event is given up, since %d wait for one receiver", _MOST_UNSENT)
                del self._unsent[waiting[0]]
            self._unsent[next(self._numbers)] = _Unsent(key, alert.copy(), jpeg)
            self.has_unsent[key].set()
