"""Lone surrogates are refused wherever text comes in."""

import json
import random

import pytest

from stream_service.errors import InputError
from stream_service.settings.load import load_queries, load_settings
from stream_service.validation import parse_json


@pytest.mark.parametrize(
    ("written", "param"),
    [
        (r'"\ud800"', None),
        (r'{"\udfff": 1}', None),
        (r'{"a": [1, {"b": "x\ude00\ud83d"}]}', "a[1].b"),
        (r'{"a": [{"\ud800": ["\ud800"]}]}', "a[0]"),
        (b'{"a": "\xed\xa0\x80"}', "a"),
        ('["\ud800"]'.encode("utf-16", "surrogatepass"), "[0]"),
        ("[" * 500 + r'"\ud800"' + "]" * 500, "[0]" * 11),
    ],
    ids=["alone", "key", "nested", "nested key", "raw UTF-8", "raw UTF-16", "deep"],
)
def test_json_is_refused_with_the_place(written, param):
    with pytest.raises(InputError, match="lone surrogate") as refusal:
        parse_json(written, "bad_request")
    assert refusal.value.param == param and str(refusal.value).isascii()


def test_json_is_taken_exactly_when_utf_8_can_hold_it():
    rng, outcomes = random.Random(0), set()

    def made_up(depth):
        text = "".join(rng.choices(["a", "猫", "😀", "\\ud800", "\ud83d", "\ude00"], [9, 9, 9, 9, 1, 1], k=2))
        items = [made_up(depth - 1) for _ in range(rng.randrange(3) if depth else 0)]
        return rng.choice([text, 1, items, {text: items}])

    for _ in range(500):
        value = json.loads(written := json.dumps(made_up(4)))
        is_valid = b"?" not in json.dumps(value, ensure_ascii=False).encode(errors="replace")
        outcomes.add(is_valid)
        if is_valid:
            assert parse_json(written, "bad_request") == value
        else:
            with pytest.raises(InputError, match="lone surrogate"):
                parse_json(written, "bad_request")
    assert outcomes == {True, False}


@pytest.mark.parametrize("name", ["a.yaml", "a.json"])
def test_a_file_may_escape_a_pair_but_not_half_of_one(tmp_path, monkeypatch, name):
    monkeypatch.setenv("LATIN_1", "caf\udce9")
    (file := tmp_path / name).write_text(json.dumps(queries := [{"kind": "ask", "prompt": "Is it 😀?"}]))
    assert load_queries(file) == queries
    for stream in ({"name": "\ud83d"}, {"\ud83d": "x"}, {"name": "${LATIN_1}"}):
        file.write_text(json.dumps({"streams": {"door": stream}}))
        with pytest.raises(InputError, match=f"{name}: streams.door.*lone surrogate"):
            load_settings(file)


def test_a_variable_must_be_text_unless_it_is_a_path(monkeypatch):
    monkeypatch.setenv("VLMSTREAM_DATA_DIR", "caf\udce9")
    assert load_settings().data_folder.name == "caf\udce9"
    monkeypatch.setenv("VLMSTREAM_MODEL", "caf\udce9")
    with pytest.raises(InputError, match=r"VLMSTREAM_MODEL: .*not UTF-8"):
        load_settings()
