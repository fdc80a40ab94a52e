"""The real model's passes as a GPU runs them: padded, captured, and with no wait for the host."""

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from engine import Branch, Engine, EngineConfig, Request, Result, YesNo
from engine.loop.capacity import Capacity
from tests.support.hidden_syncs import HiddenSyncs
from tests.support.oracle import noise
from tests.support.simulated import SimulatedDevice
from tests.support.toy import visible_pages

BRANCHES = [
    Branch("Describe it.", max_tokens=4),
    Branch("Is there a person?", constraint=YesNo()),
    Branch("Describe it.", max_tokens=3, temperature=1.0, seed=1),
]


class DenseAttention:
    """Reads nothing on the host, like the kernel, and unlike the kernel can be recorded on a CPU."""

    name = "dense"
    max_block_length = 5

    def plan(self, blocks, page_table):
        def attend(queries, pool):
            pages, visible = visible_pages(blocks, page_table[:, :64], len(queries))
            keys, values = torch.where(visible[:, :, None, None], pool[pages], 0).transpose(1, 2).chunk(2, 1)
            mask = visible[:, None, None]
            return scaled_dot_product_attention(queries[:, :, None], keys, values, mask, enable_gqa=True)[
                :, :, 0
            ]

        return attend


def answers(engine):
    requests = [Request([noise(seed)], BRANCHES, id=str(seed)) for seed in range(3)]
    results = [event for event in engine.stream(*requests) if isinstance(event, Result)]
    assert [result.error for result in results] == [None] * 9
    return {(result.request, result.branch): result.tokens for result in results}


@pytest.fixture(scope="module")
def expected(tiny_model):
    return answers(Engine(EngineConfig(model=tiny_model, device="cpu", dtype="float32")))


@pytest.fixture
def engine_on(tiny_model, monkeypatch):
    def build(device, attention):
        capacity = Capacity(rows=8, pages=256, step_images=2, step_tokens=40)
        monkeypatch.setattr("engine.engine.choose_device", lambda _: device)
        monkeypatch.setattr("engine.engine.choose_attention", lambda *_: attention)
        monkeypatch.setattr("engine.engine.choose_capacity", lambda *_: capacity)
        engine = Engine(EngineConfig(model=tiny_model, dtype="float32", target_ms=1e9))
        engine._pipeline.runner.passes.kv.fill_(torch.nan)  # what is unwritten must never be read
        return engine

    return build


def test_captured_graphs_give_the_same_answers(engine_on, expected):
    assert answers(engine_on(SimulatedDevice("random"), DenseAttention())) == expected


def test_the_model_has_no_hidden_sync(engine_on, expected):
    device = SimulatedDevice("late", graphs=False)
    engine = engine_on(device, DenseAttention())
    with HiddenSyncs(device) as syncs:
        assert answers(engine) == expected
    assert syncs.found == []


def test_the_triton_kernel_in_the_loop(engine_on, expected, tiny_model):
    kernel = pytest.importorskip("engine.kernels.attention_triton")
    if torch.cuda.is_available():
        engine = Engine(EngineConfig(model=tiny_model, device="cuda", dtype="float32"))
    else:
        device = SimulatedDevice("late")
        device.capture = lambda work: work  # padded, but the interpreter's work cannot be recorded
        engine = engine_on(device, kernel.TritonAttention(heads=6, kv_heads=2, head_dim=8))
    assert answers(engine) == expected


@pytest.mark.gpu
def test_a_tick_has_no_hidden_sync_on_cuda(tiny_model, expected):
    engine = Engine(EngineConfig(model=tiny_model, device="cuda", dtype="float32"))
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert answers(engine) == expected
    finally:
        torch.cuda.set_sync_debug_mode("default")
