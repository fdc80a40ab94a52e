"""A choice's probabilities against transformers' own scores."""

from collections import Counter

import pytest

from engine import Branch, Choice, Engine, EngineConfig, Request
from tests.support.gpu_path import DenseAttention, simulated_engine
from tests.support.oracle import Oracle, check_choice, noise
from tests.support.simulated import ORDERS, SimulatedDevice

ALIKE = ["no", "no person", "none", "Yes", "1", "10", "猫"]


@pytest.mark.parametrize("order", [*ORDERS, "cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_probabilities_are_transformers(tiny_model, order):
    """On the simulated device a step has eight samples, so the choices are spread over many."""
    if order in ORDERS:
        engine = simulated_engine(tiny_model, SimulatedDevice(order), DenseAttention())
    else:
        engine = Engine(EngineConfig(model=tiny_model, device=order, dtype="float32"))
    oracle, free = Oracle(tiny_model), Branch("Is it?", max_tokens=9)
    branches = [Branch("Is it?", constraint=Choice(ALIKE)), free, Branch("Or", constraint=Choice(["a", "b"]))]
    first, text, second = engine.generate(Request([noise(0)], branches))
    check_choice(first, oracle.choice_probabilities(oracle.inputs([noise(0)], "Is it?"), ALIKE))
    check_choice(second, oracle.choice_probabilities(oracle.inputs([noise(0)], "Or"), ["a", "b"]))
    assert text.tokens == oracle.generate(oracle.inputs([noise(0)], "Is it?"), 9)
    check_choice(engine.generate(Request([noise(0)], branches[:1]))[0], first.probabilities)


def test_with_a_temperature_choices_are_drawn_by_their_probabilities(tiny_model):
    engine, choice = Engine(EngineConfig(model=tiny_model, device="cpu")), Choice(["1", "2", "3"])
    results = engine.generate(
        Request([], [Branch("Hi", constraint=choice, temperature=1, seed=s) for s in range(300)])
    )
    counts = Counter(result.text for result in results)
    assert len(counts) > 1
    assert {c: counts[c] / 300 for c in choice.choices} == pytest.approx(results[0].probabilities, abs=0.08)


@pytest.mark.parametrize("choices", ["ab", ["a"], ["a", " "], ["a", "b", "a"]])
def test_bad_choices(choices):
    with pytest.raises(ValueError, match="choice"):
        Choice(choices)
