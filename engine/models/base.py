"""What the loop needs of a model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

# Stores a layer's new keys and values, then attends to the pool.
# (layer, queries [tokens, heads, head_dim], keys then values [tokens, 2 * kv_heads, head_dim])
# -> [tokens, heads, head_dim]
CachedAttention = Callable[[int, Tensor, Tensor], Tensor]


@dataclass(frozen=True, kw_only=True)
class ModelShape:
    layers: int
    width: int
    heads: int
    kv_heads: int
    head_dim: int
    vocab: int
    context: int  # the most positions in one sequence
    tile: int  # the side of a picture, in pixels
    image_tokens: int  # the positions that one picture takes
    dtype: torch.dtype

    @property
    def kv_bytes_per_token(self) -> int:
        return self.layers * 2 * self.kv_heads * self.head_dim * self.dtype.itemsize


class Model(Protocol):
    """No method may read a tensor's values on the host: each one runs inside a CUDA graph."""

    shape: ModelShape

    def encode(self, pixels: Tensor) -> Tensor:
        """uint8 [images, tile, tile, 3] -> [images, image_tokens, width]"""

    def embed(self, tokens: Tensor) -> Tensor:
        """[tokens] -> [tokens, width]"""

    def forward(self, hidden: Tensor, positions: Tensor, attention: CachedAttention) -> Tensor:
        """[tokens, width], [tokens] -> [tokens, width]"""

    def logits(self, hidden: Tensor) -> Tensor:
        """[samples, width] -> [samples, vocab]"""
