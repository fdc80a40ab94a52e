import random
from contextlib import suppress

import pytest

from stream_service.errors import InputError
from stream_service.queries.rule import Rule
from stream_service.queries.schedule import weekly_minutes
from stream_service.settings.load import load_settings
from stream_service.validation import validate


def rule(**written):
    return validate(Rule, written, "bad_query")


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        (["22:00-06:00"], ["10 P.M. \u2013 6:00 am", " 22:00\u00a0\u2014 06:00 "]),
        (["22:00-06:00"], ["22-6", "22.00 to 6.00", "2200-0600", "22h-6h", "22:00:00-06:00:00", "10pm-6am"]),
        (["mon-fri 09:00-17:00"], ["Mon-Fri 9:00-17:00", "Monday \u2013 Friday: 9am-5pm", "weekdays, 9-17"]),
        (["mon-fri 09:00-17:00"], ["09:00-17:00 mon-fri", ["MO-FR 9:00 - 17:00", "", "mon-fri 9-17"]]),
        (["sat,sun 00:00-24:00"], ["Sat, Sun", "weekends", "sat and sun 0:00-0:00", "Sat/Sun 12am-12am"]),
        (["fri-mon 18:00-24:00"], ["fri-mon 18:00-00:00"]),
        (["22:00-06:00", "sat,sun 00:00-24:00"], ["22:00-06:00, sat,sun 00:00-24:00", "22-6; sat,sun\n"]),
        (None, [[], "", None]),
    ],
)
def test_spans_as_people_type_them(clean, typed):
    assert [rule(during=each).during for each in [*typed, clean]] == [clean] * (len(typed) + 1)


@pytest.mark.parametrize(
    ("during", "said"),
    [
        ("22:00", "'22:00' cannot be used: write a span as"),
        ("25:00-06:00", "'25:00' is no time of day"),
        ("22:60-23:00", "'22:60' is no time of day"),
        ("mon-fry 09:00-17:00", "'fry' is no day"),
        ("sunset-sunrise", "'sunset' is no day"),
        ("08:00-08:00", "it ends when it starts"),
        ("9:00-5:00", "24-hour clock"),
        ("9-5pm", "24-hour clock"),
        ("mon 9:00-12:00, 13:00-17:00", "repeat the days"),
        (["sat", "sun 10:00-12:00"], "'sat' cannot be used: add its hours"),
        ("22:00-06:00, sat", "write a span as"),
        (",", "write a span as"),
        ([1320], "1320 is not text"),
        (["1:00-2:00"] * 65, "at most 64 spans"),
        ("1" * 5000, "at most 4,000 characters"),
    ],
)
def test_a_wrong_or_ambiguous_span_is_named(during, said):
    with pytest.raises(InputError, match=said) as refusal:
        rule(during=during)
    assert refusal.value.param == "during"


def test_modes_as_people_type_them():
    for typed in (["Night", " away"], "away, night", ["night away", "away"]):
        assert rule(modes=typed).modes == ["away", "night"]
    assert rule(modes=[]).modes is None
    with pytest.raises(InputError, match="modes: there is no mode 'holiday'"):
        rule(modes=["away", "holiday"])


def test_a_settings_file_keeps_times_and_names_a_wrong_zone(tmp_path):
    query = (
        "- kind: yes_no\n      prompt: Is it?\n      alert:\n        during: 22:00-6:00\n        modes: away"
    )
    (file := tmp_path / "settings.yaml").write_text(
        f"timezone: america/new york\nstreams:\n  door:\n    queries:\n    {query}\n"
    )
    settings = load_settings(file)
    alert = settings.streams["door"].queries[0].alert
    assert (alert.during, alert.modes) == (["22:00-06:00"], ["away"])
    assert settings.model_dump()["timezone"] == "America/New_York"
    for zone, said in [("Berlin", "'Berlin'; did you mean 'Europe/Berlin'"), ("UTC+2", "'UTC.2'; name one")]:
        with pytest.raises(InputError, match=f"timezone: there is no time zone {said}"):
            load_settings(timezone=zone)


def test_any_text_is_refused_or_gives_spans_that_read_as_themselves():
    rng, accepted = random.Random(0), 0
    words = [
        "mon",
        "Fri",
        "weekends",
        "-",
        "\u2013",
        ",",
        ";",
        " ",
        "9",
        "22:00",
        "24:00",
        "0:30",
        "pm",
        "9-17",
    ]
    for _ in range(5000):
        with suppress(InputError):
            during = rule(during="".join(rng.choices(words, k=rng.randint(1, 6)))).during
            accepted += bool(during)
            assert Rule(during=during).during == during
            assert not during or any(weekly_minutes(tuple(during)))
    assert accepted > 100
