"""The real model's passes as a GPU runs them: padded, captured, and with no wait for the host."""

from functools import partial

import pytest
import torch

from engine import Engine, EngineConfig
from tests.support.gpu_path import DenseAttention, answers, simulated_engine
from tests.support.hidden_syncs import HiddenSyncs
from tests.support.simulated import SimulatedDevice


@pytest.fixture(scope="module")
def expected(tiny_model):
    return answers(Engine(EngineConfig(model=tiny_model, device="cpu", dtype="float32")))


@pytest.fixture
def engine_on(tiny_model):
    return partial(simulated_engine, tiny_model)


def test_captured_graphs_give_the_same_answers(engine_on, expected):
    engine = engine_on(SimulatedDevice("random"), DenseAttention())
    assert answers(engine) == expected  # as each size is first used and then captured
    engine.warm_up()
    engine.forget("a")
    assert answers(engine) == expected


def test_the_model_has_no_hidden_sync(engine_on, expected):
    device = SimulatedDevice("late", graphs=False)
    engine = engine_on(device, DenseAttention())
    with HiddenSyncs(device) as syncs:
        assert answers(engine) == expected
    assert syncs.found == []


@pytest.mark.usefixtures("quick_interpreter")
def test_the_triton_kernels_in_the_loop(engine_on, expected, tiny_model):
    kernel = pytest.importorskip("engine.kernels.attention_triton")
    if torch.cuda.is_available():
        engine = Engine(EngineConfig(model=tiny_model, device="cuda", dtype="float32"))
        assert (engine.info.kernels, engine.info.fallbacks) == ("triton", ())
    else:
        device = SimulatedDevice("late")
        device.capture = lambda work: work  # padded, but the interpreter's work cannot be recorded
        ops = pytest.importorskip("engine.kernels.fused_triton").TritonOps()
        engine = engine_on(device, lambda _, *shape: kernel.TritonAttention(*shape), ops=ops)
    assert answers(engine) == expected


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_a_tick_has_no_hidden_sync_on_cuda(tiny_model, expected, dtype):
    engine = Engine(EngineConfig(model=tiny_model, device="cuda", dtype=dtype))
    torch.cuda.set_sync_debug_mode("error")
    try:
        found = answers(engine)  # it checks that none failed
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert engine.info.fallbacks == () and (dtype != "float32" or found == expected)
