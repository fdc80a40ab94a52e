"""The models' processes, and a hub over them."""

import os
from typing import NoReturn

from engine.process.parent import DetectorProcess, EngineProcess
from stream_service.alerts.sink import Keeper
from stream_service.ingest.pool import Ingest
from stream_service.settings.model import Settings
from stream_service.streams.listeners import Observer
from stream_service.streams.manager import Hub
from stream_service.tasks import first_to_end


class Models:
    def __init__(self, settings: Settings, *, null_device: bool = False) -> None:
        self.engine = EngineProcess(settings.engine, hang_s=settings.hang_s, null_device=null_device)
        self.detector = DetectorProcess(settings.detection, hang_s=settings.hang_s)
        self._settings = settings

    def hub(self, media_host: str, keeper: Keeper | None, observer: Observer | None) -> Hub:
        workers = self._settings.ingest_workers or os.cpu_count() or 1
        ingest = Ingest(self._settings, host=media_host, max_workers=workers)
        return Hub(self.engine, self.detector, ingest, self._settings, keeper, observer)

    async def run(self) -> NoReturn:
        """Until cancelled. Raises LoadError."""
        await first_to_end(self.engine.run(), self.detector.run())
