import random
from itertools import groupby

import pytest

from stream_service.alerts.lifecycle import RuleTimer
from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.queries.rule import Rule
from stream_service.queries.stream_spec import parse_stream

EXTRAS = {"choice": {"choices": ["on", "off", "gone"]}, "json": {"schema": {"type": "object"}}}


def rule_of(kind, alert):
    query = {"kind": kind, "prompt": "a", "alert": alert, **EXTRAS.get(kind, {})}
    (parsed,) = parse_stream({"queries": [query]}, Limits()).queries
    assert parse_stream({"queries": [parsed.written]}, Limits()).queries == [parsed]
    return parsed.alert


@pytest.mark.parametrize(
    ("kind", "alert", "value", "probability", "is_met"),
    [
        ("yes_no", {}, True, 0.5, True),
        ("yes_no", {}, False, 0.49, False),
        ("yes_no", {"min_probability": "0.8"}, True, 0.7, False),
        ("yes_no", {"min_probability": 0.3}, False, 0.4, True),
        ("yes_no", {"equals": "no", "min_probability": 0.8}, False, 0.1, True),
        ("yes_no", {"equals": "false", "min_probability": 0.8}, False, 0.3, False),
        ("choice", {"equals": "off"}, "off", 0.6, True),
        ("choice", {"equals": "off"}, "off", 0.4, False),
        ("choice", {"equals": "off"}, "on", 0.9, False),
        ("detect", {}, [{"score": 0.12}], None, True),
        ("detect", {"min_probability": 0.2}, [{"score": 0.12}], None, False),
        ("point", {"min_count": 2}, [{}], None, False),
        ("point", {"min_count": 2, "equals": False}, [{}], None, True),
        ("ask", {"equals": "a cat"}, " A  cat.", None, True),
        ("ask", {"equals": "a cat"}, "A catfish", None, False),
        (
            "json",
            {"equals": {"n": "2", "a": {"on": "true"}}},
            {"n": 2, "a": {"on": True}, "b": 1},
            None,
            True,
        ),
        ("json", {"equals": {"n": 2}}, {"m": 2}, None, False),
        ("json", {"equals": {"n": 2}}, None, None, None),
    ],
)
def test_what_meets_a_rule(kind, alert, value, probability, is_met):
    assert rule_of(kind, alert).is_met({"kind": kind, "value": value, "probability": probability}) is is_met


@pytest.mark.parametrize(
    ("kind", "alert", "cause"),
    [
        ("yes_no", {"equals": "maybe"}, "true or false"),
        ("yes_no", {"for": 1}, "did you mean 'for_s'"),
        ("choice", {}, "one of the choices: on, off, gone"),
        ("ask", {}, "the text that sets it off"),
        ("json", {"equals": "a"}, "maps fields"),
    ],
)
def test_a_rule_that_could_never_be_met_is_refused(kind, alert, cause):
    with pytest.raises(InputError, match=cause):
        rule_of(kind, alert)


@pytest.mark.parametrize("seed", range(20))
def test_a_state_turns_once_a_run_against_it_is_long_enough(seed):
    rng = random.Random(seed)
    hold, clear = rng.randrange(12), rng.randrange(12)  # in tenths of a second
    readings = [met for run in range(40) for met in [bool(run % 2)] * rng.randrange(1, 16)]
    expected, is_active = [], False
    for met, run in groupby(enumerate(readings), lambda reading: reading[1]):
        if met != is_active and (late := [index for index, _ in run][hold if met else clear :]):
            expected.append(late[0])
            is_active = met
    trigger, turns = RuleTimer(Rule(for_s=hold / 10, clear_s=clear / 10)), []
    for index, met in enumerate(readings):
        turns += [index] * trigger.flips(len(turns) % 2 == 1, met, index / 10)
    assert turns == expected != []


def test_an_unfamiliar_picture_says_nothing():
    result = {"kind": "yes_no", "value": True, "probability": 0.9, "unfamiliar": False}
    assert Rule().is_met(result) is True and Rule().is_met(result | {"unfamiliar": True}) is None


@pytest.mark.parametrize("written", [{"describe_prompt": "Who?"}, {"describe_model": "big"}])
def test_a_descriptions_prompt_or_model_implies_describe(written):
    assert Rule(**written).describe and not Rule(describe_prompt=None).describe


@pytest.mark.parametrize(
    "written",
    [
        {"verify": {}},
        {"verify": {"model": "big", "retry_s": 0}},
        {"verify": {"model": "big", "prompt": " "}},
        {"clip": {"before_s": 61}},
        {"clip": {"before_s": 0, "after_s": 0}},
    ],
)
def test_a_bad_verify_or_clip_is_refused(written):
    with pytest.raises(ValueError, match=next(iter(written))):
        Rule(**written)
