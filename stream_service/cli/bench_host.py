"""`vlmstream bench --host`: the CPU time that a frame costs the two threads which every frame passes.

The service runs in this process, the engine in its child on a device that takes no time, and the cameras in a
third process.
"""

import asyncio
import gc
import json
import os
import platform
import re
import tempfile
import time
from contextlib import aclosing, closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple, NoReturn

import psutil

from engine import EngineInfo
from engine.process.parent import EngineProcess
from engine.process.spawning import Decoder, spawned
from stream_service.alerts.archive import Archive
from stream_service.alerts.folder import open_store
from stream_service.api.app import create_app
from stream_service.api.server import bind, serve_on
from stream_service.cli.hosting import until_signal, wait_until_ready
from stream_service.cli.outcome import Exit, check_writable, say
from stream_service.queries.spec import Query
from stream_service.scheduling.backend import Local
from stream_service.scheduling.hub import Hub
from stream_service.scheduling.models import Models
from stream_service.scheduling.roster import Roster
from stream_service.settings.model import SERVING_ONLY, Settings
from stream_service.soak import cameras
from stream_service.soak.footage import Footage, prepare
from stream_service.soak.plan import Plan
from stream_service.sources.images import image_picture
from stream_service.sources.views import Crop, TileView
from stream_service.tasks import first_to_end

STREAMS, SIZE, CAMERA_FPS = 64, (1280, 720), 30
_QUERY = Query(id="person", kind="yes_no", prompt="Is there a person in this image?")
_DECODING_LOAD = 0.4  # of the machine's cores, which leaves room for the threads that are measured
_LEAST_ANSWERED, _TRIES = 0.98, 3
_WARMUP_FRAMES = 3  # of each stream


@dataclass(frozen=True, kw_only=True)
class HostReport:
    """Times are CPU milliseconds for each frame that was answered."""

    model: str
    processor: str
    cores: int
    streams: int
    width: int
    height: int
    jpeg_bytes: int
    fps: float  # of each stream
    frames_received: int
    frames_answered: int
    answered: float
    event_loop_ms: float
    engine_ms: float
    decoding_ms: float  # the service's other threads, which can use many cores
    cameras_at_30_fps: int  # that the slower of the first two allows

    def to_text(self) -> str:
        def row(name: str, ms: float, note: str = "") -> str:
            return f"{name:<24}{ms:>14.3f}{1e3 / ms / CAMERA_FPS:>20.0f}{note}"

        return "\n".join(
            [
                f"{self.model}, on a device that takes no time",
                f"{self.processor}, {self.cores} cores",
                f"{self.streams} streams of {self.width}x{self.height} JPEGs "
                f"({self.jpeg_bytes / 1e3:.0f} kB) at {self.fps:.3g} a second, one yes/no each",
                f"Frames answered: {self.frames_answered:,}, or {self.answered:.1%}",
                "",
                f"{'':<24}{'CPU ms a frame':>14}{f'Cameras at {CAMERA_FPS} fps':>20}",
                row("The service's event loop", self.event_loop_ms),
                row("The engine's thread", self.engine_ms),
                row("Decoding threads", self.decoding_ms, " for each core"),
                "",
                f"The two threads allow {self.cameras_at_30_fps} cameras at {CAMERA_FPS} fps.",
            ]
        )


class _Reading(NamedTuple):
    received: int
    answered: int
    event_loop_s: float
    service_s: float
    engine_s: float


def bench_host(
    settings: Settings,
    video: Path | None,
    json_file: Path | None,
    *,
    streams: int = STREAMS,
    seconds: float = 15,
) -> int:
    check_writable(json_file)
    settings.enforce("max_streams", streams, "streams")
    plan = Plan(streams=streams, fps=CAMERA_FPS, duration=3600, queries=[_QUERY])
    footage = prepare(video, SIZE, plan, settings)
    given = settings.model_dump(exclude=SERVING_ONLY, exclude_none=True)
    with tempfile.TemporaryDirectory(prefix="vlmstream-bench-") as folder:
        settings = Settings(**given, port=0, data_dir=Path(folder))
        outcome = asyncio.run(_serve_and_measure(settings, plan, footage, seconds))
    if isinstance(outcome, int):
        return outcome
    print(outcome.to_text())
    if json_file:
        json_file.write_text(json.dumps(asdict(outcome), indent=2) + "\n")
    if outcome.answered < _LEAST_ANSWERED:
        say("warning: the machine was too busy to answer every frame, so the times a frame are too high")
    return Exit.DONE


async def _serve_and_measure(
    settings: Settings, plan: Plan, footage: Footage, seconds: float
) -> HostReport | int:
    """The report, or the exit code after a signal."""
    with bind(settings) as listener, open_store(settings) as store:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with closing(Archive(store, settings, url)) as archive:
            models, roster = Models(settings, null_device=True), Roster(archive)
            async with aclosing(roster), aclosing(models.hub("127.0.0.1", archive, roster)) as hub:
                app = create_app(settings, Local(hub, models.engine), roster)
                gc.freeze()  # as `serve` does
                outcome = await first_to_end(
                    until_signal(),
                    models.run(),
                    serve_on(listener, app, settings),
                    _measure(hub, models.engine, url, plan, footage, seconds),
                )
                return Exit.FAILED if outcome is None else outcome


async def _measure(
    hub: Hub, engine: EngineProcess, url: str, plan: Plan, footage: Footage, seconds: float
) -> HostReport:
    """Sends as fast as the cores can comfortably decode, and slower if frames are skipped all the same."""
    info = await wait_until_ready(engine)
    fps = _DECODING_LOAD * _cores() / _decoding_seconds(hub, info, footage) / plan.streams
    for attempt in range(_TRIES):
        plan = plan.model_copy(update={"fps": min(fps, CAMERA_FPS) / 2**attempt})
        say(f"Sending {plan.streams} streams at {plan.fps:.3g} frames a second")
        async with spawned(cameras.main, url, plan, footage) as (_, reader, _):
            spent = await first_to_end(_window(hub, engine, plan, seconds), _until_lost(reader))
        if spent.answered >= _LEAST_ANSWERED * spent.received:
            break
        while hub.describe_all():  # noqa: ASYNC110 (the streams end as their sockets close)
            await asyncio.sleep(0.05)
    loop_ms, service_ms, engine_ms = (1e3 * cpu_s / max(spent.answered, 1) for cpu_s in spent[2:])
    return HostReport(
        model=info.model,
        processor=_processor(),
        cores=_cores(),
        streams=plan.streams,
        width=footage.size[0],
        height=footage.size[1],
        jpeg_bytes=sum(map(len, footage.frames)) // len(footage.frames),
        fps=plan.fps,
        frames_received=spent.received,
        frames_answered=spent.answered,
        answered=min(spent.answered / max(spent.received, 1), 1.0),
        event_loop_ms=loop_ms,
        engine_ms=engine_ms,
        decoding_ms=service_ms - loop_ms,
        cameras_at_30_fps=int(1e3 / max(loop_ms, engine_ms) / CAMERA_FPS),
    )


async def _window(hub: Hub, engine: EngineProcess, plan: Plan, seconds: float) -> _Reading:
    """What was spent in `seconds`, once every stream is under way."""

    def counts(name: str) -> list[int]:
        return [stream["counters"][name] for stream in hub.describe_all()]

    def read() -> _Reading:
        engine_s = sum(psutil.Process(engine.pid).cpu_times()[:2])
        received, answered = sum(counts("frames_received")), sum(counts("results"))
        return _Reading(received, answered, time.thread_time(), time.process_time(), engine_s)

    while sum(count >= _WARMUP_FRAMES for count in counts("results")) < plan.streams:  # noqa: ASYNC110
        await asyncio.sleep(0.2)
    restarts, before = engine.restarts, read()
    await asyncio.sleep(seconds)
    after = read()
    if engine.restarts > restarts or after.answered == before.answered:
        raise ConnectionError(f"the engine did not answer: {engine.last_fault or 'no result came'}")
    return _Reading._make(now - then for now, then in zip(after, before, strict=True))


async def _until_lost(reader: asyncio.StreamReader) -> NoReturn:
    reasons = Decoder().feed(await reader.read())
    raise ConnectionError(f"a stream was lost: {reasons[0] if reasons else 'the sending process ended'}")


def _decoding_seconds(hub: Hub, info: EngineInfo, footage: Footage) -> float:
    view, frames, started = TileView(info.tiling, Crop()), footage.frames[:10], time.process_time()
    for jpeg in frames:
        view.make(image_picture(jpeg, hub.limits).pixels(view.enough))
    return (time.process_time() - started) / len(frames)


def _cores() -> int:
    return os.cpu_count() or 1


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return named[1] if named else platform.machine()


if __name__ == "__main__":
    bench_host(Settings(), None, None)
