"""Gives indexing a small share of the time, and more while the machine has nothing else to do."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

import psutil

from stream_service.search.embedder import Embedder

LEAST_SHARE, MOST_SHARE = 0.03, 0.7  # of the time; other work on the processor is taken off the second
_MEASURED_S = 1.0  # the least time over which that work is measured


class _Reading(NamedTuple):
    time: float
    idle_s: float  # of an average core, with the search model's own work


class Pacer:
    """Lets one embedding run at a time, first come first served, and pauses after each by what it took."""

    def __init__(self, embedder: Embedder) -> None:
        self._embedder, self._lock = embedder, asyncio.Lock()
        self._ended_at, self._took_s = -math.inf, 0.0
        self._share = LEAST_SHARE
        self._reading: _Reading | None = None

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        async with self._lock:
            while (left_s := self._left_s()) > 0:  # noqa: ASYNC110 (the share may grow meanwhile)
                await asyncio.sleep(min(left_s, _MEASURED_S))
            if self._share == LEAST_SHARE:
                self._embedder.process.give_way(is_urgent=False)
            yield
            self._ended_at, self._took_s = time.monotonic(), self._embedder.last_s

    def _left_s(self) -> float:
        """Returns what is left of the pause."""
        process, last = self._embedder.process, self._reading
        if not (process.info and process.info.device == "cpu"):  # an idle processor says nothing of a GPU
            self._share = LEAST_SHARE
        elif not last or time.monotonic() - last.time >= _MEASURED_S:
            now = self._reading = _Reading(time.monotonic(), idle_seconds(process.pid))
            busy = 1 - (now.idle_s - last.idle_s) / (now.time - last.time) if last else 1.0
            self._share = min(max(MOST_SHARE - busy, LEAST_SHARE), MOST_SHARE)
        return self._ended_at + self._took_s * (1 / self._share - 1) - time.monotonic()


def idle_seconds(model_pid: int | None) -> float:
    """Returns how long the cores that this service may use have been idle or at the model, on average."""
    times, model_s = psutil.cpu_times(percpu=True), 0.0
    if hasattr(service := psutil.Process(), "cpu_affinity"):
        allowed = service.cpu_affinity()
        times = [core for number, core in enumerate(times) if number in allowed] or times
    with suppress(psutil.Error):  # it has just ended
        model_s = sum(psutil.Process(model_pid).cpu_times()[:2])
    return float(sum(core.idle for core in times) + model_s) / len(times)
