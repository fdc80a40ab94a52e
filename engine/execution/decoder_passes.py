"""The device's state, and the decoder's passes over it: forward and sample.

A pass depends on its sizes and on tensors that never move, so it can be captured as a graph.
"""

from typing import cast

import torch
from torch import Tensor

from engine.execution import sampling
from engine.execution.slot import LAST_SAMPLED, NO_PROBE, Tables, first_fed_back
from engine.kernels import Kernels
from engine.loop.capacity import Capacity
from engine.models.base import Model


class DecoderPasses:
    """Owns the KV pool, the page table and the stored embeddings, and runs the decoder over them."""

    def __init__(self, model: Model, kernels: Kernels, capacity: Capacity, device: torch.device) -> None:
        def zeros(size: tuple[int, ...], dtype: torch.dtype) -> Tensor:
            return torch.zeros(size, dtype=dtype, device=device)

        shape = model.shape
        self._model = model
        self._kernels = kernels
        # One set serves both slots: the compute stream orders each upload after the last pass that read it.
        self.tables = Tables.allocate(zeros, capacity, shape)
        pages = 1 + capacity.pages + capacity.reused_tiles * capacity.kept_columns
        pool_size = (shape.layers, pages, 2 * shape.kv_heads, shape.head_dim)
        self.kv = torch.empty(pool_size, dtype=shape.dtype, device=device)
        self.page_table = zeros((capacity.rows + 1, shape.context), torch.int32)
        self.last_sampled = zeros((capacity.rows + 1,), torch.int64)  # by row, never by batch position
        regions = first_fed_back(capacity, shape)
        self._stored = self.kv.new_empty(regions + capacity.rows + 1, shape.embedding_width)
        self.images = self._stored[:regions].unflatten(0, (-1, shape.image_tokens))  # by entry of the cache
        self._fed_back = self._stored[regions:]  # by row
        self._hidden = zeros((capacity.step_tokens, shape.width), shape.dtype)
        self._attended = zeros((capacity.step_tokens, shape.heads * shape.head_dim), shape.dtype)
        self._shortlist = torch.tensor(model.shortlist, dtype=torch.int64, device=device)
        self._layers = self.kv.unbind()
        self._bit_values = torch.tensor([1 << bit for bit in range(8)], dtype=torch.uint8, device=device)

    def copy_pages(self, table: Tensor, count: int) -> None:
        """Copies KV between a stream's kept pages and a prefix's own. `table` is `restores` or `saves`.

        A prefix gets copies, so that the next picture cannot change what a long answer is still reading.
        """
        source, destination, cell = table[:count].T  # each [count]
        self.kv.index_copy_(1, destination, self.kv.index_select(1, source))
        self.page_table.view(-1).index_copy_(0, cell, destination.int())

    def forward(self, tokens: int, blocks: int) -> None:
        """Runs the decoder over the step's tokens, and stores their keys and values."""
        table = self.tables.tokens[:tokens].T.contiguous()
        (token, page, stored, row, column), positions = table[:5], table[5:]  # [tokens]; [parts, tokens]
        self.page_table.view(-1).index_copy_(0, row * self.page_table.shape[1] + column, page.int())
        token = torch.where(token == LAST_SAMPLED, self.last_sampled.index_select(0, row), token)
        hidden = torch.where(
            stored[:, None] > 0, self._stored.index_select(0, stored), self._model.embed(token)
        )
        attend = self._kernels.attention.plan(self.tables.blocks[:blocks], self.page_table)

        def store_and_attend(layer: int, qkv: Tensor, rotary: Tensor | None) -> Tensor:
            # Every write comes first, so a branch can read a prefix that is part of the same step.
            pool = self._layers[layer]
            return attend(self._kernels.ops.rotate_and_store(qkv, cast(Tensor, rotary), pool, page), pool)

        hidden, attended = self._model.forward(hidden, positions, store_and_attend)
        self._hidden[:tokens].copy_(hidden)
        self._attended[:tokens].copy_(attended)

    def _finish(self, token_index: Tensor) -> Tensor:
        """Runs the end of the last layer for the sampled tokens alone: [samples] -> [samples, width]"""
        return self._model.finish(*(x.index_select(0, token_index) for x in (self._hidden, self._attended)))

    def sample_yes_no(self, samples: int) -> None:
        """Samples a step that holds only yes/no questions, from the shortlist's rows of the output head."""
        table, results = self.tables.samples[:samples], self.tables.results[:samples]
        logits = self._model.logits(self._finish(table[:, 0]), short=True)  # [samples, shortlist]
        is_probed = (table[:, None, 2:] == self._shortlist[:, None]).any(2)
        results[:, 0].copy_(self._shortlist.index_select(0, logits.argmax(1)))
        results[:, 1].copy_(logits.log_softmax(1).masked_fill(~is_probed, -torch.inf).logsumexp(1))

    def sample(self, samples: int, masked: bool, random: bool, spatial: bool) -> None:
        """Samples from the whole output head. The flags say which of the optional tables are in use."""
        table, results = self.tables.samples[:samples], self.tables.results[:samples]
        token_index, row, probes = table[:, 0], table[:, 1], table[:, 2:]
        hidden = self._finish(token_index)
        logits = self._model.logits(hidden).float()  # [samples, vocab]
        if masked:
            unmasked = logits.logsumexp(1)  # [samples], as is `allowed`
            logits = sampling.apply_masks(logits, self.tables.masks[:samples], self._bit_values)
            allowed = logits.logsumexp(1)
            results[:, 4].copy_(allowed - unmasked)
            probed = logits.gather(1, probes.clamp(min=0)) - allowed[:, None]
            results[:, 1].copy_(probed.masked_fill(probes == NO_PROBE, -torch.inf).logsumexp(1))
        token = sampling.draw(logits, *self.tables.draws[:samples].T) if random else logits.argmax(1)
        self.last_sampled.index_copy_(0, row, token)
        results[:, 0].copy_(token)
        if spatial and self._model.regions:
            values, embeddings = self._model.regions(hidden, token)
            self._fed_back.index_copy_(0, row, embeddings)
            results[:, 2:4].copy_(values)
