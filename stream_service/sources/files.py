"""The frames of a video or an image on disk."""

import math
from collections.abc import Generator, Iterator
from fractions import Fraction
from functools import partial
from pathlib import Path

import av
from av.container import InputContainer
from PIL import Image

from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.sources.frame import Frame
from stream_service.sources.images import FORMATS, check_size, image_frame
from stream_service.sources.video import upright_pixels

_ASSUMED_RATE = Fraction(25)  # FFmpeg's own, for a file that states none


def read_frames(path: Path, fps: Fraction, limits: Limits) -> Generator[Frame, None, None]:
    """The first frame at or after each `1/fps` s of video time; every frame for 0.

    Raises InputError at once for a file that cannot be read, and for a damaged one after what can be.
    """
    try:
        if _is_still(path):
            limits.enforce("max_image_bytes", path.stat().st_size, f"bytes in {path}")
            yield image_frame(path.read_bytes(), 0, limits)
            return
        # A playlist must not lead to the network. The prefix keeps "12:30.mp4" from naming a protocol.
        options = {"protocol_whitelist": "file"}
        with av.open(f"file:{path}", options=options, metadata_errors="replace") as container:
            yield from _sample(container, path, fps, limits)
    except av.error.InvalidDataError:
        raise InputError("bad_source", f"{path} is not a video or an image, or is damaged") from None
    except (OSError, av.FFmpegError) as error:
        raise InputError("bad_source", f"cannot read {path}: {error.strerror}") from None


def _is_still(path: Path) -> bool:
    if path.suffix.lower() in (".mjpeg", ".mjpg"):
        return False
    with path.open("rb") as file:
        try:
            with Image.open(file, formats=FORMATS) as image:
                # A camera's JPEG may hold a second picture, such as a depth map, and a TIFF further pages.
                return image.format not in ("GIF", "PNG") or not getattr(image, "is_animated", False)
        except (OSError, ValueError, SyntaxError):
            return False


def _sample(container: InputContainer, path: Path, fps: Fraction, limits: Limits) -> Iterator[Frame]:
    if container.format.name == "tty":  # FFmpeg would draw a text file as a film
        raise InputError("bad_source", f"{path} is not a video or an image")
    stream = container.streams.best("video")
    if not isinstance(stream, av.VideoStream):
        raise InputError("bad_source", f"{path} has no video track")
    check_size(stream.width, stream.height, limits)
    damage: list[str] = []
    last_interval = None
    timed = _timed(_decode(container, stream, damage), stream.guessed_rate or _ASSUMED_RATE)
    for index, (seconds, frame) in enumerate(timed):
        interval = math.floor(seconds * fps) if fps else index
        if interval != last_interval:
            last_interval = interval
            check_size(frame.width, frame.height, limits)
            pts = float(seconds)
            yield Frame(index=index, load=partial(upright_pixels, frame), pts=pts, moment=pts)
    if damage:
        raise InputError("bad_source", f"{path} is damaged, and some frames are missing: {damage[0]}")
    if last_interval is None:
        raise InputError("bad_source", f"{path} holds no frames")


def _decode(container: InputContainer, stream: av.VideoStream, damage: list[str]) -> Iterator[av.VideoFrame]:
    """Goes on past a damaged packet, and notes it in `damage`."""
    for packet in container.demux(stream):
        if packet.is_corrupt:
            damage.append("a packet is cut short")
        try:
            yield from stream.decode(packet)
        except av.FFmpegError as error:
            damage.append(str(error.strerror))


def _timed(frames: Iterator[av.VideoFrame], rate: Fraction) -> Iterator[tuple[Fraction, av.VideoFrame]]:
    """Seconds from the first frame. Where stamps are missing or jump back, time goes on at `rate`."""
    seconds, last_stamp = -1 / rate, None
    for frame in frames:
        stamp = frame.pts * frame.time_base if frame.pts is not None and frame.time_base else None
        if stamp is None or last_stamp is None or stamp < last_stamp:
            seconds += 1 / rate
        else:
            seconds += stamp - last_stamp
        last_stamp = stamp
        yield seconds, frame
