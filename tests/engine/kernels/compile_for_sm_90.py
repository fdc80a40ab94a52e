"""Run as a program, since a process that interprets Triton cannot also compile it. Needs no GPU."""

import re

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from engine.kernels.attention_triton import TritonAttention, paged_attention

H100_SHARED_BYTES = 227 * 1024

for dtype in ("fp32", "bf16", "fp16"):
    constants = TritonAttention(heads=9, kv_heads=3, head_dim=64).constants
    types = dict.fromkeys(("queries", "pool", "output"), f"*{dtype}") | dict.fromkeys(constants, "constexpr")
    types |= {"page_table": "*i32", "blocks": "*i32"}
    signature = {name: types.get(name, "i32") for name in paged_attention.arg_names}
    kernel = triton.compile(
        ASTSource(paged_attention, signature, constants), target=GPUTarget("cuda", 90, 32)
    )
    fits = kernel.asm["cubin"] and kernel.metadata.shared <= H100_SHARED_BYTES
    print(dtype, re.search(r"\.target (sm_\d+)", kernel.asm["ptx"])[1], "fits" if fits else "does not fit")
