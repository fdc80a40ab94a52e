"""A node: streams, their scheduler, their rules and their metrics, wired together.

A plain service has one node, in its own process. On Ray, each replica is one.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple, NoReturn

from stream_service.alerts.monitor import AlertMonitor
from stream_service.alerts.problems import Findings, findings
from stream_service.alerts.sink import AlertSink, NoSink
from stream_service.app.metrics import Metrics
from stream_service.clips.clipper import Clipper
from stream_service.events import OpenAlert, ResultEvent
from stream_service.ingest.pool import Ingest
from stream_service.limits import Limits
from stream_service.queries.examples import Examples
from stream_service.queries.spec import Query
from stream_service.scheduling.lane import ModelLink
from stream_service.scheduling.present import Answer, next_frame
from stream_service.scheduling.scheduler import Scheduler
from stream_service.search.picker import MomentPicker, Remember
from stream_service.streams.changes import ChangeFilter
from stream_service.streams.config import StreamConfig
from stream_service.streams.counts import LineCounts, Tallies
from stream_service.streams.listeners import Listeners
from stream_service.streams.manager import StreamManager
from stream_service.teaching.lesson import LessonReport

_RELEASE_S = 30.0  # for the answer to a pushed frame, before its stream moves


class StreamState(NamedTuple):
    """All that a node needs to go on with a stream."""

    config: StreamConfig | None  # None for a stream that is yet to be made
    alerts: list[OpenAlert]  # with those that await their verifier
    counts: Tallies
    examples: Examples


class Teaching(NamedTuple):
    """What a node knows of one query's teaching."""

    unavailable: str | None  # why it cannot be taught
    report: LessonReport
    suggested: list[ResultEvent]  # the results of the frames to label next


class Node:
    """Wires a node over `links`, the models' processes by name. It adds its own listeners to `listeners`."""

    def __init__(
        self,
        links: Mapping[str, ModelLink],
        ingest: Ingest,
        limits: Limits,
        sink: AlertSink | None = None,
        listeners: Listeners | None = None,
        remember: Remember | None = None,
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
        self._picker = MomentPicker(remember)
        listeners.add(self._picker)
        self._ingest = ingest

    def take_over(self, stream_id: str, state: StreamState) -> None:
        """Goes on with a stream from another node or an earlier run."""
        self.monitor.adopt(stream_id, state.alerts)
        self.counts.adopt(stream_id, state.counts)
        self.scheduler.teacher.adopt(stream_id, state.examples)
        if state.config:
            self.streams.restore(stream_id, state.config)

    async def release(self, stream_id: str) -> bool:
        """Stops a stream for another node to take over, and ends no alert. Returns False if it must stay."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_RELEASE_S):
                return await self.streams.release(stream_id, lambda: self.monitor.adopt(stream_id, []))
        return False

    def teaching(self, stream_id: str, query: Query) -> Teaching:
        scheduler = self.scheduler
        return Teaching(scheduler.why_unteachable(query), *scheduler.teacher.report(stream_id, query.id))

    async def ask(self, stream_id: str, query: Query, after: int | None = None) -> Answer:
        """Answers a query on the present frame.

        For a caller who waits for a yes, `after` is the serial of the frame that it last asked about. It then
        gets a later frame if one comes soon, and with a yes that frame's image.
        """
        stream = self.streams.find(stream_id)
        if after is not None:
            await next_frame(stream, after)
        return await self.scheduler.answer(stream, query, wants_jpeg=after is not None)

    def problems(self) -> dict[str, Findings]:
        return {stream.id: findings(stream, self.scheduler.link_of) for stream in self.streams}

    async def run(self) -> NoReturn:
        """Stops the streams when it is cancelled, so that sockets that close afterwards end no alert."""
        try:
            await asyncio.Future[NoReturn]()
        finally:
            self.streams.close()

    async def aclose(self) -> None:
        self.streams.close()
        await self.monitor.aclose()
        await self._clipper.aclose()
        await self._picker.aclose()
        await self._ingest.aclose()
