import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from stream_service.alerts.arming import Arming
from stream_service.queries.rule import Rule
from tests.stream_service.alerts.test_monitor import query, show, turns
from tests.support.hand_driven import frame, heard
from tests.support.waiting import until

BERLIN = ZoneInfo("Europe/Berlin")


def at(time, zone=BERLIN):
    return Arming(zone, lambda: datetime.fromisoformat(time).timestamp())


@pytest.mark.parametrize(
    ("during", "start", "changes"),
    [
        ("22:00-06:00", "2026-01-09T12:00Z", ["01-09T21:00", "01-10T05:00"]),
        ("fri 22:00-06:00", "2026-01-09T02:00Z", ["01-09T21:00", "01-10T05:00", "01-16T21:00"]),
        ("sun 22:00-06:00", "2026-01-11T12:00Z", ["01-11T21:00", "01-12T05:00"]),
        ("fri-mon", "2026-01-07T12:00Z", ["01-08T23:00", "01-12T23:00"]),
        ("22:00-06:00; sat,sun", "2026-01-09T12:00Z", ["01-09T21:00", "01-12T05:00"]),
        # The clocks go forward on 29 March and back on 25 October, both at 01:00 UTC.
        ("22:00-06:00", "2026-03-28T12:00Z", ["03-28T21:00", "03-29T04:00", "03-29T20:00"]),
        ("02:30-06:07", "2026-03-28T12:00Z", ["03-29T01:00", "03-29T04:07"]),
        ("sun 02:10-02:40", "2026-03-23T12:00Z", ["04-05T00:10", "04-05T00:40"]),
        ("22:00-06:00", "2026-10-24T12:00Z", ["10-24T20:00", "10-25T05:00", "10-25T21:00"]),
        ("22:00-02:30", "2026-10-24T12:00Z", ["10-24T20:00", "10-25T00:30", "10-25T01:00", "10-25T01:30"]),
    ],
)
def test_a_rule_arms_and_disarms_at_these_instants(during, start, changes):
    rule = Rule(during=during)
    for number, change in enumerate(changes):
        instant = datetime.fromisoformat(f"2026-{change}Z")
        assert at(start).next_change(rule).astimezone(UTC) == instant
        just_before, start = (instant - timedelta(milliseconds=1)).isoformat(), instant.isoformat()
        assert (at(just_before).is_armed(rule), at(start).is_armed(rule)) == (number % 2, 1 - number % 2)


@pytest.mark.parametrize("zone", ["America/Santiago", "Australia/Lord_Howe", "Pacific/Chatham"])
def test_the_next_change_is_the_first_minute_that_differs(zone):
    rng, zone = random.Random(0), ZoneInfo(zone)
    for _ in range(30):  # each of these zones changes its clocks on that weekend
        start, end = (
            f"{minute // 60 % 24:02}:{minute % 60:02}" for minute in rng.sample(range(1320, 1700), 2)
        )
        rule, now = Rule(during=f"{start}-{end}"), datetime(2026, 4, 4, tzinfo=UTC).timestamp()
        minutes = range(int(now) + 60 * rng.randrange(1600), int(now) + 5 * 86400, 60)
        armed = (Arming(zone, lambda each=each: each).is_armed(rule) for each in minutes)
        first = next(armed)
        changed = next(each for each, is_armed in zip(minutes[1:], armed, strict=False) if is_armed != first)
        assert Arming(zone, lambda: minutes[0]).next_change(rule).timestamp() == changed  # noqa: B023


def test_either_the_time_or_the_mode_arms():
    both, by_mode, noon = (
        Rule(during="22:00-06:00", modes="away"),
        Rule(modes="away"),
        at("2026-01-09T12:00Z"),
    )
    assert [noon.is_armed(rule) for rule in (both, by_mode, Rule())] == [False, False, True]
    assert at("2026-01-09T23:00Z").is_armed(both)
    noon.set_mode("away")
    assert noon.is_armed(both) and noon.is_armed(by_mode)
    assert noon.next_change(both) is noon.next_change(Rule(during="00:00-24:00")) is None


@pytest.fixture
def arming(node):
    yield node.monitor.arming
    node.monitor.arming.close()


async def test_a_rule_that_is_met_starts_an_alert_when_the_clock_arms_it(engine, connect, arming):
    arming.zone, arming.clock = BERLIN, at("2026-01-09T21:59:59.99+01:00").clock
    (camera := connect("a")).set_queries([query(during="22:00-06:00", for_s=1)])
    await show(camera, engine, {0: True, 1: True, 2: True})
    assert [event["type"] for event in camera.events.take_all()].count("result") == 3
    arming.clock = at("2026-01-09T22:00+01:00").clock
    assert await until(lambda: turns(camera)) == [("started", 2)]  # with no further frame


async def test_for_s_runs_while_unarmed_and_an_open_alert_outlasts_disarming(engine, connect, arming):
    (camera := connect("a")).set_queries([query(modes="away", for_s=2, clear_s=0)])
    await show(camera, engine, {0: True, 2: True, 3: False, 4: True})
    arming.set_mode("away")
    await show(camera, engine, {5: True})
    assert turns(camera) == []
    await show(camera, engine, {6: True})
    arming.set_mode("home")
    await show(camera, engine, {7: True, 8: False, 9: True, 20: True})
    assert turns(camera) == [("started", 6), ("ended", 8)]


async def test_arming_starts_nothing_from_a_sight_before_an_outage(engine, connect, arming):
    (camera := connect("a")).set_queries([query(modes="away", for_s=2)])
    await show(camera, engine, {0: True, 2: True})
    camera.push_outage("it is gone")
    arming.set_mode("away")
    await camera.settled()
    assert turns(camera) == []
    await show(camera, engine, {100: True})
    assert turns(camera) == [("started", 100)]


async def test_on_a_recording_a_rule_is_always_armed(engine, connect):
    (camera := connect("a")).set_queries([query(modes="away")])
    camera.push(frame(0, can_wait=True))
    await until(lambda: engine.running)
    engine.answer(probability=0.9)
    await camera.settled()
    assert len(heard(camera, "alert")) == 1
