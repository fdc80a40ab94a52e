"""The CPU as a device: one queue of work, which runs when the host waits for it.

Running work at launch would put a finished answer behind the whole forward of the next step,
which for a new frame takes seconds.
"""

from collections import deque
from dataclasses import dataclass

import torch
from torch import Tensor

from engine.devices.base import Marker, Work


class _DeferredStream:
    def __init__(self) -> None:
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


@dataclass(frozen=True)
class _QueuePoint:
    stream: _DeferredStream
    count: int

    def synchronize(self) -> None:
        self.stream.run_until(self.count)


class CpuDevice:
    torch_device = torch.device("cpu")
    has_graphs = False

    def __init__(self) -> None:
        self.compute = self.copy = _DeferredStream()

    def pinned(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        return torch.zeros(shape, dtype=dtype)

    def capture(self, work: Work) -> Work:
        return work
