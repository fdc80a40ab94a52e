"""Starts a sender for each webhook and each notified recipient of the settings."""

from collections.abc import Coroutine
from typing import Any, NoReturn

from stream_service.alerts.delivery import AlertOutbox, Sender
from stream_service.alerts.notifications import NotifiedSender, distinct, notifiers
from stream_service.alerts.webhooks import WebhookSender
from stream_service.settings.model import Settings


def senders(settings: Settings, outbox: AlertOutbox) -> list[Coroutine[Any, Any, NoReturn]]:
    """Returns jobs that run side by side, so that a dead receiver delays no other."""
    found: list[Sender] = [
        WebhookSender(hook, outbox, place) for place, hook in enumerate(settings.webhooks, 1)
    ]
    for target in distinct(settings.notify):
        place = 1 + [each.key for each in settings.notify].index(target.key)
        for number, notifier in enumerate(recipients := notifiers(target), 1):
            which = f", recipient {number} of {len(recipients)}" if len(recipients) > 1 else ""
            found.append(NotifiedSender(notifier, outbox, f"{notifier.service} (notify {place}{which})"))
    return [sender.run() for sender in found]
