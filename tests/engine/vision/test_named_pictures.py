"""A picture with a key is encoded once, however many requests hold it."""

import random

import pytest

from engine import Branch, Engine, EngineConfig, Picture, Request, Result
from tests.support.gpu_path import DenseAttention, simulated_engine
from tests.support.oracle import noise
from tests.support.simulated import ORDERS, SimulatedDevice

BRANCHES = [Branch("What happens?", max_tokens=4)]


def answers(engine, windows, *, named):
    requests = [Request([Picture(noise(n), str(n) if named else None) for n in w], BRANCHES) for w in windows]
    results = {e.request: e.tokens for e in engine.stream(*requests) if isinstance(e, Result)}
    return [results[request.id] for request in requests]


def count_tiles(engine):
    runner, tiles = engine._pipeline.runner, []
    launch = runner.launch
    runner.launch = lambda slot, step: (tiles.append(step.tiles), launch(slot, step))
    return tiles


@pytest.mark.parametrize(("tiles", "each"), [(False, 1), (True, 17)])
def test_sliding_windows_encode_each_frame_once(tiny_model, tiles, each):
    engine = Engine(EngineConfig(model=tiny_model, device="cpu", dtype="float32", tiles=tiles))
    windows, encoded = [range(first, first + 3) for first in range(6)], count_tiles(engine)
    named = answers(engine, windows, named=True)
    assert sum(encoded) == 8 * each
    assert named == answers(engine, windows, named=False) and len(set(named)) > 1
    assert sum(encoded) == (8 + 18) * each


@pytest.mark.parametrize("order", ORDERS)
def test_eviction_changes_no_answer(tiny_model, order):
    rng = random.Random(0)
    windows = [rng.choices(range(16), k=3) for _ in range(24)]
    engine = simulated_engine(tiny_model, SimulatedDevice(order), DenseAttention())
    encoded = count_tiles(engine)
    named = answers(engine, windows, named=True)
    assert 16 < sum(encoded) < 60
    assert named == answers(engine, windows, named=False)
