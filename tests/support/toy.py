"""A model whose next token hashes its row's whole KV history, and the same in plain Python."""

import random
from dataclasses import dataclass, field

import numpy as np
import torch

from engine.constraints.base import Constraint
from engine.constraints.masks import mask_of
from engine.execution import sampling
from engine.kernels import Kernels
from engine.models.base import ModelShape, VisionShape

VOCAB, EOS, IMAGE, PRIME = 13, 0, 12, 1_000_003
SHAPE = ModelShape(
    layers=1,
    width=1,
    heads=1,
    kv_heads=1,
    head_dim=1,
    vocab=VOCAB,
    context=48,
    tile=2,
    image_tokens=2,
    dtype=torch.int64,
    vision=VisionShape(layers=1, width=1, heads=1, patch=2, side=1),
)


# These three take numbers and tensors alike.
def _embed_image(pixel_sum, index):
    return 100 + 2 * pixel_sum + index


def _mix(key, stored_position, position):
    return (key * 7919 + stored_position * 31 + 1) % PRIME * (position * position + 17) % PRIME


def _score(state, token):
    return (state + 1) * (token * token * 104_729 + 7) % PRIME


def visible_pages(blocks, page_table, tokens):
    """Each token's pages and which of them it sees, both [tokens, context], with nothing read on the host."""
    index = torch.arange(tokens, device=blocks.device)[:, None]
    member = (blocks[:, 0] <= index) & (index < blocks[:, 0] + blocks[:, 1])  # [tokens, blocks]
    own_block = (member[:, :, None] * blocks).sum(1).T[:, :, None]
    first, _, start, row, prefix_row, prefix_length, open_end, fork, shift = own_block
    positions = torch.arange(page_table.shape[1], device=blocks.device)
    owners = torch.where(positions < prefix_length, prefix_row, row)
    columns = (positions + shift * (positions >= fork)).clamp(max=len(positions) - 1)
    visible = (positions <= start + index - first) | (positions < open_end)
    return page_table[owners, columns].long(), visible


class ToyAttention:
    name = "toy"
    max_block_length = 3

    def plan(self, blocks, page_table):
        def attend(queries, pool):
            pages, visible = visible_pages(blocks, page_table, len(queries))
            keys, stored_positions = pool[pages][..., 0].unbind(2)
            mixed = _mix(keys, stored_positions, torch.arange(pages.shape[1], device=pages.device))
            return (mixed * visible).sum(1)[:, None, None] % PRIME

        return attend


class ToyOps:
    def rotate_and_store(self, qkv, rotary, pool, pages):
        pool.index_copy_(0, pages, qkv[:, 1:])
        return qkv[:, :1]


KERNELS = Kernels(ToyOps(), ToyAttention(), ToyAttention())


class ToyModel:
    shape = SHAPE
    regions = None
    shortlist = ()

    def encode(self, pixels, places, attention):
        return pixels.flatten(1).sum(1, keepdim=True)

    def project(self, features, places):
        return _embed_image(features, torch.arange(SHAPE.image_tokens, device=features.device)[:, None])

    def embed(self, tokens):
        return tokens[:, None]

    def forward(self, hidden, positions, attention):
        return hidden, attention(0, torch.stack([hidden, hidden, positions.T], 1), None)[:, 0]

    def finish(self, hidden, attended):
        return attended

    def logits(self, hidden):
        return _score(hidden, torch.arange(VOCAB, device=hidden.device)) / 2**18


@dataclass
class ToyGrammar(Constraint):
    """What it allows depends on every token so far."""

    salt: int
    length: int = 99
    seen: list = field(default_factory=list)

    @property
    def complete(self):
        return len(self.seen) == self.length

    def allowed(self):
        return [token for token in range(VOCAB) if (token + self.salt + sum(self.seen)) % 3 == 0]

    def mask(self):
        return mask_of(self.allowed(), VOCAB)

    def advance(self, token, sampled):
        self.seen.append(token)


@dataclass
class Question:
    tokens: tuple
    max_tokens: int = 8
    ends: frozenset = frozenset([EOS])
    grammar: tuple | None = None  # ToyGrammar's arguments
    seed: int | None = None  # None is greedy
    draft: tuple = ()


def picture(value):
    return np.full((SHAPE.tile, SHAPE.tile, 3), value, np.uint8)


def decode_alone(prefix, question):
    """(tokens, finish), one at a time with no device, pool or pipeline. prefix: tokens and pictures."""
    history = []
    for part in [*prefix, *question.tokens]:
        if isinstance(part, np.ndarray):
            history += [_embed_image(int(part.sum()), index) for index in range(SHAPE.image_tokens)]
        else:
            history.append(part)
    grammar = question.grammar and ToyGrammar(*question.grammar)
    rng, output = random.Random(question.seed), []
    while len(output) < question.max_tokens:
        state = sum(_mix(key, position, position) for position, key in enumerate(history + output)) % PRIME
        allowed = grammar.allowed() if grammar else range(VOCAB)
        scores = [_score(state, token) / 2**18 if token in allowed else -np.inf for token in range(VOCAB)]
        if question.seed is None:
            output.append(int(np.argmax(scores)))
        else:
            draws = torch.tensor([[1.0], [0.9], [rng.random()]])
            output.append(int(sampling.draw(torch.tensor([scores]), *draws)))
        if output[-1] in question.ends:
            return tuple(output), "stop"
        if grammar:
            grammar.advance(output[-1], 0)
            if grammar.complete:
                return tuple(output), "stop"
    return tuple(output), "length"
