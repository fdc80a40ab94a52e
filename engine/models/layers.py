"""Layers that the families share."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional


class Linear:
    """`x @ weight.T + bias`, with tanh GELU after it if asked. weight: [out, in]."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None, *, gelu: bool = False) -> None:
        self._bias = bias
        self._gelu = gelu
        # oneDNN's blocked layout is laid out once, not on every call, which small steps gain most from.
        self._packed = _can_pack(weight)
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight) if self._packed else weight

    def __call__(self, x: Tensor) -> Tensor:
        if self._packed:
            activation, variant = ("gelu", "tanh") if self._gelu else ("none", "")
            output: Tensor = torch.ops.mkldnn._linear_pointwise(
                x, self._weight, self._bias, activation, [], variant
            )
            return output
        output = functional.linear(x, self._weight, self._bias)
        return functional.gelu(output, approximate="tanh") if self._gelu else output


def _can_pack(weight: Tensor) -> bool:
    if not (weight.is_cpu and torch.backends.mkldnn.is_available()):
        return False
    if weight.dtype == torch.bfloat16:
        return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
    return weight.dtype == torch.float32


@dataclass(frozen=True)
class LayerNorm:
    weight: Tensor
    bias: Tensor
    epsilon: float

    def __call__(self, x: Tensor) -> Tensor:
        return functional.layer_norm(x, self.weight.shape, self.weight, self.bias, self.epsilon)


@dataclass(frozen=True)
class RmsNorm:
    weight: Tensor
    epsilon: float

    def __call__(self, x: Tensor) -> Tensor:
        return functional.rms_norm(x, list(self.weight.shape), self.weight, self.epsilon)


@dataclass(frozen=True)
class Mlp:
    up: Linear  # with its activation
    down: Linear

    def __call__(self, x: Tensor) -> Tensor:
        return self.down(self.up(x))


@dataclass(frozen=True, kw_only=True)
class EncoderBlock:
    """SigLIP's."""

    heads: int
    attention_norm: LayerNorm
    qkv: Linear
    out: Linear
    mlp_norm: LayerNorm
    mlp: Mlp

    def __call__(self, hidden: Tensor) -> Tensor:
        """[tiles, patches, width] -> the same"""
        qkv = self.qkv(self.attention_norm(hidden)).unflatten(2, (3, self.heads, -1))
        queries, keys, values = qkv.permute(2, 0, 3, 1, 4)  # each [tiles, heads, patches, head_dim]
        attended = functional.scaled_dot_product_attention(queries, keys, values)
        hidden = hidden + self.out(attended.transpose(1, 2).flatten(2))
        return hidden + self.mlp(self.mlp_norm(hidden))


def merge_squares(grid: Tensor, size: int) -> Tensor:
    """[tiles, side, side, channels] -> [tiles, (side / size)^2, size * size * channels]"""
    squares: Tensor = grid.unflatten(2, (-1, size)).unflatten(1, (-1, size)).transpose(2, 3)
    return squares.flatten(3).flatten(1, 2)


def rotary_table(context: int, head_dim: int, theta: float) -> Tensor:
    """[context, 2, 1, head_dim]: cosines, then sines signed for `rotate_`."""
    frequencies = 1.0 / theta ** (torch.arange(0, head_dim, 2, dtype=torch.float32) / head_dim)
    angles = torch.outer(torch.arange(context, dtype=torch.float32), frequencies)
    cos, sin = angles.cos(), angles.sin()
    return torch.stack([torch.cat([cos, cos], 1), torch.cat([-sin, sin], 1)], 1)[:, :, None]


def rotate_(heads: Tensor, cos: Tensor, signed_sin: Tensor) -> None:
    """Half-split rotary embedding, in place. heads: [tokens, n, head_dim]; others [tokens, 1, head_dim]."""
    swapped = heads.roll(heads.shape[-1] // 2, -1)
    heads.mul_(cos).addcmul_(swapped, signed_sin)
