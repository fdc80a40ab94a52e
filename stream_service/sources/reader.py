"""Follows a source for as long as it lasts. It blocks, so it runs in a thread of its own."""

import math
import random
import threading
import time
from collections.abc import Generator, Iterable, Iterator
from fractions import Fraction
from pathlib import Path

import av

from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.sources.address import Source
from stream_service.sources.frame import Frame, Status
from stream_service.sources.images import encoded_image, is_still
from stream_service.sources.opening import explained, open_container
from stream_service.sources.playback import Playback

FIRST_RETRY_S = 0.5
LONGEST_RETRY_S = 15.0
_STALLED = "it stopped sending: check the camera and its network"
_CLOSED = "the connection was closed: check the camera and its server"
Items = Generator[Frame | Status, None, None]


def follow(source: Source, limits: Limits, stop: threading.Event, *, live: bool, patient: bool) -> Items:
    """Yields a source's frames and statuses. It ends with a recording, and reconnects to anything else.

    Raises InputError for a bad recording, and unless `patient`, for a source that never gave a frame.
    """
    retry_s, retries = FIRST_RETRY_S, patient and source.scheme != "file"
    while not stop.is_set():
        first_frame_at = math.inf
        try:
            for item in _connection(source, limits, stop, live):
                if isinstance(item, Frame):
                    first_frame_at = min(first_frame_at, item.received)
                    retries = source.scheme != "file" and not item.can_wait
                yield item
            return
        except InputError as error:
            if not retries:
                raise
            yield Status("offline", str(error))
        if time.monotonic() - first_frame_at > LONGEST_RETRY_S:
            retry_s = FIRST_RETRY_S
        stop.wait(retry_s * random.uniform(0.8, 1.0))  # cameras that fell together do not retry together
        retry_s = min(2 * retry_s, LONGEST_RETRY_S)


def _connection(source: Source, limits: Limits, stop: threading.Event, live: bool) -> Items:
    """Yields what one connection gives, or one run of polls. Raises InputError when that fails."""
    with explained(source):
        if source.scheme == "file" and is_still(path := Path(source.location)):
            limits.enforce("max_image_bytes", path.stat().st_size, f"bytes in {path}")
            yield Frame(index=0, image=encoded_image(path.read_bytes(), limits), can_wait=not live)
            return
        count = 0
        while not stop.is_set():
            asked_at = time.monotonic()
            with open_container(source, limits) as container:
                playback = Playback(container, source, limits, stop, live=live)
                playback.count = count
                try:
                    yield from playback
                except av.error.ExitError:
                    raise InputError("bad_source", _STALLED) from None
                except OSError:
                    if source.is_network and playback.count > count:
                        raise InputError("bad_source", _CLOSED) from None
                    raise
            if not (playback.is_images and playback.count == count + 1):
                _check_end(playback, source)
                return
            count += 1  # one image a request: ask again
            stop.wait(asked_at + limits.poll_s - time.monotonic())


def _check_end(playback: Playback, source: Source) -> None:
    """Raises InputError unless the playback ended as a whole recording does."""
    if not playback.is_recording:  # FFmpeg takes a camera that went away for a plain end
        raise InputError("bad_source", _CLOSED)
    if fault := playback.damage.fault:
        raise InputError("bad_source", f"{source.shown} is damaged, and frames are missing: {fault}")
    if not playback.count:
        raise InputError("bad_source", f"{source.shown} holds no frames")


def sample(items: Iterable[Frame | Status], fps: Fraction) -> Iterator[tuple[Frame | Status, bool]]:
    """Yields each item, and whether it is the first frame at or after a multiple of `1/fps` s (0: all)."""
    last_interval = None
    for item in items:
        is_first = True
        if isinstance(item, Frame) and fps:
            # Back to the exact stamp: as a float, 0.3 is a little under three tenths.
            interval = math.floor(Fraction(item.moment).limit_denominator(10**6) * fps)
            is_first, last_interval = interval != last_interval, interval
        yield item, is_first
