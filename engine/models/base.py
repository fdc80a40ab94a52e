"""The interface between the loop and a model's forward pass."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from engine.request import Grid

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
    side: int  # of a square tile, in patches
    merge: int = 1  # an image token's side, in patches
    any_shape: bool = False  # a tile need not be that square: it is any whole image tokens, up to as many
    outputs: int = 1  # the layers whose outputs go to the decoder, side by side in a patch's features

    @property
    def patches(self) -> int:
        """The most in a tile."""
        return self.side**2

    @property
    def head_dim(self) -> int:
        return self.width // self.heads

    def patch_grid(self, height: int, width: int) -> Grid:
        """Returns the patches of a tile of that many pixels. What lies past the last one is left out."""
        return Grid(height // self.patch, width // self.patch)

    def token_grid(self, height: int, width: int) -> Grid:
        side = self.patch * self.merge
        return Grid(height // side, width // side)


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
    tile: int  # the side of a square tile, in pixels
    image_tokens: int  # the most that one picture takes
    dtype: torch.dtype
    vision: VisionShape
    merged_tiles: int = 1  # the most tiles that go into one picture's positions
    bidirectional_image: bool = False  # all positions up to the picture's end see each other
    reuses_tokens: bool = False  # a stream's unchanged image tokens may keep their KV
    position_parts: int = 1  # of a token's rotary position; with 3 they are its time, row and column

    @property
    def embedding_width(self) -> int:
        """A token's embedding has a part for each of the encoder's outputs. The first is the input."""
        return self.width * self.vision.outputs

    def takes_tile(self, height: int, width: int) -> bool:
        """Returns whether the encoder takes a tile of that many pixels."""
        if not self.vision.any_shape:
            return height == width == self.tile
        side = self.vision.patch * self.vision.merge
        return height % side == width % side == 0 and 0 < height * width <= self.tile**2

    @property
    def kv_bytes_per_token(self) -> int:
        return self.layers * 2 * self.kv_heads * self.head_dim * self.dtype.itemsize

    @property
    def prefill_work(self) -> float:
        """Roughly the arithmetic of prefilling a picture's positions, where encoding a tile is 1."""
        encoding = self.vision.layers * self.vision.width**2 * self.vision.patches
        return self.layers * self.width**2 * self.image_tokens / encoding


class TilePlace(NamedTuple):
    """A tile's place in its picture, and its size. The place of padding, or of an overview, is zeros."""

    overview: int  # the index of the picture's first tile, in this step
    rows: int
    columns: int
    row: int
    column: int
    alone: bool
    patch_rows: int
    patch_columns: int


class PatchPlaces(NamedTuple):
    """Where patches lie in their tiles, and those tiles' sizes in patches. Each is [patches]."""

    row: Tensor
    column: Tensor
    rows: Tensor
    columns: Tensor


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

    def encode(self, pixels: Tensor, places: PatchPlaces, attention: CachedAttention) -> Tensor:
        """Returns patches' features: uint8 [n, patch, patch, 3] -> [n, outputs * vision width]"""

    def project(self, features: Tensor, places: Tensor) -> Tensor:
        """Turns tiles' features into embeddings. Where tiles are merged, the picture's are at its overview.

        Both are row by row, and what lies past the end of a smaller tile means nothing.
        [tiles, patches, features], [tiles, len(TilePlace)] -> [tiles, image_tokens, embedding_width]
        """

    def embed(self, tokens: Tensor) -> Tensor:
        """Returns the tokens' embeddings: [tokens] -> [tokens, embedding_width]"""

    def forward(self, hidden: Tensor, positions: Tensor, attention: CachedAttention) -> tuple[Tensor, Tensor]:
        """Runs the decoder as far as its last attention, by when every key and value is stored.

        [tokens, embedding_width], [position_parts, tokens]
        -> hidden [tokens, width], that attention [tokens, heads * head_dim]
        """

    def finish(self, hidden: Tensor, attended: Tensor) -> Tensor:
        """Runs the rest of the last layer, for the rows of `forward` that are sampled -> [samples, width]"""

    def logits(self, hidden: Tensor, *, short: bool = False) -> Tensor:
        """Returns float32 logits: [samples, width] -> [samples, vocab], or if `short` [samples, shortlist]"""
