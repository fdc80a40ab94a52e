import threading

import av
import numpy as np
import pytest

from stream_service.limits import Limits
from stream_service.sources.address import parse_source
from stream_service.sources.parts import WHOLE, Part, parse_time
from stream_service.sources.playback import Playback
from stream_service.sources.reader import follow
from tests.support.pictures import write_clip

PICTURES = [
    np.roll(np.tri(32, 48, dtype=np.uint8)[..., None].repeat(3, 2) * (50 + n), n, 1) for n in range(200)
]


def read(path, part=WHOLE, live=False):
    frames = follow(parse_source(str(path)), Limits(), threading.Event(), live=live, part=part)
    return [(frame.index, frame.pts, frame.image.pixels().tobytes()) for frame in frames]


def write(path, codec="libx264", rate=10, first_pts=0, **options):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate, width=48, height=32, options={"g": "12", **options})
        for pts, pixels in enumerate(PICTURES, first_pts):
            frame = av.VideoFrame.from_ndarray(pixels)
            frame.pts = pts
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def joined(folder):
    first, second = write(folder / "a.ts", first_pts=9000), write(folder / "b.ts")
    first.write_bytes(first.read_bytes() + second.read_bytes())
    return first


OPEN_GROUPS = {"x264-params": "open-gop=1:b-adapt=0:bframes=4:scenecut=0"}
CLIPS = {
    "mp4": lambda folder: write(folder / "a.mp4"),
    "open groups": lambda folder: write(folder / "a.mp4", **OPEN_GROUPS),
    "edit list": lambda folder: write(folder / "a.mp4", first_pts=-5),
    "late start": lambda folder: write(folder / "a.mkv", first_pts=500),
    "webm": lambda folder: write(folder / "a.webm", "libvpx"),
    "avi": lambda folder: write(folder / "a.avi", "mpeg4"),
    "avi with b-frames": lambda folder: write(folder / "a.avi"),
    "bare": lambda folder: write(folder / "a.h264"),
    "ts with open groups": lambda folder: write(folder / "a.ts", **OPEN_GROUPS),
    "joined ts": joined,
}


@pytest.mark.parametrize("make", CLIPS.values(), ids=CLIPS)
def test_a_part_has_the_frames_of_a_whole_reading_and_decodes_few_others(make, tmp_path, monkeypatch):
    whole, decoded, decode = read(path := make(tmp_path)), [], Playback._decode
    monkeypatch.setattr(Playback, "_decode", lambda *given: decoded.append(1) or decode(*given))
    last = whole[-1][1]
    for start in (0, 0.3, 2.4, 0.37 * last, last - 3, last, last + 60):
        decoded.clear()
        part = Part(start, start + 1)
        assert read(path, part) == [frame for frame in whole if part.holds(frame[1])], start
        assert len(decoded) < 70


def test_a_recording_that_plays_like_a_camera_does_not_wait_for_the_frames_before_its_part(
    tmp_path, monkeypatch
):
    waits = []
    monkeypatch.setattr(threading.Event, "wait", lambda _, seconds: waits.append(seconds))
    frames = read(write_clip(tmp_path / "a.mp4", PICTURES, keyframe_each=200), Part(15, 15.3), live=True)
    assert frames[0][:2] == (150, 15.0) and max(waits, default=0) < 1


@pytest.mark.parametrize(
    ("written", "seconds"),
    [(90, 90), (1.5, 1.5), (" 90s", 90), ("1:30", 90), ("90:00", 5400), ("1:02:03.5", 3723.5), (".5", 0.5)],
)
def test_times_are_read_as_people_write_them(written, seconds):
    assert parse_time(written) == seconds


@pytest.mark.parametrize("written", [-1, "nan", float("inf"), "1:75", "1:75:00", "1:2:3:4", "", "1:", True])
def test_what_is_no_time_is_refused(written):
    with pytest.raises(ValueError, match="is not a time"):
        parse_time(written)
