"""A step's tables, and the `DecodeSlot` in which the host writes and reads them.

In every table, a line of zeros is padding, and names the scratch row and the scratch page.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from engine.constraints.base import MAX_PROBES, SampleOutput
from engine.constraints.masks import Mask, mask_bytes
from engine.devices.base import Device, Marker
from engine.execution.features import MOST_SIDE, cell_count
from engine.kernels.attention import Block
from engine.loop.capacity import Capacity
from engine.loop.sequence import Prefix, Sequence
from engine.loop.step import KeptPatches, Step
from engine.models.base import ModelShape, TilePlace
from engine.vision.exposure import corrected

LAST_SAMPLED = -1  # as a token: the row's newest, which only the device knows yet
NO_PROBE = -1


@dataclass(frozen=True)
class Tables:
    """The tensors that describe a step to the device, and the one that brings its results back."""

    pixels: Tensor  # [tiles, the most bytes of a tile], each packed row by row at its own width
    tiles: Tensor  # [tiles, 2 + len(TilePlace)]: the cache entries of embeddings and features, and its place
    whole_tiles: Tensor  # [tiles, 2]: tile, the entry of its features
    patches: Tensor  # [patches, 3]: tile, patch, page
    patch_blocks: Tensor  # [blocks, len(Block)]
    tokens: Tensor  # [tokens, 5 + position_parts]: token, page, stored embedding or 0, row, column, position
    blocks: Tensor  # [blocks, len(Block)]
    restores: Tensor  # [columns, 3]: a page of kept KV, the page to copy it to, its cell of the page table
    saves: Tensor  # [columns, 3]: a prefix's page, the page of kept KV to copy it to, and 0
    samples: Tensor  # [samples, 2 + MAX_PROBES]: token index, row, probes
    draws: Tensor  # [samples, 3]: temperature, top_p, a uniform random number
    masks: Tensor  # [samples, mask_bytes]
    results: Tensor  # [samples, len(SampleOutput)]; a token is exact in float32

    @classmethod
    def allocate(
        cls, zeros: Callable[[tuple[int, ...], torch.dtype], Tensor], capacity: Capacity, shape: ModelShape
    ) -> "Tables":
        patches = capacity.step_images * shape.vision.patches
        columns = capacity.step_images * capacity.kept_columns
        return cls(
            pixels=zeros(
                (capacity.step_images, shape.vision.patches * shape.vision.patch**2 * 3), torch.uint8
            ),
            tiles=zeros((capacity.step_images, 2 + len(TilePlace._fields)), torch.int64),
            whole_tiles=zeros((capacity.step_images, 2), torch.int64),
            patches=zeros((patches, 3), torch.int64),
            patch_blocks=zeros((patches, len(Block._fields)), torch.int32),
            tokens=zeros((capacity.step_tokens, 5 + shape.position_parts), torch.int64),
            blocks=zeros((capacity.step_tokens, len(Block._fields)), torch.int32),
            restores=zeros((columns, 3), torch.int64),
            saves=zeros((columns, 3), torch.int64),
            samples=zeros((capacity.rows, 2 + MAX_PROBES), torch.int64),
            draws=zeros((capacity.rows, 3), torch.float32),
            masks=zeros((capacity.rows, mask_bytes(shape.vocab)), torch.uint8),
            results=zeros((capacity.rows, len(SampleOutput._fields)), torch.float32),
        )


def first_fed_back(capacity: Capacity, shape: ModelShape) -> int:
    """Returns where the rows' fed-back region embeddings start, which is after the pictures' embeddings."""
    return (1 + capacity.step_images + capacity.kept_images) * shape.image_tokens


class DecodeSlot:
    """The pinned buffers of one step. There are two, so that two steps can be in flight.

    A copy reads its source when it runs, so the buffers belong to one step from its launch to its commit.
    """

    def __init__(self, device: Device, capacity: Capacity, shape: ModelShape) -> None:
        self.host = Tables.allocate(device.pinned, capacity, shape)
        # The copy stream reads this while the compute stream is already sampling the next step.
        self.device_results = torch.zeros_like(self.host.results, device=device.torch_device)
        self.host_features = device.pinned((capacity.step_images, MOST_SIDE**2, shape.width), torch.float16)
        self.device_features = torch.zeros_like(self.host_features, device=device.torch_device)
        self.step: Step | None = None
        self.copied: Marker | None = None
        # Two, since the device may wait for the host between a step's forward and its sampling.
        self.forward_timer, self.sampling_timer = device.timer(), device.timer()
        self._image_tokens, self._context, self._capacity = shape.image_tokens, shape.context, capacity
        self._vision, self._first_passing = shape.vision, 1 + capacity.reused_tiles
        self._first_fed_back = first_fed_back(capacity, shape)

    def device_seconds(self, step: Step) -> float:
        """Returns how long the device worked on the step. Call it once the results are copied."""
        return self.forward_timer.seconds() + (self.sampling_timer.seconds() if step.samples else 0.0)

    def write_tiles(self, step: Step, padded: int) -> None:
        cells: list[int] = []
        first, staged = 0, self.host.pixels.numpy()
        for image, entry, kept, _, _ in step.encodings:
            size = self._vision.patch_grid(*image.tiles.shape[1:3])
            seen = image.tiles[:, : size.rows * self._vision.patch, : size.columns * self._vision.patch]
            for tile, (pixels, state) in enumerate(zip(seen, kept, strict=True), first):
                packed = staged[tile, : pixels.size].reshape(pixels.shape)
                packed[:] = corrected(pixels, state.exposure if state else None)
            places = [TilePlace(first, 0, 0, 0, 0, len(kept) == 1, *size)]
            if len(kept) > 1:
                places += [
                    TilePlace(first, *image.grid, row, column, False, *size)
                    for row, column in product(*map(range, image.grid))
                ]
            for tile, (place, state) in enumerate(zip(places, kept, strict=True), first):
                cells += (
                    entry * (tile == first),
                    state.entry if state else self._first_passing + tile,
                    *place,
                )
            first += len(kept)
        _fill(self.host.tiles, cells, padded)

    def write_whole_tiles(self, tiles: list[int], padded: int) -> None:
        _fill(
            self.host.whole_tiles, [n for tile in tiles for n in (tile, self._first_passing + tile)], padded
        )

    def write_patches(
        self, kept: dict[int, KeptPatches], padded: int, padded_blocks: int, max_length: int
    ) -> None:
        """Lists the patches to encode. `kept` has them by the index of their tile in the step."""
        table, first = self.host.patches.numpy(), 0
        blocks: list[int] = []
        for tile, (entry, patches, keys, _) in kept.items():
            end = first + len(patches)
            table[first:end, 0], table[first:end, 1] = tile, patches
            table[first:end, 2] = entry * self._vision.patches + patches
            for start in range(first, end, max_length):
                blocks += Block(start, min(max_length, end - start), 0, entry, entry, 0, open_end=keys)
            first = end
        table[first:padded] = 0
        _fill(self.host.patch_blocks, blocks, padded_blocks)

    def write_tokens(self, step: Step, padded: int) -> None:
        tokens: list[int] = []
        pages: list[int] = []
        segments: list[int] = []  # for each: its length, and the table's last four cells less the index
        for row, start, length in step.segments:
            index, offset, column = cast(int, row.index), start - row.first, start - len(tokens)
            known = row.tokens[offset : offset + length]  # all of a prefill, and none of a decoding row
            is_fed_back = (
                not known and isinstance(row, Sequence) and row.constraint and row.constraint.spatial
            )
            stored = self._first_fed_back + index if is_fed_back else 0
            segments += (length, stored, index, column, column - row.shift(start) - row.lag)
            tokens += known or (LAST_SAMPLED,)
            pages += row.pages[offset : offset + length]
        table, count, by_segment = self.host.tokens.numpy(), step.tokens, np.array(segments).reshape(-1, 5)
        table[:count, 0], table[:count, 1] = tokens, pages
        table[:count, 2:6] = by_segment[:, 1:].repeat(by_segment[:, 0], 0)
        table[:count, 4:6] += np.arange(count)[:, None]
        if table.shape[1] > 6:
            _write_position_parts(table[:count, 5:], step)
        table[count:padded] = 0
        for entry, first, placed in step.placements:
            table[first : first + len(placed), 2] = placed + entry * self._image_tokens

    def write_copies(self, step: Step, padded_restores: int, padded_saves: int) -> None:
        """Lists the pages that token reuse copies. The streams' kept KV lies after the pool's own pages."""
        restores: list[int] = []
        saves: list[int] = []
        for entry, (prefix, (first, restored, saved)) in step.kept_tokens.items():
            kept = 1 + self._capacity.pages + (entry - 1) * self._capacity.kept_columns - first
            row = cast(int, prefix.index) * self._context
            restores += (n for c in restored.tolist() for n in (kept + c, prefix.pages[c], row + c))
            saves += (n for c in saved.tolist() for n in (prefix.pages[c], kept + c, 0))
        _fill(self.host.restores, restores, padded_restores)
        _fill(self.host.saves, saves, padded_saves)

    def write_blocks(self, step: Step, padded: int, max_length: int) -> None:
        cells: list[int] = []
        first_token = 0
        for row, start, length in step.segments:
            prefix, fork = (row.prefix, row.fork) if isinstance(row, Sequence) else (cast(Prefix, row), 0)
            shift = row.shift(start)
            keys = (cast(int, row.index), cast(int, prefix.index), row.first, prefix.open_end, fork, shift)
            whole = length - length % max_length  # the tokens in blocks of full length
            for done in range(0, whole, max_length):
                cells += (first_token + done, max_length, start - shift + done, *keys)
            if whole < length:
                cells += (first_token + whole, length - whole, start - shift + whole, *keys)
            first_token += length
        _fill(self.host.blocks, cells, padded)

    def write_samples(self, step: Step, padded: int) -> None:
        cells: list[int] = []
        for sequence, token_index, probes, _ in step.samples:
            cells += (
                token_index,
                0 if sequence.scorer or sequence.verifying else cast(int, sequence.index),
                *probes,
            )
            cells += [NO_PROBE] * (MAX_PROBES - len(probes))
        _fill(self.host.samples, cells, padded)

    def write_draws(self, step: Step, padded: int) -> None:
        cells: list[float] = []
        for sequence, *_ in step.samples:
            rng = None if sequence.scorer else sequence.rng
            cells += (sequence.temperature, sequence.top_p, rng.random()) if rng else (0.0, 1.0, 0.0)
        _fill(self.host.draws, cells, padded)

    def write_masks(self, masks: dict[int, Mask], padded: int) -> None:
        """Writes the masks, which are keyed by sample index. A sample without one may be any token."""
        table = self.host.masks.numpy()
        table[:padded] = 0xFF
        for index, mask in masks.items():
            table[index] = mask

    def read_results(self, step: Step) -> list[SampleOutput]:
        return list(map(SampleOutput._make, self.host.results.numpy()[: len(step.samples)].tolist()))

    def read_features(self, index: int, step: Step) -> NDArray[np.float16]:
        """Returns the features of one of the step's poolings. Results share them, so they are read-only."""
        features = self.host_features.numpy()[index, : cell_count(step.poolings[index].tokens)].copy()
        features.flags.writeable = False
        return features


def _write_position_parts(positions: NDArray[np.int64], step: Step) -> None:
    """Completes [tokens, parts] from its first part. All parts are equal, but in a prefix with pictures."""
    positions[:, 1:], first = positions[:, :1], 0
    for row, start, length in step.segments:
        if isinstance(row, Prefix) and row.positions is not None:
            positions[first : first + length] = row.positions[start : start + length]
        first += length


def _fill(table: Tensor, cells: list[int] | list[float], padded: int) -> None:
    """Writes a table and zeroes its padding, or an older step's line would write to pages in use."""
    flat = table.numpy().reshape(-1)
    flat[: len(cells)] = cells
    flat[len(cells) : padded * table.shape[1]] = 0
