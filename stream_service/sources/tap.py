"""Copies a stream's video for clips, while a rule wants them. It is masked when a clip is made of it."""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from stream_service.errors import InputError
from stream_service.sources.footage import Piece
from stream_service.sources.frame import Frame, LocalImage
from stream_service.sources.images import START_OF_JPEG
from stream_service.sources.views import JpegView

Receiver = Callable[[list[Piece]], None]

_IMAGES_A_SECOND = 10
_LARGEST_JPEG_BYTES = 400_000  # a larger JPEG is encoded again at a smaller size
_JPEG = JpegView(longest_side=1280, quality=80)


class Tap:
    """Turns frames into pieces for its receiver. A frame that brings no packets is kept as a JPEG.

    A feed in an ingest worker has a second tap there, which `followers` switches on and off with this one.
    """

    def __init__(self) -> None:
        self.receiver: Receiver | None = None
        self.followers: set[Callable[[bool], None]] = set()  # are told whether there is a receiver
        self._last_interval: int | None = None
        self._last_moment = -math.inf
        self._is_encoding = False

    def connect(self, receiver: Receiver | None) -> None:
        self.receiver = receiver
        for follower in self.followers:
            follower(receiver is not None)

    def put(self, pieces: list[Piece]) -> None:
        if self.receiver and pieces:
            self._last_moment = pieces[-1].moment
            self.receiver(pieces)

    def take(self, frame: Frame) -> None:
        """Copies an unrotated frame. If its image is in a worker, the tap there has already done so."""
        if not isinstance(image := frame.image, LocalImage):
            return
        moment = frame.moment
        if frame.packets is not None:
            self.put([packet._replace(moment=moment) for packet in frame.packets])
            return
        interval = round(moment * _IMAGES_A_SECOND)
        if interval == self._last_interval or self._is_encoding:
            return
        self._last_interval = interval
        if image.encoded.startswith(START_OF_JPEG) and len(image.encoded) <= _LARGEST_JPEG_BYTES:
            self.put([Piece(image.encoded, moment)])
        elif frame.can_wait:  # a recording waits for the encoding, so that no frame is skipped
            with suppress(InputError):
                self.put([Piece(_JPEG.make(image.pixels()), moment)])
        else:
            self._is_encoding = True
            image.jpeg(_JPEG).add_done_callback(partial(self._put_jpeg, moment))

    def _put_jpeg(self, moment: float, jpeg: asyncio.Future[bytes]) -> None:
        self._is_encoding = False
        # The queries report a bad frame. A good one is dropped if later packets came while it was encoded.
        if not jpeg.exception() and moment > self._last_moment:
            self.put([Piece(jpeg.result(), moment)])
