"""The kernel against its twin, and the twin against the definition. Without a GPU, Triton interprets."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from engine.kernels.attention import Block, TorchAttention
from engine.kernels.attention_padded import PaddedAttention

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SHAPES = [(9, 3, 64), (15, 5, 64), (4, 4, 64), (6, 2, 8), (2, 2, 72, 64)]  # heads, kv_heads, head_dim
SHARED_KIB = {75: 64, 80: 163, 86: 99, 89: 99, 90: 227}  # the most for one block, by compute capability


def ragged_step(seed, shape, max_length, dtype):
    """Decodes and prefills over one shared prefix and scattered pages, with NaN in every unwritten page."""
    rng, (heads, kv_heads, head_dim, *_) = random.Random(seed), shape
    torch.manual_seed(seed)
    pool = torch.full((700, 2 * kv_heads, head_dim), torch.nan)
    free, table = rng.sample(range(1, 700), 699), torch.zeros(5, 256, dtype=torch.int32)
    prefix_length, blocks, tokens = rng.randint(1, 90), [], 0
    open_end = rng.choice([0, prefix_length])
    for row in range(1, 5):
        first = 0 if row == 1 else prefix_length
        end = prefix_length if row == 1 else first + rng.randint(1, 70)
        table[row, first:end] = torch.tensor([free.pop() for _ in range(first, end)])
        pool[table[row, first:end]] = torch.randn(end - first, 2 * kv_heads, head_dim)
        launched = max(first, end - rng.choice([1, 1, 25]))
        fork = rng.randint(first, launched)
        shift = 0 if row == 1 else rng.choice([0, rng.randint(0, launched - fork)])
        for start in range(launched, end, max_length):
            length = min(max_length, end - start)
            blocks.append(Block(tokens, length, start - shift, row, 1, first, open_end, fork, shift))
            tokens += blocks[-1].length
    queries = torch.randn(tokens, heads + 2 * kv_heads, head_dim).to(DEVICE, dtype)[:, :heads]
    padded = torch.tensor([*blocks, Block(0, 0, 0, 0, 0, 0)], dtype=torch.int32)
    return padded.to(DEVICE), table.to(DEVICE), queries, pool.to(DEVICE, dtype)


@pytest.mark.parametrize("seed", range(8))
def test_the_twin_attends_to_the_keys_that_a_block_names(seed):
    blocks, table, queries, pool = ragged_step(seed, SHAPES[0], 1000, torch.float32)
    output = TorchAttention().plan(blocks, table)(queries, pool)
    for block in map(Block._make, blocks.tolist()):
        for offset in range(block.length):
            end = max(block.start + offset + 1, block.open_end)
            before_fork = table[block.row, block.prefix_length : block.fork]
            after_fork = table[block.row, block.fork + block.shift : end + block.shift]
            pages = torch.cat([table[block.prefix_row, : block.prefix_length], before_fork, after_fork])
            keys, values = (half.repeat_interleave(3, 1) for half in pool[pages].chunk(2, 1))
            weights = (torch.einsum("hd,khd->hk", queries[block.first_token + offset], keys) / 8).softmax(1)
            expected = torch.einsum("hk,khd->hd", weights, values)
            torch.testing.assert_close(output[block.first_token + offset], expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [(torch.float32, 1e-5), (torch.float16, 4e-3), pytest.param(torch.bfloat16, 3e-2, marks=pytest.mark.gpu)],
    ids=str,
)
@pytest.mark.usefixtures("quick_interpreter")
def test_the_kernel_equals_its_twin(shape, dtype, tolerance):
    kernel = pytest.importorskip("engine.kernels.attention_triton").TritonAttention(*shape)
    for seed in range(3):
        blocks, table, queries, pool = ragged_step(seed, shape, kernel.max_block_length, dtype)
        expected = TorchAttention().plan(blocks, table)(queries.float(), pool.float())
        output = kernel.plan(blocks, table)(queries, pool)
        torch.testing.assert_close(output.float(), expected, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("chunk_bytes", [1, 1 << 30], ids=["a block at a time", "all at once"])
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float16, 4e-3), (torch.bfloat16, 3e-2)], ids=str
)
def test_padded_attention_equals_the_twin(shape, chunk_bytes, dtype, tolerance):
    attention = PaddedAttention(7, chunk_bytes)
    for seed, attention.keys in enumerate([None, 160, 160]):
        blocks, table, queries, pool = ragged_step(seed, shape, 7, dtype)
        expected = TorchAttention().plan(blocks, table)(queries.float(), pool.float())
        output = attention.plan(blocks, table)(queries, pool)
        torch.testing.assert_close(output.float(), expected, atol=tolerance, rtol=tolerance)


def test_every_kernel_compiles_and_fits_each_cards_shared_memory(tmp_path):
    pytest.importorskip("triton")
    # Every kernel and the largest attention on each card, and the other shapes on one with little memory.
    everywhere = ("smolvlm-ops", "moondream-vision")
    cases = [(card, "bfloat16", name) for card in (80, 86, 89, 90) for name in everywhere]
    cases += [(86, "bfloat16", name) for name in ("smolvlm-text", "moondream-text", "moondream-ops")]
    cases += [(86, "float32", name) for name in everywhere]
    cases += [(75, "float16", name) for name in ("smolvlm-ops", "smolvlm-vision")]
    cases += [(90, "bfloat16", name) for name in ("qwen-text", "qwen-ops")]
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, Path(__file__).with_name("compile_kernels.py")]
    command += [":".join(map(str, case)) for case in cases]
    lines = subprocess.check_output(command, env=environment, text=True).splitlines()
    for (card, dtype, name), kernels in zip(cases, map(json.loads, lines), strict=True):
        assert len(kernels) == (3 if name.endswith("ops") else 1)  # no second variant for unaligned pages
        for kernel in kernels:
            assert kernel["target"] == card and kernel["aligned"]
            assert kernel["shared_bytes"] <= SHARED_KIB[card] * 1024, (card, dtype, name)
