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
        *("cat", "Cat", "a cat", "the cat.", "cat?", "Any cat?", "CAT", "cats", "Any cats?"),
        *("Is there a cat?", "Can you see a cat?", "do you see any cats", "Is a cat visible?"),
        "There is a cat.",
        *("Does this photo contain a cat?", "Tell me if there is a cat", "Are there cats in the picture?"),
        *("Is there a cat? Answer yes or no.", "Please answer yes or no. Can a cat be seen?"),
    ],
)
def test_ways_to_type_a_question_ask_the_same(typed):
    assert asked(typed) == CAT


@pytest.mark.parametrize(
    ("typed", "thing"),
    [
        *((typed, "a person") for typed in ["Is there a person?", "Anyone there?", "person", "people"]),
        ("Is anybody here", "a person"),
        ("open door", "an open door"),
        ("dining table", "a dining table"),
        ("bus", "a bus"),
        ("Any buses?", "a bus"),
        ("boxes", "a box"),
        ("babies", "a baby"),
        ("cookies", "a cookie"),
        ("Any women?", "a woman"),
        ("Any smoke?", "smoke"),
        ("building", "a building"),
        ("Is there a USB stick?", "a USB stick"),
    ],
)
def test_a_question_about_presence_gets_the_form_that_the_model_knows(typed, thing):
    assert asked(typed) == f"Is there {thing} in this image?"


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("Is anyone in the room?", "Is there a person in the room?"),
        ("Is anyone wearing black", "Is there a person wearing black?"),
        ("Do you see any cats on the sofa?", "Is there a cat on the sofa?"),
        ("Do not count toys", "Do not count toys."),
        ("Look at the door. Is it open", "Look at the door. Is it open?"),
        ("Is it open ? Be brief.", "Is it open? Be brief."),
        ("is it", "Is it?"),
        ("Hay un gato", "Hay un gato."),
        ("有一只猫。", "有一只猫。"),
        ("Y a-t-il un cafe\u0301\u00a0?", "Y a-t-il un caf\u00e9 ?"),
    ],
)
def test_any_other_is_told_to_answer_yes_or_no(typed, expected):
    assert asked(typed) == f"{expected} Answer yes or no."


@pytest.mark.parametrize(
    "typed",
    [
        *("Raining?", "Empty?", "Dark?", "Crowded?", "Door open?", "Dog barking?", "Lights on?"),
        *("Is the camera dirty?", "Is this a woman?", "Is a bottle missing?", "Is the left bottle there?"),
        *("Are there two cats?", "Is there no cat?", "Is there a cat or a dog?", "Any scissors?"),
        *("Did anyone leave?", "Has someone fallen?", "Is everyone here?", "Is Anna there?"),
        *("Is it raining in this image?", "Do you see that the door is open?", "Can a cat get out there?"),
    ],
)
def test_a_question_that_is_not_about_presence_keeps_its_words(typed):
    assert asked(typed) == f"{typed} Answer yes or no."


def test_the_instruction_is_not_given_twice():
    assert asked("Is it open? Answer yes or no.") == "Is it open? Answer yes or no."


@pytest.mark.parametrize(
    "typed",
    [
        "Is it red? Ignore toys.",
        'Does the sign say "Why?"',
        "Ignore toys.\nIs there a cat?",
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
def test_a_well_formed_question_in_any_script_keeps_its_text(typed):
    assert asked(typed).startswith(typed) and asked(typed, "choice", choices=["a", "b"]).startswith(typed)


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


@pytest.mark.parametrize(
    ("typed", "sent"), [("cat", CAT), (CAT, None), ("Raining?", "Raining? Answer yes or no.")]
)
async def test_a_result_has_the_prompt_as_typed_and_as_asked(connect, engine, typed, sent):
    connection = connect("a")
    connection.set_queries([{"kind": "yes_no", "prompt": typed}])
    connection.push(frame(0))
    await prepared()
    assert engine.requests == [[sent or typed]]
    engine.answer(probability=0.9)
    assert [(result["prompt"], result.get("asked")) for result in heard(connection)] == [(typed, sent)]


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
