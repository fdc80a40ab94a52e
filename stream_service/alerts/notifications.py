"""Sends the outbox's alerts to phones, chats and mailboxes, through Apprise."""

import asyncio
import logging
import re
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from datetime import tzinfo
from typing import Any

from typing_extensions import TypedDict

from stream_service.alerts.delivery import AlertSender, Down, Item, Refused, failure_of
from stream_service.alerts.health_message import health_message
from stream_service.alerts.message import (
    Notification,
    alert_message,
    count_message,
    marked_picture,
    trial_message,
)
from stream_service.events import AlertEvent, HealthEvent
from stream_service.settings.recipients import plugins_by_recipient
from stream_service.settings.targets import Notify
from stream_service.sources.threads import in_thread
from stream_service.storage.alerts import AlertStore

log = logging.getLogger(__name__)

TIMEOUT_S = 60.0  # beyond Apprise's own limits, which are for each read of a socket
_THREAD = "notify"
_STATUS = re.compile(r"error[=:] ?([3-5]\d\d)")  # ntfy's own codes begin with the status too
_IMAGE_REFUSALS = (400, 413)
_MOST_LATE = 5  # alerts that are sent one by one after an outage
_OLD = "old"  # in place of an alert's id, for the message that counts the others


class NotifyTrial(TypedDict):
    """How one service fared with a test."""

    service: str
    ok: bool
    error: str | None
    pictures: bool  # whether it takes them


class Notifier:
    """One recipient. Nothing that Apprise says of it is passed on, since that holds parts of its URL."""

    def __init__(self, plugin: Any, key: str) -> None:
        import apprise

        self.key, self.service = key, str(plugin.service_name)
        self.takes_images = bool(plugin.attachment_support)
        self._apprise = apprise.Apprise(plugin, asset=plugin.asset)

    async def send(self, message: Notification) -> str | None:
        """Returns a warning if the service refused the message's image. Raises Down or Refused."""
        message = message if self.takes_images else message.without_image()
        status = await self._send(message)
        is_image_refused = message.jpeg and status in _IMAGE_REFUSALS
        if last := await self._send(message.without_image()) if is_image_refused else status:
            raise failure_of(last)
        return f"it refused the picture with {status}, and got only the text" if status else None

    async def _send(self, message: Notification) -> int | None:
        """Returns the HTTP status of a failure, or None if the message was accepted."""
        outcome: Future[int | None] = Future()
        outcome.set_running_or_notify_cancel()

        def work() -> None:
            try:
                outcome.set_result(self._notify(message))
            except Exception as error:
                outcome.set_exception(error if isinstance(error, Refused) else Down(type(error).__name__))

        # A thread of its own, so that a service that hangs delays neither another nor the process's exit.
        threading.Thread(target=work, name=_THREAD, daemon=True).start()
        try:
            async with asyncio.timeout(TIMEOUT_S):
                return await asyncio.wrap_future(outcome)
        except TimeoutError:
            raise Down(f"it did not answer within {TIMEOUT_S:g} s") from None

    def _notify(self, message: Notification) -> int | None:
        from apprise import NotifyFormat
        from apprise.attachment.memory import AttachMemory

        image = AttachMemory(message.jpeg, "alert.jpg", "image/jpeg") if message.jpeg else None  # type: ignore[no-untyped-call]
        # Since it is declared as text, Apprise escapes it for services that take HTML or Markdown.
        result = self._apprise.notify(
            message.body, message.title, body_format=NotifyFormat.TEXT, attach=image
        )
        if result:
            return None
        if status := _STATUS.search(" ".join(entry.message for entry in result.logs())):
            return int(status[1])
        raise Refused("it cannot be reached, or refused the login or the message")


class NotifiedSender(AlertSender):
    """Sends a recipient its alerts. After an outage the newest go first, and the old are only counted."""

    merges_health = True

    def __init__(self, notifier: Notifier, store: AlertStore, name: str, zone: tzinfo | None) -> None:
        super().__init__(store, notifier.key, name, f"the notified service {name}")
        self._notifier, self._has_planned = notifier, False
        self._zone = zone
        self._last_old = 0  # rows up to this number are only counted, however often the receiver fails again

    def plan(self, waiting: dict[int, str]) -> list[Item]:
        is_late, self._has_planned = self._key in self._store.failures or not self._has_planned, True
        if not is_late:
            return super().plan(waiting)
        self._last_old = max([self._last_old, *list(waiting)[:-_MOST_LATE]])
        newest = [Item(waiting[number], [number]) for number in reversed(waiting) if number > self._last_old]
        old = [number for number in waiting if number <= self._last_old]
        return newest + [Item(_OLD, old)] * bool(old)

    async def send_item(self, item: Item) -> None:
        if item.alert != _OLD:
            await super().send_item(item)
        elif last := await self._store.unsent_event(item.numbers[-1]):
            first = await self._store.unsent_event(item.numbers[0]) or last
            await self._notifier.send(count_message(len(item.numbers), first, last, self._zone))

    async def deliver_health(self, events: list[HealthEvent]) -> None:
        await self._notifier.send(health_message(events, self._zone))

    async def deliver(self, event: AlertEvent) -> None:
        store = self._store
        name, (event, jpeg) = await store.stream_name(event["stream"]), await store.with_picture(event)
        jpeg = await in_thread(marked_picture, event, jpeg) if jpeg and self._notifier.takes_images else None
        clip = event.get("clip") if store.has_public_links else None
        if warning := await self._notifier.send(alert_message(event, name, jpeg, self._zone, clip)):
            log.warning("%s: %s", self._logged_name, warning)


def notifiers(target: Notify) -> list[Notifier]:
    """Returns a notifier for each of an address's recipients."""
    import apprise  # only those who notify wait for it to load

    logging.getLogger("urllib3.connection").addFilter(_is_of_another_thread)  # it warns with whole URLs
    asset = apprise.AppriseAsset(
        app_id="vlmstream",
        app_desc="vlmstream",
        image_url_mask="",  # or a phone would fetch Apprise's icon from GitHub
        image_url_logo="",
        image_path_mask=False,
        async_mode=False,
        service_timeout=0,  # with one, all services would share Apprise's threads
    )
    plugins = plugins_by_recipient(target.url.get_secret_value(), asset)
    return [Notifier(plugin, target.key_of(recipient)) for recipient, plugin in plugins.items()]


def distinct(targets: Sequence[Notify]) -> list[Notify]:
    """Returns each address once, though it may stand in the settings under several filters."""
    return list({target.key: target for target in targets}.values())


async def send_trials(targets: Sequence[Notify]) -> list[NotifyTrial]:
    """Sends each service a test, all at once."""

    async def send(notifier: Notifier) -> tuple[str | None, bool]:
        try:
            warning = await notifier.send(trial_message())
        except (Down, Refused) as failure:
            return str(failure), notifier.takes_images
        return warning, notifier.takes_images and not warning

    async def send_to_all(recipients: list[Notifier]) -> NotifyTrial:
        errors, images = zip(*await asyncio.gather(*map(send, recipients)), strict=True)
        error = next(filter(None, errors), None)
        if error and len(recipients) > 1:
            error = f"recipient {errors.index(error) + 1} of {len(recipients)}: {error}"
        return {"service": recipients[0].service, "ok": not error, "error": error, "pictures": all(images)}

    return await asyncio.gather(*(send_to_all(notifiers(target)) for target in distinct(targets)))


def _is_of_another_thread(record: logging.LogRecord) -> bool:
    return record.threadName != _THREAD
