"""A camera's frames are decoded only when they are wanted, and are then the frames that they claim to be."""

import gc
import io
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cache
from itertools import takewhile

import av
import numpy as np
import pytest

from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.sources import on_demand
from stream_service.sources.address import parse_source
from stream_service.sources.frame import Frame
from stream_service.sources.lag import Lag
from stream_service.sources.on_demand import OnDemandDecoder
from stream_service.sources.reader import follow
from tests.support.cameras import http_camera
from tests.support.pictures import looks_like

RATE, INTERVAL = 25, 20  # frames a second, and from one keyframe to the next
_X264 = "scenecut=0:b-adapt=0:keyint={0}:min-keyint={0}:"
_X265 = "log-level=none:pools=none:scenecut=0:b-adapt=0:repeat-headers=1:keyint={0}:min-keyint={0}:"
ENCODERS = {
    "h264": ("libx264", {"x264-params": _X264 + "bframes=0"}),
    "h264 with B-frames": ("libx264", {"x264-params": _X264 + "bframes=3"}),
    "h264 with open groups": ("libx264", {"x264-params": _X264 + "bframes=3:open-gop=1"}),
    "h265": ("libx265", {"x265-params": _X265 + "bframes=0"}),
    "h265 with B-frames": ("libx265", {"x265-params": _X265 + "bframes=3:open-gop=0"}),
    "h265 with open groups": ("libx265", {"x265-params": _X265 + "bframes=3:open-gop=1"}),
    "mpeg4 with open groups": ("mpeg4", {"bf": "2", "g": "{0}", "sc_threshold": "1000000000"}),
    "h264 with intra refresh": ("libx264", {"x264-params": _X264 + "bframes=0:intra-refresh=1"}),
    "h265 with intra refresh": ("libx265", {"x265-params": _X265 + "bframes=0:intra-refresh=1"}),
}
WITH_KEYFRAMES = [name for name in ENCODERS if "refresh" not in name]


@cache
def clip(name, frames=160, interval=INTERVAL, width=96, format="mpegts", first=0):
    """A texture that drifts, so that each frame builds on others and is unlike them."""
    codec, options = ENCODERS[name]
    texture = np.random.default_rng(0).integers(0, 255, (8, 128, 3), np.uint8).repeat(8, 0).repeat(8, 1)
    with av.open(file := io.BytesIO(), "w", format=format) as container:
        stream = container.add_stream(codec, RATE, {k: v.format(interval) for k, v in options.items()})
        stream.width, stream.height = width, 64
        for pts in range(first, first + frames):
            frame = av.VideoFrame.from_ndarray(texture[:, pts : pts + width].copy(), format="rgb24")
            frame.pts = pts
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue()


@cache
def truth(data):
    with av.open(io.BytesIO(data)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


class CountingContext:
    def __init__(self, context):
        self.decoded, self.before_decoding, self._context = 0, lambda: None, context

    def __getattr__(self, name):
        return getattr(self._context, name)

    def decode(self, packet):
        self.before_decoding()
        self.decoded += packet is not None
        return self._context.decode(packet)


class Camera:
    """Plays a clip on a clock of its own. Its container is closed before any packet is decoded."""

    def __init__(self, data, **limits):
        with av.open(io.BytesIO(data)) as container:
            self.packets = [packet for packet in container.demux(video=0) if packet.size]
            self.context = CountingContext(container.streams.video[0].codec_context)
        self.context._context.thread_count = 1
        self.now, self.truth = 0.0, truth(data)
        self.decoder = OnDemandDecoder(self.context, Limits(**limits), lambda: self.now)
        self.frames = enumerate(self._play())

    def _play(self):
        while self.packets:
            self.now += 1 / RATE
            yield from (due.image for due in self.decoder.push(self.packets.pop(0)))

    def until(self, wanted):
        return next(image for index, image in self.frames if index == wanted)

    def cost_of(self, index, image):
        """Checks the image's pixels, and returns how many packets it had to wait for."""
        before = self.context.decoded
        assert np.array_equal(image.load(), self.truth[index]), index
        return self.context.decoded - before


@pytest.mark.parametrize("name", ENCODERS)
@pytest.mark.parametrize("demand_s", [0, 0.3])
def test_any_frame_has_its_own_pixels_whenever_it_is_loaded(name, demand_s, monkeypatch):
    monkeypatch.setattr(on_demand, "DEMAND_S", demand_s)
    monkeypatch.setattr(on_demand, "MOST_WAITING", 12)
    for seed in range(6):
        camera, chance, kept = Camera(clip(name)), random.Random(seed), []
        for index, image in camera.frames:
            kept += [(index, image)] * (chance.random() < 0.05 + 0.15 * seed)
            while kept and chance.random() < 0.3:
                camera.cost_of(*kept.pop(chance.randrange(len(kept))))
        for each in kept:
            camera.cost_of(*each)
        assert index >= 157


@pytest.mark.parametrize("name", WITH_KEYFRAMES)
def test_an_unwanted_camera_decodes_only_its_keyframes(name):
    camera = Camera(clip(name))
    camera.until(50)
    before, coming = camera.context.decoded, [packet.is_keyframe for packet in camera.packets]
    image = camera.until(150)
    assert camera.context.decoded - before == sum(coming[:100]) <= 6
    assert 0 < camera.cost_of(150, image) < INTERVAL


@pytest.mark.parametrize("name", ["h264", "h265 with open groups"])
@pytest.mark.parametrize("period", [1, 5, 27, 53])
def test_frames_that_are_wanted_often_wait_for_nothing_until_the_demand_ends(name, period):
    camera = Camera(clip(name, 420))
    costs = [camera.cost_of(index, camera.until(index)) for index in range(50, 270, period)]
    assert costs[0] > 0 and set(costs[2:]) == {0}
    camera.until(390)
    before = camera.context.decoded
    camera.until(410)
    assert camera.context.decoded - before == 1


def test_frames_that_are_seldom_wanted_start_no_decoding_ahead():
    camera = Camera(clip("h264", 420))
    camera.until(44)
    before = camera.context.decoded
    for index in (45, 170, 295):
        image = camera.until(index)
        assert [camera.cost_of(index, image) for _crop in range(2)] == [index % INTERVAL, 0]
    assert camera.context.decoded - before == 5 + 10 + 15 + len(range(60, 295, INTERVAL))


def packets_alive():
    return sum(type(each) is av.Packet for each in gc.get_objects())


@pytest.mark.parametrize("name", ["h264", "h264 with B-frames"])
def test_a_long_interval_bounds_the_wait_and_still_saves(name, monkeypatch):
    monkeypatch.setattr(on_demand, "MOST_WAITING", 10)
    monkeypatch.setattr(on_demand, "DEMAND_S", 0)
    camera = Camera(clip(name, 200, 40))
    assert [camera.cost_of(index, camera.until(index)) for index in (115, 150)] == [10, 10]
    camera.until(196)
    assert camera.context.decoded <= 200 - 10


@pytest.mark.parametrize(("limit", "value"), [("LONGEST_GROUP", 30), ("LARGEST_GROUP_BYTES", 6000)])
def test_packets_are_not_kept_once_keyframes_stop(limit, value, monkeypatch):
    monkeypatch.setattr(on_demand, limit, value)
    gc.collect()
    others, camera = packets_alive(), Camera(clip("h264", 60, 10) + clip("h264", 160, 999, first=60))
    stale = camera.until(55)
    assert camera.cost_of(200, camera.until(200)) == 0
    assert packets_alive() - others - len(camera.packets) <= 2 * 10  # the stale frame's, and the last group
    with pytest.raises(InputError, match="cannot be decoded"):
        stale.load()
    camera.cost_of(219, camera.until(219))


def test_stamps_in_decoding_order_are_not_trusted():
    camera = Camera(clip("h264 with B-frames", format="avi"))
    assert [camera.cost_of(index, camera.until(index)) for index in (101, 102, 103)] == [0, 0, 0]


def test_a_new_size_is_followed_and_held_to_the_limit():
    data = clip("h264", 80) + clip("h264", 40, width=128, first=80)
    camera = Camera(data)
    old, new = camera.until(75), camera.until(110)
    assert camera.cost_of(110, new) and camera.cost_of(75, old)
    assert (old.load().shape, new.load().shape) == ((64, 96, 3), (64, 128, 3))
    with pytest.raises(InputError, match=r"128x64.*max_image_pixels"):
        Camera(data, max_image_pixels=96 * 64).until(80)


def test_the_reader_goes_on_while_another_thread_catches_up():
    camera, started, go_on = Camera(clip("h264 with B-frames")), threading.Event(), threading.Event()
    image = camera.until(70)
    camera.context.before_decoding = lambda: (started.set(), go_on.wait())
    with ThreadPoolExecutor(1) as other:
        loading = other.submit(camera.cost_of, 70, image)
        started.wait()
        camera.context.before_decoding = lambda: None
        later = camera.until(110)
        go_on.set()
    assert loading.result() and camera.cost_of(110, later)


def frames_over_http(data):
    """Yields one connection's frames, as the service reads them."""
    with http_camera(lambda _: ("video/mp2t", iter([data]))) as url:
        items = follow(parse_source(url), Limits(), threading.Event(), live=True, retry_first_connection=True)
        with closing(items):
            connection = takewhile(lambda item: isinstance(item, Frame) or item.state != "offline", items)
            yield from (item for item in connection if isinstance(item, Frame))


def is_true(frame, data):
    return frame.pts == frame.index / RATE and np.array_equal(frame.image.load(), truth(data)[frame.index])


@pytest.mark.parametrize("name", WITH_KEYFRAMES)
def test_index_and_pts_name_the_pixels_across_a_skip_and_after_the_connection(name, monkeypatch):
    observed = []
    monkeypatch.setattr(Lag, "drops", lambda *_: observed.append(1) or 70 < len(observed) < 95)
    frames = list(frames_over_http(clip(name)))
    missing = sorted(set(range(157)) - {frame.index for frame in frames})
    assert missing == list(range(missing[0], missing[-1] + 1)) and 24 <= len(missing) < 24 + INTERVAL
    assert [frame.index for frame in reversed(frames) if not is_true(frame, clip(name))] == []


def test_a_damaged_packet_costs_the_rest_of_its_group(monkeypatch):
    push, data, seen = OnDemandDecoder.push, clip("h264"), {}

    def damage_one(decoder, packet):
        if decoder._packets == 85:
            packet.update(b"\0\0\1\x41" + b"\xff" * (packet.size - 4))
        return push(decoder, packet)

    monkeypatch.setattr(OnDemandDecoder, "push", damage_one)
    for frame in frames_over_http(data):
        seen[frame.index] = frame
        if frame.index == 90:
            with pytest.raises(InputError, match="damaged"):
                frame.image.load()
    assert list(seen) == [*range(91), *range(100, 160)]
    assert all(is_true(seen[index], data) for index in (84, 100, 159))


def joined_late(data, first):
    """Returns a live stream of the clip from this packet on."""
    with (
        av.open(io.BytesIO(data)) as old,
        av.open(file := io.BytesIO(), "w", format="matroska", options={"live": "1"}) as new,
    ):
        track = new.add_stream_from_template(old.streams.video[0])
        for packet in [packet for packet in old.demux() if packet.size][first:]:
            packet.stream = track
            new.mux(packet)
    return file.getvalue()


def test_a_camera_that_flags_no_keyframe_is_joined_once_its_image_is_whole():
    data = clip("h265 with intra refresh", format="mp4")
    frames = list(frames_over_http(joined_late(data, 13)))
    assert INTERVAL / 4 < frames[0].index <= 4 * INTERVAL and len(frames) == 160 - 13 - frames[0].index
    assert all(looks_like(frame.image.load(), truth(data)[13 + frame.index], 10) for frame in frames)


@pytest.mark.parametrize("name", ["h264", "h265", "h265 with B-frames"])
def test_an_ordinary_camera_shows_nothing_before_its_keyframe(name):
    data = clip(name, 160, 140, format="mp4")
    frames = list(frames_over_http(joined_late(data, 13)))
    assert frames[0].index == 140 - 13 and np.array_equal(frames[0].image.load(), truth(data)[140])
