"""What a source yields: frames, whose images are converted only if they are used, and its status."""

import asyncio
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import Protocol

import engine
from engine.process.arena import Lease
from engine.request import Pixels
from stream_service.events import State
from stream_service.sources.footage import Piece
from stream_service.sources.mask import Mask, painted
from stream_service.sources.motion import ENOUGH, Motion, MotionMeter
from stream_service.sources.signature import Signature, SignatureMeter
from stream_service.sources.threads import in_thread
from stream_service.sources.views import JpegView, MotionView, SignatureView, TileView

_MOST_KEPT_TILES = 4


class ImageLost(Exception):
    """The process that held the image is gone. The source reports this; it is no bad frame."""


class FrameImage(Protocol):
    """A frame's full-size image, which may be in another process.

    Call its methods while the frame is its stream's newest. The futures raise InputError or ImageLost.
    """

    def tile(self, view: TileView, lease: Lease | None = None) -> asyncio.Future[engine.Picture]:
        """Makes a model's tile in a thread, and puts it into `lease`.

        Another process makes no other copy. It sets `lease.has_only_copy`, and the tile ends with the lease.
        """

    def jpeg(self, view: JpegView) -> asyncio.Future[bytes]:
        """Encodes the image for a viewer, in a thread."""

    def motion(self, view: MotionView, meter: MotionMeter) -> asyncio.Future[Motion]:
        """Measures the motion, in a thread. An image in another process uses a meter there instead."""

    def signature(self, view: SignatureView, meter: SignatureMeter) -> asyncio.Future[Signature]:
        """Takes the signature, in the same way as `motion`."""

    def keep(self) -> "FrameImage":
        """Returns an image that can still be read after newer frames, for as long as it is referred to."""


class LocalImage:
    """A `FrameImage` in this process.

    `load()` returns its upright pixels. It is slow, so it is never called on the event loop. For an image
    file, `encoded` is its bytes, and `load(n)` may reduce it as long as `shortest_side` keeps `n` pixels.
    """

    def __init__(self, load: Callable[..., Pixels], encoded: bytes = b"", shortest_side: int = 0) -> None:
        self.load, self.encoded, self._shortest_side = load, encoded, shortest_side
        self.encoded_bytes = len(encoded)
        self._lock = threading.Lock()  # a decoded frame has one converter, which threads cannot share
        self._loaded: dict[tuple[int, Mask], Pixels] = {}  # by reduction and mask, for further views
        self._keeps_tiles = False
        self._tiles: dict[TileView, engine.Picture] = {}

    def keep_tiles(self) -> None:
        """Keeps the tiles that are made from now on, for an image that is sent again and again."""
        self._keeps_tiles = True

    def tile(self, view: TileView, lease: Lease | None = None) -> asyncio.Future[engine.Picture]:
        return in_thread(self._tile, view, lease)

    def _tile(self, view: TileView, lease: Lease | None) -> engine.Picture:
        if not (tile := self._tiles.get(view)):
            tile = view.make(self.pixels(view.enough, mask=view.mask, keep=view.has_siblings))
        if self._keeps_tiles and len(self._tiles) < _MOST_KEPT_TILES:
            self._tiles[view] = tile
        if lease:
            lease.fill(tile)
        return tile

    def jpeg(self, view: JpegView) -> asyncio.Future[bytes]:
        return in_thread(lambda: view.make(self.pixels(mask=view.mask)))

    def motion(self, view: MotionView, meter: MotionMeter) -> asyncio.Future[Motion]:
        return in_thread(lambda: meter.measure(self.pixels(ENOUGH, mask=view.mask), view.rotate))

    def signature(self, view: SignatureView, meter: SignatureMeter) -> asyncio.Future[Signature]:
        return in_thread(meter.measure, view, partial(self.pixels, mask=view.mask))

    def __reduce__(self) -> tuple[object, ...]:
        """Pickles the image for a replica, without its lock and what it has loaded."""
        return LocalImage, (self.load, self.encoded, self._shortest_side)

    def keep(self) -> "LocalImage":
        """Returns a copy that holds no decoded pixels, which may be a hundred times a JPEG's size."""
        kept = LocalImage(self.load, self.encoded, self._shortest_side)
        kept._lock = self._lock
        return kept

    def pixels(self, enough: float = math.inf, *, mask: Mask = (), keep: bool = False) -> Pixels:
        """Returns the pixels, reduced if that leaves `enough` along each side. `keep` caches them.

        Every view, clip and stored picture gets its pixels here, so this is where a mask is painted.
        """
        fits = 0 if 2 * enough > self._shortest_side else self._shortest_side // math.ceil(enough)
        reduction = next((factor for factor in (8, 4, 2) if factor <= fits), 1)
        with self._lock:
            if (pixels := self._loaded.get((reduction, mask))) is None:
                pixels = painted(self.load(enough) if self.encoded else self.load(), mask)
            if keep:
                self._loaded[reduction, mask] = pixels
            return pixels


@dataclass(frozen=True, eq=False, kw_only=True)
class Frame:
    """One numbered moment of a stream."""

    index: int  # from 0 at each connection, skipped and bad frames included
    image: FrameImage
    pts: float | None = None
    rtp_timestamp: int | None = None
    lag_ms: float = 0.0  # how far its reader was behind the source
    can_wait: bool = False  # it is from a recording that is read no faster than it is answered
    packets: list[Piece] | None = None  # those since the last frame, while they are kept for clips
    received: float = field(default_factory=time.monotonic)
    time: datetime = field(default_factory=lambda: datetime.now(UTC))

    @property
    def moment(self) -> float:
        """The time in seconds by which rates are counted. A live source's own clock is never trusted."""
        return (self.pts or 0.0) if self.can_wait else self.received


@dataclass(frozen=True)
class Status:
    """A change in a source's state."""

    state: State
    reason: str | None = None
    lag_ms: float = 0.0
