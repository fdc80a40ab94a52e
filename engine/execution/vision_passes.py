"""The vision encoder's state on the device, and its three passes: whole tiles, some patches, and projection.

Between the passes, features wait in the tile cache. Its entry 0 is scratch, the next `reused_tiles` belong to
streams, and the rest last for one step.
"""

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from engine.execution.slot import Tables
from engine.kernels import Kernels
from engine.kernels.attention import Block
from engine.loop.capacity import Capacity
from engine.models.base import Model


class VisionPasses:
    def __init__(
        self, model: Model, kernels: Kernels, capacity: Capacity, tables: Tables, images: Tensor
    ) -> None:
        vision, kept = model.shape.vision, 1 + capacity.reused_tiles
        self._model, self._attention, self._tables = model, kernels.patch_attention, tables
        self._images = images  # [entries, image_tokens, width]
        self.features = images.new_empty(kept + capacity.step_images, vision.patches, vision.width)
        self.kv = images.new_empty(vision.layers, kept * vision.patches, 2 * vision.heads, vision.head_dim)
        # A stream's keys lie together, so its row of this table never changes.
        rows = max(kept, capacity.step_images)
        self._pages = torch.arange(rows * vision.patches, dtype=torch.int32, device=images.device).view(
            rows, -1
        )
        self._every_patch = torch.arange(vision.patches, device=images.device)
        self._is_rounded = kernels.rounded

    def encode_tiles(self, tiles: int) -> None:
        """Encodes whole tiles that belong to no stream. No keys are kept, so this uses plain attention."""
        vision = self._model.shape.vision

        def attend(layer: int, qkv: Tensor, rotary: Tensor | None) -> Tensor:
            if self._is_rounded:  # the same kernel as a stream's, with the projections themselves as its pool
                size = vision.patches
                blocks = [Block(n * size, size, 0, n, n, 0, open_end=size) for n in range(tiles)]
                paged = self._attention.plan(torch.tensor(blocks, dtype=torch.int32), self._pages)
                return paged(qkv[:, : vision.heads], qkv[:, vision.heads :])
            queries, keys, values = qkv.unflatten(0, (tiles, -1)).transpose(1, 2).chunk(3, 1)
            return scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(0, 1)

        tile, entry = self._tables.whole_tiles[:tiles].T
        tile, patch = (grid.flatten() for grid in torch.meshgrid(tile, self._every_patch, indexing="ij"))
        features = self._model.encode(self._tables.pixels, tile, patch, attend)
        self.features.index_copy_(0, entry, features.unflatten(0, (tiles, -1)))

    def encode_patches(self, patches: int, blocks: int) -> None:
        """Encodes chosen patches of streams' tiles. Each attends to all of its tile's keys, old and new."""
        heads = self._model.shape.vision.heads
        tile, patch, page = self._tables.patches[:patches].T.contiguous()  # each [patches]
        attend = self._attention.plan(self._tables.patch_blocks[:blocks], self._pages)

        def store_and_attend(layer: int, qkv: Tensor, rotary: Tensor | None) -> Tensor:
            return attend(qkv[:, :heads], self.kv[layer].index_copy_(0, page, qkv[:, heads:]))

        features = self._model.encode(self._tables.pixels, tile, patch, store_and_attend)
        self.features.flatten(0, 1).index_copy_(0, page, features)

    def project(self, tiles: int) -> None:
        """Turns the tiles' features into image tokens' embeddings, in the embedding cache."""
        table = self._tables.tiles[:tiles]
        embeddings = self._model.project(self.features.index_select(0, table[:, 1]), table[:, 2:])
        self._images.index_copy_(0, table[:, 0], embeddings)
