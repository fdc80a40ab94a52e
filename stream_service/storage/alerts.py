"""Stored alerts, with their links and their retention, for use on the event loop."""

import asyncio
import hmac
import logging
import sqlite3
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn, TypedDict, TypeVar

from stream_service.errors import InputError
from stream_service.events import AlertEvent, OpenAlert, now_as_text
from stream_service.settings.model import Settings
from stream_service.storage import history
from stream_service.storage.clips import ClipStore
from stream_service.storage.database import Database, OutboxRow, Pruned, StreamLabel, Target
from stream_service.storage.history import Cursor, ListedAlert, Search
from stream_service.storage.recovery import is_damage
from stream_service.tasks import wait_at_most

log = logging.getLogger(__name__)
T = TypeVar("T")

BROKER = "mqtt"  # its key in the outbox
_PRUNE_EACH_S, _PRUNE_AT_MOST_EACH_S = 600.0, 5.0
_COUNT_S = 1.0  # so that a disk that hangs does not hang `/healthz`


class Links(TypedDict):
    """Where an alert's picture and clip can be had."""

    snapshot: str | None
    clip: str | None


class Failure(NamedTuple):
    """A receiver that fails, and why. Neither has any part of its address."""

    receiver: str
    error: str


class PendingAlert(OpenAlert):
    """A stored alert that awaits its verifier."""


def targets_of(settings: Settings) -> list[Target]:
    """Returns the webhooks and the notified recipients. One may stand twice, with different filters."""
    return [Target(webhook.key, on=webhook.on) for webhook in settings.webhooks] + [
        Target(key, on="started", streams=each.streams, queries=each.queries)
        for each in settings.notify
        for key in each.recipient_keys
    ]


class AlertStore:
    """The service's `AlertSink` and `AlertOutbox`. It owns the one thread that uses the database."""

    retries, reads_source = True, False

    def __init__(self, database: Database, settings: Settings, url: str) -> None:
        self.database = database
        self.incomplete: set[str] = set()  # alerts that are stored, and wait for their description
        self._targets = targets_of(settings) + [Target(BROKER, has_cooldown=False)] * bool(settings.mqtt)
        self.has_unsent = {target.key: asyncio.Event() for target in self._targets}
        self.failures: dict[str, Failure] = {}  # by receiver
        self.labels: dict[str, StreamLabel] = {}  # of the running streams; `LiveRecorder` keeps them
        self._settings, self._url = settings, url
        # By id. Nothing was seen while the service was down, so each starts in a gap.
        self.open = {
            alert["id"]: OpenAlert(self.linked(alert), last_live or now_as_text())
            for alert, last_live in database.unended()
        }
        self._pending = {alert["id"]: alert for alert in database.pending()}
        self._write_failure: str | None = None
        self._damage = database.damage
        self._thread = ThreadPoolExecutor(1)  # one, so that writes keep their order
        self._grown = asyncio.Event()
        self.clips = ClipStore(self, settings.clips_mb)
        for address in settings.notify:
            if (keys := address.recipient_keys) != [address.key]:
                self.write_later(database.divide_unsent, address.key, keys)

    @property
    def failure(self) -> str | None:
        """What is wrong with the data folder, for `/healthz`."""
        return self._write_failure or self._damage

    def close(self) -> None:
        self._thread.shutdown()

    async def read(self, work: Callable[..., T], *arguments: Any) -> T:
        """Runs `work` in the database's thread. Raises InputError."""
        try:
            return await asyncio.shield(asyncio.wrap_future(self._thread.submit(work, *arguments)))
        except OSError as error:
            raise InputError("storage_failed", f"the data folder cannot be used: {error.strerror}") from None
        except (sqlite3.Error, ValueError) as error:
            if not is_damage(error):
                raise InputError("storage_failed", f"the data folder cannot be used: {error}") from None
            damage = f"the database is damaged ({str(error)[:200]}); a restart recovers what can be read"
            if self._damage in (None, self.database.damage):
                log.error("%s. Answers go on", damage)
            self._damage = damage
            raise InputError("storage_failed", damage) from None

    async def write(self, work: Callable[..., T], *arguments: Any) -> T:
        """Like `read`, but also logs a failure and keeps it for `/healthz`."""
        try:
            result = await self.read(work, *arguments)
        except InputError as error:
            if self._write_failure is None:
                log.error("%s; answers go on, and alerts wait until they can be stored", error)
            self._write_failure = str(error)
            raise
        if self._write_failure:
            log.info("the data folder can be used again")
        self._write_failure = None
        return result

    def write_later(self, work: Callable[..., object], *arguments: Any) -> None:
        """Queues a write that alerts can do without. If it fails, so will one that reports that."""
        self._thread.submit(work, *arguments)

    def signature(self, alert_id: str, file: str = "snapshot.jpg") -> str:
        """Returns what admits a link to one of an alert's files, and to no other."""
        signed = alert_id if file == "snapshot.jpg" else f"{alert_id}/{file}"
        return hmac.new(self.database.link_secret, signed.encode(), "sha256").hexdigest()[:32]

    def linked(self, alert: AlertEvent) -> AlertEvent:
        """Returns an alert from the database with the links to its picture and its clip."""
        return {**alert, **self._links(alert)}

    def _links(self, alert: AlertEvent) -> Links:
        def link(file: str) -> str:
            return f"{self._url}/v1/alerts/{alert['id']}/{file}?signature={self.signature(alert['id'], file)}"

        return {
            "snapshot": link("snapshot.jpg") if alert["snapshot"] else None,
            "clip": link("clip") if alert.get("clip") else None,
        }

    def unended(self) -> list[OpenAlert]:
        """Returns the open alerts, then the pending ones. Those lose their clips with their run."""
        pending = [PendingAlert({**alert, "clip": None}, alert["time"]) for alert in self._pending.values()]
        return [*(OpenAlert(alert.copy(), since) for alert, since in self.open.values()), *pending]

    async def hold(self, alert: AlertEvent, jpeg: bytes | None) -> None:
        alert = {**alert, "snapshot": "stored" if jpeg else None}
        await self.write(self.database.hold, alert, jpeg, self.labels.get(alert["stream"]))
        self._pending[alert["id"]] = alert

    async def reject(self, alert: AlertEvent) -> None:
        await self.write(self.database.reject, alert["id"])
        self._pending.pop(alert["id"], None)
        self._grown.set()

    async def start(self, alert: AlertEvent, jpeg: bytes | None, cooldown_s: float) -> Links:
        alert = self.linked({**alert, "snapshot": "stored" if jpeg else None})
        self.incomplete.add(alert["id"])
        label = self.labels.get(alert["stream"])
        await self.write(self.database.start, alert, jpeg, cooldown_s, self._targets, label)
        self.open[alert["id"]] = OpenAlert(alert)
        self._pending.pop(alert["id"], None)
        self._grown.set()
        return self._links(alert)

    async def complete(self, alert: AlertEvent) -> None:
        if alert["description"] is not None:
            await self.write(self.database.describe, alert)
        self.open[alert["id"]] = self.open[alert["id"]]._replace(event=alert.copy())
        self.incomplete.discard(alert["id"])
        self._wake_senders()

    async def end(self, alert: AlertEvent) -> None:
        await self.write(self.database.end, alert, self._targets)
        self.open.pop(alert["id"], None)
        self._grown.set()
        self._wake_senders()

    def note_gap(self, alert_id: str, since: str | None) -> None:
        if alert_id not in self.open:
            return
        alert, unseen_since = self.open[alert_id]
        if since:
            self.open[alert_id] = OpenAlert(alert, since := unseen_since or since)
            self.write_later(self.database.open_gap, alert_id, since)
        elif unseen_since:
            self.open[alert_id] = OpenAlert(alert)
            self.write_later(self.database.note_live, [alert_id], now_as_text())

    async def waiting(self, target: str) -> dict[int, str]:
        return await self.read(self.database.waiting, target)

    async def unsent(self, target: str, after: int, limit: int = 100) -> list[OutboxRow]:
        rows = await self.read(self.database.unsent, target, after, limit)
        return [OutboxRow(number, self.linked(event)) for number, event in rows]

    async def discard_unsent(self, *numbers: int) -> None:
        await self.write(self.database.discard_unsent, *numbers)

    async def deliveries(self) -> list[dict[str, Any]]:
        """Returns each failing receiver, for `/healthz`. `waiting` is None if the outbox cannot be read."""
        counts = None
        if self.failures:
            with suppress(InputError, TimeoutError):
                async with asyncio.timeout(_COUNT_S):
                    counts = await self.read(self.database.count_unsent)
        return [
            failure._asdict() | {"waiting": None if counts is None else counts.get(key, 0)}
            for key, failure in sorted(self.failures.items(), key=lambda item: item[1])
        ]

    async def stream_name(self, stream_id: str) -> str:
        """Returns what a user calls a stream that has alerts, also after its removal."""
        return (await self.read(self.database.labels)).get(stream_id, StreamLabel()).name or stream_id

    async def find(self, search: Search) -> tuple[list[ListedAlert], Cursor | None]:
        alerts, end = await self.read(history.find, self.database, search)
        for alert in alerts:
            links = self._links(alert)  # a clip may have been pushed out, or lost in a kill
            alert["snapshot"] = links["snapshot"]
            alert["clip"] = links["clip"] if self.clips.has(alert["id"]) else None
        return alerts, end

    async def count(self, search: Search) -> int:
        return await self.read(history.count, self.database, search)

    async def streams(self) -> list[dict[str, Any]]:
        return await self.read(history.streams_with_alerts, self.database)

    async def picture(self, alert_id: str) -> bytes | None:
        file = self.database.pictures.path(alert_id)
        return await self.read(lambda: file.read_bytes() if file.exists() else None)

    async def last_picture(self, stream_id: str) -> bytes | None:
        """Returns the picture of a stream's newest alert."""
        alerts, _ = await self.find(Search(stream=stream_id, limit=1))
        return await self.picture(alerts[0]["id"]) if alerts else None

    async def keep_within_limits(self, on_expiry: Callable[[str], Awaitable[None]] | None = None) -> NoReturn:
        """Removes what is too old or too much, now and whenever the history has grown.

        `on_expiry` gets each stream that has lost alerts.
        """
        with suppress(InputError):
            if strays := await self.read(self.database.tidy_pictures):
                log.warning(
                    "%d pictures in %s have no alert, so the database is new, empty or an older copy. "
                    "They are kept: put the right database back, or delete them",
                    strays,
                    self.database.pictures.folder,
                )
        while True:
            self._grown.clear()
            with suppress(InputError):
                streams, expired = await self.read(self._prune)
                if expired:
                    log.warning("%d unsent events were given up, being older than retention_days", expired)
                if on_expiry:
                    await asyncio.gather(*map(on_expiry, streams))
            await asyncio.sleep(_PRUNE_AT_MOST_EACH_S)
            await wait_at_most(_PRUNE_EACH_S, self._grown.wait())

    def _prune(self) -> Pruned:
        oldest = self.database.clock.now() - self._settings.retention_days * 86400
        return self.database.prune(oldest, self._settings.retention_mb * 1e6)

    def _wake_senders(self) -> None:
        for event in self.has_unsent.values():
            event.set()
