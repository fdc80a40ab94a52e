"""Runs the service in this process, the engine in its child on a null device, and the cameras in a third."""

import asyncio
import gc
import os
import tempfile
import time
from collections.abc import Callable
from contextlib import aclosing, closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, NoReturn

import psutil

from engine.process.parent import EngineProcess
from engine.process.spawning import Decoder, spawned
from engine.runners.registry import start_null_engine
from engine.system import processor_name
from stream_service.api.app import create_app
from stream_service.api.server import bind, serve_on
from stream_service.app.front import Front
from stream_service.app.models import Models
from stream_service.bench import cameras
from stream_service.bench.predecoded import Predecoded
from stream_service.bench.report import CAMERA_FPS, HostFigures, HostReport
from stream_service.queries.spec import Query
from stream_service.settings.model import SERVING_ONLY, Settings
from stream_service.soak.footage import Footage, prepare
from stream_service.soak.plan import Plan
from stream_service.sources.images import encoded_image
from stream_service.sources.views import Crop, TileView
from stream_service.storage.alerts import AlertStore
from stream_service.storage.folder import open_store
from stream_service.streams.manager import StreamManager
from stream_service.tasks import first_to_end

LEAST_ANSWERED = 0.98
_SIZE = (1280, 720)
_QUERY = Query(id="person", kind="yes_no", prompt="Is there a person in this image?")
_DECODING_LOAD = 0.4  # of the machine's cores, which leaves room for the threads that are measured
_BURSTS_A_SECOND = 4.0
_TRIES = 3  # each at half the rate of the last
_WARMUP_FRAMES = 3  # of each stream
_POLL_S = 0.5


async def run_host_bench(
    settings: Settings,
    video: Path | None,
    inform: Callable[[str], None],
    *,
    streams: int = 64,
    seconds: float = 15,
) -> HostReport:
    """Measures both runs. Raises InputError, LoadError, or ConnectionError if a stream or the model fails."""
    settings.enforce("max_streams", streams, "streams")
    plan = Plan(streams=streams, fps=CAMERA_FPS, duration=3600, queries=[_QUERY])
    footage = prepare(video, _SIZE, plan, settings)
    given = settings.model_dump(exclude=SERVING_ONLY, exclude_unset=True)
    with tempfile.TemporaryDirectory(prefix="vlmstream-bench-") as folder:
        settings = Settings(**given, port=0, data_dir=Path(folder))
        with bind(settings) as server_socket, open_store(settings) as store:
            url = f"http://127.0.0.1:{server_socket.getsockname()[1]}"
            with closing(AlertStore(store, settings, url)) as alerts:
                models, front = Models(settings, start=start_null_engine), Front(settings, alerts, url)
                node = models.node("127.0.0.1", alerts, front.listeners)
                async with aclosing(front), aclosing(node):
                    backend = Predecoded(node, models.default)
                    bench = _Bench(node.streams, models.default, backend, url, plan, footage, seconds, inform)
                    serving = serve_on(server_socket, create_app(settings, backend, front), settings)
                    gc.freeze()  # as `serve` does
                    if report := await first_to_end(models.run(), serving, bench.run()):
                        return report
    raise ConnectionError("the service ended")


class _Totals(NamedTuple):
    received: int
    answered: int
    event_loop_s: float
    service_s: float
    engine_s: float


@dataclass
class _Bench:
    streams: StreamManager
    engine: EngineProcess
    backend: Predecoded
    url: str
    plan: Plan
    footage: Footage
    seconds: float
    inform: Callable[[str], None]

    async def run(self) -> HostReport:
        self.inform(f"Loading {self.engine.config.model}, without its weights")
        while not (info := self.engine.info):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        view, jpegs, cores = TileView(info.tiling, Crop()), self.footage.frames, os.cpu_count() or 1
        started = time.process_time()
        tiles = [
            view.make(encoded_image(jpeg, self.streams.limits).pixels(view.enough)).pixels[0]
            for jpeg in jpegs
        ]
        decodes_a_second = cores * len(jpegs) / (time.process_time() - started)
        paced = await self._measure(min(_DECODING_LOAD * decodes_a_second / self.plan.streams, CAMERA_FPS))
        self.backend.images = [tile.copy() for tile in tiles]
        return HostReport(
            model=info.model,
            processor=processor_name(),
            cores=cores,
            streams=self.plan.streams,
            width=self.footage.size[0],
            height=self.footage.size[1],
            jpeg_bytes=sum(map(len, jpegs)) // len(jpegs),
            paced=paced,
            bursts=await self._measure(_BURSTS_A_SECOND, together=True),
        )

    async def _measure(self, fps: float, *, together: bool = False) -> HostFigures:
        for attempt in range(_TRIES):
            plan = self.plan.model_copy(update={"fps": fps / 2**attempt})
            self.inform(f"Sending {plan.fps:.3g} frames a second on each stream{', in bursts' * together}")
            async with spawned(cameras.main, self.url, plan, self.footage, together) as (_, reader, _):
                spent = await first_to_end(self._window(plan.fps), _until_lost(reader))
            while self.streams.describe_all():  # noqa: ASYNC110 (the streams end as their sockets close)
                await asyncio.sleep(0.05)
            if spent.answered >= LEAST_ANSWERED * spent.received:
                break
        loop_ms, service_ms, engine_ms = (1e3 * cpu_s / spent.answered for cpu_s in spent[2:])
        return HostFigures(
            fps=plan.fps,
            frames_received=spent.received,
            frames_answered=spent.answered,
            answered=spent.answered / max(spent.received, spent.answered),
            event_loop_ms=loop_ms,
            engine_ms=engine_ms,
            other_threads_ms=service_ms - loop_ms,
            cameras_at_30_fps=int(1e3 / max(loop_ms, engine_ms) / CAMERA_FPS),
        )

    async def _window(self, fps: float) -> _Totals:
        """Returns what is spent in a whole number of frame periods, once every stream is under way."""
        while sum(count >= _WARMUP_FRAMES for count in self._counts("results")) < self.plan.streams:  # noqa: ASYNC110
            await asyncio.sleep(_POLL_S)
        restarts, before = self.engine.restarts, self._read()
        await asyncio.sleep(max(round(self.seconds * fps), 1) / fps)
        after = self._read()
        if self.engine.restarts > restarts or after.answered == before.answered:
            raise ConnectionError(f"the engine did not answer: {self.engine.last_fault or 'no result came'}")
        return _Totals._make(now - then for now, then in zip(after, before, strict=True))

    def _counts(self, name: str) -> list[int]:
        return [stream["counters"][name] for stream in self.streams.describe_all()]

    def _read(self) -> _Totals:
        engine_s = sum(psutil.Process(self.engine.pid).cpu_times()[:2])
        received, answered = sum(self._counts("frames_received")), sum(self._counts("results"))
        return _Totals(received, answered, time.thread_time(), time.process_time(), engine_s)


async def _until_lost(reader: asyncio.StreamReader) -> NoReturn:
    reasons = Decoder().feed(await reader.read())
    raise ConnectionError(f"a stream was lost: {reasons[0] if reasons else 'the sending process ended'}")
