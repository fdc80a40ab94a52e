import random

import pytest

from stream_service.storage.history import AlertSearch, find
from stream_service.storage.labels import StreamLabel
from tests.support.alerts import alert

TEXTS = [
    "A red car.",
    "A woman with a scarf",
    "Un homme au CAFÉ, près de l'entrée",
    "A T-shirt (100% wet)",
    "门口有一只小猫",
    "ประตูมีแมวอยู่",
    "Człowiek na Straße",
    "Человек для двери 🚪",
    "문 앞에 고양이가 있다",
]


def found(store, text):
    return [int(each["id"], 16) for each in find(store, AlertSearch(text=text))[0]]


@pytest.fixture
def filled(store):
    for number, text in enumerate(TEXTS):
        about = {"stream": "gate-2", "query": "porch", "prompt": None}
        store.alerts.start(alert(number, **about), None, 0, [], StreamLabel("Yard"))
        store.alerts.describe(alert(number, **about, description=text))
    return store


@pytest.mark.parametrize(
    ("typed", "numbers"),
    [
        ("car", [0]),
        ("CAR, red", [0]),
        ("sca", [1]),
        ("arf", []),
        ("cafe entree", [2]),
        ("cafe\u0301", [2]),
        ("l\u2019entrée", [2]),
        ("t-shirt 100%", [3]),
        ("shirt", [3]),
        ("小猫", [4]),
        ("猫小", []),
        ("แมว", [5]),
        ("czlowiek strasse", [6]),
        ("ЧЕЛОВ", [7]),
        ("🚪", [7]),
        ("고양이", [8]),
        ("yard woman", [1]),
        ("gate-2 porch woman", [1]),
        ("???", []),
        ('car" OR "scarf', []),
    ],
)
def test_search_finds_the_starts_of_the_words_that_a_user_sees(filled, typed, numbers):
    assert found(filled, typed) == numbers


def test_no_typed_text_is_taken_for_syntax(filled):
    rng, pieces = random.Random(0), [*"\"'*^:(){}-+,.\\\x00 %_", "NEAR", "NOT", "tokens", "\u0301", "car"]
    for _ in range(300):
        typed = "".join(rng.choices(pieces, k=rng.randrange(1, 6)))
        assert set(found(filled, f"car {typed}")) <= {0}


def test_a_deleted_alert_leaves_the_index(filled):
    filled.alerts.delete(alert(0)["id"])
    assert found(filled, "car") == [] and filled.one("SELECT count(*) FROM alert_search") == len(TEXTS) - 1
