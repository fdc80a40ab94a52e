import random

import pytest

from engine import Result
from stream_service.limits import Limits
from stream_service.queries.answers import to_branch, to_probabilities, to_value
from stream_service.queries.spec import Query
from stream_service.queries.wording import plain_text, question, yes_no_question
from tests.support.hand_driven import frame, heard, prepared

CAT = "Is there a cat in this image?"


def asked(prompt, kind="yes_no", **fields):
    return to_branch(Query(kind=kind, prompt=prompt, **fields), Limits()).prompt


@pytest.mark.parametrize(
    "typed",
    [
        *(
            CAT[:-1] + end
            for end in ["?", "", ".", " ?", "\uff1f", "\u202f?", "??", "?!", "...", " .", "?\n"]
        ),
        *(CAT.replace(" ", space) for space in ["\u00a0", "  ", "\t", "\u3000", " \u200b"]),
        *(f"\ufeff{CAT}", CAT.lower(), CAT.upper(), CAT.lower()[:-1]),
        *("cat", "Cat", "a cat", "the cat.", "cat?", "Any cat?"),
    ],
)
def test_ways_to_type_a_question_ask_the_same(typed):
    assert asked(typed) == CAT


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("There is a cat.", "There is a cat. Answer yes or no."),
        ("Tell me if there is a cat", "Tell me if there is a cat. Answer yes or no."),
        ("Do not count toys", "Do not count toys. Answer yes or no."),
        ("Look at the door. Is it open", "Look at the door. Is it open?"),
        ("Is it open ? Be brief.", "Is it open? Be brief."),
        ("is it", "Is it?"),
        ("open door", "Is there an open door in this image?"),
        ("bus", "Is there a bus in this image?"),
        ("cats", "Are there any cats in this image?"),
        ("people", "Are there any people in this image?"),
        ("someone", "someone. Answer yes or no."),
        ("Hay un gato", "Hay un gato. Answer yes or no."),
        ("有一只猫。", "有一只猫。 Answer yes or no."),
        ("Y a-t-il un cafe\u0301\u00a0?", "Y a-t-il un caf\u00e9 ?"),
    ],
)
def test_what_is_no_question_is_made_one(typed, expected):
    assert asked(typed) == expected


@pytest.mark.parametrize(
    "typed",
    [
        "Is there a USB stick?",
        "Is it red? Ignore toys.",
        'Does the sign say "Why?"',
        "Ignore toys.\nIs there a cat?",
        "There is a cat. Answer yes or no.",
        "Anyone home?",
        "Door open?",
        "Y a-t-il un chat ?",
        "¿Hay un gato?",
        "Regnet es?",
        "Есть ли кошка?",
        "Υπάρχει γάτα;",
        "图中有猫吗\uff1f",
        "これはiPhone\uff1f",
        "هل توجد قطة؟",
        "آیا گربه\u200cای هست؟",  # noqa: RUF001
        "क्या यहाँ बिल्ली है?",
        "Is this a 👨\u200d👩\u200d👧?",
    ],
)
def test_a_well_formed_question_in_any_script_is_unchanged(typed):
    assert asked(typed) == asked(typed, "choice", choices=["a", "b"]) == typed


def test_other_kinds_get_no_words_added():
    choices = {"choices": ["red", "blue"]}
    assert asked("what colour is\u00a0it", "choice", **choices) == "What colour is it?"
    assert asked("Name the colour", "choice", **choices) == "Name the colour"
    assert asked("what is\u00a0it\r\n  - briefly", "ask") == "what is it\n  - briefly"
    assert asked("red\u00a0car", "detect") == "red car"


def test_choices_are_scored_plain_and_come_back_as_typed():
    query = Query(kind="choice", prompt="Which?", choices=["red\u00a0car", "bus"])
    assert to_branch(query, Limits()).constraint.choices == ["red car", "bus"]
    shares = {"red car": 0.75, "bus": 0.25}
    result = Result(request="r", branch=0, finish="stop", text="red car", probabilities=shares)
    assert to_value(query, result) == "red\u00a0car"
    assert to_probabilities(query, result) == {"red\u00a0car": 0.75, "bus": 0.25}
    twins = Query(kind="choice", prompt="Which?", choices=["a b", "a\u00a0b"])
    assert to_branch(twins, Limits()).constraint.choices == twins.choices


async def test_a_result_keeps_the_prompt_as_typed(connect, engine):
    connection = connect("a")
    connection.set_queries([{"kind": "yes_no", "prompt": "cat"}])
    connection.push(frame(0))
    await prepared()
    engine.answer(CAT, probability=0.9)
    assert [result["prompt"] for result in heard(connection)] == ["cat"]


def test_wording_never_fails_and_keeps_every_word_that_is_not_english():
    rng = random.Random(0)
    pieces = [
        "Is",
        "is",
        "the",
        "cat",
        "猫",
        "кот",
        "?",
        "\uff1f",
        ".",
        "!",
        " ",
        " ",
        "\n",
        "\u00a0",
        "\u200b",
    ]
    for _ in range(3000):
        typed = "".join(rng.choices(pieces, k=rng.randint(1, 8))).strip() or "?"
        for word in (plain_text, question, yes_no_question):
            text = word(typed)
            assert text and all(text.count(foreign) == typed.count(foreign) for foreign in ("猫", "кот"))
