"""Gives the history of alerts what it needs to know of streams: their names, and when they were not live."""

import asyncio
from typing import NoReturn

from stream_service.events import StatusEvent, now_as_text
from stream_service.storage.alerts import AlertStore
from stream_service.storage.labels import StreamLabel
from stream_service.streams.listeners import Listener, StreamSummary

_NOTE_EACH_S = 10.0  # so after a kill, a gap begins at most this much too early


class LiveRecorder(Listener):
    """Passes streams' names and states to the store of alerts."""

    def __init__(self, store: AlertStore) -> None:
        self._store, self._database = store, store.database
        for alert_id in store.open:
            store.note_gap(alert_id, now_as_text())

    def on_summary(self, summary: StreamSummary) -> None:
        config, labels = summary.config, self._store.labels
        label, former = StreamLabel(config.name, config.origin, config.mask), labels.get(summary.id)
        if summary.is_removed:
            labels.pop(summary.id, None)
        elif former != label:
            labels[summary.id] = label
            if former or label.origin != "socket":  # every stream begins as that, with no name or mask
                self._database.write_later(self._database.labels.update, summary.id, label)

    def on_status(self, event: StatusEvent) -> None:
        """Begins gaps, since a replica that is lost cannot. Only the alerts' monitor ends them."""
        if event["state"] != "live":
            for alert_id, (alert, _) in self._store.open.items():
                if alert["stream"] == event["stream"]:
                    self._store.note_gap(alert_id, now_as_text())

    async def run(self) -> NoReturn:
        """Notes again and again which open alerts are in sight, since a kill leaves no time for that."""
        while True:
            try:
                await asyncio.sleep(_NOTE_EACH_S)
            finally:
                in_sight = [key for key, each in self._store.open.items() if not each.unseen_since]
                if in_sight:
                    self._database.write_later(self._database.alerts.note_live, in_sight, now_as_text())
