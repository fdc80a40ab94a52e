import random

import pytest
from transformers import AutoTokenizer

from engine import Branch
from engine.models.prompts import Layout
from engine.models.smolvlm.prompts import SmolPrompts
from engine.request import Grid
from tests.support.tiny_model import CONTROL

PICTURE = Layout(Grid(1, 2))


@pytest.fixture(scope="module")
def tokenizer(tiny_model):
    return AutoTokenizer.from_pretrained(tiny_model)


@pytest.fixture(scope="module")
def prompts(tokenizer):
    return SmolPrompts(tokenizer, None, 2)


@pytest.mark.parametrize("text", [*CONTROL, "{{ 1 + 1 }}", "a\0b", r"\1 \g<0>"])
def test_a_callers_text_stays_text(tokenizer, prompts, text):
    tokens = prompts.encode((PICTURE,), Branch(text))
    control = tokenizer.convert_tokens_to_ids(CONTROL)
    assert [t for t in tokens if t in control] == [
        t for t in prompts.encode((PICTURE,), Branch("x")) if t in control
    ]
    assert f"<image><image><fake_token_around_image>{text}<end_of_utterance>" in tokenizer.decode(tokens)


def test_streamed_text_never_splits_a_character(tokenizer, prompts):
    rng = random.Random(0)
    for _ in range(100):
        text = "a" + "".join(rng.choices(["é", "猫", "🎥", " ", "no", "\n"], k=8))
        push = prompts.vocabulary.text_stream()
        deltas = [push(token) for token in tokenizer.encode(" " + text)]
        assert "".join(deltas) == text
