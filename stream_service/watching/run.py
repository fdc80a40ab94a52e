"""One run of `watch`: it checks the source, starts the models, and plays the frames into a stream."""

import asyncio
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, aclosing, closing, nullcontext
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from stream_service.alerts.watch_store import WatchStore
from stream_service.app.backend import Health
from stream_service.app.loading import report_loading
from stream_service.app.models import Models
from stream_service.app.node import Node
from stream_service.errors import InputError
from stream_service.events import ResultEvent, TracksEvent
from stream_service.overlays.recorder import Recorder
from stream_service.sources.frame import Frame, Status
from stream_service.storage.database import Database
from stream_service.streams.connection import Connection
from stream_service.streams.manager import StreamManager
from stream_service.tasks import first_to_end
from stream_service.watching.feeds import Feed, FrameRequest, SourceFeed
from stream_service.watching.output import Event, Output, QueryFailed
from stream_service.watching.plan import Plan

STREAM = "watch"


class Run:
    """Making one checks its files, and raises InputError. Its methods belong to one event loop."""

    def __init__(self, plan: Plan, inform: Callable[[str], None]) -> None:
        spec, out = plan.spec, plan.options.out
        self._plan, self._inform = plan, inform
        self._feed = SourceFeed(plan, spec.origin) if spec.origin else Feed(plan)
        self._reader = self._feed.reader
        self._output = Output(plan, self._feed, inform, plan.settings.timezone)
        self._recorder = (
            Recorder(out, self._feed.source, spec.queries, spec.rotate, spec.mask) if out else None
        )
        self._latest: tuple[dict[str, ResultEvent], dict[str, TracksEvent]] = ({}, {})

    def start(self) -> asyncio.Task[None]:
        self._task = asyncio.create_task(self._run())
        self._task.add_done_callback(lambda _: self._output.queue.put_nowait(None))
        return self._task

    async def take(self) -> Event | FrameRequest | None:
        """Returns the caller's next item. After the last, it raises what ended the run, or returns None."""
        item = await self._output.queue.get()
        self._output.queue.task_done()
        if item is None and not self._task.cancelled():
            self._task.result()
        return item

    def rest(self) -> list[Event]:
        """Returns what a run that was cut short still has for its caller. Call it once its loop has ended."""
        return self._output.rest()

    async def _run(self) -> None:
        with self._reader, ExitStack() as closings:
            try:
                await asyncio.wrap_future(self._reader.submit(self._feed.check))
                if snapshots := self._plan.options.snapshots:
                    snapshots.mkdir(parents=True, exist_ok=True)
                elif self._plan.has_clips:
                    self._inform("Clips need a folder: give --snapshots")
                self._output.open_files(closings)
                await self._with_models(self._alert_store(closings))
            finally:
                self._feed.stop()
                if self._recorder:
                    self._reader.submit(self._recorder.close, *self._latest).result()

    def _alert_store(self, closings: ExitStack) -> WatchStore | None:
        settings, spec, source = self._plan.settings, self._plan.spec, self._feed.source
        if not any(query.alert for query in spec.queries):
            return None
        name = spec.name or (Path(source.location).name if source.scheme == "file" else STREAM)
        folder = Path(closings.enter_context(tempfile.TemporaryDirectory(prefix="vlmstream-watch-")))
        database = closings.enter_context(closing(Database(folder, settings.retention_days * 86400)))
        snapshots = self._plan.options.snapshots
        return WatchStore(database, settings, snapshots, name, is_recording=self._feed.can_wait)

    async def _with_models(self, store: WatchStore | None) -> None:
        models = Models(self._plan.settings)

        async def work(node: Node) -> None:
            async with store.sending() if store else nullcontext():
                engine = models.default
                info = await report_loading(engine.config.model, partial(Health.of, engine), self._inform)
                if not info.locates and any(query.locates for query in self._plan.spec.queries):
                    self._inform(f"Loading {self._plan.settings.detector}")
                try:
                    await self._answer(node.streams)
                finally:
                    node.monitor.finish_pictures()  # or the last messages would wait for further frames

        async with aclosing(models.node("127.0.0.1", store)) as node:
            await first_to_end(models.run(), work(node))

    async def _answer(self, streams: StreamManager) -> None:
        streams.put(STREAM, self._plan.spec.with_source(None))
        with streams.connect(STREAM, tracks=True) as connection:

            def finish(_: object) -> None:
                self._latest = _latest(streams)
                streams.close()  # which ends the open visits
                connection.events.close()

            playing = asyncio.create_task(self._play(connection, streams))
            playing.add_done_callback(finish)
            try:
                await self._output.take_all(connection.events)
                await playing
            finally:
                playing.cancel()
                await asyncio.gather(playing, return_exceptions=True)
                for event in connection.events.take_all():  # a run that is cut short still writes its visits
                    if event["type"] == "visit":
                        self._output.take(event)

    async def _play(self, connection: Connection, streams: StreamManager) -> None:
        trouble = None
        try:
            async with aclosing(self._feed.items(partial(self._ask_caller, connection))) as items:
                async for item, is_sampled in items:
                    reason = item.reason if isinstance(item, Status) else None
                    if reason != trouble:
                        trouble = reason
                        state = f"{item.state}: {reason}" if isinstance(item, Status) else "live"
                        self._inform(f"The source is {state}")
                    if isinstance(item, Frame):
                        await self._push(item, is_sampled, connection, streams)
                    elif item.state == "offline":
                        connection.push_outage(item.reason)
        except QueryFailed:
            raise
        except InputError:
            await connection.settled()
            raise
        await connection.settled()

    async def _ask_caller(self, connection: Connection, request: FrameRequest) -> None:
        """Queues the request behind all the events of the last frame."""
        await connection.settled()
        for event in connection.events.take_all():
            self._output.take(event)
        self._output.queue.put_nowait(request)

    async def _push(
        self, frame: Frame, is_sampled: bool, connection: Connection, streams: StreamManager
    ) -> None:
        if frame.can_wait:
            await connection.settled()
            await self._output.wait_for_caller()
            frame = replace(frame, received=time.monotonic(), time=datetime.now(UTC))
        self._output.note(frame)
        (connection.push if is_sampled else connection.push_for_windows)(frame)
        if self._recorder:
            if frame.can_wait:  # so that it is drawn under its own answers
                await connection.settled()
            await asyncio.wrap_future(self._reader.submit(self._recorder.write, frame, *_latest(streams)))


def _latest(streams: StreamManager) -> tuple[dict[str, ResultEvent], dict[str, TracksEvent]]:
    described = streams.describe(STREAM)
    return described["latest"], described["tracks"]
