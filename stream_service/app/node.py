"""A node: streams, their scheduler, their rules and their metrics, wired together.

A plain service has one node, in its own process. On Ray, each replica is one.
"""

import asyncio
from collections.abc import Mapping
from typing import NoReturn

from stream_service.alerts.monitor import AlertMonitor
from stream_service.alerts.sink import AlertSink, NoSink
from stream_service.app.metrics import Metrics
from stream_service.clips.clipper import Clipper
from stream_service.ingest.pool import Ingest
from stream_service.limits import Limits
from stream_service.scheduling.lane import ModelLink
from stream_service.scheduling.scheduler import Scheduler
from stream_service.streams.changes import ChangeFilter
from stream_service.streams.counts import LineCounts
from stream_service.streams.listeners import Listeners
from stream_service.streams.manager import StreamManager


class Node:
    """Wires a node over `links`, the models' processes by name. It adds its own listeners to `listeners`."""

    def __init__(
        self,
        links: Mapping[str, ModelLink],
        ingest: Ingest,
        limits: Limits,
        sink: AlertSink | None = None,
        listeners: Listeners | None = None,
    ) -> None:
        listeners, sink = listeners or Listeners(), sink or NoSink()
        self.links = links
        self.counts = LineCounts()
        self.scheduler = Scheduler(links, limits, listeners, self.counts)
        self.monitor = AlertMonitor(sink, self.scheduler.new_call, limits, listeners)
        self.streams = StreamManager(
            self.scheduler, ingest, limits, listeners, self.monitor.alerting, self.counts
        )
        self.metrics = Metrics(links, self.scheduler, self.streams, ingest)
        self._clipper = Clipper(sink.clips, limits)
        listeners.add(self.counts, self.scheduler.teacher, self.metrics, self.monitor, self._clipper)
        if listeners.wants("change"):
            listeners.add(ChangeFilter(listeners))
        self._ingest = ingest

    async def run(self) -> NoReturn:
        """Stops the streams the moment it is cancelled, so that sockets that close after it end no alert."""
        try:
            await asyncio.Future[NoReturn]()
        finally:
            self.streams.close()

    async def aclose(self) -> None:
        self.streams.close()
        await self.monitor.aclose()
        await self._clipper.aclose()
        await self._ingest.aclose()
