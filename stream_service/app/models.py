"""The models' processes, as the settings ask for them."""

import os
from typing import Any, NoReturn

from engine.process.parent import EngineProcess, ModelProcess
from engine.runners.registry import StartRunner
from stream_service.alerts.sink import AlertSink
from stream_service.app.node import Node
from stream_service.ingest.pool import SPARE_WORKERS, Ingest
from stream_service.limits import DEFAULT, DETECTOR
from stream_service.search.picker import Remember
from stream_service.settings.model import Settings
from stream_service.streams.listeners import Listeners
from stream_service.tasks import first_to_end


class Models:
    """Every model's process, by the model's name. `start` replaces the default model's runner."""

    def __init__(self, settings: Settings, *, start: StartRunner | None = None) -> None:
        configs, hang_s = settings.model_configs, settings.hang_s
        self.default = EngineProcess(configs[DEFAULT], hang_s=hang_s, start=start)
        self.processes: dict[str, ModelProcess[Any]] = {
            DEFAULT: self.default,
            DETECTOR: ModelProcess(configs[DETECTOR], hang_s=hang_s, on_demand=True),
            **{name: ModelProcess(configs[name], hang_s=hang_s, optional=True) for name in settings.models},
        }
        self._settings = settings

    def node(
        self,
        media_host: str,
        sink: AlertSink | None = None,
        listeners: Listeners | None = None,
        remember: Remember | None = None,
    ) -> Node:
        """Returns a node over these models. WebRTC peers reach it at `media_host`."""
        workers = self._settings.ingest_workers or os.cpu_count() or 1
        spare = 0 if self._settings.ingest_workers else SPARE_WORKERS  # the user's own number is a hard limit
        ingest = Ingest(self._settings, host=media_host, max_workers=workers, spare_workers=spare)
        node = Node(self.processes, ingest, self._settings, sink, listeners, remember)
        node.monitor.arming.zone = self._settings.timezone
        return node

    async def run(self) -> NoReturn:
        """Keeps the processes running until cancelled. Raises LoadError."""
        await first_to_end(*(process.run() for process in self.processes.values()))
