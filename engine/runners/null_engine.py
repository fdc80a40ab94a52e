"""The real engine on a GPU that takes no time, for measuring what the host spends on a frame.

Its tensors have their true shapes and no data, and its streams drop all work. So it plans, stages and commits
as on a large GPU, needs no weights, and answers yes to everything.
"""

import math
from collections.abc import Callable
from dataclasses import replace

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
from engine.models.products import Products
from engine.runners.engine import Engine
from engine.runners.hardware import Hardware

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


def _gpu_kernels(shape: ModelShape) -> Kernels:
    """Returns kernels that never run, but for which the host writes as many blocks as for Triton's."""
    attention, patch_attention = TorchAttention(), TorchAttention()
    attention.max_block_length = max(32 // (shape.heads // shape.kv_heads), 1)
    patch_attention.max_block_length = 64
    return Kernels(TorchOps(), attention, patch_attention)


class NullHardware(Hardware):
    """A `NullDevice` with a large GPU's capacity."""

    random_weights = _EmptyWeights

    def device(self, name: str) -> NullDevice:
        return NullDevice()

    def kernels(self, place: torch.device, products: Products, *, eager: bool) -> list[KernelChoice]:
        return [KernelChoice("no kernels", _gpu_kernels, True)]

    def probe(self, kernels: Kernels, shape: ModelShape, place: torch.device) -> None:
        """Its kernels give no values to compare."""

    def capacity(
        self, place: torch.device, shape: ModelShape, config: EngineConfig, divisor: int, kernels: Kernels
    ) -> Capacity:
        gpu = torch.device("cuda")
        return choose_capacity(gpu, shape, config.kv_tokens, config.reused_tiles, free_bytes=_GPU_BYTES)


def null_engine(
    config: EngineConfig, on_progress: Callable[[Progress], None], hardware: NullHardware | None = None
) -> Engine:
    """Returns an `Engine` that runs on a `NullDevice`."""
    config = replace(config, device="cpu", dtype="bfloat16", random_weights=True)
    engine = Engine(config, on_progress=on_progress, hardware=hardware or NullHardware())
    yes = engine._loaded.vocabulary.spellings("yes")[0]
    for slot in engine._pipeline.slots:
        slot.host.results[:, 0] = yes  # no download ever overwrites it
    return engine
