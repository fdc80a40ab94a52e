"""`vlmstream watch`: one source through the same scheduler, with no server."""

import asyncio
import json
import tempfile
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import UTC, datetime
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO, cast

from engine.process.parent import EngineProcess
from stream_service.alerts.watch_store import WatchStore
from stream_service.cli.folders import frames_of, images_in
from stream_service.cli.hosting import host, wait_until_ready
from stream_service.cli.outcome import Exit, inform
from stream_service.errors import InputError
from stream_service.events import ResultEvent, TracksEvent
from stream_service.overlays.recorder import Recorder
from stream_service.queries.spec import Query
from stream_service.queries.stream_spec import StreamSpec
from stream_service.settings.model import Settings
from stream_service.sources.address import Source
from stream_service.sources.frame import Frame, Status
from stream_service.sources.reader import follow, sample
from stream_service.storage.database import Database
from stream_service.storage.results.csv_format import HEADER, to_csv
from stream_service.streams.changes import count_of
from stream_service.streams.connection import Connection
from stream_service.streams.manager import StreamManager
from stream_service.streams.outbox import Outbox

STREAM = "watch"
_PROGRESS_EVERY_S = 10.0


def watch(
    settings: Settings,
    spec: StreamSpec,
    fps: Fraction | None,
    out: Path | None,
    snapshots: Path | None,
    *,
    live: bool,
    csv: Path | None = None,
) -> int:
    source, stop = cast(Source, spec.origin), threading.Event()
    is_folder = source.scheme == "file" and Path(source.location).is_dir()
    if is_folder and live:
        raise InputError("bad_settings", "--live plays a video, and this is a folder of images")
    if csv and csv.resolve() in (Path(source.location).resolve(), out and out.resolve()):
        raise InputError("bad_settings", f"--csv would overwrite {csv}, which is the source or --out")
    files = images_in(Path(source.location)) if is_folder else []
    has_clips = any(query.alert and query.alert.clip for query in spec.queries)
    if has_clips and not snapshots:
        inform("Clips need a folder: give --snapshots")
    items = (
        frames_of(files, settings)
        if files
        else follow(
            source,
            settings,
            stop,
            live=live,
            wants_packets=lambda: has_clips and bool(snapshots),
        )
    )
    table: _Table | None = None
    recorder = Recorder(out, source, spec.queries, spec.rotate or 0) if out else None
    latest: tuple[dict[str, ResultEvent], dict[str, TracksEvent]] = ({}, {})

    async def work(streams: StreamManager, engine: EngineProcess) -> int:
        nonlocal latest
        info = await wait_until_ready(engine)
        if not info.locates and any(query.locates for query in spec.queries):
            inform(f"Loading {settings.detector}")
        streams.put(
            STREAM, StreamSpec(queries=spec.queries, change_gate=spec.change_gate, rotate=spec.rotate)
        )
        with streams.connect(STREAM, tracks=True) as connection:

            async def record(frame: Frame) -> None:
                if recorder:
                    if frame.can_wait:  # so that it is drawn under its own answers
                        await connection.settled()
                    await asyncio.wrap_future(reader.submit(recorder.write, frame, *_latest(streams)))

            playing = asyncio.create_task(_play(sample(items, rate), reader, connection, record))
            playing.add_done_callback(lambda _: connection.events.close())
            try:
                return await _print_events(connection.events, files, table) or await playing
            finally:
                playing.cancel()
                latest = _latest(streams)

    async def work_and_send(streams: StreamManager, engine: EngineProcess) -> int:
        async with store.sending():
            return await work(streams, engine)

    # FFmpeg may crash unless one thread opens, reads and closes a source.
    with ThreadPoolExecutor(1) as reader, ExitStack() as closings:
        try:
            # A bad source is refused before the model loads. It is opened again after, to start afresh.
            is_recording = is_folder or reader.submit(_first_frame, source, settings, stop).result().can_wait
            rate = Fraction(is_recording and not live) if fps is None else fps
            if snapshots:
                snapshots.mkdir(parents=True, exist_ok=True)
            if csv:
                table = _Table(closings.enter_context(csv.open("wb")), spec.queries)
            name = spec.name or (Path(source.location).name if source.scheme == "file" else STREAM)
            if not any(query.alert for query in spec.queries):
                return host(settings, work)
            folder = Path(closings.enter_context(tempfile.TemporaryDirectory(prefix="vlmstream-watch-")))
            database = closings.enter_context(closing(Database(folder, settings.retention_days * 86400)))
            store = WatchStore(database, settings, snapshots, name, is_recording=is_recording and not live)
            return host(settings, work_and_send, sink=store)
        finally:
            stop.set()
            reader.submit(items.close)
            if recorder:
                reader.submit(recorder.close, *latest).result()


class _Table:
    """The file of `--csv`, with a row for each result. Each is written at once, so that a kill loses none."""

    def __init__(self, file: BinaryIO, queries: Sequence[Query]) -> None:
        self._file, self._queries = file, {query.id: query for query in queries}
        self._write(HEADER)

    def add(self, result: ResultEvent) -> None:
        self._write(to_csv([{**result, "count": count_of(self._queries[result["query"]], result["value"])}]))

    def _write(self, line: bytes) -> None:
        self._file.write(line)
        self._file.flush()


def _latest(streams: StreamManager) -> tuple[dict[str, ResultEvent], dict[str, TracksEvent]]:
    described = streams.describe(STREAM)
    return described["latest"], described["tracks"]


def _first_frame(source: Source, settings: Settings, stop: threading.Event) -> Frame:
    with closing(follow(source, settings, stop, live=False)) as items:
        return next(item for item in items if isinstance(item, Frame))


async def _play(
    items: Iterator[tuple[Frame | Status, bool]],
    reader: ThreadPoolExecutor,
    connection: Connection,
    record: Callable[[Frame], Awaitable[None]],
) -> int:
    trouble = None
    try:
        while marked := await asyncio.wrap_future(reader.submit(next, items, None)):
            item, is_sampled = marked
            reason = item.reason if isinstance(item, Status) else None
            if reason != trouble:
                trouble = reason
                inform(
                    f"The source is {item.state}: {reason}"
                    if isinstance(item, Status)
                    else "The source is live"
                )
            if isinstance(item, Status) and item.state == "offline":
                connection.push_outage(item.reason)
            if isinstance(item, Frame):
                if item.can_wait:
                    await connection.settled()
                    item = replace(item, received=time.monotonic(), time=datetime.now(UTC))
                (connection.push if is_sampled else connection.push_for_windows)(item)
                await record(item)
    except InputError:
        await connection.settled()
        raise
    await connection.settled()
    return Exit.DONE


async def _print_events(events: Outbox, files: list[Path], table: _Table | None) -> int:
    """Prints the events, and returns the exit code. A bad frame is skipped; a failed query ends the run."""
    results, bad_frames, reported_at = 0, 0, time.monotonic()
    async for event in events:
        frame = event.get("frame")
        named = {"file": files[frame].name} if files and isinstance(frame, int) else {}
        if event["type"] == "result":
            print(json.dumps({**event, **named}), flush=True)
            if table:
                table.add(event)
            results += 1
            if event["pts"] and time.monotonic() - reported_at > _PROGRESS_EVERY_S:
                inform(f"At {named['file']}" if named else f"At {event['pts']:.1f} s of the video")
                reported_at = time.monotonic()
        elif event["type"] in ("alert", "tracks", "crossing"):
            print(json.dumps({**event, **named}), flush=True)
        elif event["type"] == "error" and "query" in event:
            inform(f"error: the query {event['query']!r}: {event['message']}")
            return Exit.BAD_INPUT if event["code"] in ("bad_query", "model_failed") else Exit.FAILED
        elif event["type"] == "error":
            inform(f"error: {named.get('file', f'frame {frame}')}: {event['message']}")
            bad_frames += 1
    inform(f"Results: {results}")
    if bad_frames:
        raise InputError("bad_source", f"frames that could not be read: {bad_frames}")
    return Exit.DONE
