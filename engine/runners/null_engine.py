"""The real engine on a GPU that takes no time, for measuring what the host spends on a frame.

Its tensors have their true shapes and no data, and its streams drop all work. So it plans, stages and commits
as on a large GPU, needs no weights, and answers yes to everything.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from engine.config import EngineConfig, Progress
from engine.devices.base import Marker, Timer, Work
from engine.devices.choose import KernelChoice
from engine.kernels import Kernels
from engine.kernels.attention import TorchAttention
from engine.kernels.fused import TorchOps
from engine.loop.capacity import Capacity, choose_capacity
from engine.models.base import ModelShape
from engine.runners.engine import Engine

_GPU_BYTES = 80 << 30


class _NullStream:
    def run(self, work: Work) -> None:
        """Drops the work."""

    def record(self) -> Marker:
        return self

    def wait(self, marker: Marker) -> None:
        """There is no work to wait for."""

    def synchronize(self) -> None:
        """The stream is its own marker, and has always passed it."""


class _NullTimer:
    def start(self) -> None:
        """There is no work to time."""

    stop = start

    def seconds(self) -> float:
        return 1e-6  # not zero, which the service would take for a free answer


class NullDevice:
    """A device whose tensors have no data, and whose streams drop all work."""

    torch_device = torch.device("meta")
    has_graphs = True
    compute = copy = _NullStream()

    def pinned(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        return torch.zeros(shape, dtype=dtype)

    def capture(self, work: Work) -> Work:
        return work

    def timer(self) -> Timer:
        return _NullTimer()

    def synchronize(self) -> None:
        """There is no work to wait for."""

    def release_memory(self) -> None:
        """There is no memory to release."""


class _EmptyWeights:
    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype
        self.sizes: dict[str, int] = {}

    def take(self, name: str, *shape: int) -> Tensor:
        self.sizes[name] = math.prod(shape)
        return torch.empty(shape, device=self.device, dtype=self.dtype)

    def check_all_taken(self) -> None:
        """Does nothing, since tensors are made only when they are asked for."""


def _gpu_capacity(_: torch.device, *arguments: Any, **options: Any) -> Capacity:
    with patch("torch.cuda.mem_get_info", return_value=(_GPU_BYTES, _GPU_BYTES)):
        return choose_capacity(torch.device("cuda"), *arguments, **options)


def _gpu_kernels(shape: ModelShape) -> Kernels:
    """Returns kernels that never run, but for which the host writes as many blocks as for Triton's."""
    attention, patch_attention = TorchAttention(), TorchAttention()
    attention.max_block_length = max(32 // (shape.heads // shape.kv_heads), 1)
    patch_attention.max_block_length = 64
    return Kernels(TorchOps(), attention, patch_attention)


def null_engine(config: EngineConfig, on_progress: Callable[[Progress], None]) -> Engine:
    """Returns an `Engine` that runs on a `NullDevice`."""
    with (
        patch("engine.runners.engine.choose_device", return_value=NullDevice()),
        patch("engine.models.loading.RandomWeights", _EmptyWeights),
        patch("engine.runners.ladder.choose_capacity", _gpu_capacity),
        patch(
            "engine.runners.ladder.choose_kernels",
            return_value=[KernelChoice("no kernels", _gpu_kernels, True)],
        ),
        patch("engine.runners.ladder.probe_attention"),
    ):
        config = replace(config, device="cpu", dtype="bfloat16", random_weights=True)
        engine = Engine(config, on_progress=on_progress)
    yes = engine._loaded.vocabulary.spellings("yes")[0]
    for slot in engine._pipeline.slots:
        slot.host.results[:, 0] = yes  # no download ever overwrites it
    return engine
