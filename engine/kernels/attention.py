"""Attention over the paged KV pool: the interface, and the plain-torch twin of the kernel.

A step's tokens come in blocks, each a run of consecutive positions of one row. A key at a position
under the block's `prefix_length` is found through the prefix's row of the page table, any other
through the block's own. A query sees the keys up to its own position, and all before `open_end`.
A block of length 0 is padding.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention


class Block(NamedTuple):
    """A run of one row's tokens, and where their keys are."""

    first_token: int  # index among the step's tokens
    length: int
    start: int  # position of the first token
    row: int
    prefix_row: int
    prefix_length: int
    open_end: int = 0
    fork: int = 0  # from this position on, a key's column of the table is its position plus `shift`
    shift: int = 0


# (queries [tokens, heads, head_dim], one layer's pool [pages, 2 * kv_heads, head_dim], keys first)
# -> [tokens, heads, head_dim], undefined for a token that is in no block
Attend = Callable[[Tensor, Tensor], Tensor]


class PagedAttention(Protocol):
    name: str
    max_block_length: int

    def plan(self, blocks: Tensor, page_table: Tensor) -> Attend:
        """Prepares one step's attention, for all layers.

        blocks: [n, len(Block)]; page_table: [rows, context]
        """


class TorchAttention:
    """The reference attention. It reads the blocks on the host, which is a sync anywhere but on a CPU."""

    name = "torch"
    max_block_length = 1 << 30

    def plan(self, blocks: Tensor, page_table: Tensor) -> Attend:
        by_length: dict[int, list[Block]] = {}
        for block in map(Block._make, blocks.tolist()):
            if block.length:
                by_length.setdefault(block.length, []).append(block)
        batches = [_Batch(alike, page_table) for alike in by_length.values()]

        def attend(queries: Tensor, pool: Tensor) -> Tensor:
            output = queries.new_zeros(queries.shape)
            for batch in batches:
                output.index_copy_(0, batch.tokens, batch.attend(queries, pool))
            return output

        return attend


class _Batch:
    """Blocks of one length, padded to the longest context among them."""

    def __init__(self, blocks: list[Block], page_table: Tensor) -> None:
        device = page_table.device
        columns = torch.tensor(blocks, device=device).T[:, :, None]  # [len(Block), blocks, 1]
        first_token, _, start, row, prefix_row, prefix_length, open_end, fork, shift = columns
        offsets = torch.arange(blocks[0].length, device=device)
        last_seen = torch.maximum(start + offsets, open_end - 1)  # [blocks, length]
        keys = max(max(block.start + block.length, block.open_end) for block in blocks)
        key_positions = torch.arange(keys, device=device)
        # Padding repeats the last real key: an unwritten page may hold NaN, which no mask hides.
        written = torch.minimum(key_positions, last_seen[:, -1:])  # [blocks, keys]
        owners = torch.where(written < prefix_length, prefix_row, row)
        self.tokens = (first_token + offsets).flatten()
        self.pages = page_table[owners, written + shift * (written >= fork)].flatten()
        self._blocks = len(blocks)
        visible = (key_positions <= last_seen[:, :, None])[:, None]  # [blocks, 1, length, keys]
        self.visible = None if visible.all() else visible

    def attend(self, queries: Tensor, pool: Tensor) -> Tensor:
        blocks = self._blocks
        own_queries = queries.index_select(0, self.tokens).unflatten(0, (blocks, -1)).transpose(1, 2)
        keys, values = pool.index_select(0, self.pages).unflatten(0, (blocks, -1)).transpose(1, 2).chunk(2, 1)
        output = scaled_dot_product_attention(own_queries, keys, values, self.visible, enable_gqa=True)
        return output.transpose(1, 2).flatten(0, 1)  # [blocks * length, heads, head_dim]
