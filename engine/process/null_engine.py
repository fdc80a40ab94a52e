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
from engine.devices.base import Marker, Work
from engine.engine import Engine
from engine.kernels.attention import TorchAttention
from engine.loop.capacity import Capacity, choose_capacity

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


class NullDevice:
    torch_device = torch.device("meta")
    has_graphs = True
    compute = copy = _NullStream()

    def pinned(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        return torch.zeros(shape, dtype=dtype)

    def capture(self, work: Work) -> Work:
        return work


class _EmptyWeights:
    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype
        self.sizes: dict[str, int] = {}

    def take(self, name: str, *shape: int) -> Tensor:
        self.sizes[name] = math.prod(shape)
        return torch.empty(shape, device=self.device, dtype=self.dtype)

    def check_all_taken(self) -> None:
        """They are made as they are asked for."""


def _gpu_capacity(_: torch.device, *arguments: Any, **options: Any) -> Capacity:
    with patch("torch.cuda.mem_get_info", return_value=(_GPU_BYTES, _GPU_BYTES)):
        return choose_capacity(torch.device("cuda"), *arguments, **options)


def _gpu_attention(_: torch.device, heads: int, kv_heads: int, head_dim: int, queries: int) -> TorchAttention:
    """It never runs, but the host writes as many blocks for it as for the Triton kernel."""
    attention = TorchAttention()
    attention.max_block_length = max(queries // (heads // kv_heads), 1)
    return attention


def null_engine(config: EngineConfig, on_progress: Callable[[Progress], None]) -> Engine:
    choices: dict[str, Any] = {
        "choose_device": lambda *_: NullDevice(),
        "choose_capacity": _gpu_capacity,
        "choose_attention": _gpu_attention,
    }
    with (
        patch.multiple("engine.engine", **choices),
        patch("engine.models.loading.RandomWeights", _EmptyWeights),
    ):
        engine = Engine(replace(config, dtype="bfloat16", random_weights=True), on_progress=on_progress)
    yes = engine._loaded.vocabulary.spellings("yes")[0]
    for slot in engine._pipeline.slots:
        slot.host.results[:, 0] = yes  # no download ever overwrites it
    return engine
