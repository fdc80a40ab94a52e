"""The sizes that the loop's buffers are made for."""

from dataclasses import dataclass

import torch

from engine.models.base import ModelShape


@dataclass(frozen=True, kw_only=True)
class Capacity:
    rows: int  # of the page table: one for each running branch and one for each prefix
    pages: int  # of the KV pool; a page holds one position
    step_images: int
    step_tokens: int  # at least `rows` and a picture, so that prefills advance beside any decoding


def choose_capacity(device: torch.device, shape: ModelShape, kv_tokens: int | None) -> Capacity:
    if device.type == "cuda":
        free_bytes, _ = torch.cuda.mem_get_info(device)
        rows, step_images, pages = 512, 32, min(131_072, free_bytes // 3 // shape.kv_bytes_per_token)
    else:
        rows, step_images, pages = 128, 8, 16_384
    return Capacity(
        rows=rows,
        pages=kv_tokens or pages,
        step_images=step_images,
        step_tokens=2 * rows + step_images * (shape.image_tokens + 16),
    )
