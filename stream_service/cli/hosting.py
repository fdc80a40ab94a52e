"""Runs a command's work beside the models' processes, and ends them together."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import aclosing
from functools import partial
from typing import Any

from engine.config import ModelInfo
from engine.process.parent import EngineProcess
from stream_service.alerts.sink import AlertSink
from stream_service.app.backend import Health
from stream_service.app.loading import report_loading
from stream_service.app.models import Models
from stream_service.cli.outcome import inform
from stream_service.settings.model import Settings
from stream_service.streams.manager import StreamManager
from stream_service.system import on_stop_signal
from stream_service.tasks import first_to_end

Work = Callable[[StreamManager, EngineProcess], Coroutine[Any, Any, int]]


def host(settings: Settings, work: Work, sink: AlertSink | None = None) -> int:
    """Starts the models and a node, runs `work` on them, and returns its exit code."""

    async def main() -> int:
        models = Models(settings)
        async with aclosing(models.node("127.0.0.1", sink)) as node:
            return await first_to_end(until_signal(), models.run(), work(node.streams, models.default))

    return asyncio.run(main())


async def until_signal(exit_code: int | None = None) -> int:
    """Waits for Ctrl-C or SIGTERM. Returns `exit_code`, or 128 plus the signal's number as shells expect."""
    caught: asyncio.Queue[int] = asyncio.Queue()
    on_stop_signal(caught.put_nowait)
    code = 128 + await caught.get()
    return code if exit_code is None else exit_code


async def wait_until_ready(engine: EngineProcess) -> ModelInfo:
    return await follow_loading(engine.config.model, partial(Health.of, engine))


async def follow_loading(model: str, health: Callable[[], Health]) -> ModelInfo:
    return await report_loading(model, health, inform)
