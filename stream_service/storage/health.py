"""Stores the problems that receivers have been told of, so that a restart repeats and loses no message."""

import json
from collections.abc import Sequence

from stream_service.events import HealthEvent
from stream_service.settings.model import Settings
from stream_service.storage.alerts import AlertStore
from stream_service.storage.outbox import Target


class HealthStore:
    """The table `health`, which has the `down` event of each problem that is not over."""

    def __init__(self, alerts: AlertStore, settings: Settings) -> None:
        self._alerts, self._database = alerts, alerts.database
        self.targets = [Target(webhook.key) for webhook in settings.webhooks if webhook.health]
        for each in settings.notify:
            self.targets += [
                Target(key, streams=each.streams, queries=each.queries) for key in each.recipient_keys
            ]

    def unended(self) -> list[HealthEvent]:
        """Blocks, and is for the service's start."""
        return [json.loads(text) for (text,) in self._database.execute("SELECT event FROM health")]

    async def send(self, events: Sequence[HealthEvent]) -> None:
        """Stores events in one transaction with their rows in the outbox. Raises InputError."""
        await self._database.write(self._write, events)
        for target in self.targets:
            self._alerts.has_unsent[target.key].set()

    def _write(self, events: Sequence[HealthEvent]) -> None:
        with self._database.connection:
            for event in events:
                if event["state"] == "down":
                    self._database.execute("INSERT INTO health VALUES (?, ?)", event["id"], json.dumps(event))
                else:
                    self._database.execute("DELETE FROM health WHERE id = ?", event["id"])
                self._database.outbox.add_health(event, self.targets)
