"""The table `outbox`: the alert and health events that each receiver has yet to accept."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from stream_service.events import AlertEvent, HealthEvent
from stream_service.storage.clock import TrustedClock
from stream_service.storage.sqlite_file import SqliteFile

HEALTH = "health"  # in the column `alert`, it comes before a health event's id


class Target(NamedTuple):
    """A receiver: a webhook, a notified recipient or the broker."""

    key: str
    has_cooldown: bool = True  # it is not sent the alerts that start within a rule's `cooldown_s`
    on: str = "both"  # or the one state that it is sent
    streams: Sequence[str] | None = None  # None for all
    queries: Sequence[str] | None = None

    def wants(self, alert: AlertEvent, *, is_muted: bool) -> bool:
        return (
            not (is_muted and self.has_cooldown)
            and self.on in ("both", alert["state"])
            and (self.streams is None or alert["stream"] in self.streams)
            and (self.queries is None or alert["query"] in self.queries)
        )

    def wants_health(self, event: HealthEvent) -> bool:
        return (self.streams is None or event["stream"] in self.streams) and (
            self.queries is None or any(query in self.queries for query in event["queries"])
        )


class OutboxTable:
    """Its methods block. Adding, `replace` and `delete_alert` run in their caller's transaction."""

    def __init__(self, file: SqliteFile, clock: TrustedClock) -> None:
        self._file, self._clock = file, clock

    def add(self, alert: AlertEvent, targets: Sequence[Target], *, is_muted: bool) -> None:
        self._add(alert["id"], alert, [each for each in targets if each.wants(alert, is_muted=is_muted)])

    def add_health(self, event: HealthEvent, targets: Sequence[Target]) -> None:
        self._add(HEALTH + event["id"], event, [each for each in targets if each.wants_health(event)])

    def _add(self, name: str, event: AlertEvent | HealthEvent, targets: Sequence[Target]) -> None:
        row = (name, self._clock.now(), json.dumps(event))
        for key in dict.fromkeys(target.key for target in targets):
            self._file.execute("INSERT INTO outbox VALUES (NULL, ?, ?, ?, ?)", key, *row)

    def replace(self, alert: AlertEvent) -> None:
        self._file.execute("UPDATE outbox SET event = ? WHERE alert = ?", json.dumps(alert), alert["id"])

    def delete_alert(self, alert_id: str) -> None:
        self._file.execute("DELETE FROM outbox WHERE alert = ?", alert_id)

    def waiting(self, target: str) -> dict[int, str]:
        """Returns the alert of each of a receiver's rows, by the row's number and oldest first."""
        statement = "SELECT number, alert FROM outbox WHERE target = ? ORDER BY number"
        return dict(self._file.execute(statement, target))

    def event(self, number: int) -> AlertEvent | None:
        text = self._file.one("SELECT event FROM outbox WHERE number = ?", number)
        return json.loads(text) if text else None

    def events(self, numbers: Sequence[int]) -> list[Any]:
        return list(filter(None, map(self.event, numbers)))

    def counts(self) -> dict[str, int]:
        return dict(self._file.execute("SELECT target, count(*) FROM outbox GROUP BY target"))

    def discard(self, *numbers: int) -> None:
        self._file.commit(*(("DELETE FROM outbox WHERE number = ?", number) for number in numbers))

    def divide(self, target: str, recipients: Sequence[str]) -> None:
        """Gives each recipient the events that an earlier release stored under their whole address."""
        copy = "INSERT INTO outbox SELECT NULL, ?, alert, time, event FROM outbox WHERE target = ?"
        copies = [(f"{copy} ORDER BY number", recipient, target) for recipient in recipients]
        self._file.commit(*copies, ("DELETE FROM outbox WHERE target = ?", target))

    def expire(self, oldest: float) -> int:
        """Deletes the events from before this time, and returns their number."""
        with self._file.connection:
            return self._file.execute("DELETE FROM outbox WHERE time < ?", oldest).rowcount
