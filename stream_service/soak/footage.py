"""The video that every stream sends. It is encoded beforehand, so that sending costs little."""

import math
import threading
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, islice
from pathlib import Path
from typing import Any, cast

import av
import cv2
import numpy as np

from engine.request import Pixels
from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.soak.plan import Plan
from stream_service.sources.address import Source
from stream_service.sources.frame import Frame, LocalImage
from stream_service.sources.reader import follow, sample
from stream_service.sources.views import JpegView

RTP_CLOCK = 90_000
Size = tuple[int, int]  # width, height

_MOST_FRAMES = 300
KEYFRAME_EACH = 30
MADE_UP_SIZE, _MADE_UP_FRAMES = (640, 480), 90
JPEG = JpegView(quality=85)


@dataclass(frozen=True)
class Footage:
    frames: list[bytes]
    size: Size
    fps: float

    def frame(self, stream: int, index: int) -> bytes:
        return self.frames[self.position(stream, index)]

    def position(self, stream: int, index: int) -> int:
        """Returns where in the loop a stream's frame is. Each stream starts at another keyframe."""
        starts = range(0, len(self.frames), KEYFRAME_EACH)
        return (starts[stream % len(starts)] + index) % len(self.frames)

    def packet(self, stream: int, index: int) -> "av.Packet[Any]":
        packet = av.Packet(self.frame(stream, index))
        packet.pts = packet.dts = round(index * RTP_CLOCK / self.fps)
        packet.time_base = Fraction(1, RTP_CLOCK)
        return packet


def prepare(video: Path | None, size: Size | None, plan: Plan, limits: Limits) -> Footage:
    """Encodes the footage. Raises InputError."""
    images = read_frames(video, plan.fps, limits) if video else _made_up(size or MADE_UP_SIZE)
    size, sized = resized(images, size)
    if len(frames := encode(sized, size, plan)) < 2:
        raise InputError("bad_source", f"{video} has fewer than two frames at {plan.fps:g} a second")
    return Footage(frames, size, plan.fps)


def resized(images: Iterator[Pixels], size: Size | None) -> tuple[Size, Iterator[Pixels]]:
    """Returns the size to send, by default the first image's, and the images at that size."""
    first = next(images)
    width, height = (max(side - side % 2, 2) for side in size or first.shape[1::-1])  # as H.264 needs
    sized = (
        cast(Pixels, cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA))
        for pixels in chain([first], images)
    )
    return (width, height), sized


def encode(images: Iterator[Pixels], size: Size, plan: Plan) -> list[bytes]:
    """Returns the images as JPEG for a WebSocket, and otherwise as H.264."""
    return list(map(JPEG.make, images) if plan.transport == "ws" else h264(images, *size))


def read_frames(video: Path, fps: float, limits: Limits) -> Iterator[Pixels]:
    """Yields a clip's frames at this rate. None is repeated, since patch reuse would then look too good."""
    with closing(follow(Source(str(video), "file"), limits, threading.Event(), live=False)) as items:
        sampled = sample(items, Fraction(fps).limit_denominator(1000))
        frames = (item for item, is_due in sampled if is_due and isinstance(item, Frame))
        for frame in islice(frames, _MOST_FRAMES):
            yield cast(LocalImage, frame.image).pixels()


def _made_up(size: Size) -> Iterator[Pixels]:
    """Yields a pan over a texture, in which no patch stays the same."""
    texture = cv2.resize(np.random.default_rng(0).integers(0, 256, (36, 48, 3), np.uint8), size)
    for index in range(_MADE_UP_FRAMES):
        yield cast(Pixels, np.roll(texture, math.ceil(index * size[0] / _MADE_UP_FRAMES), 1))


def h264(images: Iterator[Pixels], width: int, height: int) -> Iterator[bytes]:
    """Yields a packet for each image, as a camera would send it."""
    codec = av.CodecContext.create("libx264", "w")
    codec.width, codec.height, codec.pix_fmt, codec.time_base = width, height, "yuv420p", Fraction(1, 30)
    codec.gop_size, codec.profile = KEYFRAME_EACH, "Baseline"
    codec.options = {"preset": "veryfast", "tune": "zerolatency", "sc_threshold": "0"}
    for index, pixels in enumerate(images):
        frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
        frame.pts = index
        yield from map(bytes, codec.encode(frame))
