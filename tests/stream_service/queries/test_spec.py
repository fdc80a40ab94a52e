import json
import random

import pytest

from engine import Branch, Result, YesNo
from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.queries.answers import to_branch, to_value
from stream_service.queries.spec import Query, parse_stream

ASK = {"kind": "ask", "prompt": "What?"}
CHOICE, JSON = ASK | {"kind": "choice", "choices": ["a", "b"]}, ASK | {"kind": "json", "schema": {}}


def nested(levels):
    return {"type": "object", "properties": {"a": nested(levels - 1)}} if levels > 1 else {"enum": [1]}


def parse(*queries):
    return parse_stream({"queries": list(queries)}, Limits()).queries


def test_queries_without_an_id_get_a_free_one():
    queries = parse(ASK, ASK | {"id": "ask-2"}, ASK, {"kind": "caption"})
    assert [query.id for query in queries] == ["ask", "ask-2", "ask-3", "caption"]


@pytest.mark.parametrize(
    ("queries", "message"),
    [
        ([{"kind": "yesno"}], "queries[0].kind: there is no kind 'yesno'; did you mean 'yes_no'?"),
        ([{"kind": "ocr"}], "use one of: caption, ask, yes_no, choice, json, detect, point"),
        ([ASK, {"kind": "ask", "promt": "x"}], "queries[1]: unknown key 'promt'; did you mean 'prompt'?"),
        ([{"kind": "ask", "prompt": " "}], "needs a prompt"),
        ([{"kind": "caption", "prompt": "x"}], "takes no prompt"),
        ([{"kind": "yes_no", "prompt": "x", "max_tokens": 3}], "takes no max_tokens"),
        ([ASK | {"id": "a b"}], "an id is 1 to 64"),
        ([ASK | {"id": "a\n"}], "an id is 1 to 64"),
        ([ASK | {"id": "a"}] * 2, "two queries have the id 'a'"),
        ([ASK | {"crop": {"x_min": 0.5, "x_max": 0.5}}], "crop: x_min must be under x_max"),
        ([ASK | {"crop": {"x_max": 640}}], "crop.x_max: Input should be less than or equal to 1"),
        ([ASK | {"max_fps": 0}], "max_fps: Input should be greater than 0"),
        ([ASK | {"temperature": float("nan")}], "finite"),
        ([ASK | {"max_tokens": True}], "must be a number, not true"),
        ([ASK | {"prompt": "\ud800"}], "prompt"),
        (["caption"], "must be a mapping"),
        ([ASK | {"max_tokens": 1025}], "over the limit of 1,024 (max_tokens)"),
        ([ASK | {"prompt": "x" * 4001}], "over the limit of 4,000 (max_prompt_chars)"),
        ([ASK | {"kind": "choice"}], "needs its choices"),
        ([ASK | {"kind": "json"}], "needs its schema"),
        ([ASK | {"choices": ["a", "b"]}], "takes no choices; these do: choice"),
        ([ASK | {"kind": "detect", "frames": 2}], "takes no frames; these do: caption, ask"),
        ([ASK | {"span_s": 2}], "span_s needs frames"),
        ([ASK | {"frames": 17}], "over the limit of 16 (max_images)"),
        ([ASK | {"shema": {}}], "did you mean 'schema'?"),
        ([CHOICE | {"choices": ["a", "a\n"]}], "'a' is given twice"),
        ([CHOICE | {"choices": list(map(str, range(65)))}], "over the limit of 64 (max_choices)"),
        ([JSON | {"schema": nested(17)}], "over the limit of 16 (max_schema_depth)"),
        ([JSON | {"schema": {"title": "x" * 65536}}], "(max_schema_bytes)"),
        ([JSON | {"schema": {"uniqueItems": True}}], '["uniqueItems"]; use type, properties'),
        ([JSON | {"schema": {"$ref": "http://127.0.0.1:9/a"}}], "does not fetch"),
        ([JSON | {"schema": {"const": "\ud800"}}], "queries[0].schema"),
        ([JSON | {"schema": {"const": float("nan")}}], "queries[0].schema"),
        ([ASK] * 33, "over the limit of 32 (max_queries)"),
    ],
)
def test_a_bad_query_names_the_cause(queries, message):
    with pytest.raises(InputError) as refusal:
        parse(*queries)
    assert message in str(refusal.value)


def test_the_limits_themselves_are_allowed():
    assert len(parse(*[ASK | {"max_tokens": 1024, "prompt": "猫" * 4000}] * 32)) == 32
    assert (
        len(parse(JSON | {"schema": nested(16), "frames": 16}, CHOICE | {"choices": [*map(str, range(64))]}))
        == 2
    )


def test_a_json_value_can_always_be_sent_on():
    result = Result(request="r", branch=0, finish="stop", text="[-1e999, 0.5]")
    assert json.dumps(to_value(parse(JSON)[0], result)) == "[-1.7976931348623157e+308, 0.5]"


def test_any_json_is_refused_in_words_or_makes_a_branch():
    rng, outcomes = random.Random(0), set()
    values = [
        None,
        True,
        -1,
        0,
        1,
        0.5,
        1e308,
        10**400,
        "",
        "1",
        "ask",
        "\ud800",
        [],
        [[]],
        {},
        {"\ud800": 1},
    ]
    for _ in range(2000):
        fields = [*Query.model_fields, "schema", "\ud800"]
        query = rng.choice([ASK, CHOICE, JSON, ASK | {"kind": "point"}])
        query = query | {rng.choice(fields): rng.choice(values) for _ in range(2)}
        try:
            outcomes.add(type(to_branch(parse(query)[0], Limits())))
        except InputError as error:
            outcomes.add(type(str(error).encode()))
    assert outcomes == {Branch, bytes}


def test_nothing_is_added_to_a_well_formed_prompt():
    ask, yes_no = parse(ASK | {"temperature": "0.7", "seed": 3}, {"kind": "yes_no", "prompt": "Is it?\n"})
    assert to_branch(ask, Limits()) == Branch("What?", max_tokens=32, temperature=0.7, seed=3)
    assert to_branch(yes_no, Limits()) == Branch("Is it? Answer yes or no.", constraint=YesNo())


def test_a_greedy_yes_no_agrees_with_its_probability():
    greedy, sampled = parse(*({"kind": "yes_no", "prompt": "Is it?", "temperature": t} for t in (0, 1)))
    answer = Result(request="r", branch=0, finish="stop", text="No", probability=0.6)
    assert (to_value(greedy, answer), to_value(sampled, answer)) == (True, False)
