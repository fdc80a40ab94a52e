import threading
import wave
from fractions import Fraction
from itertools import islice

import numpy as np
import pytest
from PIL import Image

from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.sources import playback
from stream_service.sources.address import parse_source
from stream_service.sources.reader import follow, sample
from tests.support.oracle import noise
from tests.support.pictures import QUARTERS, encode, flat, looks_like, write_clip

RAMP = [flat(8 * index) for index in range(25)]


def read_frames(path, fps, limits):
    items = follow(parse_source(str(path)), limits, threading.Event(), live=False, patient=True)
    return (item for item, is_sampled in sample(items, fps) if is_sampled)


def read(path, fps=0, **limits):
    return list(read_frames(path, Fraction(fps), Limits(**limits)))


@pytest.mark.parametrize(
    ("fps", "indices"),
    [
        ("1", [0, 10, 20]),
        ("0.5", [0, 20]),
        ("3", [0, 4, 7, 10, 14, 17, 20, 24]),
        ("0", range(25)),
        ("99", range(25)),
    ],
)
@pytest.mark.parametrize(("name", "first_pts"), [("12:30 é.mp4", 0), ("a.mkv", 0), ("a.ts", 77)])
def test_the_first_frame_at_or_after_each_interval(tmp_path, name, first_pts, fps, indices):
    frames = read(write_clip(tmp_path / name, RAMP, first_pts=first_pts), fps)
    assert [(frame.index, frame.pts) for frame in frames] == [(index, index / 10) for index in indices]
    assert all(looks_like(frame.image.load(), RAMP[frame.index], tolerance=4) for frame in frames)


@pytest.mark.parametrize(("name", "codec"), [("a.h264", "libx264"), ("a.mjpeg", "mjpeg")])
def test_a_bare_stream_without_stamps(tmp_path, name, codec):
    frames = read(write_clip(tmp_path / name, RAMP, 25, codec=codec))
    assert [frame.pts for frame in frames] == [index / 25 for index in range(25)]


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_a_phones_rotation(tmp_path, turns, mirrored):
    stored = np.rot90(QUARTERS[:, ::-1] if mirrored else QUARTERS, -turns)
    clip = write_clip(tmp_path / "a.mp4", [stored], rotation=90 * turns, mirrored=mirrored)
    assert looks_like(read(clip)[0].image.load(), QUARTERS)


@pytest.mark.parametrize(
    ("codec", "pixel_format", "size"),
    [
        ("libx265", "yuv420p10le", (48, 64)),
        ("libx264", "yuv444p", (47, 63)),
        ("libx264", "yuvj420p", (48, 64)),
        ("mjpeg", "yuvj422p", (47, 63)),
        ("ffv1", "gray16le", (1, 3)),
        ("ffv1", "bgra", (48, 64)),
    ],
)
def test_any_size_and_pixel_format(tmp_path, codec, pixel_format, size):
    picture = flat(40, *size) if "gray" in pixel_format else QUARTERS[: size[0], : size[1]] // 2 + 20
    clip = write_clip(tmp_path / "a.mkv", [picture], codec=codec, pixel_format=pixel_format)
    assert looks_like(read(clip)[0].image.load(), picture, tolerance=4)


def test_a_size_that_changes_midway(tmp_path):
    pictures = [QUARTERS, QUARTERS.repeat(2, 0).repeat(3, 1)]
    parts = [write_clip(tmp_path / "part.ts", [picture] * 3).read_bytes() for picture in pictures]
    (tmp_path / "a.ts").write_bytes(b"".join(parts))
    frames = list(islice(read_frames(tmp_path / "a.ts", Fraction(0), Limits()), 6))
    assert [frame.pts for frame in frames] == [index / 10 for index in range(6)]
    assert all(looks_like(frame.image.load(), pictures[frame.index // 3]) for frame in frames)


def test_an_image_is_one_frame_whatever_its_name(tmp_path):
    (tmp_path / "photo.mp4").write_bytes(encode(QUARTERS, "JPEG"))
    (frame,) = read(tmp_path / "photo.mp4")
    assert frame.pts is None and looks_like(frame.image.load(), QUARTERS)


def test_an_animated_gif_is_a_video(tmp_path):
    first, *rest = map(Image.fromarray, RAMP[::10])
    first.save(tmp_path / "a.gif", save_all=True, append_images=rest, duration=500)
    frames = read(tmp_path / "a.gif")
    assert [(frame.pts, frame.image.load()[0, 0, 0]) for frame in frames] == [(0, 0), (0.5, 80), (1, 160)]


def test_a_file_cut_short_gives_its_frames_and_then_says_so(tmp_path):
    clip = write_clip(
        tmp_path / "a.mp4", [noise(n, 64) for n in range(20)], options={"movflags": "faststart"}
    )
    clip.write_bytes(clip.read_bytes()[:-8000])
    frames = []
    with pytest.raises(InputError, match="damaged"):
        for frame in read_frames(clip, Fraction(0), Limits()):
            frames.append(frame)
    assert 5 < len(frames) < 20


def test_what_is_no_video_names_the_cause(tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "notes.mp4").write_text("not a video")
    (tmp_path / "notes.txt").write_text("FFmpeg would draw these lines as a film.\n" * 200)
    with wave.open(str(tmp_path / "sound.wav"), "w") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(1600))
    for name, cause in [
        ("missing.mp4", "No such file"),
        (".", "Is a directory"),
        ("empty.mp4", "not a video or an image"),
        ("notes.mp4", "not a video or an image"),
        ("notes.txt", "not a video or an image"),
        ("sound.wav", "no video track"),
    ]:
        with pytest.raises(InputError, match=cause):
            read(tmp_path / name)
    with pytest.raises(InputError, match="max_image_pixels"):
        read(write_clip(tmp_path / "a.mp4", RAMP), max_image_pixels=100)


@pytest.mark.parametrize("small_first", [False, True])
def test_a_frame_far_over_the_limit_is_never_decoded(tmp_path, monkeypatch, small_first):
    pictures = [QUARTERS] * small_first + [flat(0, 2048, 2048)]
    parts = [write_clip(tmp_path / "part.ts", [picture] * 3).read_bytes() for picture in pictures]
    (tmp_path / "a.ts").write_bytes(b"".join(parts))
    decoded = set()
    monkeypatch.setattr(playback, "video_image", lambda frame, _: decoded.add(frame.width))
    with pytest.raises(InputError, match=r"2048x2048.*max_image_pixels"):
        read(tmp_path / "a.ts", max_image_pixels=100_000)
    assert decoded == ({64} if small_first else set())
