"""Starts a sender for each webhook and each notified service of the settings."""

from collections.abc import Coroutine
from typing import Any, NoReturn

from stream_service.alerts.delivery import AlertOutbox
from stream_service.alerts.notifications import Notifier, distinct
from stream_service.alerts.webhooks import WebhookSender
from stream_service.settings.model import Settings


def senders(settings: Settings, outbox: AlertOutbox) -> list[Coroutine[Any, Any, NoReturn]]:
    """Returns jobs that run side by side, so that a dead receiver delays no other."""
    webhooks = [WebhookSender(webhook, outbox).run() for webhook in settings.webhooks]
    return webhooks + [Notifier(target).run(outbox) for target in distinct(settings.notify)]
