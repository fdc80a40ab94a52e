"""Kernels in Triton for a GPU and in C for a CPU, each beside its plain-torch twin."""

from dataclasses import dataclass

from engine.kernels.attention import PagedAttention
from engine.kernels.fused import Ops


@dataclass(frozen=True)
class Kernels:
    """The kernels that a model runs on: its small operations, and the decoder's and encoder's attention."""

    ops: Ops
    attention: PagedAttention
    patch_attention: PagedAttention
    rounded: bool = False  # `patch_attention` rounds to 16 bits, so it is faster than torch's for whole tiles
