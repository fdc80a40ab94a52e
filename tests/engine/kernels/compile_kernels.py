"""Compiles the kernels for several cards, and prints a JSON line for each. Needs no GPU.

It runs as a program, since a process that interprets Triton cannot also compile it. The kernels are called as
in the engine, under a stand-in for the driver, so they get a real launch's types and alignment hints.
"""

import json
import re
import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from engine.kernels.attention import Block
from engine.kernels.attention_triton import TritonAttention
from engine.kernels.fused import Norm
from engine.kernels.fused_triton import TritonOps


def attention(dtype, heads, kv_heads, head_dim, queries):
    qkv = torch.zeros(2, heads + 2 * kv_heads, head_dim, dtype=dtype)
    blocks, table = torch.zeros(1, len(Block._fields)).int(), torch.zeros(2, 2048).int()
    attend = TritonAttention(heads, kv_heads, head_dim, queries).plan(blocks, table)
    attend(qkv[:, :heads], qkv[:, heads:].contiguous())


def ops(dtype, heads, kv_heads, inner, turned, centres):
    hidden, qkv = (
        torch.zeros(2, 64 * heads, dtype=dtype),
        torch.zeros(2, heads + 2 * kv_heads, 64, dtype=dtype),
    )
    TritonOps().add_norm(hidden, hidden, Norm(hidden[0], hidden[0] if centres else None, 1e-5))
    TritonOps().swiglu(hidden.new_zeros(2, 2 * inner))
    pages = torch.zeros(3, dtype=torch.int64)
    for own in (pages[:2], pages[1:]):  # aligned and not
        TritonOps().rotate_and_store(qkv, hidden.new_zeros(2, 2, turned), qkv[:, heads:].contiguous(), own)


def head_ops(dtype, heads, kv_heads, head_dim, vision_heads, vision_head_dim):
    """The norm of a decoder's heads, and the rotation there and in an encoder."""
    qkv = torch.zeros(2, heads + 2 * kv_heads, head_dim, dtype=dtype)
    TritonOps().norm_heads(qkv, Norm(qkv[0, :-kv_heads], None, 1e-6))
    for own, stored in [(qkv, kv_heads), (qkv.new_zeros(2, 3 * vision_heads, vision_head_dim), vision_heads)]:
        pool, rotary = own[:, -2 * stored :].contiguous(), own[:, :2].contiguous()
        TritonOps().rotate_and_store(own, rotary, pool, torch.zeros(2, dtype=torch.int64))


LAUNCHES = {
    "smolvlm-text": (attention, 9, 3, 64, 32),
    "smolvlm-vision": (attention, 12, 12, 64, 64),
    "smolvlm-ops": (ops, 9, 3, 1536, 64, False),
    "moondream-text": (attention, 32, 32, 64, 32),
    "moondream-vision": (attention, 16, 16, 72, 64),
    "moondream-ops": (ops, 32, 32, 8192, 32, True),
    "qwen-text": (attention, 32, 8, 128, 32),
    "qwen-ops": (head_ops, 32, 8, 128, 16, 72),
}


def compile_for(capability, dtype, name):
    driver = SimpleNamespace(
        get_current_device=lambda: capability,  # kernels are cached by device
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    triton.runtime.driver.set_active(driver)
    launch, *sizes = LAUNCHES[name]
    compiled.clear()
    launch(getattr(torch, dtype), *sizes)
    return [
        {
            "target": int(re.search(r"\.target sm_(\d+)", kernel.asm["ptx"])[1]),
            "shared_bytes": kernel.metadata.shared,
            "aligned": "tt.divisibility = 16" in kernel.asm["ttir"],
        }
        for kernel in compiled
        if kernel.asm["cubin"]
    ]


def compile_only(function, *arguments, warmup, **options):
    compiled.add(run(function, *arguments, warmup=True, **options))


compiled = set()
run, triton.JITFunction.run = triton.JITFunction.run, compile_only
for case in sys.argv[1:]:  # such as 86:float32:moondream-vision
    capability, dtype, name = case.split(":")
    print(json.dumps(compile_for(int(capability), dtype, name)), flush=True)
