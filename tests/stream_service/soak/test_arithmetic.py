import random

import pytest
from hdrh.histogram import HdrHistogram

from stream_service.soak.plan import Plan
from stream_service.soak.run import next_count
from stream_service.soak.tally import PARTS, StreamTally, Tally
from stream_service.soak.verdict import growth


def tally_of(answered_frames, **query):
    """30 frames a second, measured from 1 s to 11 s, with each answer 5 ms after its frame."""
    plan = Plan(streams=1, fps=30, duration=10, queries=[{"id": "q", "kind": "caption", **query}])
    whole = Tally(plan)
    whole.start, whole.end = 1.01, 11.01
    stream = StreamTally(plan, whole)
    stream.origin, stream.sent = 0.0, 400
    latency = dict.fromkeys(["total", *PARTS], 1.0)
    for frame in answered_frames:
        stream.record({"query": "q", "work": None, "latency_ms": latency}, frame, frame / 30 + 0.005)
    stream.close(14.0)
    return stream


@pytest.mark.parametrize("seed", range(20))
def test_every_due_frame_waits_for_the_next_answer(seed):
    rng = random.Random(seed)
    frames = sorted(rng.sample(range(400), rng.randrange(400)))
    stream = tally_of(frames)
    ends = [next((f / 30 + 0.005 for f in frames if f >= due), 14.0) for due in range(31, 331)]
    waits = sorted(1e3 * (end - due / 30) for due, end in enumerate(ends, 31))
    spread = stream.clocks["sender"].percentiles()
    assert stream.answered == len(set(frames) & set(range(31, 331))) / 300
    assert (spread.count, spread.p50, spread.max) == pytest.approx((300, waits[149], waits[-1]), rel=0.003)
    assert HdrHistogram.decode(stream.clocks["sender"].encoded()).get_total_count() == 300


@pytest.mark.parametrize("max_fps", [0.7, 5, 20, 25])
def test_frames_that_max_fps_passes_over_are_not_owed(max_fps):
    on_time = sorted({-int(-step * 30 // max_fps) for step in range(int(13 * max_fps))})
    stream = tally_of(on_time, max_fps=max_fps)
    assert stream.answered == 1 and stream.clocks["sender"].percentiles().max < 5.1
    assert tally_of(on_time[::2], max_fps=max_fps).answered < 0.7


def test_only_a_steady_rise_is_growth():
    rng = random.Random(0)

    def grows(level):
        return growth([level(t) + rng.uniform(-10, 10) for t in range(100)], least=16, share=0.01)

    assert grows(lambda t: 100 + t) == pytest.approx((112, 187), abs=6)
    assert grows(lambda t: 100 + 30 * (t // 20))
    for level in [
        lambda _: 100,
        lambda t: 100 + 500 * (t > 60),
        lambda t: 10 * min(t, 40),
        lambda t: 200 - t,
    ]:
        assert not grows(level)


@pytest.mark.parametrize("first", [1, 3, 24, 100])
def test_the_search_ends_at_the_capacity(first):
    for capacity in range(120):
        passes, count = {}, first
        while count:
            assert count not in passes
            passes[count] = count <= capacity
            count = next_count(passes, 100)
        assert max((count for count in passes if passes[count]), default=0) == min(capacity, 100)
        assert len(passes) <= 14
