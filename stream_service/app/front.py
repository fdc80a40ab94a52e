"""The front: what a service has exactly once, on Ray too. That is its storage and its listeners."""

import logging
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, NoReturn

from stream_service.alerts.home_assistant import HomeAssistant
from stream_service.alerts.webhooks import WebhookSender
from stream_service.app.backend import Backend
from stream_service.app.stream_editor import StreamEditor
from stream_service.errors import InputError
from stream_service.queries.spec import StreamSpec, parse_stored
from stream_service.settings.model import Settings
from stream_service.storage.alerts import AlertStore
from stream_service.storage.streams import StreamStore
from stream_service.streams.listeners import Listeners

log = logging.getLogger(__name__)


class Front:
    """`url` is the service's own address, for the links that it gives out."""

    def __init__(self, settings: Settings, alerts: AlertStore, url: str) -> None:
        self.alerts, self.streams = alerts, StreamStore(alerts)
        self._settings = settings
        self._home = HomeAssistant(settings.mqtt, url, alerts.last_picture) if settings.mqtt else None
        self.listeners = Listeners(
            self.streams,
            *([self._home] if self._home else []),
        )

    def jobs(self, backend: Backend) -> list[Coroutine[Any, Any, NoReturn]]:
        """Returns what runs in the background for as long as the service does."""
        jobs = [self.alerts.keep_within_limits()]
        jobs += [WebhookSender(webhook, self.alerts).run() for webhook in self._settings.webhooks]
        if self._home:
            jobs.append(self._home.broker.run(lambda: backend.health().info is not None))
        return jobs

    async def start_streams(self, backend: Backend, from_settings: dict[str, StreamSpec]) -> None:
        """Starts the settings' streams, and then the stored ones. One that cannot start stays stored."""
        for stream_id, spec in from_settings.items():
            await backend.put(stream_id, spec, from_settings=True)
        for stream_id, stored in self.streams.stored.items():
            try:
                if stream_id in from_settings:
                    raise InputError("bad_stream", "the settings have one of that name")
                await backend.put(stream_id, parse_stored(stored, backend.limits))
            except InputError as error:
                log.warning("the stored stream %r is not started: %s", stream_id, error)
        with_alerts = {alert["stream"] for alert in self.alerts.unended()}
        for stream_id in with_alerts - self.streams.summaries.keys() - self.streams.stored.keys():
            with suppress(InputError):
                async with backend.connect(stream_id):  # a stream that comes and goes ends its alerts
                    pass

    def editor(self, backend: Backend) -> StreamEditor:
        secret, follows = self.alerts.database.link_secret, self._settings.login_follows_host
        return StreamEditor(backend, self.streams, secret, login_follows_host=follows)

    async def aclose(self) -> None:
        await self.streams.aclose()
        if self._home:
            await self._home.aclose()
