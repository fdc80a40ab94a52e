"""Run as a program, since a process that interprets Triton cannot also compile it. Needs no GPU."""

import re

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from engine.kernels import fused_triton
from engine.kernels.attention_triton import TritonAttention, paged_attention

H100_SHARED_BYTES = 227 * 1024

NOT_FLOATS = {"page_table": "*i32", "blocks": "*i32", "pages": "*i64", "epsilon": "fp32"}
ROTATE = ("HEADS", "KV_HEADS", "HEAD_DIM", "TURNED", "HEAD_TILE", "DIM_TILE")
# At the sizes of SmolVLM-256M, and then of Moondream.
KERNELS = [
    *((paged_attention, TritonAttention(*shape).constants) for shape in [(9, 3, 64), (12, 12, 64, 64)]),
    (fused_triton.add_norm, {"WIDTH": 576, "TILE": 1024, "ADDS": True, "CENTRES": False}),
    (fused_triton.swiglu, {"INNER": 1536, "TILE": fused_triton.SWIGLU_TILE}),
    (fused_triton.rotate_and_store, dict(zip(ROTATE, (9, 3, 64, 64, 16, 64), strict=True))),
    *((paged_attention, TritonAttention(*shape).constants) for shape in [(32, 32, 64), (16, 16, 72, 64)]),
    (fused_triton.add_norm, {"WIDTH": 2048, "TILE": 2048, "ADDS": False, "CENTRES": True}),
    (fused_triton.rotate_and_store, dict(zip(ROTATE, (32, 32, 64, 32, 128, 64), strict=True))),
]
EACH_ONCE = [KERNELS[0], *KERNELS[2:5]]

for dtype, kernels in [("bf16", KERNELS), ("fp16", EACH_ONCE), ("fp32", EACH_ONCE)]:
    for function, constants in kernels:
        types = NOT_FLOATS | dict.fromkeys(constants, "constexpr")
        signature = {n: types.get(n, "i32" if "stride" in n else f"*{dtype}") for n in function.arg_names}
        kernel = triton.compile(ASTSource(function, signature, constants), target=GPUTarget("cuda", 90, 32))
        fits = kernel.asm["cubin"] and kernel.metadata.shared <= H100_SHARED_BYTES
        print(
            dtype, re.search(r"\.target (sm_\d+)", kernel.asm["ptx"])[1], "fits" if fits else "does not fit"
        )
