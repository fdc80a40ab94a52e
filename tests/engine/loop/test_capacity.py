"""Engines that share a GPU."""

from dataclasses import replace
from unittest.mock import patch

import torch

from engine.loop.capacity import choose_capacity
from engine.models.base import VisionShape
from tests.support.toy import SHAPE

GIB = 1 << 30
VISION = VisionShape(layers=24, width=1024, heads=16, patch=16, side=32)
LARGE = replace(SHAPE, layers=36, width=2560, kv_heads=8, head_dim=128, dtype=torch.bfloat16, vision=VISION)


def capacity(share, *, weights, others):
    """On a card of 24 GiB, of which other processes hold `others`."""
    with (
        patch("torch.cuda.mem_get_info", return_value=((24 - weights - others) * GIB, 24 * GIB)),
        patch("torch.cuda.memory_allocated", return_value=weights * GIB),
    ):
        return choose_capacity(torch.device("cuda"), LARGE, None, None, share)


def pool_gib(capacity):
    return round(capacity.pages * LARGE.kv_bytes_per_token / GIB, 2)


def test_a_share_is_the_same_whoever_loads_first():
    first, last = (capacity(0.5, weights=6, others=others) for others in (0, 12))
    assert first == last and pool_gib(first) == 2
    assert 0 < first.reused_tiles < capacity(1.0, weights=6, others=0).reused_tiles


def test_weights_beyond_the_share_leave_a_small_pool_and_no_share_exceeds_what_is_free():
    assert pool_gib(capacity(0.5, weights=16, others=0)) == 1
    assert pool_gib(capacity(0.5, weights=6, others=15)) == 1
