"""`vlmstream watch`: one source through the same scheduler, with no server."""

import asyncio
import json
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime
from fractions import Fraction
from pathlib import Path

from engine.process.parent import EngineProcess
from stream_service.cli.hosting import host, wait_until_ready
from stream_service.cli.outcome import Exit, say
from stream_service.errors import InputError
from stream_service.queries.spec import StreamSpec
from stream_service.scheduling.hub import Connection, Hub
from stream_service.scheduling.outbox import Outbox
from stream_service.settings.model import Settings
from stream_service.sources.files import read_frames
from stream_service.sources.frame import Frame

STREAM = "watch"
_PROGRESS_EVERY_S = 10.0


def watch(settings: Settings, source: Path, spec: StreamSpec, fps: Fraction, *, live: bool) -> int:
    frames = read_frames(source, fps, settings)

    async def work(hub: Hub, engine: EngineProcess) -> int:
        await wait_until_ready(engine)
        hub.put(STREAM, spec)
        with hub.connect(STREAM) as connection:
            playing = asyncio.create_task(_play(first, frames, reader, connection, live=live))
            playing.add_done_callback(lambda _: connection.events.close())
            try:
                return await _print_events(connection.events) or await playing
            finally:
                playing.cancel()

    # FFmpeg may crash unless one thread opens, reads and closes a file.
    with ThreadPoolExecutor(1) as reader:
        try:
            first = reader.submit(next, frames).result()  # a bad file is refused before the model loads
            return host(settings, work)
        finally:
            reader.submit(frames.close)


async def _play(
    first: Frame, rest: Iterator[Frame], reader: ThreadPoolExecutor, connection: Connection, *, live: bool
) -> int:
    started = time.monotonic()
    frame: Frame | None = first
    try:
        while frame:
            if live:
                await asyncio.sleep(started + (frame.pts or 0) - time.monotonic())
            else:
                await connection.settled()
            connection.push(replace(frame, received=time.monotonic(), time=datetime.now(UTC)))
            frame = await asyncio.wrap_future(reader.submit(next, rest, None))
    except InputError:
        await connection.settled()
        raise
    await connection.settled()
    return Exit.DONE


async def _print_events(events: Outbox) -> int:
    """A bad frame is passed over. A query that fails would fail again, so it ends the run."""
    results, bad_frames, said_at = 0, 0, time.monotonic()
    async for event in events:
        if event["type"] == "result":
            print(json.dumps(event), flush=True)
            results += 1
            if event["pts"] and time.monotonic() - said_at > _PROGRESS_EVERY_S:
                say(f"At {event['pts']:.1f} s of the video")
                said_at = time.monotonic()
        elif event["type"] == "error" and "query" in event:
            say(f"error: the query {event['query']!r}: {event['message']}")
            return Exit.BAD_INPUT if event["code"] == "bad_query" else Exit.FAILED
        elif event["type"] == "error":
            say(f"error: frame {event['frame']}: {event['message']}")
            bad_frames += 1
    say(f"Results: {results}")
    if bad_frames:
        raise InputError("bad_source", f"frames that could not be read: {bad_frames}")
    return Exit.DONE
