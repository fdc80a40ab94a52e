"""Triton kernels, each beside its plain-torch twin."""

from dataclasses import dataclass

from engine.kernels.attention import PagedAttention
from engine.kernels.fused import Ops


@dataclass(frozen=True)
class Kernels:
    ops: Ops
    attention: PagedAttention
    patch_attention: PagedAttention
