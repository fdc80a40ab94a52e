"""Paged attention in torch's own operators that reads nothing on the host, so a graph can hold it."""

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from engine.kernels.attention import Attend

_CHUNK_BYTES = 128 << 20


class PaddedAttention:
    """Pads every block to one length and `keys` keys, and takes the blocks in chunks to bound its memory.

    Padding costs as much as real work here, so the caller should keep `keys` and the count of blocks tight.
    """

    name = "torch"

    def __init__(self, max_block_length: int = 32, chunk_bytes: int = _CHUNK_BYTES) -> None:
        self.max_block_length = max_block_length
        self.keys: int | None = None  # the most that a block of the next plan sees; by default the context
        self._chunk_bytes = chunk_bytes

    def plan(self, blocks: Tensor, page_table: Tensor) -> Attend:
        columns = blocks.long().T[:, :, None]  # [len(Block), blocks, 1]
        first_token, length, start, row, prefix_row, prefix_length, open_end, fork, shift = columns
        offsets = torch.arange(self.max_block_length, device=blocks.device)
        positions = torch.arange(self.keys or page_table.shape[1], device=blocks.device)
        # Padding repeats the last real query and key: an unwritten page may hold NaN, which no mask hides.
        real_offsets = torch.minimum(offsets, length - 1).clamp(min=0)  # [blocks, block length]
        last_seen = torch.maximum(start + real_offsets, open_end - 1)
        written = torch.minimum(positions, last_seen[:, -1:])  # [blocks, keys]
        owners = torch.where(written < prefix_length, prefix_row, row)
        pages = page_table[owners, written + shift * (written >= fork)]
        sources = first_token + real_offsets
        targets = (sources + 1) * (offsets < length)  # rows of an output whose first row takes the padding

        def attend(queries: Tensor, pool: Tensor) -> Tensor:
            tokens, heads, head_dim = queries.shape
            group = 2 * heads // pool.shape[1]
            output = queries.new_zeros(1 + tokens, heads, head_dim)
            bytes_per_key = pool[0].nbytes + 4 * heads * self.max_block_length  # with its float32 scores
            count = max(1, self._chunk_bytes // (len(positions) * bytes_per_key))
            for first in range(0, len(blocks), count):
                chunk = slice(first, first + count)
                keys, values = pool[pages[chunk]].transpose(1, 2).chunk(2, 1)  # [n, kv_heads, keys, head_dim]
                # Heads that share keys become one head's queries: [n, kv_heads, group * length, head_dim]
                own = queries[sources[chunk]].transpose(1, 2).unflatten(1, (-1, group)).flatten(2, 3)
                visible = positions <= last_seen[chunk].repeat(1, group)[:, None, :, None]
                result = scaled_dot_product_attention(own, keys, values, visible)
                by_token = result.unflatten(2, (group, -1)).flatten(1, 2).transpose(1, 2).flatten(0, 1)
                output.index_copy_(0, targets[chunk].flatten(), by_token)
            return output[1:]

        return attend
