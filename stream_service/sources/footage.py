"""A stream's video in the form in which it is kept for clips: H.264 or H.265 packets, or else JPEGs."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple

import av
from av.sidedata.sidedata import SideDataContainer, Type

# Past these, a group of packets is not kept: a clip would have to decode all of it to reach its start.
MOST_GROUP_PACKETS, MOST_GROUP_BYTES = 1500, 24 * 2**20
_CODECS = ("h264", "hevc")


@dataclass(frozen=True)
class PacketRun:
    """An unbroken series of packets that starts at a keyframe, with its decoder's parameters."""

    codec: str
    extradata: bytes | None
    aspect: Fraction | None  # a pixel's shape, if the container overrules the codec's
    id: str = field(default_factory=lambda: uuid.uuid4().hex)


class Piece(NamedTuple):
    """One frame's bytes: a packet of a run, or a JPEG."""

    data: bytes
    moment: float  # see `Frame.moment`
    run: PacketRun | None = None
    is_key: bool = True  # it can be decoded alone
    stamp: float | None = None  # in seconds by the source's own clock, which may be wrong in any way


class PacketKeeper:
    """Copies the packets that a decoder is given, for as long as they are wanted."""

    def __init__(
        self, context: av.VideoCodecContext, aspect: Fraction | None, is_wanted: Callable[[], bool]
    ) -> None:
        self._context, self._aspect, self._is_wanted = context, aspect, is_wanted
        self._is_usable = context.name in _CODECS
        self._run: PacketRun | None = None
        self._untaken: list[Piece] = []
        self._group_packets = self._group_bytes = 0

    def add(self, packet: "av.Packet[Any]") -> None:
        if not (self._is_usable and self._is_wanted()):
            self._run = None
            return
        if packet.is_keyframe:
            self._run = self._run or PacketRun(self._context.name, self._context.extradata, self._aspect)
            self._group_packets = self._group_bytes = 0
        self._group_packets += 1
        self._group_bytes += packet.size
        if self._group_packets > MOST_GROUP_PACKETS or self._group_bytes > MOST_GROUP_BYTES:
            self.interrupt()
        if self._run and packet.size:
            stamp = None if packet.pts is None else float(packet.pts * packet.time_base)
            self._untaken.append(Piece(bytes(packet), 0.0, self._run, packet.is_keyframe, stamp))

    def interrupt(self) -> None:
        """Notes that packets were lost. Nothing is kept until the next keyframe."""
        self._run, self._untaken = None, []

    def check(self, frame: av.VideoFrame) -> None:
        """Stops keeping packets if the file rotates its frames, as a phone's does. Packets lack the angle."""
        if self._run and SideDataContainer(frame).get(Type.DISPLAYMATRIX):  # type: ignore[call-arg]
            self._is_usable = False
            self.interrupt()

    def take(self) -> list[Piece] | None:
        """Returns the packets since the last call, still without their moments, or None if none are kept."""
        if not self._run:
            return None
        taken, self._untaken = self._untaken, []
        return taken
