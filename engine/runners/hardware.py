"""The choices that an engine makes by looking at its machine."""

from collections.abc import Callable

import torch

from engine.config import EngineConfig
from engine.devices.base import Device
from engine.devices.choose import KernelChoice, choose_device, choose_kernels
from engine.kernels import Kernels
from engine.kernels.probe import probe_attention
from engine.loop.capacity import Capacity, choose_capacity
from engine.models.base import ModelShape
from engine.models.products import Products
from engine.models.weights import RandomWeights, Weights


class Hardware:
    """The real machine. A subclass can stand in for another, as the null engine's does."""

    random_weights: Callable[[torch.device, torch.dtype], Weights] = RandomWeights

    def device(self, name: str) -> Device:
        return choose_device(name)

    def kernels(self, place: torch.device, products: Products, *, eager: bool) -> list[KernelChoice]:
        return choose_kernels(place, products, eager=eager)

    def probe(self, kernels: Kernels, shape: ModelShape, place: torch.device) -> None:
        """Raises unless the kernels' attention gives what torch's own does."""
        probe_attention(kernels.attention, shape.heads, shape.kv_heads, shape.head_dim, place, shape.dtype)
        sizes = (shape.vision.heads, shape.vision.heads, shape.vision.head_dim)
        probe_attention(kernels.patch_attention, *sizes, place, shape.dtype, rounded=kernels.rounded)

    def capacity(
        self, place: torch.device, shape: ModelShape, config: EngineConfig, divisor: int, kernels: Kernels
    ) -> Capacity:
        return choose_capacity(
            place, shape, config.kv_tokens, config.reused_tiles, config.memory_share, divisor, kernels.rounded
        )
