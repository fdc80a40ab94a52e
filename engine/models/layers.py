"""Layers that the families share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from engine.kernels.cpu.bindings import PackedLinear
from engine.kernels.fused import Norm, Ops
from engine.models.base import CachedAttention, PatchPlaces, VisionShape
from engine.models.products import Linear, Products


@dataclass(frozen=True)
class Mlp:
    up: Linear  # with its activation
    down: Linear

    def __call__(self, x: Tensor) -> Tensor:
        if isinstance(self.up, PackedLinear) and isinstance(self.down, PackedLinear):
            return self.up(x, then=self.down)
        return self.down(self.up(x))


class OutputHead:
    """Gives the logits of every token, or of a shortlist: a yes/no reads only a few of the weights' rows."""

    def __init__(
        self, weight: Tensor, bias: Tensor | None, shortlist: Sequence[int], products: Products
    ) -> None:
        rows = list(shortlist)
        self._whole = (products.decoder_linear if products.rounds_decoder else products.output_head)(
            weight, bias
        )
        self._short = products.output_head(weight[rows], None if bias is None else bias[rows])

    def __call__(self, hidden: Tensor, short: bool) -> Tensor:
        return (self._short if short else self._whole)(hidden)


@dataclass(frozen=True, kw_only=True)
class EncoderBlock:
    attention_norm: Norm
    qkv: Linear
    out: Linear
    mlp_norm: Norm
    mlp: Mlp


# Returns patches' position embeddings, [n, width], and their rows of a rotary table if the encoder has one.
PatchPositions = Callable[[PatchPlaces], tuple[Tensor, Tensor | None]]


def learned_positions(table: Tensor) -> PatchPositions:
    """Returns the positions of an encoder that has an embedding for each patch of its tile."""
    return lambda at: (table.index_select(0, at.row * at.columns + at.column), None)


@dataclass(frozen=True, kw_only=True)
class PatchEncoder:
    """A vision transformer over any list of patches. The caller's `attention` decides which keys they see."""

    shape: VisionShape
    ops: Ops
    mean: Tensor  # [3], in levels
    std: Tensor
    embed: Linear  # of a patch in its pixels' own order
    positions: PatchPositions
    blocks: Sequence[EncoderBlock]
    norm: Norm
    taps: Sequence[int] = ()  # the layers whose outputs follow the last one's in a patch's features

    def __call__(self, pixels: Tensor, places: PatchPlaces, attention: CachedAttention) -> Tensor:
        return self.run_layers(*self.inputs(pixels, places), attention)

    def inputs(self, pixels: Tensor, places: PatchPlaces) -> tuple[Tensor, Tensor, Tensor | None]:
        """Returns the embeddings of the pixels and of their positions, each [n, width], and rotary rows."""
        positions, rotary = self.positions(places)
        return self.embed(((pixels - self.mean) / self.std).to(positions.dtype).flatten(1)), positions, rotary

    def run_layers(
        self, hidden: Tensor, update: Tensor | None, rotary: Tensor | None, attention: CachedAttention
    ) -> Tensor:
        """Returns the features of `hidden + update`. It may overwrite the two."""
        blocks, head_dim = self.blocks, self.shape.head_dim
        return run_blocks(blocks, self.norm, self.ops, head_dim, hidden, update, attention, rotary, self.taps)


def run_blocks(
    blocks: Sequence[EncoderBlock],
    norm: Norm,
    ops: Ops,
    head_dim: int,
    hidden: Tensor,
    update: Tensor | None,
    attention: CachedAttention,
    rotary: Tensor | None = None,
    taps: Sequence[int] = (),
) -> Tensor:
    """Runs an encoder's blocks and its last norm, for patches or for a text's tokens."""
    tapped = []
    for layer, block in enumerate(blocks):
        hidden, normed = ops.add_norm(hidden, update, block.attention_norm)
        qkv = block.qkv(normed).unflatten(1, (-1, head_dim))  # [n, 3 * heads, head_dim]
        update = block.out(attention(layer, qkv, rotary).flatten(1))
        hidden, normed = ops.add_norm(hidden, update, block.mlp_norm)
        update = block.mlp(normed)
        if layer in taps:
            tapped.append(hidden + update)
    last = ops.add_norm(hidden, update, norm)[1]
    return torch.cat([last, *tapped], 1) if tapped else last


def rotary_frequencies(turned: int, theta: float) -> Tensor:
    """Returns the angles by which one position turns each pair of dimensions: [turned / 2]"""
    frequencies: Tensor = 1.0 / theta ** (torch.arange(0, turned, 2, dtype=torch.float32) / turned)
    return frequencies


def rotary_rows(angles: Tensor) -> Tensor:
    """Returns cosines, and then sines signed for a half-split rotation: [n, turned / 2] -> [n, 2, turned]"""
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([cos, cos, -sin, sin], 1).view(len(angles), 2, -1)


def rotary_table(context: int, turned: int, theta: float) -> Tensor:
    """Returns every position's `rotary_rows`: [context, 2, turned]"""
    return rotary_rows(
        torch.outer(torch.arange(context, dtype=torch.float32), rotary_frequencies(turned, theta))
    )
