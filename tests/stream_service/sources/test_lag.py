"""A camera of 25 frames a second with a keyframe each second, on a clock of the test's own."""

import pytest

from stream_service.sources.lag import Lag


def read(*, frames=1500, decode_s=lambda _: 0.002, stamp=lambda n: n / 25, arrival=lambda n: n / 25):
    """The true age of each frame that was decoded."""
    lag, now, ages = Lag(paced=False), 0.0, {}
    for number in range(frames):
        now = max(now, arrival(number))
        lag.observe(stamp(number), now)
        if not lag.drops(number % 25 == 0):
            assert number % 25 == 0 or number - 1 in ages  # never without what it builds on
            ages[number] = now - arrival(number)
            now += decode_s(number)
    return ages


def test_after_a_pause_it_goes_on_at_a_fresh_keyframe():
    ages = read(decode_s=lambda number: 3.0 if number == 110 else 0.002)
    assert sorted(set(range(1500)) - set(ages)) == list(range(111, 175))
    assert max(ages.values()) < 0.5


def test_a_decoder_that_is_too_slow_stays_near_the_present():
    ages = read(decode_s=lambda _: 0.1)
    assert max(ages.values()) <= 1.0 and max(ages) > 1450


@pytest.mark.parametrize("jump", [7200, -7200])
def test_a_clock_that_is_set_drops_nothing(jump):
    assert len(read(stamp=lambda number: number / 25 + jump * (number > 500))) == 1500


@pytest.mark.parametrize(
    "camera",
    [{"stamp": lambda n: n / 25 * 0.98}, {"arrival": lambda n: n / 25 + 3 * (n > 500)}],
    ids=["slow clock", "lasting delay"],
)
def test_a_delay_that_is_not_ours_costs_one_skip(camera):
    assert 1460 <= len(read(**camera)) < 1500


@pytest.mark.parametrize("speed", [0, 0.001, 0.5, 0.9])
def test_a_slow_clock_costs_one_skip_and_hides_no_later_pause(speed):
    assert len(read(stamp=lambda number: number / 25 * speed)) >= 1460
    ages = read(stamp=lambda number: number / 25 * speed, decode_s=lambda n: 3.0 if n == 910 else 0.002)
    assert max(ages) == 1499 and (max(ages.values()) < 0.5 or not speed)


def test_a_lasting_delay_is_not_taken_for_a_slow_clock():
    ages = read(arrival=lambda n: n / 25 + 3 * (n > 500), decode_s=lambda n: 0.1 if n > 600 else 0.002)
    assert max(ages.values()) <= 1.1


def test_a_paced_packet_is_early_until_its_time():
    lag = Lag(paced=True)
    for stamp in (100.0, 100.5, 101.0):
        lag.observe(stamp, now=7.0)
    assert lag.seconds == -1.0
