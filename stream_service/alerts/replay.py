"""Puts a recording's results through a rule again, with the service's own monitor."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime
from typing import NoReturn

from engine import Result
from stream_service.alerts.monitor import AlertMonitor
from stream_service.alerts.sink import NoSink
from stream_service.events import AlertEvent, ResultEvent, StreamEvent
from stream_service.limits import Limits
from stream_service.queries.spec import Query
from stream_service.sources.frame import Frame, LocalImage
from stream_service.streams.listeners import Listeners, LocalResult
from stream_service.streams.received import ReceivedFrame
from stream_service.streams.stream import Stream


async def replay(query: Query, results: Iterable[ResultEvent], limits: Limits) -> list[AlertEvent]:
    """Returns the alert events of `watch` for these results. It has no frames, tracks or other queries."""
    published: list[StreamEvent] = []
    stream, sink = Stream("replay", published.append), NoSink()
    sink.reads_source = True
    stream.configure(replace(stream.config, queries=(query,)))
    stream.set_state("live", None)
    monitor = AlertMonitor(sink, _absent, limits, Listeners())
    monitor.on_stream(stream)
    image, output = LocalImage(_absent), Result(request="", branch=0, finish="stop")
    for serial, result in enumerate(results):
        time = datetime.fromisoformat(result["time"])
        frame = Frame(index=result["frame"], image=image, pts=result["pts"], can_wait=True, time=time)
        received = ReceivedFrame(frame, None, serial, stream.scene)
        monitor.on_answer(LocalResult(stream, query, received, result, output))
        await stream.wait_for_tasks()
    await monitor.aclose()
    return [event for event in published if event["type"] == "alert"]


def _absent() -> NoReturn:
    raise AssertionError("a replay has no frames and no models")
