import json

import pytest

from stream_service.cli.questions import LabelledQuestion, read_questions
from stream_service.errors import InputError
from stream_service.limits import Limits
from tests.support.pictures import encode, flat
from tests.support.service import vlmstream


def write(folder, *lines, encoding="utf-8"):
    for name, level in [("bright.png", 200), ("dark.png", 2)]:
        (folder / name).write_bytes(encode(flat(level)))
    text = "\n".join(json.dumps({"photo": "dark.png"} | line) for line in lines)
    (folder / "questions.jsonl").write_text(text, encoding)
    return folder


def test_eval_judges_choices_and_counts(tmp_path):
    colour, cats = {"question": "Colour?", "choices": ["red", "blue"]}, {"detect": "cat", "answer": 1}
    right = [
        colour | {"answer": "Blue"},
        {"question": "How many?", "answer": 2},
        cats | {"photo": "bright.png"},
    ]
    wrong = [colour | {"answer": "red"}, {"question": "How many?", "answer": 1}, cats]
    run = vlmstream("eval", write(tmp_path, *right, *wrong), fake=True)
    *mistakes, total = run.stdout.splitlines()
    assert total.startswith("3 of 6 right") and mistakes == [
        "wrong: dark.png: Colour? ('blue', not 'red')",
        "wrong: dark.png: How many? (2, not 1)",
        "wrong: dark.png: cat (0, not 1)",
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_0_and_1_are_counts_only_where_the_question_counts(tmp_path, encoding):
    lines = [
        ("Is it?", 1),
        ("Is it?", "no"),
        ("How many cats?", 0),
        ("Number of cats?", 1),
        ("Number of cats?", "3"),
    ]
    write(
        tmp_path, *({"question": question, "answer": answer} for question, answer in lines), encoding=encoding
    )
    read = [(question.query["kind"], question.label) for question in read_questions(tmp_path, Limits())]
    assert read == [("yes_no", True), ("yes_no", False), ("ask", 0), ("ask", 1), ("ask", 3)]


@pytest.mark.parametrize(
    ("text", "count"), [("There are Two cats.", 2), ("12.", 12), ("There are no cats", 0)]
)
def test_a_count_is_the_first_number_in_the_answer(text, count):
    result = {"kind": "ask", "value": text, "probability": None}
    assert [label for label in range(20) if not LabelledQuestion("a", {}, label).mistake(result)] == [count]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ({"question": "Colour?", "answer": "red"}, "there are no `choices`"),
        ({"question": "Colour?", "choices": ["a", "b"], "answer": "c"}, "not one of its choices"),
        ({"question": "How many?", "answer": 2.5}, "integer"),
        ({"detect": "cat", "answer": True}, "must be a number"),
        ({"answer": True}, "needs a `question`"),
    ],
)
def test_a_bad_label_is_named_with_its_line(tmp_path, line, cause):
    with pytest.raises(InputError, match=f"line 2: .*{cause}"):
        read_questions(write(tmp_path, {"question": "Is it?", "answer": True}, line), Limits())


@pytest.mark.parametrize(
    ("stored", "typed"), [("caf\xe9.png", "cafe\u0301.png"), ("cafe\u0301.png", "caf\xe9.png")]
)
def test_a_photo_is_found_however_its_accents_are_stored(tmp_path, stored, typed):
    write(tmp_path, {"photo": typed, "question": "Is it?", "answer": True})
    (tmp_path / "dark.png").rename(tmp_path / stored)
    assert [question.photo for question in read_questions(tmp_path, Limits())] == [stored]
