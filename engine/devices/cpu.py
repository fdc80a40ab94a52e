"""The CPU as a device: one queue of work, which runs when the host waits for it.

Running work at launch would put a finished answer behind the whole forward of the next step,
which for a new frame takes seconds.
"""

import time
from collections import deque
from dataclasses import dataclass

import torch
from torch import Tensor

from engine.devices.base import Marker, Stream, Timer, Work


class _DeferredStream:
    def __init__(self, wait: Work) -> None:
        self._wait = wait
        self._queue: deque[Work] = deque()
        self._done = 0

    def run(self, work: Work) -> None:
        self._queue.append(work)

    def record(self) -> Marker:
        return _QueuePoint(self, self._done + len(self._queue))

    def wait(self, marker: Marker) -> None:
        """Compute and copy are one queue, so what came before the marker runs first already."""

    def run_until(self, count: int) -> None:
        while self._done < count:
            self._done += 1
            self._queue.popleft()()
        self._wait()


@dataclass(frozen=True)
class _QueuePoint:
    stream: _DeferredStream
    count: int

    def synchronize(self) -> None:
        self.stream.run_until(self.count)


class QueuedTimer:
    """A timer for a stream whose work the host itself runs: it queues two readings of the host's clock."""

    def __init__(self, stream: Stream, wait: Work = lambda: None) -> None:
        self._stream, self._wait = stream, wait
        self._started = self._seconds = 0.0

    def start(self) -> None:
        self._stream.run(self._read_start)

    def stop(self) -> None:
        self._stream.run(self._read_stop)

    def seconds(self) -> float:
        return self._seconds

    def _read_start(self) -> None:
        self._started = time.perf_counter()

    def _read_stop(self) -> None:
        self._wait()
        self._seconds = time.perf_counter() - self._started


class CpuDevice:
    torch_device = torch.device("cpu")
    has_graphs = False

    def __init__(self, wait: Work = lambda: None) -> None:
        """Takes a `wait` that blocks until the work that the queue has called is done. A CPU needs none."""
        self.compute = self.copy = _DeferredStream(wait)
        self._wait = wait

    def pinned(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        return torch.zeros(shape, dtype=dtype)

    def capture(self, work: Work) -> Work:
        return work

    def timer(self) -> Timer:
        return QueuedTimer(self.compute, self._wait)

    def synchronize(self) -> None:
        self.compute.record().synchronize()

    def release_memory(self) -> None:
        """The CPU's allocator keeps no cache."""
