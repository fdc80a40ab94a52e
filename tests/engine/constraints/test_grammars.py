"""JSON under a schema, inside the pipelined loop."""

import json
import random
import threading
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import jsonschema
import pytest

from engine import Branch, Engine, EngineConfig, Json, Request, Result
from engine.constraints import grammars
from engine.constraints.schema import unusable_schema
from engine.kernels.attention import TorchAttention
from engine.loop.capacity import Capacity
from tests.support.gpu_path import simulated_engine
from tests.support.oracle import noise
from tests.support.simulated import SimulatedDevice
from tests.support.waiting import PATIENCE_S

CAPACITY = Capacity(rows=48, pages=9000, step_images=4, step_tokens=160, kept_images=40)
LEAVES = [
    {"type": "boolean"},
    {"type": "null"},
    {"type": "integer", "minimum": -20, "maximum": 300},
    {"type": "integer", "exclusiveMinimum": 0, "maximum": 50, "multipleOf": 7},
    {"type": "number", "minimum": 0, "maximum": 1, "multipleOf": 0.25},
    {"type": "string", "maxLength": 5},
    {"type": "string", "minLength": 2, "maxLength": 3},
    {"type": "string", "pattern": "^[A-C]{2}-[0-9]{1,3}$"},
    {"type": "string", "format": "ipv4"},
    {"enum": ["red", "red car", "猫", 'say "no"\n', 3, None]},
    {"const": {"a": [1]}},
    {"$ref": "#/$defs/flag"},
]


def random_schema(rng, depth):
    kind = rng.choice(["object", "object", "array", "tuple", "anyOf", "leaf"]) if depth else "leaf"
    inner = [random_schema(rng, depth - 1) for _ in range(rng.randint(1, 3) * (kind != "leaf"))]
    if kind == "object":
        properties = dict(zip(rng.sample(["a", "ab", "é", "x y"], len(inner)), inner, strict=True))
        required = [name for name in properties if rng.random() < 0.7]
        return {"type": kind, "properties": properties, "required": required, "additionalProperties": False}
    if kind == "array":
        return {"type": kind, "items": inner[0], "minItems": rng.randint(0, 2), "maxItems": 2}
    if kind == "tuple":
        return {"type": "array", "prefixItems": inner, "items": False, "minItems": 1}
    return {"anyOf": inner} if kind == "anyOf" else rng.choice(LEAVES)


def test_two_hundred_answers_validate_and_pipelining_and_drafts_change_none(tiny_model):
    rng, requests = random.Random(0), []
    for number in range(100):
        branches = [Branch("Hello", max_tokens=rng.randint(1, 30), temperature=number % 2, seed=number)]
        for seed in (number, -number):
            schema = random_schema(rng, 2) | {"$defs": {"flag": {"type": ["boolean", "null"]}}}
            sampling = {"temperature": rng.choice([0, 1, 2]), "seed": seed}
            branches.append(Branch("Say it.", constraint=Json(schema), max_tokens=400, **sampling))
        requests.append(Request([noise(number)], branches))

    def answers(pipeline):
        device = SimulatedDevice("random", graphs=False)
        engine = simulated_engine(tiny_model, device, TorchAttention(), CAPACITY, pipeline=pipeline)
        return {(e.request, e.branch): e for e in engine.stream(*requests) if isinstance(e, Result)}

    pipelined, blocking = answers(True), answers(False)
    assert {key: r.tokens for key, r in pipelined.items()} == {key: r.tokens for key, r in blocking.items()}
    # As a draft, each gets its own answer with one token changed, or another schema's.
    for request in requests:
        for index, branch in enumerate(request.branches):
            draft = list(pipelined[request.id, rng.choice([index, index, 1])].tokens)
            draft[rng.randrange(len(draft))] = rng.randrange(30, 250)
            request.branches[index] = replace(branch, draft=draft)
    drafted = answers(True)
    assert {key: r.tokens for key, r in drafted.items()} == {key: r.tokens for key, r in blocking.items()}
    assert sum(result.reuse.accepted for result in drafted.values()) > 100
    texts = []
    for request in requests:
        for index in (1, 2):
            result = pipelined[request.id, index]
            assert result.finish == "stop", result
            schema, formats = request.branches[index].constraint.schema, jsonschema.FormatChecker()
            jsonschema.Draft202012Validator(schema, format_checker=formats).validate(json.loads(result.text))
            texts.append(result.text)
    assert len(texts) == 200 and len(set(texts)) > 100


@pytest.fixture(scope="module")
def engine(tiny_model):
    return Engine(EngineConfig(model=tiny_model, device="cpu", dtype="float32"))


def test_a_schema_cannot_loosen_its_own_grammar(engine):
    schema = {"type": "array", "items": {"const": 1}, "minItems": 2, "maxItems": 2}
    schema["x-guidance"] = {"whitespace_pattern": "x+", "item_separator": ";"}
    assert engine.generate(Request([], [Branch("Hi", constraint=Json(schema))]))[0].text == "[1, 1]"


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"type": "array", "uniqueItems": True}, "uniqueItems"),
        ({"$ref": "#"}, "schema cannot be used"),
        ({"const": {1}}, "not JSON"),
    ],
)
def test_a_bad_schema_fails_its_branch_alone(engine, schema, cause):
    bad, good = engine.generate(Request([], [Branch("Hi", constraint=Json(schema)), Branch("Hi")]))
    assert cause in bad.error and "<state>" not in bad.error and good.error is None


@pytest.fixture
def may_compile(monkeypatch):
    """No schema finishes compiling until this event is set."""
    event, grammar_of = threading.Event(), grammars.grammar_of
    monkeypatch.setattr(grammars, "grammar_of", lambda text: event.wait(PATIENCE_S) and grammar_of(text))
    yield event
    event.set()


def results_until_idle(engine):
    results = []
    while engine.busy:
        results += [event for event in engine.tick() if isinstance(event, Result)]
    return results


def test_others_are_answered_while_a_schema_compiles(engine, may_compile):
    held = Request([], [Branch("Hi", constraint=Json({"const": "held"}))])
    engine.submit(held)
    with pytest.raises(ValueError, match="still running"):
        engine.submit(held)
    engine.submit(other := Request([], [Branch("Hi", max_tokens=2)]))
    while not (results := [event for event in engine.tick() if isinstance(event, Result)]):
        pass
    assert [result.request for result in results] == [other.id] and engine.busy
    may_compile.set()
    assert [result.text for result in results_until_idle(engine)] == ['"held"']


def test_a_branch_that_is_cancelled_while_its_schema_compiles_ends_once(engine, may_compile):
    branches = [Branch("Hi", constraint=Json({"const": number})) for number in (70, 71)]
    for name in ("part", "whole"):
        engine.submit(Request([], branches, id=name))
    for cancelled in [("part", 0), ("part", 0), ("whole", 1), ("whole", None)]:
        engine.cancel(*cancelled)
    may_compile.set()
    assert sorted((r.request, r.branch, r.finish, r.text) for r in results_until_idle(engine)) == [
        ("part", 0, "cancelled", ""),
        ("part", 1, "stop", "71"),
        ("whole", 0, "cancelled", ""),
        ("whole", 1, "cancelled", ""),
    ]


def test_a_schema_whose_masks_overrun_is_followed_no_more(engine, monkeypatch):
    def answer(schema):
        return engine.generate(Request([], [Branch("Hi", constraint=Json(schema), max_tokens=99)]))[0]

    with monkeypatch.context() as patched:  # each mask seems to take a tenth of a second
        patched.setattr(grammars, "time", SimpleNamespace(thread_time=count(0, 0.1).__next__))
        assert "takes too long" in answer({"const": "x" * 50}).error
    again = answer({"const": "x" * 50})
    assert "takes too long" in again.error and not again.tokens
    assert answer({"const": "z" * 50}).finish == "stop"


def test_a_panic_is_put_in_plain_words():
    message = str(unusable_schema("panic: assertion failed: n < 65536\n   0: <unknown>"))
    assert "too complex" in message and "panic" not in message and "assertion" not in message
