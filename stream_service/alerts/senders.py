"""Starts a sender for each webhook and each notified recipient of the settings."""

from collections.abc import Coroutine
from typing import Any, NoReturn

from stream_service.alerts.delivery import AlertSender
from stream_service.alerts.notifications import NotifiedSender, distinct, notifiers
from stream_service.alerts.webhooks import WebhookSender
from stream_service.settings.model import Settings
from stream_service.storage.alerts import AlertStore


def senders(settings: Settings, store: AlertStore) -> list[Coroutine[Any, Any, NoReturn]]:
    """Returns jobs that run side by side, so that a dead receiver delays no other."""
    found: list[AlertSender] = [
        WebhookSender(hook, store, place) for place, hook in enumerate(settings.webhooks, 1)
    ]
    for target in distinct(settings.notify):
        place = 1 + [each.key for each in settings.notify].index(target.key)
        for number, notifier in enumerate(recipients := notifiers(target), 1):
            which = f", recipient {number} of {len(recipients)}" if len(recipients) > 1 else ""
            name = f"{notifier.service} (notify {place}{which})"
            found.append(NotifiedSender(notifier, store, name, settings.timezone))
    return [sender.run() for sender in found]
