"""Stored alerts, with their links and their retention, for use on the event loop."""

import asyncio
import hmac
import logging
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NoReturn, TypeVar

from stream_service.errors import InputError
from stream_service.events import AlertEvent
from stream_service.settings.model import Settings
from stream_service.storage.database import Database, Search

log = logging.getLogger(__name__)
T = TypeVar("T")

_PRUNE_EACH_S, _PRUNE_AT_MOST_EACH_S = 600.0, 5.0


class AlertStore:
    """The service's `AlertSink`. It owns the one thread that uses the database."""

    retries = True

    def __init__(self, database: Database, settings: Settings, url: str) -> None:
        self.database = database
        self.failure: str | None = None  # why the last write failed
        self.incomplete: set[str] = set()  # alerts that are stored, and wait for their description
        self.has_unsent = {webhook.key: asyncio.Event() for webhook in settings.webhooks}
        self._settings, self._url = settings, url
        self.open = {alert["id"]: self.linked(alert) for alert in database.unended()}
        self._thread = ThreadPoolExecutor(1)  # one, so that writes keep their order
        self._grown = asyncio.Event()

    def close(self) -> None:
        self._thread.shutdown()

    async def read(self, work: Callable[..., T], *arguments: Any) -> T:
        """Runs `work` in the database's thread. Raises InputError."""
        try:
            return await asyncio.shield(asyncio.wrap_future(self._thread.submit(work, *arguments)))
        except (OSError, sqlite3.Error) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise InputError("storage_failed", f"the data folder cannot be used: {cause}") from None

    async def write(self, work: Callable[..., object], *arguments: Any) -> None:
        """Like `read`, but also logs a failure and keeps it for `/healthz`."""
        try:
            await self.read(work, *arguments)
        except InputError as error:
            if self.failure is None:
                log.error("%s; answers go on, and alerts wait until they can be stored", error)
            self.failure = str(error)
            raise
        if self.failure:
            log.info("the data folder can be used again")
        self.failure = None

    def signature(self, alert_id: str) -> str:
        return hmac.new(self.database.link_secret, alert_id.encode(), "sha256").hexdigest()[:32]

    def linked(self, alert: AlertEvent) -> AlertEvent:
        """Returns an alert from the database with its picture's link in `snapshot`."""
        return {**alert, "snapshot": self._link(alert["id"]) if alert["snapshot"] else None}

    def _link(self, alert_id: str) -> str:
        return f"{self._url}/v1/alerts/{alert_id}/snapshot.jpg?signature={self.signature(alert_id)}"

    def unended(self) -> list[AlertEvent]:
        return [alert.copy() for alert in self.open.values()]

    async def start(self, alert: AlertEvent, jpeg: bytes | None, cooldown_s: float) -> str | None:
        alert = {**alert, "snapshot": self._link(alert["id"]) if jpeg else None}
        self.incomplete.add(alert["id"])
        await self.write(self.database.start, alert, jpeg, cooldown_s, list(self.has_unsent))
        self.open[alert["id"]] = alert
        self._grown.set()
        return alert["snapshot"]

    async def complete(self, alert: AlertEvent) -> None:
        if alert["description"] is not None:
            await self.write(self.database.describe, alert)
        self.open[alert["id"]] = alert.copy()
        self.incomplete.discard(alert["id"])
        self._wake_senders()

    async def end(self, alert: AlertEvent) -> None:
        await self.write(self.database.end, alert, list(self.has_unsent))
        self.open.pop(alert["id"], None)
        self._grown.set()
        self._wake_senders()

    async def find(self, search: Search) -> tuple[list[AlertEvent], tuple[float, int] | None]:
        alerts, end = await self.read(self.database.find, search)
        return list(map(self.linked, alerts)), end

    async def picture(self, alert_id: str) -> bytes | None:
        file = self.database.picture(alert_id)
        return await self.read(lambda: file.read_bytes() if file.exists() else None)

    async def last_picture(self, stream_id: str) -> bytes | None:
        """Returns the picture of a stream's newest alert."""
        alerts, _ = await self.find(Search(stream=stream_id, limit=1))
        return await self.picture(alerts[0]["id"]) if alerts else None

    async def keep_within_limits(self) -> NoReturn:
        """Removes what is too old or too much, now and whenever the history has grown."""
        with suppress(InputError):
            await self.read(self.database.remove_stray_pictures)
        while True:
            self._grown.clear()
            oldest = time.time() - self._settings.retention_days * 86400
            with suppress(InputError):
                if expired := await self.read(self.database.prune, oldest, self._settings.retention_mb * 1e6):
                    log.warning("%d webhook calls were given up, being older than retention_days", expired)
            await asyncio.sleep(_PRUNE_AT_MOST_EACH_S)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._grown.wait(), _PRUNE_EACH_S)

    def _wake_senders(self) -> None:
        for event in self.has_unsent.values():
            event.set()
