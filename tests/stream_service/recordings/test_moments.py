import threading

import pytest

from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.recordings import skimming
from stream_service.recordings.moments import images_at, scan
from tests.support.pictures import looks_like
from tests.support.recordings import GREEN, RED, moments_of, record, room

EMPTY, VISITOR = room(), room((RED, 50))
VISIT = [(6, EMPTY), (3, VISITOR), (3, EMPTY)]
B_FRAMES = {"max_b_frames": 3}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("plain.mp4", {}),
        ("fast.mkv", {"rate": 30, **B_FRAMES}),
        ("late.ts", {"first_pts": 500, **B_FRAMES}),
        ("shuffled.avi", B_FRAMES),
        ("open.mpg", {"codec": "mpeg2video", "rate": 25, "bit_rate": 10**6, **B_FRAMES}),
        ("bare.h264", {"rate": 25}),
        ("whole.avi", {"codec": "mjpeg", "bit_rate": 10**7}),
        ("one-keyframe.mp4", {"keyframe_each": 1000}),
    ],
)
def test_each_kind_of_file_has_a_moment_for_each_scene_whose_frame_can_be_read_again(tmp_path, name, options):
    file = record(tmp_path / name, *VISIT, **options)
    moments = moments_of(file)
    assert [moment.start for moment in moments] == pytest.approx([0, 6, 9], abs=0.45)
    assert [moment.end for moment in moments] == [
        moments[1].start,
        moments[2].start,
        pytest.approx(12, abs=0.1),
    ]
    images = images_at(file, [moment.best for moment in moments], Limits(), threading.Event())
    assert [image.pixels()[40, 60, 0] > 200 > 100 > image.pixels()[40, 60, 1] for _, image in images] == [
        0,
        1,
        0,
    ]
    assert [moment.start for moment in moments_of(file, 7.5)] == pytest.approx([7.5, 9], abs=0.45)


def test_a_still_room_is_mostly_left_undecoded_but_a_visit_between_keyframes_is_seen(tmp_path, monkeypatch):
    file = record(tmp_path / "a.mp4", (40.3, EMPTY), (0.4, VISITOR), (39.3, EMPTY))
    decode, counts = skimming.Skimmer._decode, []
    monkeypatch.setattr(
        skimming.Skimmer,
        "_decode",
        lambda self, group, count: counts.append(count) or decode(self, group, count),
    )
    scanned = list(scan(file, Limits(), threading.Event()))
    assert sum(counts) < 800 / 4
    (visit,) = [
        moment for moment, image in scanned if looks_like(image.pixels()[30:50, 55:65], VISITOR[30:50, 55:65])
    ]
    assert 40.3 <= visit.best <= 40.7 and visit.end < 42
    assert [moment.end for moment, _ in scanned if moment.start == 0] == pytest.approx([30, 40.4], abs=1)


def test_a_change_in_the_first_seconds_or_between_two_unusual_scenes_is_a_moment(tmp_path):
    scenes = [EMPTY, VISITOR, room((GREEN, 50)), room(seed=1), room(seed=2)]
    moments = moments_of(record(tmp_path / "a.mp4", *((1.6, pixels) for pixels in scenes)))
    assert [moment.start for moment in moments] == pytest.approx([0, 1.6, 3.2, 4.8, 6.4], abs=0.45)
    assert [moment.follows_cut for moment in moments] == [False, False, False, True, True]


def test_joined_recordings_have_one_clock(tmp_path):
    joined = tmp_path / "joined.ts"
    joined.write_bytes(2 * record(tmp_path / "a.ts", *VISIT).read_bytes())
    assert [moment.start for moment in moments_of(joined)] == pytest.approx([0, 6, 9, 18, 21], abs=0.25)


def test_a_file_that_is_cut_short_gives_what_it_has_and_is_then_refused(tmp_path):
    file = record(tmp_path / "a.mp4", *VISIT, options={"movflags": "faststart"})
    file.write_bytes(file.read_bytes()[:-400])
    starts = []
    with pytest.raises(skimming.Damaged, match="frames are missing"):
        for moment, _ in scan(file, Limits(), threading.Event()):
            starts.append(moment.start)
    assert starts == pytest.approx([0, 6, 9], abs=0.25)
    file.write_bytes(b"no video")
    with pytest.raises(InputError, match="not a video"):
        moments_of(file)


def test_a_phones_video_is_turned_upright(tmp_path):
    file = record(tmp_path / "a.mov", (1, EMPTY), rotation=90)
    assert [image.pixels().shape for _, image in scan(file, Limits(), threading.Event())] == [(128, 72, 3)]
