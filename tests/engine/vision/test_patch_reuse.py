"""Patch reuse in the engine: that its error does not build up, and that streams stay apart."""

import random

import numpy as np
import pytest
import torch

from engine import Branch, Engine, EngineConfig, Picture, Request, Result, YesNo
from tests.support.gpu_path import engine_in_order
from tests.support.oracle import noise
from tests.support.simulated import ORDERS

QUESTION = [Branch("Is it?", constraint=YesNo())]


def wandering(seed, count):
    """A fixed scene, in which one patch changes a little at each frame."""
    frame, rng = noise(seed), random.Random(seed)
    for number in range(count):
        frame, (top, left) = frame.copy(), (8 * rng.randrange(4) for _ in "yx")
        frame[top : top + 2, left : left + 2] ^= noise(1000 * seed + number, 2) | 128
        yield frame


def ask(engine, *pictures):
    requests = [Request([picture], QUESTION) for picture in pictures]
    results = {event.request: event for event in engine.stream(*requests) if isinstance(event, Result)}
    return [results[request.id] for request in requests]


@pytest.fixture
def engine(tiny_model):
    return Engine(EngineConfig(model=tiny_model, device="cpu", dtype="float32", reused_tiles=2))


def test_error_does_not_build_up_and_dies_away(engine):
    def error(frame):
        ask(engine, Picture(frame, stream="a"))
        reused = engine._pipeline.runner.passes.images[1].clone()
        ask(engine, frame)
        return float(torch.dist(reused, engine._pipeline.runner.passes.images[1]) / reused.norm())

    frames = list(wandering(0, 300))
    errors = [error(frame) for frame in frames]
    assert errors[0] < 1e-5 < np.mean(errors[200:]) < 1.3 * np.mean(errors[20:120])
    assert [error(frames[-1]) for _ in range(32)][-1] < 1e-5


def test_exact_keeps_nothing(tiny_model):
    engine = Engine(EngineConfig(model=tiny_model, device="cpu", exact=True))
    results = ask(engine, *(Picture(frame, stream="a") for frame in wandering(0, 3)))
    assert [result.reuse.patches_encoded for result in results] == [16] * 3 and engine.info.shortcuts == ()


@pytest.mark.parametrize("order", [*ORDERS, pytest.param("cuda", marks=pytest.mark.gpu)])
def test_streams_never_affect_each_other(engine, tiny_model, order):
    """Three streams share two entries. Each answers as it would alone, from its last whole encoding."""
    shared = engine_in_order(tiny_model, order)
    scenes = {name: wandering(seed, 99) for seed, name in enumerate("abc")}
    history = {name: [] for name in scenes}
    # `c` finds no entry until `a` has been idle; then `a` comes back, and takes the entry of `b`.
    for names in ["abc"] * 4 + ["bc"] * 14 + ["ac"] * 14 + ["cca"] * 2:
        pictures = [Picture(next(scenes[name]), stream=name) for name in names]
        for picture, result in zip(pictures, ask(shared, *pictures), strict=True):
            history[picture.stream].append((picture, result))
    for name, seen in history.items():
        wholes = [result.reuse.patches_encoded == 16 for _, result in seen]
        assert (sum(wholes) > 1) == (name != "b") and not wholes[-1]
        for whole, (picture, result) in zip(wholes, seen, strict=True):
            if whole:
                engine.forget(name)
            assert result.probability == pytest.approx(ask(engine, picture)[0].probability, abs=1e-5)
        engine.forget(name)


def test_a_name_that_is_used_again_starts_afresh(engine):
    first, second = wandering(0, 2)
    for forgets, frame in [(True, second), (False, noise(9))]:
        ask(engine, Picture(first, stream="a"))
        if forgets:
            engine.forget("a")
        named, plain = ask(engine, Picture(frame, stream="a"), frame)
        assert named.probability == pytest.approx(plain.probability, abs=1e-6)


def test_moondreams_tiles_are_kept_as_far_as_there_is_room(tiny_moondream):
    engine = Engine(
        EngineConfig(model=tiny_moondream, device="cpu", dtype="float32", tiles=True, reused_tiles=4)
    )
    picture = Picture(noise(0, 30), stream="a")
    first, again, plain = ask(engine, picture, picture, picture.pixels)
    assert [r.reuse.patches_encoded for r in (first, again)] == [10 * 25, 6 * 25]
    assert [first.probability, again.probability] == pytest.approx([plain.probability] * 2, abs=1e-5)
