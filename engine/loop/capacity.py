"""The sizes that the loop's buffers are made for."""

from dataclasses import dataclass

import torch

from engine.models.base import ModelShape
from engine.vision.tokens import LEAD_TOKENS


@dataclass(frozen=True, kw_only=True)
class Capacity:
    """The most that the KV pool, a step and the caches of pictures can hold."""

    rows: int  # of the page table: one for each running branch and one for each prefix
    pages: int  # of the KV pool; a page holds one position
    step_images: int  # the tiles that one step can encode
    step_tokens: int  # at least `rows` and a picture, so that prefills advance beside any decoding
    kept_images: int  # the pictures with a key whose embeddings are kept: at least as many as fit a step
    reused_tiles: int = 0  # streams' tiles whose patches' keys, values and features are kept
    kept_columns: int = 0  # of a prefix, whose KV is kept for each of those tiles


def choose_capacity(
    device: torch.device,
    shape: ModelShape,
    kv_tokens: int | None,
    reused_tiles: int | None,
    memory_share: float = 1.0,
    divisor: int = 1,
) -> Capacity:
    """Returns the sizes that suit a device. `divisor` shrinks a GPU's steps and their scratch memory."""
    if device.type != "cpu":
        free_bytes = _free_bytes(device, memory_share)
        rows, tiles = (512, min(32, 12_000 // shape.image_tokens)) if device.type == "cuda" else (128, 8)
        rows, tiles = max(rows // divisor, 32), max(tiles // divisor, 1)
        pages, kv_bytes = 131_072 if device.type == "cuda" else 32_768, free_bytes // 3
        kept_bytes, reused_bytes = min(512 << 20, free_bytes // 20), min(10 << 30, free_bytes // 6)
    else:
        rows, tiles, pages, kv_bytes = 128, 8, 16_384, 3 << 30
        kept_bytes, reused_bytes = 48 << 20, 640 << 20
    step_tokens = 2 * rows + tiles * (shape.image_tokens + 16)
    image_bytes = shape.image_tokens * shape.embedding_width * shape.dtype.itemsize
    vision = shape.vision
    tile_bytes = (2 * vision.layers + vision.outputs) * vision.patches * vision.width * shape.dtype.itemsize
    kept_columns = LEAD_TOKENS + shape.image_tokens if shape.reuses_tokens else 0
    if reused_tiles is None:
        reused_tiles = min(reused_bytes // (tile_bytes + kept_columns * shape.kv_bytes_per_token), 256)
    return Capacity(
        rows=rows,
        pages=kv_tokens or min(pages, kv_bytes // shape.kv_bytes_per_token),
        step_images=max(tiles, shape.merged_tiles),
        step_tokens=step_tokens,
        kept_images=max(min(kept_bytes // image_bytes, 4096), step_tokens // shape.image_tokens),
        reused_tiles=reused_tiles,
        kept_columns=kept_columns if reused_tiles else 0,
    )


def _free_bytes(device: torch.device, share: float) -> int:
    """Returns the memory that is this engine's to plan with, once its weights are loaded.

    A share is of the whole device, and not of what is free, which depends on who else has loaded so far.
    """
    if device.type == "mps":  # its memory is the host's, of which other programs need their share
        total, used = torch.mps.recommended_max_memory(), torch.mps.driver_allocated_memory()
        return min(max(total - used, 0), _left_of(total * share, used)) // 2
    backend = torch.get_device_module(device)
    free, total = backend.mem_get_info(device)
    return int(free if share == 1 else min(free, _left_of(total * share, backend.memory_allocated(device))))


def _left_of(share_bytes: float, used_bytes: int) -> int:
    # A large model beside a small one may outgrow an equal share, and still needs a pool.
    return int(max(share_bytes - used_bytes, share_bytes / 4))
