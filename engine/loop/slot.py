"""A step's tables, and the `DecodeSlot` in which the host writes and reads them.

In every table, an entry of zeros is padding, and names the scratch row and the scratch page.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor

from engine.devices.base import Device, Marker
from engine.kernels.attention import Block
from engine.loop.capacity import Capacity
from engine.loop.constraints import MAX_PROBES, Mask, mask_bytes
from engine.loop.sequence import Sequence
from engine.loop.step import Step
from engine.models.base import ModelShape

LAST_SAMPLED = -1  # as a token: the row's newest, which only the device knows yet
NO_PROBE = -1


@dataclass(frozen=True)
class Tables:
    pixels: Tensor  # [images, tile, tile, 3]
    tokens: Tensor  # [tokens, 5]: token, image embedding (0 for none), row, position, page
    blocks: Tensor  # [blocks, len(Block)]
    samples: Tensor  # [samples, 2 + MAX_PROBES]: token index, row, probes
    draws: Tensor  # [samples, 3]: temperature, top_p, a uniform random number
    masks: Tensor  # [samples, mask_bytes]
    results: Tensor  # [samples, 2]: the token (exact in float32), the probes' probability

    @classmethod
    def allocate(
        cls, zeros: Callable[[tuple[int, ...], torch.dtype], Tensor], capacity: Capacity, shape: ModelShape
    ) -> "Tables":
        return cls(
            pixels=zeros((capacity.step_images, shape.tile, shape.tile, 3), torch.uint8),
            tokens=zeros((capacity.step_tokens, 5), torch.int64),
            blocks=zeros((capacity.step_tokens, len(Block._fields)), torch.int32),
            samples=zeros((capacity.rows, 2 + MAX_PROBES), torch.int64),
            draws=zeros((capacity.rows, 3), torch.float32),
            masks=zeros((capacity.rows, mask_bytes(shape.vocab)), torch.uint8),
            results=zeros((capacity.rows, 2), torch.float32),
        )


class DecodeSlot:
    """A copy reads its source when it runs, so these buffers are one step's from launch to commit."""

    def __init__(self, device: Device, capacity: Capacity, shape: ModelShape) -> None:
        self.host = Tables.allocate(device.pinned, capacity, shape)
        # The copy stream reads this while the compute stream is already sampling the next step.
        self.device_results = torch.zeros_like(self.host.results, device=device.torch_device)
        self.step: Step | None = None
        self.copied: Marker | None = None
        self._image_tokens = shape.image_tokens

    def write_pixels(self, step: Step) -> None:
        pixels = self.host.pixels.numpy()
        for index, image in enumerate(step.images):
            pixels[index] = image.pixels

    def write_tokens(self, step: Step, padded: int) -> None:
        entries: list[int] = []
        for row, start, length in step.segments:
            for offset in range(start - row.first, start - row.first + length):
                token = row.tokens[offset] if offset < len(row.tokens) else LAST_SAMPLED
                entries += (token, 0, cast(int, row.index), row.first + offset, row.pages[offset])
        _fill(self.host.tokens, entries, padded)
        count = self._image_tokens
        for index, (_, first) in enumerate(step.images):
            self.host.tokens.numpy()[first : first + count, 1] = np.arange(count) + 1 + index * count

    def write_blocks(self, step: Step, padded: int, max_length: int) -> None:
        entries: list[int] = []
        first_token = 0
        for row, start, length in step.segments:
            prefix = row.prefix if isinstance(row, Sequence) else row
            owners = (cast(int, row.index), cast(int, prefix.index), row.first)
            for done in range(0, length, max_length):
                entries += (first_token + done, min(max_length, length - done), start + done, *owners)
            first_token += length
        _fill(self.host.blocks, entries, padded)

    def write_samples(self, step: Step, padded: int) -> None:
        entries: list[int] = []
        for sequence, token_index in step.samples:
            probes = sequence.constraint.probes if sequence.constraint else []
            entries += (token_index, cast(int, sequence.index), *probes)
            entries += [NO_PROBE] * (MAX_PROBES - len(probes))
        _fill(self.host.samples, entries, padded)

    def write_draws(self, step: Step, padded: int) -> None:
        entries: list[float] = []
        for sequence, _ in step.samples:
            rng = sequence.rng
            entries += (sequence.temperature, sequence.top_p, rng.random()) if rng else (0.0, 1.0, 0.0)
        _fill(self.host.draws, entries, padded)

    def write_masks(self, masks: dict[int, Mask], padded: int) -> None:
        """By sample index. A sample with no mask may say anything."""
        table = self.host.masks.numpy()
        table[:padded] = 0xFF
        for index, mask in masks.items():
            table[index] = mask

    def read_results(self, step: Step) -> list[list[float]]:
        results: list[list[float]] = self.host.results.numpy()[: len(step.samples)].tolist()
        return results


def _fill(table: Tensor, entries: list[int] | list[float], padded: int) -> None:
    """Padding is zeroed on every launch: an older step's entry would write into pages that are in use."""
    flat = table.numpy().reshape(-1)
    flat[: len(entries)] = entries
    flat[len(entries) : padded * table.shape[1]] = 0
