"""The small operations between matrix products: their interface, and their kernels' plain-torch twins."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn import functional


class Norm(NamedTuple):
    weight: Tensor
    bias: Tensor | None  # with one it is a LayerNorm, and without an RMSNorm
    epsilon: float


class Ops(Protocol):
    def add_norm(self, hidden: Tensor, update: Tensor | None, norm: Norm) -> tuple[Tensor, Tensor]:
        """Returns the sum of two contiguous [tokens, width], and its norm. It may overwrite the two."""

    def swiglu(self, gate_up: Tensor) -> Tensor:
        """Returns silu(gate) * up: [tokens, 2 * inner] -> [tokens, inner]"""

    def norm_heads(self, qkv: Tensor, norm: Norm) -> None:
        """Applies an RMSNorm to each of the first heads, in place.

        qkv: [tokens, all heads, head_dim]; norm.weight: [normed heads, head_dim]
        """

    def rotate_and_store(self, qkv: Tensor, rotary: Tensor, pool: Tensor, pages: Tensor) -> Tensor:
        """Turns queries and keys, writes keys and values to their pages, and returns the queries.

        qkv: [tokens, heads + 2 * kv_heads, head_dim], which may be overwritten; pages: [tokens];
        rotary: [tokens, 2, turned dimensions], cosines and signed sines for a half-split rotation;
        pool: [pages, 2 * kv_heads, head_dim]
        """


class TorchOps:
    def add_norm(self, hidden: Tensor, update: Tensor | None, norm: Norm) -> tuple[Tensor, Tensor]:
        hidden, width = hidden if update is None else hidden + update, [hidden.shape[1]]
        if norm.bias is None:
            return hidden, functional.rms_norm(hidden, width, norm.weight, norm.epsilon)
        return hidden, functional.layer_norm(hidden, width, norm.weight, norm.bias, norm.epsilon)

    def swiglu(self, gate_up: Tensor) -> Tensor:
        gate, up = gate_up.chunk(2, 1)
        return functional.silu(gate) * up

    def norm_heads(self, qkv: Tensor, norm: Norm) -> None:
        heads = qkv[:, : len(norm.weight)]
        heads.copy_(functional.rms_norm(heads, [qkv.shape[2]], None, norm.epsilon) * norm.weight)

    def rotate_and_store(self, qkv: Tensor, rotary: Tensor, pool: Tensor, pages: Tensor) -> Tensor:
        kv_heads, turned = pool.shape[1] // 2, rotary.shape[2]
        part = qkv[:, :-kv_heads, :turned]
        swapped = torch.roll(part, turned // 2, -1)
        part.mul_(rotary[:, :1]).addcmul_(swapped, rotary[:, 1:])
        pool.index_copy_(0, pages, qkv[:, -2 * kv_heads :])
        return qkv[:, : -2 * kv_heads]


class SwitchableOps(TorchOps):
    """The ops that a model is loaded with. They can be replaced without loading its weights again."""

    def use(self, ops: Ops) -> None:
        # Bound methods, so that a call costs no more than one to `ops` itself.
        vars(self).update({name: getattr(ops, name) for name in vars(Ops) if not name.startswith("_")})
