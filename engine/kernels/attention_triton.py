"""Attention over the paged KV pool, in Triton. `attention.py` has the layout and the twin."""

import math

import triton
import triton.language as tl
from torch import Tensor

from engine.kernels.attention import Attend

KEY_TILE = 64
_KEY_TILE_BYTES = 16 << 10  # with more, the kernel exceeds the 99 KiB of shared memory of sm_86 and sm_89


class TritonAttention:
    name = "triton"

    def __init__(self, heads: int, kv_heads: int, head_dim: int, queries: int = 32) -> None:
        group = heads // kv_heads
        query_tile = max(queries, triton.next_power_of_2(group))
        self.max_block_length = query_tile // group
        self.constants = {
            "KV_HEADS": kv_heads,
            "GROUP": group,
            "HEAD_DIM": head_dim,
            "SCALE": math.log2(math.e) / math.sqrt(head_dim),  # for exp2
            "DIM_TILE": max(16, triton.next_power_of_2(head_dim)),
            "QUERY_TILE": query_tile,
        }

    def plan(self, blocks: Tensor, page_table: Tensor) -> Attend:
        def attend(queries: Tensor, pool: Tensor) -> Tensor:
            output = queries.new_empty(queries.shape)
            key_bytes = int(self.constants["DIM_TILE"]) * pool.itemsize
            paged_attention[len(blocks), self.constants["KV_HEADS"]](
                queries,
                pool,
                page_table,
                blocks,
                output,
                queries.stride(0),
                page_table.stride(0),
                blocks.stride(0),
                KEY_TILE=max(16, min(KEY_TILE, _KEY_TILE_BYTES // key_bytes)),
                **self.constants,
            )
            return output

        return attend


@triton.jit  # type: ignore[untyped-decorator]
def paged_attention(
    queries: tl.tensor,  # [tokens, heads, HEAD_DIM], a slice of the fused projection
    pool: tl.tensor,  # [pages, 2 * KV_HEADS, HEAD_DIM]
    page_table: tl.tensor,  # [rows, context]
    blocks: tl.tensor,  # [blocks, len(Block)]
    output: tl.tensor,  # [tokens, heads, HEAD_DIM]
    query_stride: tl.tensor,
    table_stride: tl.tensor,
    block_stride: tl.tensor,
    KV_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    SCALE: tl.constexpr,
    DIM_TILE: tl.constexpr,
    QUERY_TILE: tl.constexpr,
    KEY_TILE: tl.constexpr,
) -> None:
    """One program takes a block and a KV head, with all the query heads that share that head's keys."""
    block = blocks + tl.program_id(0) * block_stride
    kv_head = tl.program_id(1)
    length = tl.load(block + 1)
    if length == 0:
        return
    first_token = tl.load(block)
    start = tl.load(block + 2)
    row = tl.load(block + 3)
    prefix_row = tl.load(block + 4)
    prefix_length = tl.load(block + 5)
    open_end = tl.load(block + 6)
    fork = tl.load(block + 7)
    shift = tl.load(block + 8)

    pairs = tl.arange(0, QUERY_TILE)
    offsets = pairs // GROUP
    dims = tl.arange(0, DIM_TILE)[None, :]
    tokens = (first_token + offsets)[:, None]
    head_dims = (kv_head * GROUP + pairs % GROUP)[:, None] * HEAD_DIM + dims
    real = (offsets < length)[:, None] & (dims < HEAD_DIM)
    query = tl.load(queries + tokens * query_stride + head_dims, mask=real, other=0.0)

    # A running softmax. Every query sees position 0, so `peak` is finite after the first tile.
    peak = tl.full([QUERY_TILE], float("-inf"), tl.float32)
    total = tl.zeros([QUERY_TILE], tl.float32)
    weighted = tl.zeros([QUERY_TILE, DIM_TILE], tl.float32)
    last_seen = tl.maximum(start + offsets, open_end - 1)
    end = tl.maximum(start + length, open_end)
    for first_key in range(0, end, KEY_TILE):
        positions = first_key + tl.arange(0, KEY_TILE)
        written = positions < end
        owners = tl.where(positions < prefix_length, prefix_row, row)
        columns = tl.where(positions < fork, positions, positions + shift)
        pages = tl.load(page_table + owners * table_stride + columns, mask=written, other=0)
        entries = pool + (pages.to(tl.int64)[:, None] * 2 * KV_HEADS + kv_head) * HEAD_DIM + dims
        present = written[:, None] & (dims < HEAD_DIM)
        keys = tl.load(entries, mask=present, other=0.0)
        values = tl.load(entries + KV_HEADS * HEAD_DIM, mask=present, other=0.0)

        # "ieee" keeps float32 out of TF32; it changes nothing for 16-bit types.
        scores = tl.dot(query, tl.trans(keys), input_precision="ieee") * SCALE
        scores = tl.where(positions[None, :] <= last_seen[:, None], scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        rescale = tl.exp2(peak - new_peak)
        weights = tl.exp2(scores - new_peak[:, None])
        total = total * rescale + tl.sum(weights, 1)
        weighted = weighted * rescale[:, None]
        weighted += tl.dot(weights.to(values.dtype), values, input_precision="ieee")
        peak = new_peak

    result = (weighted / total[:, None]).to(output.dtype.element_ty)
    tl.store(output + tokens * (KV_HEADS * GROUP * HEAD_DIM) + head_dims, result, mask=real)
