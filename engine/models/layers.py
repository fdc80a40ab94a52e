"""Layers that the families share."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from engine.kernels.fused import Norm, Ops
from engine.models.base import CachedAttention, VisionShape

Linear = Callable[[Tensor], Tensor]

_HALF_STEP = 2.0**-24  # between float16's smallest values
_GELU_SCALE = math.sqrt(8 / math.pi)


def linear(weight: Tensor, bias: Tensor | None = None, *, gelu: bool = False) -> Linear:
    """`x @ weight.T + bias`, with tanh GELU if asked, in this device's fastest way. weight: [out, in]"""
    if _fits_in_half(weight):
        # Arithmetic stays in float32, and half as many bytes are read, which is what bounds decoding.
        packed = torch.ops.quantized.linear_prepack_fp16(weight, bias)
        product = partial(torch.ops.quantized.linear_dynamic_fp16, W_prepack=packed)
        return (lambda x: _gelu(product(x))) if gelu else product
    if _suits_onednn(weight):
        # Its blocked layout is laid out once, not on every call, which small steps gain most from.
        blocked, activation = (
            torch.ops.mkldnn._reorder_linear_weight(weight),
            ("gelu", "tanh") if gelu else ("none", ""),
        )
        return lambda x: torch.ops.mkldnn._linear_pointwise(
            x, blocked, bias, activation[0], [], activation[1]
        )
    if weight.is_cuda and gelu and bias is not None:  # GELU in the product's epilogue
        return lambda x: torch._addmm_activation(bias, x.flatten(0, -2), weight.T, use_gelu=True).unflatten(
            0, x.shape[:-1]
        )
    product = partial(functional.linear, weight=weight, bias=bias)
    return (lambda x: functional.gelu(product(x), approximate="tanh")) if gelu else product


def output_head(weight: Tensor, bias: Tensor | None = None) -> Linear:
    """Gives float32 logits: bfloat16 ones move a probability in steps of 0.016, and make ties."""
    if weight.is_cuda and weight.itemsize == 2 and torch.cuda.get_device_capability(weight.device) >= (8, 0):
        # cuBLAS reads 16-bit weights and keeps its float32 sums, so the weights need no wider copy.
        wide = partial(torch.mm, mat2=weight.T, out_dtype=torch.float32)
        return wide if bias is None else lambda x: wide(x).add_(bias)
    product = linear(weight.float(), None if bias is None else bias.float())
    return lambda x: product(x.float())


def _gelu(x: Tensor) -> Tensor:
    """The tanh form, through the sigmoid that it equals, which a CPU computes twice as fast."""
    return (
        torch.addcmul(x.new_full((), _GELU_SCALE), x, x, value=0.044715 * _GELU_SCALE)
        .mul_(x)
        .sigmoid_()
        .mul_(x)
    )


def _fits_in_half(weight: Tensor) -> bool:
    """As the weights of a 16-bit checkpoint do."""
    has_kernel = weight.is_cpu and torch.backends.quantized.engine in ("x86", "fbgemm")
    return (
        has_kernel
        and weight.dtype == torch.float32
        # By rows, since temporaries of a whole matrix cost seconds of page faults at each start.
        and all((rows.half() - rows).abs_().max() <= _HALF_STEP for rows in weight.split(128))
    )


def _suits_onednn(weight: Tensor) -> bool:
    if not (weight.is_cpu and torch.backends.mkldnn.is_available()):
        return False
    if weight.dtype == torch.bfloat16:
        return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
    return weight.dtype == torch.float32


@dataclass(frozen=True)
class Mlp:
    up: Linear  # with its activation
    down: Linear

    def __call__(self, x: Tensor) -> Tensor:
        return self.down(self.up(x))


@dataclass(frozen=True, kw_only=True)
class EncoderBlock:
    attention_norm: Norm
    qkv: Linear
    out: Linear
    mlp_norm: Norm
    mlp: Mlp


@dataclass(frozen=True, kw_only=True)
class PatchEncoder:
    """SigLIP, over any list of patches. Which keys they see is the caller's business."""

    shape: VisionShape
    ops: Ops
    mean: Tensor  # [3], in levels
    std: Tensor
    embed: Linear  # of a patch in its pixels' own order
    positions: Tensor  # [patches, width]
    blocks: Sequence[EncoderBlock]
    norm: Norm

    def __call__(self, pixels: Tensor, tile: Tensor, patch: Tensor, attention: CachedAttention) -> Tensor:
        side, size = self.shape.side, self.shape.patch
        seen = pixels[:, : side * size, : side * size]  # the pixels left over are not
        squares = seen.unflatten(2, (side, size)).unflatten(1, (side, size))[
            tile, patch // side, :, patch % side
        ]
        normalised = ((squares - self.mean) / self.std).to(self.positions.dtype)  # [n, size, size, 3]
        hidden, update = self.embed(normalised.flatten(1)), self.positions.index_select(0, patch)
        for layer, block in enumerate(self.blocks):
            hidden, normed = self.ops.add_norm(hidden, update, block.attention_norm)
            qkv = block.qkv(normed).unflatten(1, (-1, self.shape.head_dim))  # [n, 3 * heads, head_dim]
            update = block.out(attention(layer, qkv, None).flatten(1))
            hidden, normed = self.ops.add_norm(hidden, update, block.mlp_norm)
            update = block.mlp(normed)
        return self.ops.add_norm(hidden, update, self.norm)[1]


def rotary_table(context: int, turned: int, theta: float) -> Tensor:
    """[context, 2, turned]: cosines, then sines signed for a half-split rotation."""
    frequencies = 1.0 / theta ** (torch.arange(0, turned, 2, dtype=torch.float32) / turned)
    angles = torch.outer(torch.arange(context, dtype=torch.float32), frequencies)
    cos, sin = angles.cos(), angles.sin()
    return torch.stack([torch.cat([cos, cos], 1), torch.cat([-sin, sin], 1)], 1)
