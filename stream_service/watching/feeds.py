"""Where the frames of `watch` come from: a source that it reads, or an iterable that its caller reads."""

import asyncio
import threading
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from fractions import Fraction
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from engine.request import Pixels
from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.sources.address import Source
from stream_service.sources.folders import frames_of, image_or_fault, images_in
from stream_service.sources.frame import Frame, LocalImage, Status
from stream_service.sources.given import contents
from stream_service.sources.images import check_size, encoded_image
from stream_service.sources.parts import WHOLE, Part
from stream_service.sources.reader import follow, sample
from stream_service.watching.plan import Plan

Items = AsyncGenerator[tuple[Frame | Status, bool], None]  # each with whether the queries answer it


class FrameRequest:
    """Asks the caller for the next frame of its iterable."""

    END = object()

    def __init__(self, bgr: bool, limits: Limits) -> None:
        self.image = Future[LocalImage | None]()
        self._bgr, self._limits = bgr, limits

    def answer(self, frame: object) -> None:
        """Takes a copy, since a program may fill one array again and again. Raises InputError or OSError."""
        image = None if frame is self.END else self._image(contents(frame, self._bgr))
        if self.image.set_running_or_notify_cancel():
            self.image.set_result(image)

    def _image(self, given: bytes | Pixels) -> LocalImage:
        if isinstance(given, bytes):
            return image_or_fault(partial(encoded_image, given, self._limits))
        check_size(given.shape[1], given.shape[0], self._limits)
        return LocalImage(lambda: given)


Ask = Callable[[FrameRequest], Awaitable[None]]


class Feed:
    """The frames of the caller's iterable. They come `fps` a second, or with `live` by the clock."""

    source = Source("", "iterable")
    is_recording = True  # its frames have times of their own
    can_wait = True  # its frames are read no faster than they are answered

    def __init__(self, plan: Plan) -> None:
        self.files: list[Path] = []  # of a folder, by frame
        self.reader = ThreadPoolExecutor(1)  # FFmpeg may crash unless one thread opens, reads and closes
        self._plan = plan

    def check(self) -> None:
        """Raises InputError for a bad source, so that no model is loaded for it. It blocks."""

    async def items(self, ask: Ask) -> Items:
        options, first_at = self._plan.options, 0.0
        for index in count():
            await ask(request := FrameRequest(options.bgr, self._plan.settings))
            if not (image := await asyncio.wrap_future(request.image)):
                break
            now = time.monotonic()
            first_at = first_at or now
            pts = round(now - first_at, 3) if options.live else float(index / (options.fps or 1))
            yield Frame(index=index, image=image, pts=pts, can_wait=True), True
        if not index:
            raise InputError("bad_source", "the iterable holds no frames")

    def stop(self) -> None:
        """Ends a read that is under way."""


class SourceFeed(Feed):
    """The frames of a file, a folder, a URL or a local camera."""

    def __init__(self, plan: Plan, source: Source) -> None:
        super().__init__(plan)
        self.source, self._stop = source, threading.Event()
        if source.scheme == "file" and Path(source.location).is_dir():
            if plan.options.live:
                raise InputError("bad_settings", "--live plays a video, and this is a folder of images")
            self.files = images_in(Path(source.location))

    def check(self) -> None:
        """The source is opened again for `items`, to start afresh."""
        options, first = self._plan.options, self._first_frame(WHOLE)
        self.is_recording = bool(first and first.can_wait)
        self.can_wait = self.is_recording and not options.live
        if options.part != WHOLE and not self.is_recording:
            shown = self.source.shown
            raise InputError("bad_settings", f"--start and --end are for a recording, and {shown} is live")
        self.check_frames(options.part)

    def check_frames(self, part: Part) -> None:
        """Raises InputError if this part of a recording has no frame."""
        if part.start and not ((first := self._first_frame(part)) and first.pts):
            until = "on" if part.end == WHOLE.end else f"to {part.end:g} s"
            raise InputError(
                "bad_settings", f"{self.source.shown} has no frame from {part.start:g} s {until}"
            )

    def _first_frame(self, part: Part) -> Frame | None:
        with closing(self._open(part, live=False)) as items:
            return next((item for item in items if isinstance(item, Frame)), None)

    def _open(self, part: Part, **how: Any) -> Generator[Frame | Status, None, None]:
        if self.files:
            return frames_of(self.files, self._plan.settings, part)
        return follow(self.source, self._plan.settings, self._stop, part=part, **how)

    async def items(self, ask: Ask) -> Items:
        options = self._plan.options
        keeps_packets = self._plan.has_clips and bool(options.snapshots)
        items = self._open(options.part, live=options.live, wants_packets=lambda: keeps_packets)
        sampled = sample(items, Fraction(self.can_wait) if options.fps is None else options.fps)
        try:
            while marked := await asyncio.wrap_future(self.reader.submit(next, sampled, None)):
                yield marked
        finally:
            self.reader.submit(items.close)

    def stop(self) -> None:
        self._stop.set()
