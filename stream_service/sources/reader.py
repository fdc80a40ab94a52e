"""Follows a source for as long as it lasts. It blocks, so it runs in a thread of its own."""

import errno
import math
import random
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import takewhile
from pathlib import Path

import av

from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.sources.address import Source
from stream_service.sources.frame import Frame, Status
from stream_service.sources.images import is_still, read_image
from stream_service.sources.opening import CLOSED, STALLED, explained, open_container
from stream_service.sources.parts import WHOLE, Part
from stream_service.sources.playback import Playback
from stream_service.sources.whole_images import WholeImages
from stream_service.tasks import Backoff

FIRST_RETRY_S = 0.5
LONGEST_RETRY_S = 15.0
# After these, an HTTP camera may still be readable without FFmpeg.
_BEYOND_FFMPEG = (
    av.error.InvalidDataError,
    av.error.EOFError,
    av.error.PatchWelcomeError,
    av.error.HTTPUnauthorizedError,
)
Items = Generator[Frame | Status, None, None]
_Request = Generator[Frame | Status, None, bool]  # returns whether it gave one image, and is to be repeated


def follow(
    source: Source,
    limits: Limits,
    stop: threading.Event,
    *,
    live: bool,
    retry_first_connection: bool = False,
    wants_packets: Callable[[], bool] = lambda: False,
    part: Part = WHOLE,
) -> Items:
    """Yields a source's frames and statuses. It ends with a recording, and reconnects to anything else.

    While `wants_packets()` is true, each frame carries its packets, for clips. Of a video, it gives `part`.
    Raises InputError for a bad recording. It also does if the first connection gives no frame, unless
    `retry_first_connection` is set.
    """
    retries = retry_first_connection and source.scheme != "file"
    reader, backoff = (
        _Reader(source, limits, stop, live, wants_packets, part),
        Backoff(FIRST_RETRY_S, LONGEST_RETRY_S),
    )
    while not stop.is_set():
        first_frame_at = math.inf
        try:
            for item in reader.connection():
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
            backoff.reset()
        stop.wait(backoff.next_s() * random.uniform(0.8, 1.0))  # so that cameras do not all retry at once


@dataclass
class _Reader:
    """Makes one connection after another to a source."""

    source: Source
    limits: Limits
    stop: threading.Event
    live: bool
    wants_packets: Callable[[], bool]
    part: Part
    was_live_playlist: bool = False

    def connection(self) -> Items:
        """Yields what one connection gives, or one run of polls. Raises InputError when that fails."""
        source, images = self.source, WholeImages(self.limits)
        with explained(source):
            if source.scheme == "file" and is_still(path := Path(source.location)):
                yield Frame(index=0, image=read_image(path, self.limits), can_wait=not self.live)
                return
            try:
                yield from self._poll(partial(self._play, images))
            except av.FFmpegError as failure:
                may_be_images = isinstance(failure, _BEYOND_FFMPEG) or failure.errno == errno.EIO
                if not (source.is_http and may_be_images):
                    raise
                yield from self._poll(partial(self._fetch, images, failure))

    def _poll(self, request: Callable[[], _Request]) -> Items:
        while not self.stop.is_set():
            asked_at = time.monotonic()
            if not (yield from request()):
                return
            self.stop.wait(asked_at + self.limits.poll_s - time.monotonic())

    def _play(self, images: WholeImages) -> _Request:
        """Reads the source through FFmpeg."""
        source, images_before = self.source, images.count
        with open_container(source, self.limits) as container:
            playback = Playback(
                container, source, self.limits, self.stop, self.live, self.wants_packets, self.part
            )
            if self.was_live_playlist and playback.is_recording:  # it has ended, and must not be replayed
                return False
            self.was_live_playlist |= playback.is_live_playlist
            try:
                yield from images.frames(playback.images()) if playback.has_whole_images else playback
            except av.error.ExitError:
                raise InputError("bad_source", STALLED) from None
            except OSError:  # FFmpeg also raises this at the end of a body that has no stated length
                if not (source.is_network and (playback.count or images.count > images_before)):
                    raise
                if playback.is_recording:
                    raise InputError("bad_source", CLOSED) from None
        images.check_end()
        if playback.is_images and images.count == images_before + 1:
            return True
        self._check_end(playback)
        return False

    def _fetch(self, images: WholeImages, failure: Exception) -> _Request:
        """Reads an HTTP source without FFmpeg, after FFmpeg has failed with `failure`."""
        from stream_service.sources.http_images import NoImages, fetch_images  # few workers need httpx

        was_refused = isinstance(failure, av.error.HTTPUnauthorizedError)
        try:
            with closing(fetch_images(self.source, self.limits, was_refused=was_refused)) as fetched:
                yield from images.frames(takewhile(lambda _: not self.stop.is_set(), fetched))
        except NoImages:
            if images.count:
                raise InputError("bad_source", CLOSED) from None
            raise failure from None
        images.check_end()
        return True

    def _check_end(self, playback: Playback) -> None:
        """Raises InputError unless the playback ended as a whole recording or playlist does."""
        shown = self.source.shown
        if not playback.is_recording:  # FFmpeg takes a camera that went away for a plain end
            if not (playback.is_live_playlist and self._has_ended()):
                raise InputError("bad_source", CLOSED)
        elif fault := playback.damage.fault:
            raise InputError("bad_source", f"{shown} is damaged, and frames are missing: {fault}")
        elif not playback.count:
            raise InputError("bad_source", f"{shown} holds no frames")

    def _has_ended(self) -> bool:
        """Returns whether a playlist has gained its end tag, which gives it a duration."""
        if self.stop.is_set():
            return False
        with open_container(self.source, self.limits) as container:
            return bool(container.duration)


def sample(items: Iterable[Frame | Status], fps: Fraction) -> Iterator[tuple[Frame | Status, bool]]:
    """Yields each item, and whether it is the first frame at or after a multiple of `1/fps` s (0: all)."""
    last_interval = None
    for item in items:
        is_first = True
        if isinstance(item, Frame) and fps:
            # Recovers the exact stamp, since the float 0.3 is a little under three tenths.
            interval = math.floor(Fraction(item.moment).limit_denominator(10**6) * fps)
            is_first, last_interval = interval != last_interval, interval
        yield item, is_first
