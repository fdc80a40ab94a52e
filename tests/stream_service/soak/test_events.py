"""Planted events: the footage shows them where it says, and the figures count them as the manual says."""

import asyncio
import random
from dataclasses import replace

import av
import cv2
import numpy as np
import pytest

from stream_service.errors import InputError
from stream_service.settings.model import Settings
from stream_service.soak import trial
from stream_service.soak.page import to_html
from stream_service.soak.plan import Plan
from stream_service.soak.planting import PlantedEvent, PlantedFootage, Planter
from stream_service.soak.run import run_soak
from stream_service.soak.sightings import EventTally, event_figures
from stream_service.soak.tally import StreamTally, Tally
from stream_service.soak.visitors import read_visitors
from stream_service.validation import validate
from tests.support.misbehaving import Conduct, misbehaving
from tests.support.pictures import write_clip

QUERY = {"id": "q", "kind": "yes_no", "prompt": "Is it?"}
PLAN = {"streams": 3, "fps": 10, "duration": 12, "queries": [QUERY]}


def decoded(footage, stream, transport):
    packets = [footage.frame(stream, index) for index in range(len(footage.frames) + 10)]
    if transport == "ws":
        return [cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR) for jpeg in packets]
    codec = av.CodecContext.create("h264", "r")
    return [f.to_ndarray(format="bgr24") for packet in packets for f in codec.decode(av.Packet(packet))]


@pytest.mark.parametrize("transport", ["ws", "rtsp"])
async def test_a_visitor_is_in_just_the_frames_of_its_event_and_no_camera_rests(transport, tmp_path):
    cv2.imwrite(file := tmp_path / "visitor.png", np.full((20, 10, 3), (255, 0, 255), np.uint8))
    plan = Plan(**PLAN, transport=transport, events={"event_every": 3, "visitor_height": 0.5})
    cameras = await Planter(None, file, (96, 64), plan, Settings()).footage(3)
    for stream, footage in enumerate(cameras):
        images = np.array(decoded(footage, stream, transport), int)
        is_magenta = images[..., 2] - images[..., 1] > 100
        heights = is_magenta.any(axis=2).sum(axis=1)
        expected = [32 * bool(footage.event_at(stream, index)) for index in range(130)]
        assert heights.tolist() == pytest.approx(expected, abs=2)
        assert sorted(len(event.frames) for event in footage.events) == [5, 5, 5, 15]
        assert (abs(np.diff(images, axis=0)).max(axis=(1, 2, 3)) > 3).mean() > 0.8
    assert len({tuple(event.frames for event in footage.events) for footage in cameras}) == 3
    again = await Planter(None, file, (96, 64), plan, Settings()).footage(2)
    assert again == cameras[:2]


def test_a_visitor_is_cut_from_a_clip_or_keeps_an_images_transparency(tmp_path):
    empty = np.full((96, 128, 3), 200, np.uint8)
    visited = cv2.ellipse(empty.copy(), (60, 50), (10, 30), 0, 0, 360, (20, 20, 20), cv2.FILLED)
    write_clip(tmp_path / "visit.mp4", [empty] * 20 + [visited] * 20)
    cutout = read_visitors(tmp_path / "visit.mp4", Settings())[0]
    assert cutout.shape == pytest.approx((61, 21, 4), abs=3)
    assert (cutout[0, 0, 3], cutout[30, 10, 3]) == (0, 255)
    cv2.imwrite(tmp_path / "cutout.png", cutout)
    assert (read_visitors(tmp_path / "cutout.png", Settings())[0][..., 3] == cutout[..., 3]).all()
    write_clip(tmp_path / "empty.mp4", [empty] * 40)
    with pytest.raises(InputError, match="nobody comes into full view"):
        read_visitors(tmp_path / "empty.mp4", Settings())


@pytest.mark.parametrize("seed", range(20))
def test_the_figures_agree_with_a_count_by_hand(seed):
    """A loop of 30 frames has a visit and a lasting change. Frames 13 to 132 are measured."""
    rng, plan = random.Random(seed), Plan(**PLAN)
    events = [PlantedEvent(range(2, 5), False, 0, (0, 0)), PlantedEvent(range(10, 25), True, 0, (0, 0))]
    whole = Tally(plan)
    whole.start, whole.end = 1.25, 13.25
    stream = StreamTally(plan, whole)
    stream.origin, stream.sent = 0.0, 160
    tally = EventTally(PlantedFootage([b""] * 30, (2, 2), 10, events), 0, "q", stream, whole)
    said = {frame: rng.random() < 0.5 for frame in sorted(rng.sample(range(160), rng.randrange(80)))}
    for frame, value in said.items():
        tally.record({"query": "other", "value": True}, frame, frame / 10)
        tally.record({"query": "q", "value": value}, frame, frame / 10 + 0.3)
    figures = event_figures([tally])
    for kind, firsts, length in [
        (figures.visits, (32, 62, 92, 122), 3),
        (figures.lasting, (40, 70, 100, 130), 15),
    ]:
        assert kind.planted == 4
        for count, spread, frames in [
            (kind.seen, kind.seen_ms, said),
            (kind.confirmed, kind.confirmed_ms, [frame for frame in said if said[frame]]),
        ]:
            waits = [[100 * (f - first) + 300 for f in frames if 0 <= f - first < length] for first in firsts]
            waits = [each[0] for each in waits if each]
            assert count == len(waits)
            assert (spread.max if spread else 0) == pytest.approx(max(waits, default=0), rel=0.002)
    empty = [said[f] for f in said if 13 <= f <= 132 and not any(f % 30 in e.frames for e in events)]
    assert (figures.empty_answers, figures.false_yeses) == (len(empty), sum(empty))
    times = [1.25, *(f / 10 + 0.3 for f in said if 1.25 < f / 10 + 0.3 < 13.25), 13.25]
    assert figures.longest_wait_s == pytest.approx(max(np.diff(times)))


async def test_missed_events_fail_a_run_and_skipped_or_late_frames_do_not(monkeypatch):
    monkeypatch.setattr(trial, "_POLL_S", 0.05)
    monkeypatch.setattr(trial, "_LAST_ANSWERS_S", 1)
    events = {"event_every": 0.5, "visit_s": 0.05, "lasting": 0}
    plan = Plan(**PLAN | {"streams": 2, "fps": 20, "duration": 1.5}, warmup=0, events=events)

    async def soak(conduct, plan=plan, *, find_max=False):
        planter = Planter(None, None, (32, 32), plan, Settings())
        async with misbehaving(conduct) as url:
            options = {"video": None, "find_max": find_max, "inform": id, "show": lambda *_: None}
            return await run_soak(Settings(max_streams=3), plan, planter, url=url, **options)

    late = Conduct(answers=lambda frame: [frame - 4] * (frame % 2))
    longer = plan.model_copy(update={"events": plan.events.model_copy(update={"visit_s": 0.1})})
    kept, reused, search = await asyncio.gather(
        soak(late, longer), soak(replace(late, reused=True), longer), soak(Conduct(capacity=2), find_max=True)
    )
    assert set(kept.verdict.failures) <= {"latency_growth"} and kept.figures.worst_answered == 0.5
    assert kept.figures.events.visits.seen == 6 and "6 of 6" in to_html(kept)
    assert reused.verdict.failures["seen"] == "it saw 0 of 6 visits, under 95.0%"
    two, three = search.search.steps[:2]
    assert two.visits_seen == 1 > three.visits_seen and "seen" in three.failures


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"events": {}}, "--event-every, 20 s, must be from twice --visit-s to --duration"),
        ({"events": {"event_every": 0.2, "visit_s": 0.1}}, "must span 4 to 1,200 frames"),
        ({"events": {"motion": "snow"}}, "motion"),
        ({"events": {"event_every": 3}, "queries": [{"id": "q", "kind": "caption"}]}, "needs a yes/no"),
    ],
)
def test_a_mistake_names_its_cause(changes, cause):
    with pytest.raises(InputError, match=cause):
        validate(Plan, PLAN | changes, "bad_settings")
