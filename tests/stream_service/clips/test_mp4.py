"""From a source's frames, through the tap and the ring, to an MP4. Frame n has the level 3n, at 10 fps."""

import random
import threading

import numpy as np
import pytest

from stream_service.clips.mp4 import make_mp4
from stream_service.clips.ring import Ring
from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.sources import footage
from stream_service.sources.address import parse_source
from stream_service.sources.footage import Piece
from stream_service.sources.reader import follow
from stream_service.sources.tap import Tap
from tests.support.clips import is_copy, levels, played
from tests.support.pictures import _CODEC_OPTIONS, QUARTERS, encode, flat, looks_like, write_clip

RAMP = [flat(3 * number) for number in range(80)]


def recorded(path, pictures=RAMP, *, wanted=lambda: True, x264=None, **options):
    with pytest.MonkeyPatch.context() as patch:
        if x264:
            patch.setitem(_CODEC_OPTIONS, "libx264", {"x264-params": f"scenecut=0:{x264}"})
        write_clip(path, pictures, **options)
    tap, ring = Tap(), Ring(60)
    tap.connect(ring.add)
    source = parse_source(str(path))
    for frame in follow(source, Limits(), threading.Event(), live=False, wants_packets=wanted):
        tap.take(frame)
    return ring


def clip(pieces, start=0.0, rotate=0):
    return make_mp4(pieces, start, rotate, (), Limits())


def assert_shows(mp4, first, last, early_s=0.0):
    """Checks that the frames are in order and in time, and that they cover these seconds of the ramp."""
    shown = [(time, pixels.mean() / 30) for time, pixels in played(mp4)]
    assert first - early_s - 0.3 <= shown[0][1] <= first + 0.3
    assert shown[-1][1] == pytest.approx(last, abs=0.6)
    assert [seconds - shown[0][1] for _, seconds in shown] == pytest.approx([t for t, _ in shown], abs=0.35)
    assert all(np.diff([seconds for _, seconds in shown]) > 0)
    assert len(shown) >= 10 * (last - first) - 5


B_FRAMES = "bframes=3:b-adapt=0"


@pytest.mark.parametrize(
    ("name", "options", "is_copied"),
    [
        ("a.mp4", {"x264": "bframes=0"}, True),
        ("a.mp4", {"x264": B_FRAMES}, True),
        ("a.mkv", {"x264": f"{B_FRAMES}:open-gop=1"}, None),
        ("a.mkv", {"x264": B_FRAMES}, True),
        ("a.ts", {"x264": B_FRAMES, "first_pts": 36_000}, True),
        ("a.avi", {"x264": B_FRAMES}, False),  # its stamps are in the order of decoding
        ("a.h264", {"x264": "bframes=0"}, None),  # it has no stamps
        ("a.mp4", {"keyframe_each": 500}, False),
        ("a.mp4", {"pixel_format": "yuv444p"}, False),
        ("a.mp4", {"pixel_format": "yuv420p10le"}, False),
        ("a.mp4", {"codec": "libx265"}, False),
        ("a.avi", {"codec": "mpeg4", "bit_rate": 500_000}, False),
    ],
)
def test_any_video_gives_a_clip_and_plain_h264_is_copied(tmp_path, name, options, is_copied):
    mp4 = clip(recorded(tmp_path / name, **options).cut(4.5, 7).pieces, 4.5)
    assert is_copied in (None, is_copy(mp4))
    assert_shows(mp4, 4.5, 7, early_s=is_copy(mp4) * 0.5)


@pytest.mark.parametrize(
    "stamp",
    [
        lambda piece: None,
        lambda piece: 7.0,
        lambda piece: piece.stamp + 3600 * (piece.moment > 4),
        lambda piece: piece.stamp % 2,
        lambda piece: piece.stamp / 3,
        lambda piece: random.Random(piece.stamp).uniform(0, 1e6),
    ],
)
def test_with_broken_stamps_frames_are_timed_by_their_arrival(tmp_path, stamp):
    pieces = recorded(tmp_path / "a.mp4", x264=B_FRAMES).cut(2, 6).pieces
    assert_shows(clip([piece._replace(stamp=stamp(piece)) for piece in pieces], 2), 2, 6)


@pytest.mark.parametrize("rotate", [90, 180, 270])
@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_a_clip_is_upright(tmp_path, codec, rotate):
    mp4 = clip(recorded(tmp_path / "a.mp4", [QUARTERS] * 5, codec=codec).cut(0, 1).pieces, rotate=rotate)
    assert is_copy(mp4) == (codec == "libx264")
    assert looks_like(played(mp4)[-1][1], np.rot90(QUARTERS, -rotate // 90), tolerance=12)


def test_a_phones_turned_video_is_upright(tmp_path):
    mp4 = clip(recorded(tmp_path / "a.mp4", [QUARTERS] * 5, rotation=90).cut(0, 1).pieces)
    assert all(looks_like(pixels, np.rot90(QUARTERS), tolerance=12) for _, pixels in played(mp4))


def test_a_camera_that_comes_back_in_another_shape_leaves_a_pause_and_black_bars(tmp_path):
    before = recorded(tmp_path / "a.mp4", RAMP[:20]).cut(0, 9).pieces
    after = recorded(tmp_path / "b.mp4", [flat(200, 96, 32)] * 10).cut(0, 9).pieces
    shown = played(clip(before + [piece._replace(moment=piece.moment + 5) for piece in after]))
    assert np.diff([time for time, _ in shown]).max() == pytest.approx(3, abs=0.5)
    last = shown[-1][1]
    assert last.shape == (48, 64, 3) and last[:, :16].max() < 20 and last[:, 28:36].min() > 180


def test_a_damaged_packet_is_not_copied_since_a_browser_would_stop_there(tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, (30, 48, 64, 3), np.uint8)
    pieces = recorded(tmp_path / "a.ts", list(noise), x264="bframes=0").cut(0, 9).pieces
    assert is_copy(clip(pieces))
    pieces[14] = pieces[14]._replace(data=pieces[14].data[:200])
    assert not is_copy(mp4 := clip(pieces))
    assert len(played(mp4)) >= 25


def test_pictures_stand_in_until_the_first_keyframe(tmp_path):
    calls = iter(range(1000))
    pieces = recorded(tmp_path / "a.mp4", wanted=lambda: next(calls) > 5, keyframe_each=40).cut(2, 6).pieces
    assert not pieces[0].run and pieces[-1].run
    assert_shows(clip(pieces, 2), 2, 6)


def test_pictures_stand_in_when_no_keyframe_comes(tmp_path, monkeypatch):
    monkeypatch.setattr(footage, "MOST_GROUP_PACKETS", 40)
    pieces = recorded(tmp_path / "a.mp4", keyframe_each=500).cut(2, 6).pieces
    assert pieces[0].run and not pieces[-1].run
    assert_shows(clip(pieces, 2), 2, 6)


def test_intra_refresh_gives_whole_frames(tmp_path):
    ring = recorded(tmp_path / "a.ts", x264="intra-refresh=1:bframes=0")
    assert_shows(clip(ring.cut(4.5, 7).pieces, 4.5), 4.5, 7, early_s=0.5)


def test_pictures_of_odd_sizes_and_bad_ones():
    jpegs = [encode(flat(level, 33, 51), "JPEG") for level in (50, 100, 150)]
    jpegs[1] = jpegs[1][:200]
    mp4 = clip([Piece(jpeg, float(second)) for second, jpeg in enumerate(jpegs)])
    assert levels(mp4) == pytest.approx([50, 150], abs=3)
    assert [time for time, _ in played(mp4)] == [0, 2]


@pytest.mark.parametrize("pieces", [[], [Piece(b"\xff\xd8 no picture", 1.0)]])
def test_no_video_is_an_error(pieces):
    with pytest.raises(InputError, match="no video"):
        clip(pieces)


def test_a_sender_that_starts_small_gives_a_clip_of_its_full_size():
    jpegs = [encode(QUARTERS[::step, ::step], "JPEG") for step in (4, 2, 1, 1, 1, 2)]
    shown = played(clip([Piece(jpeg, float(second)) for second, jpeg in enumerate(jpegs)]))
    assert len(shown) == 6 and looks_like(shown[3][1], QUARTERS, tolerance=12)
