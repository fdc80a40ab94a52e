"""A camera's packets, in groups that each start at a keyframe, and the decoder that works through them."""

import math
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

import av
from av.video.frame import PictureType

from stream_service.limits import Limits
from stream_service.sources.images import check_size


@dataclass(eq=False)
class Group:
    """The packets from one keyframe up to the next, in decoding order. Each one's `pts` is its number."""

    number: int
    first_packet: int
    follows: int | None  # the number of the group before it, unless packets were lost between them
    packets: list["av.Packet[Any]"] = field(default_factory=list)
    size: int = 0  # in bytes
    leading: int = 0  # packets after the keyframe that are shown before it, and need the group before
    damaged_at: float = math.inf  # the position of a packet that cannot be decoded
    is_released: bool = False  # its packets are freed as they are decoded

    @property
    def usable(self) -> int:
        """The number of packets before any damage."""
        return int(min(len(self.packets), self.damaged_at))

    def is_leading(self, packet_number: int) -> bool:
        return 0 < packet_number - self.first_packet <= self.leading


@dataclass(eq=False)
class CodedFrame:
    """One packet's frame. It holds the groups that it needs until it is decoded."""

    number: int
    groups: tuple[Group, ...]
    decoded: av.VideoFrame | None = None
    aspect: Fraction | None = None  # the shape of its pixels, by the codec
    output_order: int = 0  # its place among the frames that came out of the decoder


class GroupDecoder:
    """Decodes groups from their keyframes, and fills in each `CodedFrame` that is still in use.

    It is for one thread at a time. It never touches the container, so that may be read or closed meanwhile.
    """

    def __init__(self, context: av.VideoCodecContext, limits: Limits) -> None:
        self.frames: WeakValueDictionary[int, CodedFrame] = WeakValueDictionary()  # by packet number
        self.false_keyframe = -1  # the last group whose first packet was not a whole image
        self._context, self._limits = context, limits
        self._group: Group | None = None
        self._position = 0  # of the group's next packet
        self._has_group_before = False
        self._outputs = count()

    def position_in(self, group: Group) -> int:
        """Returns how many of the group's packets have been decoded."""
        return self._position if group is self._group else 0

    def advance(self, group: Group, position: int) -> None:
        """Decodes a group's packets up to this position, and skips what is left of any other group."""
        if group is not self._group:
            self._enter(group)
        while self._position < min(position, group.usable):
            self._decode_next(group)

    def decode(self, frame: CodedFrame) -> None:
        """Decodes as far as the frame needs. `frame.decoded` stays None if its packets are damaged."""
        if frame.decoded:
            return
        *earlier, group = frame.groups
        if earlier and not (group is self._group and self._has_group_before):
            self.advance(earlier[0], earlier[0].usable)
        self.advance(group, 0)
        while not frame.decoded and self._position < group.usable:
            self._decode_next(group)
        if not frame.decoded:  # the decoder holds it back, for packets that are in the next group
            self._group = None
            self._deliver(group, self._context.decode(None))

    def release_packets(self, group: Group) -> None:
        """Frees a group's packets once all are decoded. After that, the decoder must not leave the group."""
        group.packets.clear()
        group.is_released, self._position = True, 0

    def _enter(self, group: Group) -> None:
        last = self._group
        self._has_group_before = bool(
            last and last.number == group.follows and self._position == len(last.packets)
        )
        if not self._has_group_before:
            self._context.flush_buffers()
        self._group, self._position = group, 0

    def _decode_next(self, group: Group) -> None:
        packet = group.packets[self._position]
        self._position += 1
        try:
            frames = self._context.decode(packet)
        except av.FFmpegError:
            if not self._lacks_references(group, packet.pts):
                group.damaged_at = self._position - 1
            check_size(self._context.width, self._context.height, self._limits)
        else:
            self._deliver(group, frames)

    def _deliver(self, group: Group, frames: list[av.VideoFrame]) -> None:
        for decoded in frames:
            check_size(decoded.width, decoded.height, self._limits)
            if decoded.pts == group.first_packet and decoded.pict_type != PictureType.I:
                self.false_keyframe = group.number
            frame = self.frames.get(decoded.pts or 0)
            if frame and not frame.decoded and not self._lacks_references(group, decoded.pts):
                frame.aspect = self._context.sample_aspect_ratio
                frame.output_order, frame.groups, frame.decoded = next(self._outputs), (), decoded

    def _lacks_references(self, group: Group, packet_number: int | None) -> bool:
        return not self._has_group_before and group.is_leading(packet_number or 0)
