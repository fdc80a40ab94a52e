"""The messages between the service and an ingest worker. A feed is one source or peer in a worker.

Pixels stay in the worker until they are asked for. After it announces a frame, the worker announces no other
until the service has sent `Seen`. So nothing queues up, and the service's newest frame is always held.
The worker holds an older frame for as long as each `Seen` names it as kept.
"""

from dataclasses import dataclass
from typing import Any

from engine import Picture
from engine.process.arena import Buffer, SharedPicture
from engine.process.segments import Map, Unmap
from stream_service.errors import Code
from stream_service.sources.address import Source
from stream_service.sources.footage import Piece
from stream_service.sources.frame import Status
from stream_service.sources.motion import Motion
from stream_service.sources.signature import Signature
from stream_service.sources.views import JpegView, MotionView, SignatureView, TileView

HEARTBEAT_S = 1.0
FOOTAGE_EACH_S = 0.5
View = TileView | JpegView | MotionView | SignatureView


@dataclass(frozen=True)
class Open:
    feed: int
    origin: Source | str  # or a WebRTC offer
    is_tapped: bool = False


@dataclass(frozen=True)
class SetTap:
    """Tells the worker to start or stop sending a feed's `NewPieces`."""

    feed: int
    is_tapped: bool


@dataclass(frozen=True)
class Seen:
    """Tells the worker which of a feed's frames the service may still ask for. It may follow `Close`."""

    feed: int
    serial: int  # of the newest
    kept: tuple[int, ...]


@dataclass(frozen=True)
class Render:
    feed: int
    serial: int
    ticket: int
    view: View
    into: Buffer | None  # for a tile, unless shared memory is full


@dataclass(frozen=True)
class Close:
    feed: int
    kept: tuple[int, ...]  # the frames that outlast the feed


@dataclass(frozen=True)
class Announce:
    feed: int
    serial: int
    fields: dict[str, Any]  # the frame's fields, except its image and packets


@dataclass(frozen=True)
class SdpAnswer:
    """The SDP answer to a WebRTC offer."""

    sdp: str


@dataclass(frozen=True)
class Ended:
    """Why a feed has ended. Nothing follows it."""

    reason: str
    code: Code | None = None  # if it was the input's fault


@dataclass(frozen=True)
class NewPieces:
    """A feed's latest video, for clips. The service keeps it, so that it outlasts the feed and its worker."""

    pieces: list[Piece]


Item = Status | SdpAnswer | Ended | NewPieces


@dataclass(frozen=True)
class Update:
    """Anything from a feed that is not a frame."""

    feed: int
    item: Item


@dataclass(frozen=True)
class Rendered:
    ticket: int
    made: bytes | SharedPicture | Picture | Motion | Signature = b""
    error: str | None = None


ToWorker = Map | Unmap | Open | SetTap | Seen | Render | Close
FromWorker = Announce | Update | Rendered | None  # None is a heartbeat
