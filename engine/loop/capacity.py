"""The sizes that the loop's buffers are made for."""

from dataclasses import dataclass

import torch

from engine.models.base import ModelShape
from engine.vision.tokens import LEAD_TOKENS

_TEXT_TOKENS = 16  # that a step has room for beside each tile
_CONTEXT_BYTES = 512 << 20  # allowed for a process's CUDA context and libraries, which torch does not count
_LEAST_BYTES = 640 << 20  # to plan with on a shared GPU
_BYTES_PER_LOGIT = 32  # while a token is drawn: the logits, their order, and the sums over them
_LIVE_VECTORS = 24  # of a patch or a token at once, in its layer's width; most are the MLP's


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
    patch_dtype: torch.dtype | None = None,
    free_bytes: int | None = None,
) -> Capacity:
    """Returns the sizes that suit a device.

    `divisor` shrinks a GPU's steps and their scratch memory. `patch_dtype` is that of the encoder's keys and
    values, if it is not the model's. A GPU's `free_bytes` are measured unless they are given.
    """
    if device.type != "cpu":
        free_bytes = free_bytes or _free_bytes(device, memory_share)
        rows, tiles = (512, min(32, 12_000 // shape.image_tokens)) if device.type == "cuda" else (128, 8)
        # Scratch memory gets a quarter, and is needed twice: by the graphs, and by steps that run directly.
        row_scratch, tile_scratch = _scratch_bytes(shape)
        rows, tiles = min(rows, free_bytes // 8 // row_scratch), min(tiles, free_bytes // 8 // tile_scratch)
        rows, tiles = max(rows // divisor, 32), max(tiles // divisor, 1)
        pages, kv_bytes = 131_072 if device.type == "cuda" else 32_768, free_bytes // 3
        kept_bytes, reused_bytes = min(512 << 20, free_bytes // 20), min(10 << 30, free_bytes // 6)
    else:
        rows, tiles, pages, kv_bytes = 128, 8, 16_384, 3 << 30
        kept_bytes, reused_bytes = 48 << 20, 640 << 20
    step_tokens = 2 * rows + tiles * (shape.image_tokens + _TEXT_TOKENS)
    image_bytes = shape.image_tokens * shape.embedding_width * shape.dtype.itemsize
    vision = shape.vision
    kv_size = (patch_dtype or shape.dtype).itemsize
    tile_bytes = (
        (2 * vision.layers * kv_size + vision.outputs * shape.dtype.itemsize) * vision.patches * vision.width
    )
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


def _scratch_bytes(shape: ModelShape) -> tuple[int, int]:
    """Returns the scratch memory of a step, for each sampled row and for each tile.

    The passes run one after another, so a step needs only the larger of its rows' and its tiles' sums.
    """
    vision, tokens = shape.vision, _TEXT_TOKENS + shape.image_tokens
    vectors = max(vision.patches * vision.width, tokens * shape.width) * shape.dtype.itemsize
    copied = (LEAD_TOKENS + shape.image_tokens) * shape.kv_bytes_per_token if shape.reuses_tokens else 0
    return shape.vocab * _BYTES_PER_LOGIT, max(vectors * _LIVE_VECTORS, copied)


def _free_bytes(device: torch.device, share: float) -> int:
    """Returns the memory that is this engine's to plan with, once its weights are loaded.

    A share is of the whole device, and not of what is free, which depends on who else has loaded so far.
    """
    if device.type == "mps":  # its memory is the host's, of which other programs need their share
        total, used = torch.mps.recommended_max_memory(), torch.mps.driver_allocated_memory()
        free = max(total - used, 0) // 2
    else:
        backend = torch.get_device_module(device)
        (free, total), used = backend.mem_get_info(device), backend.memory_reserved(device) + _CONTEXT_BYTES
    if share == 1:
        return int(free)
    # A large model beside a small one outgrows an equal share, and may load last. Each engine therefore
    # leaves most of its spare memory to the others, and one that has none still gets a pool.
    return int(min(free, max((total * share - used) / 3, total * share / 8, _LEAST_BYTES)))
