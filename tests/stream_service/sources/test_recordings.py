import threading
import wave
from fractions import Fraction
from itertools import islice

import av
import numpy as np
import pytest
from PIL import Image

from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.sources import playback
from stream_service.sources.address import parse_source
from stream_service.sources.reader import follow, sample
from tests.support.cameras import NoWaiting
from tests.support.oracle import noise
from tests.support.pictures import QUARTERS, encode, flat, looks_like, tiled_heic, write_clip

RAMP = [flat(8 * index) for index in range(25)]


def read_frames(path, fps, limits):
    items = follow(
        parse_source(str(path)), limits, threading.Event(), live=False, retry_first_connection=True
    )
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


def test_a_phones_tiled_heic_is_whole(tmp_path):
    picture = QUARTERS.repeat(3, 0).repeat(3, 1)
    (tmp_path / "photo.heic").write_bytes(tiled_heic(picture))
    (frame,) = read(tmp_path / "photo.heic")
    assert looks_like(frame.image.load(), picture)


def remux(source, target, *, in_decoding_order=False, aspect=None):
    with av.open(source) as old, av.open(target, "w") as new:
        track = new.add_stream_from_template(old.streams.video[0])
        if aspect:
            track.codec_context.sample_aspect_ratio = aspect
        for number, packet in enumerate(packet for packet in old.demux() if packet.size):
            if in_decoding_order:
                packet.pts = packet.dts = round(number / 10 / packet.time_base)
            packet.stream = track
            new.mux(packet)
    return target


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("name", ["h264.avi", "mpeg4.avi", "copy.mp4", "copy.mkv", "copy.ts"])
def test_stamps_in_decoding_order_give_the_true_times(tmp_path, name, live):
    codec = "mpeg4" if "mpeg4" in name else "libx264"
    clip = write_clip(tmp_path / (name if "avi" in name else "a.mp4"), RAMP, codec=codec, max_b_frames=3)
    if "copy" in name:
        clip = remux(clip, tmp_path / name, in_decoding_order=True)
    frames = list(follow(parse_source(str(clip)), Limits(), NoWaiting(), live=live))
    assert [frame.pts for frame in frames] == [index / 10 for index in range(25)]
    with av.open(clip) as container:
        shown = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    assert np.array_equal([frame.image.load() for frame in frames], shown)


@pytest.mark.parametrize("second_starts_at", [0, 25, 900])
def test_recordings_that_are_joined_have_lost_nothing(tmp_path, second_starts_at):
    parts = [write_clip(tmp_path / "a.ts", RAMP, first_pts=pts).read_bytes() for pts in (0, second_starts_at)]
    (tmp_path / "a.ts").write_bytes(b"".join(parts))
    frames = read(tmp_path / "a.ts")
    assert len(frames) == 50
    assert all(looks_like(frame.image.load(), RAMP[frame.index % 25], tolerance=4) for frame in frames)


@pytest.mark.parametrize("frame", [3, 8, 9, 10, 19])
def test_a_hole_in_a_transport_stream_is_damage(tmp_path, frame):
    clip = write_clip(tmp_path / "a.ts", [noise(n, 64) for n in range(20)], max_b_frames=0)
    with av.open(clip) as container:
        hole = list(container.demux())[frame].pos + 2 * 188
    clip.write_bytes(clip.read_bytes()[:hole] + clip.read_bytes()[hole + 2 * 188 :])
    with pytest.raises(InputError, match="frames are missing"):
        read(clip)


@pytest.mark.parametrize(("aspect", "step"), [(Fraction(2), 2), (Fraction(1, 2), 0.5)])
@pytest.mark.parametrize("name", ["a.mp4", "a.ts", "stated by the container.mp4", "turned.mp4"])
def test_pixels_that_are_not_square(tmp_path, name, aspect, step):
    stored = QUARTERS[:, np.arange(0, 64, step).astype(int)]
    if "container" in name:
        clip = remux(write_clip(tmp_path / "a.mp4", [stored]), tmp_path / name, aspect=aspect)
    else:
        clip = write_clip(
            tmp_path / name, [stored], rotation=90 * ("turned" in name), sample_aspect_ratio=aspect
        )
    assert looks_like(read(clip)[0].image.load(), np.rot90(QUARTERS, "turned" in name), tolerance=12)


@pytest.mark.parametrize(
    # The signals that ITU-R BT.2408 lists for greys of 18% and 100%, which are 26 and 203 nits.
    ("transfer", "signals"),
    [(18, (0.38, 0.75, 1.0)), (16, (0.38, 0.58, 0.75))],
    ids=["HLG", "PQ"],
)
def test_hdr_is_as_bright_as_ordinary_video(tmp_path, transfer, signals):
    pictures = [flat(round(255 * signal)) for signal in signals]
    pictures.append(pictures[0] + np.array([20, 0, 0], np.uint8))
    options = {"codec": "libx265", "pixel_format": "yuv420p10le", "color_trc": transfer, "color_primaries": 9}
    grey, white, glare, red = (
        frame.image.load().mean((0, 1)) for frame in read(write_clip(tmp_path / "a.mov", pictures, **options))
    )
    assert grey == pytest.approx([255 * (26 / 203) ** (1 / 2.4)] * 3, abs=6)
    assert 238 < white.min() <= white.max() < glare.min()
    assert red[0] - red[1] > 30  # the wider primaries make the same signal a stronger colour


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
    monkeypatch.setattr(playback, "video_image", lambda frame, *_: decoded.add(frame.width))
    with pytest.raises(InputError, match=r"2048x2048.*max_image_pixels"):
        read(tmp_path / "a.ts", max_image_pixels=100_000)
    assert decoded == ({64} if small_first else set())
