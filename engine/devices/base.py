"""The thin interface between the loop and a device."""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

Work = Callable[[], object]


class Marker(Protocol):
    """A device event: a point in a stream's work."""

    def synchronize(self) -> None:
        """Blocks the host until the stream has passed this point."""


class Stream(Protocol):
    """A queue of work that runs in order, at some time after the call has returned."""

    def run(self, work: Work) -> None: ...

    def record(self) -> Marker: ...

    def wait(self, marker: Marker) -> None:
        """Holds this stream's later work, not the host, until the marker is passed."""


class Device(Protocol):
    @property
    def torch_device(self) -> torch.device: ...

    @property
    def compute(self) -> Stream: ...

    @property
    def copy(self) -> Stream: ...

    @property
    def has_graphs(self) -> bool:
        """If so, steps are padded to a few sizes, and each size is captured once at the start."""

    def pinned(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        """Zeroed host memory that a stream can copy to and from while the host goes on."""

    def capture(self, work: Work) -> Work:
        """A replay of `work`: the same operations on the same memory. May run `work` now."""
