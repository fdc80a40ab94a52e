"""An engine with a real model's passes on the simulated device."""

from unittest.mock import patch

import torch
from torch.nn.functional import scaled_dot_product_attention

from engine import Engine, EngineConfig
from engine.kernels.fused import TorchOps
from engine.loop.capacity import Capacity
from tests.support.toy import visible_pages

CAPACITY = Capacity(rows=8, pages=256, step_images=2, step_tokens=40, kept_images=10, reused_tiles=2)


class DenseAttention:
    """Reads nothing on the host, like the kernel, and unlike the kernel can be recorded on a CPU."""

    name = "dense"
    max_block_length = 5

    def plan(self, blocks, page_table):
        def attend(queries, pool):
            pages, visible = visible_pages(blocks, page_table[:, :96], len(queries))
            keys, values = torch.where(visible[:, :, None, None], pool[pages], 0).transpose(1, 2).chunk(2, 1)
            mask = visible[:, None, None]
            output = scaled_dot_product_attention(queries[:, :, None], keys, values, mask, enable_gqa=True)
            return output[:, :, 0]

        return attend


def simulated_engine(model, device, attention, capacity=CAPACITY, ops=None, **options):
    with (
        patch("engine.engine.choose_device", return_value=device),
        patch(
            "engine.engine.choose_attention",
            side_effect=attention if callable(attention) else lambda *_: attention,
        ),
        patch("engine.engine.choose_ops", return_value=ops or TorchOps()),
        patch("engine.engine.choose_capacity", return_value=capacity),
    ):
        engine = Engine(EngineConfig(model=str(model), dtype="float32", target_ms=1e9, **options))
    passes, vision = engine._pipeline.runner.passes, engine._pipeline.runner.vision
    for unwritten in (
        passes.kv,
        passes._stored,
        vision.kv,
        vision.features,
    ):  # what is unwritten must never be read
        unwritten.fill_(torch.nan)
    return engine
