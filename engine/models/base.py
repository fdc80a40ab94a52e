"""The interface between the loop and a model's forward pass."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

# Stores a layer's new keys and values, then attends to the pool.
# (layer, qkv [tokens, heads + 2 * kv_heads, head_dim], the tokens' rows of a rotary table)
# -> [tokens, heads, head_dim]
CachedAttention = Callable[[int, Tensor, Tensor | None], Tensor]


@dataclass(frozen=True, kw_only=True)
class VisionShape:
    """The sizes of a vision encoder."""

    layers: int
    width: int
    heads: int
    patch: int  # its side, in pixels
    side: int  # of a tile, in patches
    merge: int = 1  # an image token's side, in patches

    @property
    def patches(self) -> int:
        return self.side**2

    @property
    def head_dim(self) -> int:
        return self.width // self.heads


@dataclass(frozen=True, kw_only=True)
class ModelShape:
    """The sizes of a model, and the facts about it that the loop plans by."""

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
    vision: VisionShape
    merged_tiles: int = 1  # the most tiles that go into one picture's positions
    bidirectional_image: bool = False  # all positions up to the picture's end see each other
    reuses_tokens: bool = False  # its answers are known to survive token reuse

    @property
    def kv_bytes_per_token(self) -> int:
        return self.layers * 2 * self.kv_heads * self.head_dim * self.dtype.itemsize

    @property
    def prefill_work(self) -> float:
        """Roughly the arithmetic of prefilling a picture's positions, where encoding a tile is 1."""
        encoding = self.vision.layers * self.vision.width**2 * self.vision.patches
        return self.layers * self.width**2 * self.image_tokens / encoding


class TilePlace(NamedTuple):
    """Where a tile lies in its picture. Zeros are padding, or an overview that has tiles of detail."""

    overview: int  # the index of the picture's first tile, in this step
    rows: int
    columns: int
    row: int
    column: int
    alone: bool


class RegionHead(Protocol):
    """Reads a coordinate or a size from a hidden state, for boxes and points."""

    coordinate_token: int
    size_token: int

    def __call__(self, hidden: Tensor, token: Tensor) -> tuple[Tensor, Tensor]:
        """Returns values and their embeddings.

        [samples, width], [samples] -> float32 [samples, 2], [samples, width]
        """


class Model(Protocol):
    """A family's forward pass. No method may read a tensor's values on the host, since graphs hold them."""

    shape: ModelShape
    regions: RegionHead | None
    shortlist: tuple[int, ...]  # the tokens, in rising order, whose logits can be had without the rest

    def encode(self, pixels: Tensor, tile: Tensor, patch: Tensor, attention: CachedAttention) -> Tensor:
        """Encodes the patches that `tile` and `patch` name.

        uint8 [tiles, side, side, 3], [n], [n] -> [n, vision width]
        """

    def project(self, features: Tensor, places: Tensor) -> Tensor:
        """Turns tiles' features into embeddings. Where tiles are merged, the picture's are at its overview.

        [tiles, patches, vision width], [tiles, len(TilePlace)] -> [tiles, image_tokens, width]
        """

    def embed(self, tokens: Tensor) -> Tensor:
        """Returns the tokens' embeddings: [tokens] -> [tokens, width]"""

    def forward(self, hidden: Tensor, positions: Tensor, attention: CachedAttention) -> tuple[Tensor, Tensor]:
        """Runs the decoder as far as its last attention, by when every key and value is stored.

        [tokens, width], [tokens] -> hidden [tokens, width], that attention [tokens, heads * head_dim]
        """

    def finish(self, hidden: Tensor, attended: Tensor) -> Tensor:
        """Runs the rest of the last layer, for the rows of `forward` that are sampled -> [samples, width]"""

    def logits(self, hidden: Tensor, *, short: bool = False) -> Tensor:
        """Returns float32 logits: [samples, width] -> [samples, vocab], or if `short` [samples, shortlist]"""
