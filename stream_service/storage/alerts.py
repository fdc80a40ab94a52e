"""Stored alerts, with their links and their retention, for use on the event loop."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn, TypedDict, cast

from stream_service.errors import InputError
from stream_service.events import AlertEvent, OpenAlert, PictureFields, now_as_text
from stream_service.settings.model import Settings
from stream_service.storage import history
from stream_service.storage.clips import ClipStore
from stream_service.storage.database import Database
from stream_service.storage.history import AlertSearch, Cursor, ListedAlert
from stream_service.storage.labels import StreamLabel
from stream_service.storage.outbox import Target
from stream_service.tasks import wait_at_most

log = logging.getLogger(__name__)

BROKER = "mqtt"  # its key in the outbox
_PRUNE_EACH_S, _PRUNE_AT_MOST_EACH_S = 600.0, 5.0
_LONGEST_PICTURE_WAIT_S = 60.0  # of one request
_COUNT_S = 1.0  # so that a disk that hangs does not hang `/healthz`


class Links(TypedDict):
    """Where an alert's images and clip are."""

    snapshot: str | None
    picture: str | None
    clip: str | None


class Failure(NamedTuple):
    """A receiver that fails, and why. Neither has any part of its address."""

    receiver: str
    error: str


class PendingAlert(OpenAlert):
    """A stored alert that awaits its verifier."""


def _targets(settings: Settings) -> list[Target]:
    """Returns the receivers. One may stand twice, with different filters."""
    targets = [Target(webhook.key, on=webhook.on) for webhook in settings.webhooks]
    for each in settings.notify:
        targets += [Target(key, True, "started", each.streams, each.queries) for key in each.recipient_keys]
    return targets + [Target(BROKER, has_cooldown=False)] * bool(settings.mqtt)


class AlertStore:
    """The service's `AlertSink`, and what senders and routes read alerts from. Methods raise InputError."""

    retries, reads_source = True, False

    def __init__(self, database: Database, settings: Settings, url: str) -> None:
        self.database, self._table = database, database.alerts
        self._targets, self._url, self._most_bytes = _targets(settings), url, settings.retention_mb * 1e6
        self._notified = {key for each in settings.notify for key in each.recipient_keys}
        self.clips = ClipStore(database, settings.clips_mb)
        self.has_unsent = {target.key: asyncio.Event() for target in self._targets}
        self.failures: dict[str, Failure] = {}  # by receiver, while it fails
        self.incomplete: set[str] = set()  # alerts that are stored, and wait for their description
        self._choosing: dict[str, asyncio.Event] = {}  # by alert; each is set once its picture is chosen
        self.has_public_links = bool(settings.public_url)  # a phone can open them
        self.labels: dict[str, StreamLabel] = {}  # of the running streams; `LiveRecorder` keeps them
        # By id. Nothing was seen while the service was down, so each starts in a gap.
        self.open = {
            alert["id"]: OpenAlert(self.linked(alert), last_live or now_as_text())
            for alert, last_live in self._table.unended()
        }
        self._pending = {alert["id"]: alert for alert in self._table.pending()}
        self._grown = asyncio.Event()
        for address in settings.notify:
            if (keys := address.recipient_keys) != [address.key]:
                database.write_later(database.outbox.divide, address.key, keys)

    def close(self) -> None:
        """Waits for its queued writes."""
        self.database.finish_queued()

    # Links. The database holds only whether an alert has each file, since the service's address may change.

    def signature(self, alert_id: str, file: str) -> str:
        """Returns what admits a link to one of an alert's files, and to no other."""
        return self.database.secrets.sign(f"{alert_id}/{file}".removesuffix("/snapshot.jpg"))

    def linked(self, stored: AlertEvent) -> AlertEvent:
        """Returns an alert from the database with its links."""
        clip = self._link(stored, "clip") if stored.get("clip") else None
        return {**stored, **self._links(stored, bool(stored["snapshot"])), "clip": clip}

    def _unlinked(self, alert: AlertEvent) -> AlertEvent:
        stored = {
            name: value for name, value in alert.items() if name != "picture"
        }  # it goes with `snapshot`
        return cast(
            AlertEvent, stored | {"snapshot": bool(alert["snapshot"]), "clip": bool(alert.get("clip"))}
        )

    def _links(self, alert: AlertEvent, has_image: bool) -> Links:
        """Returns an alert's links. It has a clip if that is stored or is being made."""
        return {
            "snapshot": self._link(alert, "snapshot.jpg") if has_image else None,
            "picture": self._link(alert, "picture.jpg") if has_image else None,
            "clip": self._link(alert, "clip") if self.clips.has(alert["id"]) else None,
        }

    def _link(self, alert: AlertEvent, file: str) -> str:
        return f"{self._url}/v1/alerts/{alert['id']}/{file}?signature={self.signature(alert['id'], file)}"

    # The `AlertSink`

    def unended(self) -> list[OpenAlert]:
        """Returns the open alerts, then the pending ones. Those get their links when they start."""
        held = self._pending.values()
        pending = [PendingAlert({**alert, "snapshot": None, "clip": None}, alert["time"]) for alert in held]
        return [*(OpenAlert(alert.copy(), since) for alert, since in self.open.values()), *pending]

    async def hold(self, alert: AlertEvent, jpeg: bytes | None) -> None:
        stored = self._unlinked({**alert, **self._links(alert, bool(jpeg))})
        await self.database.write(self._table.hold, stored, jpeg, self.labels.get(alert["stream"]))
        self._pending[alert["id"]] = stored

    async def reject(self, alert: AlertEvent) -> None:
        await self.database.write(self._table.reject, alert["id"])
        self._pending.pop(alert["id"], None)
        self._grown.set()

    async def snapshot(self, alert_id: str) -> bytes | None:
        return await self.database.read(self._table.images.read, alert_id)

    async def start(self, alert: AlertEvent, jpeg: bytes | None, cooldown_s: float) -> Links:
        links = self._links(alert, bool(jpeg))
        alert, label = {**alert, **links}, self.labels.get(alert["stream"])
        self.incomplete.add(alert["id"])
        await self.database.write(
            self._table.start, self._unlinked(alert), jpeg, cooldown_s, self._targets, label
        )
        self.open[alert["id"]] = OpenAlert(alert)
        self._pending.pop(alert["id"], None)
        self._grown.set()
        return links

    def expect_picture(self, alert_id: str) -> None:
        self._choosing[alert_id] = asyncio.Event()

    async def store_picture(
        self, alert: AlertEvent, fields: PictureFields | None, jpeg: bytes | None
    ) -> None:
        try:
            if fields:
                await self.database.write(self._table.add_picture, alert["id"], fields, jpeg)
                self._grown.set()
        finally:
            self.stop_expecting_picture(alert["id"])

    def stop_expecting_picture(self, alert_id: str) -> None:
        if chosen := self._choosing.pop(alert_id, None):
            chosen.set()
            self._wake_senders()

    async def complete(self, alert: AlertEvent) -> None:
        if alert["description"] is not None:
            await self.database.write(self._table.describe, self._unlinked(alert))
        self.open[alert["id"]] = self.open[alert["id"]]._replace(event=alert.copy())
        self.incomplete.discard(alert["id"])
        self._wake_senders()

    async def end(self, alert: AlertEvent) -> None:
        await self.database.write(self._table.end, self._unlinked(alert), self._targets)
        self.open.pop(alert["id"], None)
        self._grown.set()
        self._wake_senders()

    def note_gap(self, alert_id: str, since: str | None) -> None:
        if alert_id not in self.open:
            return
        alert, unseen_since = self.open[alert_id]
        if since:
            self.open[alert_id] = OpenAlert(alert, since := unseen_since or since)
            self.database.write_later(self._table.open_gap, alert_id, since)
        elif unseen_since:
            self.open[alert_id] = OpenAlert(alert)
            self.database.write_later(self._table.note_live, [alert_id], now_as_text())

    # For senders

    async def ready_to_send(self, target: str) -> dict[int, str]:
        """Returns the alert of each of a receiver's rows, but for those that wait for their description.

        A notified service's rows wait for the picture too.
        """
        held = set(self.incomplete)  # also one that is completed while this reads
        waiting = await self.database.read(self.database.outbox.waiting, target)
        held.update(self.incomplete, self._choosing if target in self._notified else ())
        return {number: alert for number, alert in waiting.items() if alert not in held}

    async def with_picture(self, alert: AlertEvent) -> tuple[AlertEvent, bytes | None]:
        """Returns an unsent alert with what it has gained since it was queued, and its picture."""
        started = await self.database.read(self._table.started, alert["id"])
        return self.linked(started) if started else alert, await self.picture(alert["id"])

    async def unsent_event(self, number: int) -> AlertEvent | None:
        """Returns a row's event, or None if it has been deleted meanwhile."""
        event = await self.database.read(self.database.outbox.event, number)
        return event and self.linked(event)

    async def discard_unsent(self, *numbers: int) -> None:
        await self.database.write(self.database.outbox.discard, *numbers)

    async def stream_name(self, stream_id: str) -> str:
        """Returns what a user calls a stream that has alerts, also after its removal."""
        labels = await self.database.read(self.database.labels.all)
        return labels.get(stream_id, StreamLabel()).name or stream_id

    def _wake_senders(self) -> None:
        for event in self.has_unsent.values():
            event.set()

    # For routes

    async def deliveries(self) -> list[dict[str, Any]]:
        """Returns each failing receiver, for `/healthz`. `waiting` is None if the outbox cannot be read."""
        counts = None
        if self.failures:
            with suppress(InputError, TimeoutError):
                async with asyncio.timeout(_COUNT_S):
                    counts = await self.database.read(self.database.outbox.counts)
        return [
            failure._asdict() | {"waiting": None if counts is None else counts.get(key, 0)}
            for key, failure in sorted(self.failures.items(), key=lambda item: item[1])
        ]

    async def find(self, search: AlertSearch) -> tuple[list[ListedAlert], Cursor | None]:
        alerts, end = await self.database.read(history.find, self.database, search)
        for alert in alerts:  # a clip may have been pushed out, or lost in a kill
            links = self._links(alert, bool(alert["snapshot"]))
            alert["snapshot"], alert["picture"] = links["snapshot"], links["picture"]
            alert["clip"] = links["clip"] if alert.get("clip") else None
        return alerts, end

    async def count(self, search: AlertSearch) -> int:
        return await self.database.read(history.count, self.database, search)

    async def streams(self) -> list[dict[str, Any]]:
        return await self.database.read(history.streams_with_alerts, self.database)

    async def picture(self, alert_id: str) -> bytes | None:
        """Returns an alert's picture once that is chosen, or its snapshot if it has no other."""
        if chosen := self._choosing.get(alert_id):
            await wait_at_most(_LONGEST_PICTURE_WAIT_S, chosen.wait())
        return await self.database.read(self._table.picture, alert_id)

    async def with_image(self, alert_id: str) -> tuple[AlertEvent, bytes]:
        """Returns an alert's start, and its snapshot."""
        alert = await self.database.read(self._table.started, alert_id)
        if not (alert and (jpeg := await self.snapshot(alert_id))):
            raise InputError("not_found", "there is no such alert, or it has no picture", param="alert")
        return self.linked(alert), jpeg

    async def last_image(self, stream_id: str) -> bytes | None:
        """Returns the snapshot of a stream's newest alert."""
        alerts, _ = await self.find(AlertSearch(stream=stream_id, limit=1))
        return await self.snapshot(alerts[0]["id"]) if alerts else None

    # Retention

    async def keep_within_limits(self, on_expiry: Callable[[str], Awaitable[None]] | None = None) -> NoReturn:
        """Removes what is too old or too much, now and whenever alerts have been added.

        `on_expiry` gets each stream that has lost alerts.
        """
        with suppress(InputError):
            if strays := await self.database.read(self._table.tidy_images):
                log.warning(
                    "%d images in %s have no alert, so the database is new, empty or an older copy. "
                    "They are kept: put the right database back, or delete them",
                    strays,
                    self._table.images.folder,
                )
        while True:
            self._grown.clear()
            with suppress(InputError):
                streams = await self.database.read(self._prune)
                if on_expiry:
                    await asyncio.gather(*map(on_expiry, streams))
            await asyncio.sleep(_PRUNE_AT_MOST_EACH_S)
            await wait_at_most(_PRUNE_EACH_S, self._grown.wait())

    def _prune(self) -> set[str]:
        streams = self._table.prune(oldest := self.database.clock.oldest_kept(), self._most_bytes)
        if expired := self.database.outbox.expire(oldest):
            log.warning("%d unsent events were given up, being older than retention_days", expired)
        self.database.clock.save()
        return streams
