"""Layers that the families share."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from engine.kernels.cpu.bindings import PackedLinear
from engine.kernels.fused import Norm, Ops
from engine.models.base import CachedAttention, VisionShape
from engine.models.products import Linear, Products


@dataclass(frozen=True)
class Mlp:
    up: Linear  # with its activation
    down: Linear

    def __call__(self, x: Tensor) -> Tensor:
        if isinstance(self.up, PackedLinear) and isinstance(self.down, PackedLinear):
            return self.up(x, then=self.down)
        return self.down(self.up(x))


class OutputHead:
    """Gives the logits of every token, or of a shortlist: a yes/no reads only a few of the weights' rows."""

    def __init__(
        self, weight: Tensor, bias: Tensor | None, shortlist: Sequence[int], products: Products
    ) -> None:
        rows = list(shortlist)
        self._whole = products.output_head(weight, bias)
        self._short = products.output_head(weight[rows], None if bias is None else bias[rows])

    def __call__(self, hidden: Tensor, short: bool) -> Tensor:
        return (self._short if short else self._whole)(hidden)


@dataclass(frozen=True, kw_only=True)
class EncoderBlock:
    attention_norm: Norm
    qkv: Linear
    out: Linear
    mlp_norm: Norm
    mlp: Mlp


@dataclass(frozen=True, kw_only=True)
class PatchEncoder:
    """A SigLIP encoder over any list of patches. The caller's `attention` decides which keys they see."""

    shape: VisionShape
    ops: Ops
    mean: Tensor  # [3], in levels
    std: Tensor
    embed: Linear  # of a patch in its pixels' own order
    positions: Tensor  # [patches, width]
    blocks: Sequence[EncoderBlock]
    norm: Norm

    def __call__(self, pixels: Tensor, tile: Tensor, patch: Tensor, attention: CachedAttention) -> Tensor:
        side, size = self.shape.side, self.shape.patch
        seen = pixels[:, : side * size, : side * size]  # pixels past the last whole patch are left out
        squares = seen.unflatten(2, (side, size)).unflatten(1, (side, size))[
            tile, patch // side, :, patch % side
        ]
        normalised = ((squares - self.mean) / self.std).to(self.positions.dtype)  # [n, size, size, 3]
        hidden, update = self.embed(normalised.flatten(1)), self.positions.index_select(0, patch)
        for layer, block in enumerate(self.blocks):
            hidden, normed = self.ops.add_norm(hidden, update, block.attention_norm)
            qkv = block.qkv(normed).unflatten(1, (-1, self.shape.head_dim))  # [n, 3 * heads, head_dim]
            update = block.out(attention(layer, qkv, None).flatten(1))
            hidden, normed = self.ops.add_norm(hidden, update, block.mlp_norm)
            update = block.mlp(normed)
        return self.ops.add_norm(hidden, update, self.norm)[1]


def rotary_table(context: int, turned: int, theta: float) -> Tensor:
    """Returns [context, 2, turned]: cosines, and then sines that are signed for a half-split rotation."""
    frequencies = 1.0 / theta ** (torch.arange(0, turned, 2, dtype=torch.float32) / turned)
    angles = torch.outer(torch.arange(context, dtype=torch.float32), frequencies)
    cos, sin = angles.cos(), angles.sin()
    return torch.stack([torch.cat([cos, cos], 1), torch.cat([-sin, sin], 1)], 1)
