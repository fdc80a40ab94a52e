"""The front: what a service has exactly once, on Ray too. That is its storage and its listeners."""

import asyncio
import logging
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from stream_service.alerts.health import HealthWatch
from stream_service.alerts.home_assistant import HomeAssistant
from stream_service.alerts.senders import senders
from stream_service.app.backend import Backend
from stream_service.app.example_editor import ExampleEditor
from stream_service.app.stream_editor import StreamEditor
from stream_service.errors import InputError
from stream_service.queries.stream_spec import StreamSpec
from stream_service.search.indexer import Indexer
from stream_service.search.searcher import Searcher
from stream_service.settings.model import Settings
from stream_service.storage.alerts import AlertStore
from stream_service.storage.counts import CountStore
from stream_service.storage.examples import ExampleStore
from stream_service.storage.health import HealthStore
from stream_service.storage.live_recorder import LiveRecorder
from stream_service.storage.mode import ModeStore
from stream_service.storage.results.recorder import ResultRecorder
from stream_service.storage.sessions import SignedOut
from stream_service.storage.shares import Shares
from stream_service.storage.streams import StreamStore
from stream_service.streams.listeners import Listeners

log = logging.getLogger(__name__)

RETURN_S = 60.0  # in which a socket's stream can come back after a restart, and go on with its open alerts


class Front:
    """Owns the stores and the listeners. `url` is the service's address, for the links that it gives out."""

    def __init__(self, settings: Settings, alerts: AlertStore, url: str) -> None:
        self._database = database = alerts.database
        self.alerts, self.streams, self.counts = alerts, StreamStore(database), CountStore(database)
        self.examples, self.signed_out = ExampleStore(database, settings), SignedOut(database)
        self.shares = Shares(database, self.streams)
        self._former_origins = {key: label.origin for key, label in database.labels.all().items()}
        self._awaited: list[str] = []  # sockets' streams that had open alerts when the service stopped
        self._settings, self._live = settings, LiveRecorder(alerts)
        self.mode = mode = ModeStore(database)
        self._health = HealthWatch(HealthStore(alerts, settings), settings.offline_s, self.streams.summaries)
        self._home = HomeAssistant(settings.mqtt, url, alerts, self.counts, mode) if settings.mqtt else None
        self.results = ResultRecorder(settings, database)
        self.indexer = Indexer(settings, alerts, self.streams)
        self.searcher = Searcher(self.indexer, alerts, self.streams, settings, url)
        self.listeners = Listeners(
            self.results,
            self.streams,
            self.shares,
            self.counts,
            self._live,
            self.indexer,
            *([self._home] if self._home else []),
        )

    @property
    def storage_failure(self) -> str | None:
        """What is wrong with the data folder, for `/healthz`."""
        return self._database.failure or self.results.file.failure or self.indexer.moments.failure

    def jobs(self, backend: Backend) -> list[Coroutine[Any, Any, None]]:
        """Returns what runs in the background for as long as the service does."""
        upkeep = self.alerts.keep_within_limits(self._home.show_last_image if self._home else None)
        jobs = [self._end_unclaimed_alerts(backend), upkeep, self._live.run(), self.counts.run()]
        jobs += [self.results.run(), *senders(self._settings, self.alerts)]
        if self._health.is_needed:
            jobs.append(self._health.run(backend.problems))
        jobs.append(self.indexer.run())
        if self._home:
            jobs.append(self._home.run(lambda: backend.health().info is not None))
        return jobs

    async def start_streams(self, backend: Backend, from_settings: dict[str, StreamSpec]) -> None:
        """Starts the settings' streams and the stored ones, with their examples and their open alerts."""
        for stream_id, spec in from_settings.items():
            await self.streams.adopt_entry(stream_id, spec)
        self.shares.start()
        await self.example_editor(backend).start(from_settings)
        await self.editor(backend).start(from_settings)
        with_alerts = {alert.event["stream"] for alert in self.alerts.unended()}
        for stream_id in with_alerts - self.streams.summaries.keys() - self.streams.stored.keys():
            if self._former_origins.get(stream_id) == "socket":
                self._awaited.append(stream_id)
            else:
                await _end_alerts(backend, stream_id)

    async def delete_alert(self, alert_id: str) -> None:
        """Deletes an alert with its files and unsent events, also from the broker. Raises InputError."""
        alert = await self._database.read(self._database.alerts.started, alert_id)
        if not (stream_id := await self._database.write(self._database.alerts.delete, alert_id)):
            raise InputError("not_found", "there is no such alert; it may have passed the retention limits")
        if self._home:
            await self._home.show_last_image(stream_id)
        if alert:
            await self.indexer.forget_around(alert)

    def editor(self, backend: Backend) -> StreamEditor:
        return StreamEditor(backend, self.streams, self.results, self._database, self.indexer.moments)

    def example_editor(self, backend: Backend) -> ExampleEditor:
        return ExampleEditor(backend, self.examples, self.streams, self.alerts)

    async def aclose(self) -> None:
        await self.counts.aclose()
        await self.results.aclose()
        await self.indexer.aclose()
        if self._home:
            await self._home.aclose()

    async def _end_unclaimed_alerts(self, backend: Backend) -> None:
        await asyncio.sleep(RETURN_S)
        for stream_id in self._awaited:
            await _end_alerts(backend, stream_id)


async def _end_alerts(backend: Backend, stream_id: str) -> None:
    """Creates and removes a temporary stream to end its alerts. A stream that exists is left alone."""
    with suppress(InputError):
        async with backend.connect(stream_id):
            pass
