"""An engine with a real model's passes on the simulated device."""

from unittest.mock import patch

import numpy as np
import torch
from torch.nn.functional import scaled_dot_product_attention

from engine import Branch, Choice, Engine, EngineConfig, Json, Picture, Request, Result, YesNo
from engine.devices.choose import KernelChoice
from engine.kernels import Kernels
from engine.kernels.fused import TorchOps
from engine.loop.capacity import Capacity
from tests.support.oracle import noise
from tests.support.simulated import SimulatedDevice
from tests.support.toy import visible_pages

CAPACITY = Capacity(
    rows=8, pages=256, step_images=2, step_tokens=40, kept_images=10, reused_tiles=2, kept_columns=20
)


BRANCHES = [
    Branch("Describe it.", max_tokens=4, draft=[40, 41]),
    Branch("Is there a person?", constraint=YesNo()),
    Branch("Describe it.", max_tokens=3, temperature=1.0, seed=1),
    Branch("Which?", constraint=Choice(["yes", "yes no"])),
    Branch("Say it.", constraint=Json({"type": "array", "items": {"type": "boolean"}}), max_tokens=4),
]


def answers(engine):
    moved = np.vstack([noise(0)[:24], noise(1)[24:]])
    pictures = [Picture(noise(0), stream="a"), noise(2), Picture(moved, stream="a")]
    requests = [Request([picture], BRANCHES, id=str(number)) for number, picture in enumerate(pictures)]
    results = [event for event in engine.stream(*requests) if isinstance(event, Result)]
    assert [result.error for result in results] == [None] * 15
    return {(result.request, result.branch): (result.tokens, result.text) for result in results}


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
    """`attention` is one for both uses, or a function of (device, heads, kv_heads, head_dim, queries)."""
    make = attention if callable(attention) else lambda *_: attention

    def kernels(shape):
        place, vision = device.torch_device, shape.vision
        return Kernels(
            ops or TorchOps(),
            make(place, shape.heads, shape.kv_heads, shape.head_dim, 32),
            make(place, vision.heads, vision.heads, vision.head_dim, 64),
        )

    return engine_with(
        model, device, [KernelChoice("the test's kernels", kernels, True)], capacity, **options
    )


def engine_in_order(model, order):
    """An engine with two entries, on the simulated device in one of its orders, or on "cuda"."""
    if order == "cuda":
        return Engine(EngineConfig(model=model, device=order, dtype="float32", reused_tiles=2))
    return simulated_engine(model, SimulatedDevice(order), DenseAttention())


def engine_with(model, device, choices, capacity=CAPACITY, **options):
    with (
        patch("engine.runners.hardware.choose_device", return_value=device),
        patch("engine.runners.hardware.choose_kernels", return_value=choices),
        patch(
            "engine.runners.hardware.choose_capacity",
            side_effect=capacity if callable(capacity) else lambda *_: capacity,
        ),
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
