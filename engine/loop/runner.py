"""Puts a step's uploads, passes and download on the device's streams, in the order that is safe."""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from functools import partial
from itertools import product
from typing import cast

from torch import Tensor

from engine.devices.base import Device, Marker, Work
from engine.kernels import Kernels
from engine.loop.capacity import Capacity
from engine.loop.constraints import Constraint, Mask, Reading
from engine.loop.passes import Passes
from engine.loop.slot import DecodeSlot
from engine.loop.step import Step
from engine.loop.vision import VisionPasses
from engine.models.base import Model

_LEAST_PATCHES = 32  # fewer take a GPU just as long


class Runner:
    def __init__(self, model: Model, kernels: Kernels, device: Device, capacity: Capacity) -> None:
        self.passes = passes = Passes(model, kernels, capacity, device.torch_device)
        self.vision = vision = VisionPasses(model, kernels, capacity, passes.tables, passes.images)
        self._device = device
        self._capacity = capacity
        self._block_length = kernels.attention.max_block_length
        self._patch_block_length = kernels.patch_attention.max_block_length
        most_patches = min(capacity.step_images, capacity.reused_tiles) * model.shape.vision.patches
        self._encode_tiles = _SizedPass(device, vision.encode_tiles, capacity.step_images)
        self._encode_patches = _SizedPass(device, self._run_patches, most_patches, least=_LEAST_PATCHES)
        self._project = _SizedPass(device, vision.project, capacity.step_images)
        self._forward = _SizedPass(device, self._run_forward, capacity.step_tokens)
        flags = [(masked, random, False) for masked, random in product([False, True], repeat=2)]
        flags += [(True, random, True) for random in (False, True) if model.regions]  # the last is `spatial`
        self._sample = _SizedPass(device, self.passes.sample, capacity.rows, flags)

    def _max_blocks(self, tokens: int) -> int:
        # A segment has one short block at most, and is a row or else a ballot's run, which has a sample.
        return min(tokens, tokens // self._block_length + 2 * self._capacity.rows)

    def _run_forward(self, tokens: int) -> None:
        self.passes.forward(tokens, self._max_blocks(tokens))

    def _max_patch_blocks(self, patches: int) -> int:
        return min(patches, patches // self._patch_block_length + self._capacity.step_images)

    def _run_patches(self, patches: int) -> None:
        self.vision.encode_patches(patches, self._max_patch_blocks(patches))

    def launch(self, slot: DecodeSlot, step: Step) -> None:
        host, tables = slot.host, self.passes.tables
        if step.tiles:
            self._launch_vision(slot, step)
        tokens = self._forward.padded(step.tokens)
        blocks = self._max_blocks(tokens)
        slot.write_tokens(step, tokens)
        slot.write_blocks(step, blocks, self._block_length)
        self._upload(tables.tokens, host.tokens, tokens)
        self._upload(tables.blocks, host.blocks, blocks)
        self._forward.run(tokens)

    def _launch_vision(self, slot: DecodeSlot, step: Step) -> None:
        host, tables = slot.host, self.passes.tables
        tiles = self._project.padded(step.tiles)
        slot.write_tiles(step, tiles)
        self._upload(tables.pixels, host.pixels, step.tiles)
        self._upload(tables.tiles, host.tiles, tiles)
        states = [state for encoding in step.encodings for state in encoding.kept]
        if whole := [tile for tile, state in enumerate(states) if not state]:
            padded = self._encode_tiles.padded(len(whole))
            slot.write_whole_tiles(whole, padded)
            self._upload(tables.whole_tiles, host.whole_tiles, padded)
            self._encode_tiles.run(padded)
        if kept := {tile: state for tile, state in enumerate(states) if state}:
            padded = self._encode_patches.padded(sum(len(state.patches) for state in kept.values()))
            blocks = self._max_patch_blocks(padded)
            slot.write_patches(kept, padded, blocks, self._patch_block_length)
            self._upload(tables.patches, host.patches, padded)
            self._upload(tables.patch_blocks, host.patch_blocks, blocks)
            self._encode_patches.run(padded)
        self._project.run(tiles)

    def finalize(self, slot: DecodeSlot, step: Step, masks: dict[int, Mask]) -> None:
        compute, copy = self._device.compute, self._device.copy
        count = len(step.samples)
        if count:
            self._launch_sampling(slot, step, masks)
            compute.run(_copy(slot.device_results, self.passes.tables.results, count))
        copy.wait(compute.record())
        copy.run(_copy(slot.host.results, slot.device_results, count))
        slot.copied = copy.record()

    def _launch_sampling(self, slot: DecodeSlot, step: Step, masks: dict[int, Mask]) -> None:
        host, tables = slot.host, self.passes.tables
        samples = self._sample.padded(len(step.samples))
        sequences = [sample.sequence for sample in step.samples]
        masked = bool(masks) or any(sequence.ballot for sequence in sequences)
        random = any(sequence.rng for sequence in sequences)
        spatial = any(cast(Constraint, sequences[index].constraint).spatial for index in masks)
        slot.write_samples(step, samples)
        self._upload(tables.samples, host.samples, samples)
        if masked:
            slot.write_masks(masks, samples)
            self._upload(tables.masks, host.masks, samples)
        if random:
            slot.write_draws(step, samples)
            self._upload(tables.draws, host.draws, samples)
        self._sample.run(samples, masked, random, spatial)

    def wait(self, slot: DecodeSlot, step: Step) -> list[Reading]:
        """One for each sample. The only place where the host waits."""
        cast(Marker, slot.copied).synchronize()
        return slot.read_results(step)

    def _upload(self, table: Tensor, pinned: Tensor, count: int) -> None:
        self._device.compute.run(_copy(table, pinned, count))


def _copy(destination: Tensor, source: Tensor, count: int) -> Work:
    return partial(destination[:count].copy_, source[:count], non_blocking=True)


class _SizedPass:
    """A pass at any size up to `largest`: padded to a captured graph where the device has them."""

    def __init__(
        self,
        device: Device,
        run: Callable[..., None],
        largest: int,
        flags: Iterable[tuple[bool, ...]] = ((),),
        least: int = 1,
    ) -> None:
        self._stream, self._run = device.compute, run
        sizes = graph_sizes(largest) if device.has_graphs and largest else []
        self._sizes = [size for size in sizes if size >= min(least, largest)]
        # The largest comes first, so that the others fit in the scratch memory that it took.
        self._replays = {
            (size, *variant): device.capture(partial(run, size, *variant))
            for size, variant in product(reversed(self._sizes), flags)
        }

    def padded(self, count: int) -> int:
        return self._sizes[bisect_left(self._sizes, count)] if self._sizes else count

    def run(self, size: int, *flags: bool) -> None:
        self._stream.run(self._replays[size, *flags] if self._sizes else partial(self._run, size, *flags))


def graph_sizes(largest: int) -> list[int]:
    """1, 2, 3, 4, 6, 8, 12 ... and `largest`: padding is under a third of any step."""
    sizes = {factor << shift for factor in (1, 3) for shift in range(largest.bit_length())}
    return [*sorted(size for size in sizes if size < largest), largest]
