"""What a source gives: frames, which are converted only if they are used, and news of its state."""

import asyncio
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal, Protocol

import engine
from engine.request import Pixels
from stream_service.sources.views import JpegView, TileView

State = Literal["connecting", "live", "offline", "ended"]


class PictureLost(Exception):
    """The process that held the picture is gone. That is the source's news, not the frame's fault."""


class Picture(Protocol):
    """Ask while its frame is the stream's newest. The futures raise InputError or PictureLost."""

    def tile(self, view: TileView) -> asyncio.Future[engine.Picture]: ...

    def jpeg(self, view: JpegView) -> asyncio.Future[bytes]: ...

    def keep(self) -> "Picture":
        """One that can be asked later too, for as long as it is referred to."""


class LocalPicture:
    def __init__(
        self, load: Callable[[], Pixels], load_smaller: Callable[[float], Pixels] | None = None
    ) -> None:
        self.load = load  # the upright pixels; slow, so never on the event loop
        self._load_smaller = load_smaller  # but no smaller than so many pixels a side
        self._lock = threading.Lock()  # a decoded frame has one converter, which threads cannot share

    def tile(self, view: TileView) -> asyncio.Future[engine.Picture]:
        return asyncio.get_running_loop().run_in_executor(None, lambda: view.make(self.pixels(view.enough)))

    def jpeg(self, view: JpegView) -> asyncio.Future[bytes]:
        return asyncio.get_running_loop().run_in_executor(None, lambda: view.make(self.pixels()))

    def __reduce__(self) -> tuple[object, ...]:
        return LocalPicture, (self.load, self._load_smaller)  # a lock cannot go to a replica

    def keep(self) -> "LocalPicture":
        return self

    def pixels(self, enough: float = math.inf) -> Pixels:
        with self._lock:
            return self._load_smaller(enough) if self._load_smaller else self.load()


@dataclass(frozen=True, eq=False, kw_only=True)
class Frame:
    index: int  # from 0 at each connection, skipped and bad frames included
    picture: Picture
    pts: float | None = None
    rtp_timestamp: int | None = None
    lag_ms: float = 0.0  # how far its reader was behind the source
    can_wait: bool = False  # it is from a recording that is read no faster than it is answered
    received: float = field(default_factory=time.monotonic)
    time: datetime = field(default_factory=lambda: datetime.now(UTC))

    @property
    def moment(self) -> float:
        """The time that rates count. A live source's own clock is never trusted."""
        return (self.pts or 0.0) if self.can_wait else self.received


@dataclass(frozen=True)
class Status:
    state: State
    reason: str | None = None
    lag_ms: float = 0.0
