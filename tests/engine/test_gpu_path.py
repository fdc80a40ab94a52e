"""The real model's passes as a GPU runs them: padded, captured, and with no wait for the host."""

from functools import partial

import numpy as np
import pytest
import torch

from engine import Branch, Choice, Engine, EngineConfig, Json, Picture, Request, Result, YesNo
from tests.support.gpu_path import DenseAttention, simulated_engine
from tests.support.hidden_syncs import HiddenSyncs
from tests.support.oracle import noise
from tests.support.simulated import SimulatedDevice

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


@pytest.fixture(scope="module")
def expected(tiny_model):
    return answers(Engine(EngineConfig(model=tiny_model, device="cpu", dtype="float32")))


@pytest.fixture
def engine_on(tiny_model):
    return partial(simulated_engine, tiny_model)


def test_captured_graphs_give_the_same_answers(engine_on, expected):
    assert answers(engine_on(SimulatedDevice("random"), DenseAttention())) == expected


def test_the_model_has_no_hidden_sync(engine_on, expected):
    device = SimulatedDevice("late", graphs=False)
    engine = engine_on(device, DenseAttention())
    with HiddenSyncs(device) as syncs:
        assert answers(engine) == expected
    assert syncs.found == []


def test_the_triton_kernels_in_the_loop(engine_on, expected, tiny_model):
    kernel = pytest.importorskip("engine.kernels.attention_triton")
    if torch.cuda.is_available():
        engine = Engine(EngineConfig(model=tiny_model, device="cuda", dtype="float32"))
    else:
        device = SimulatedDevice("late")
        device.capture = lambda work: work  # padded, but the interpreter's work cannot be recorded
        ops = pytest.importorskip("engine.kernels.fused_triton").TritonOps()
        engine = engine_on(device, lambda _, *shape: kernel.TritonAttention(*shape), ops=ops)
    assert answers(engine) == expected


@pytest.mark.gpu
def test_a_tick_has_no_hidden_sync_on_cuda(tiny_model, expected):
    engine = Engine(EngineConfig(model=tiny_model, device="cuda", dtype="float32"))
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert answers(engine) == expected
    finally:
        torch.cuda.set_sync_debug_mode("default")
