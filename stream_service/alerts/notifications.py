"""Sends an outbox's alerts to phones, chats and mailboxes, through Apprise."""

import asyncio
import logging
import re
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from typing import NoReturn, TypedDict

from stream_service.alerts.delivery import AlertOutbox, Down, Refused, failure_of, keep_sending
from stream_service.alerts.message import Message, alert_message, trial_message
from stream_service.events import AlertEvent
from stream_service.settings.targets import Notify

log = logging.getLogger(__name__)

TIMEOUT_S = 60.0  # beyond Apprise's own limits, which are for each read of a socket
_THREAD = "notify"
_STATUS = re.compile(r"error[=:] ?([3-5]\d\d)")  # ntfy's own codes begin with the status too
_PICTURE_REFUSALS = (400, 413)


class Trial(TypedDict):
    """How one service fared with a test."""

    service: str
    ok: bool
    error: str | None


class Notifier:
    """One service. Nothing that Apprise says of it is passed on, since that holds parts of its URL."""

    def __init__(self, target: Notify) -> None:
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
        plugin = apprise.Apprise.instantiate(target.url.get_secret_value(), asset=asset)
        assert plugin is not None  # the settings have checked it
        self.service = str(plugin.service_name)
        self._apprise, self._key = apprise.Apprise(plugin, asset=asset), target.key

    async def run(self, outbox: AlertOutbox) -> NoReturn:
        async def send(alert: AlertEvent) -> None:
            name, jpeg = await outbox.stream_name(alert["stream"]), await outbox.picture(alert["id"])
            if warning := await self.send(alert_message(alert, name, jpeg)):
                log.warning("the notified service %s: %s", self.service, warning)

        await keep_sending(outbox, self._key, f"the notified service {self.service}", send)

    async def send(self, message: Message) -> str | None:
        """Returns a warning if the message had to go without its picture. Raises Down or Refused."""
        status = await self._send(message)
        is_picture_refused = message.jpeg and status in _PICTURE_REFUSALS
        if last := await self._send(message._replace(jpeg=None)) if is_picture_refused else status:
            raise failure_of(last)
        return f"it refused the picture with {status}, and got only the text" if status else None

    async def _send(self, message: Message) -> int | None:
        """Returns the HTTP status of a failure, or None if the message was accepted. Raises Down."""
        outcome: Future[int | None] = Future()
        outcome.set_running_or_notify_cancel()

        def work() -> None:
            try:
                outcome.set_result(self._notify(message))
            except Exception as error:
                outcome.set_exception(error if isinstance(error, Down) else Down(type(error).__name__))

        # A thread of its own, so that a service that hangs delays neither another nor the process's exit.
        threading.Thread(target=work, name=_THREAD, daemon=True).start()
        try:
            async with asyncio.timeout(TIMEOUT_S):
                return await asyncio.wrap_future(outcome)
        except TimeoutError:
            raise Down(f"it did not answer within {TIMEOUT_S:g} s") from None

    def _notify(self, message: Message) -> int | None:
        from apprise import NotifyFormat
        from apprise.attachment.memory import AttachMemory

        picture = AttachMemory(message.jpeg, "alert.jpg", "image/jpeg") if message.jpeg else None  # type: ignore[no-untyped-call]
        # Since it is declared as text, Apprise escapes it for services that take HTML or Markdown.
        result = self._apprise.notify(
            message.body, message.title, body_format=NotifyFormat.TEXT, attach=picture
        )
        if result:
            return None
        if status := _STATUS.search(" ".join(entry.message for entry in result.logs())):
            return int(status[1])
        raise Down("it cannot be reached, or refused the login or the message")


def distinct(targets: Sequence[Notify]) -> list[Notify]:
    """Returns each address once, though it may stand in the settings under several filters."""
    return list({target.key: target for target in targets}.values())


async def send_trials(targets: Sequence[Notify]) -> list[Trial]:
    """Sends each service a test, all at once."""

    async def send(notifier: Notifier) -> Trial:
        try:
            error = await notifier.send(trial_message())
        except (Down, Refused) as failure:
            error = str(failure)
        return {"service": notifier.service, "ok": error is None, "error": error}

    return await asyncio.gather(*(send(Notifier(target)) for target in distinct(targets)))


def _is_of_another_thread(record: logging.LogRecord) -> bool:
    return record.threadName != _THREAD
