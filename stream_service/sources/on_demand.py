"""Decodes a camera's video only as far as its frames are wanted.

Every packet still gives a frame, in display order, but its image is decoded when it is first used. This needs
one frame for each packet, correct time stamps and real keyframes. So every packet is decoded at the start,
and again after any sign that one of these fails, until a whole group of packets has shown that they hold.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import av

from engine.request import Pixels
from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.sources.frame import LocalImage
from stream_service.sources.groups import CodedFrame, Group, GroupDecoder
from stream_service.sources.video import upright_pixels

DEMAND_S = 4.5  # while two frames were wanted within this time, packets are decoded as they come
MOST_WAITING = 125  # packets that a wanted frame may have to wait for
LONGEST_GROUP, LARGEST_GROUP_BYTES = 500, 32 * 2**20  # the packets of a longer one are not kept
_MOST_AT_ONCE = 3  # packets that the reader decodes between two reads, so that it does not fall behind
_MOST_REORDERED = 32  # a frame that is not shown within so many packets never will be


class Due(NamedTuple):
    """A frame whose turn to be shown has come."""

    image: LocalImage | None  # None if it builds on packets that were lost
    stamp: Fraction | None  # in seconds


@dataclass(eq=False)
class _Pending:
    """A frame that has arrived, and whose turn to be shown has not come."""

    frame: CodedFrame
    stamp: Fraction | None
    order: tuple[int, Fraction]  # its group and stamp
    is_lost: bool  # it builds on packets that were lost


class OnDemandDecoder:
    """Turns a camera's packets into images that are decoded when they are loaded.

    The reader's thread calls the methods. Any thread may load an image, at any later time.
    `aspect` overrules the codec's shape of a pixel.
    """

    def __init__(
        self,
        context: av.VideoCodecContext,
        limits: Limits,
        clock: Callable[[], float] = time.monotonic,
        aspect: Fraction | None = None,
    ) -> None:
        self._context, self._clock, self._aspect = context, clock, aspect
        self._decoder, self._lock = GroupDecoder(context, limits), threading.Lock()
        self._group, self._group_before = Group(-1, 0, None), Group(-2, 0, None)
        self._is_unbroken = False  # no packet was lost since the last one that was pushed
        self._is_long = False  # the present group is too long to keep
        self._packets = 0
        self._keyframe_stamp = Fraction(0)
        self._pending: list[_Pending] = []
        self._last_shown = (-1, Fraction(0))
        self._doubted_group = 0  # the last group that gave a reason to decode everything
        self._wanted = deque([(-1, -math.inf)] * 2, maxlen=2)  # the last frames that were wanted, and when

    def push(self, packet: "av.Packet[Any]") -> list[Due] | None:
        """Returns the frames that are now due, or None if the group is damaged: then call `discard`.

        Raises InputError for a frame over the limit.
        """
        self._add(packet)
        if self._group.number <= max(self._doubted_group, self._decoder.false_keyframe) + 1:
            due = self._decode_all()
        else:
            self._decode_ahead()
            due = self._due_by_stamps()
        if self._group.damaged_at < math.inf:
            self._pending += due
            return None
        return list(map(self._due, due))

    def finish(self) -> list[Due]:
        """Returns the frames that are still held back, at the end of the video."""
        due, self._pending = self._in_order(), []
        return list(map(self._due, due))

    def discard(self) -> int:
        """Drops the frames that are not yet due, and returns how many. A keyframe must come next."""
        lost, self._pending, self._is_unbroken = len(self._pending), [], False
        return lost

    def _due(self, pending: _Pending) -> Due:
        return Due(None if pending.is_lost else LocalImage(partial(self._load, pending.frame)), pending.stamp)

    def _add(self, packet: "av.Packet[Any]") -> None:
        """Adds a packet to its group, and its frame to those that are pending."""
        stamp = None if packet.pts is None else packet.pts * packet.time_base
        if packet.is_keyframe:
            self._start_group(stamp or Fraction(0))
        group, number, reorders = self._group, self._packets, self._context.reorder_depth > 0
        order = (group.number, stamp or Fraction(0))
        may_lead = reorders and number - group.first_packet == group.leading + 1 <= _MOST_REORDERED
        is_leading = may_lead and order[1] < self._keyframe_stamp
        group.leading += is_leading
        frame = CodedFrame(number, (self._group_before, group) if is_leading else (group,))
        self._decoder.frames[number] = frame
        self._pending.append(_Pending(frame, stamp, order, is_lost=is_leading and group.follows is None))
        packet.pts, self._packets = number, number + 1  # the decoder hands this on to the frame
        group.packets.append(packet)
        group.size += packet.size
        self._is_long |= len(group.packets) > LONGEST_GROUP or group.size > LARGEST_GROUP_BYTES
        if self._is_long or (reorders and (stamp is None or order < self._last_shown)):
            self._doubted_group = group.number

    def _start_group(self, stamp: Fraction) -> None:
        before = self._group_before = self._group
        self._group = Group(before.number + 1, self._packets, before.number if self._is_unbroken else None)
        self._keyframe_stamp, self._is_unbroken, self._is_long = stamp, True, False

    def _decode_all(self) -> list[_Pending]:
        """Returns the frames that the decoder gave, and checks that the stamps predict their order."""
        group = self._group
        with self._lock:
            self._decoder.advance(group, len(group.packets))
            if self._is_long:
                self._decoder.release_packets(group)
            due = sorted(
                (each for each in self._pending if each.frame.decoded), key=lambda e: e.frame.output_order
            )
        due = [each for each in self._in_order() if each.is_lost] + due
        predicted = self._in_order()
        oldest = self._packets - _MOST_REORDERED
        self._pending = [each for each in self._pending if each not in due and each.frame.number >= oldest]
        if predicted[: len(due)] != due or len(predicted) - len(due) > self._context.reorder_depth:
            self._doubted_group = group.number
        return due

    def _decode_ahead(self) -> None:
        """Decodes the keyframe, which may change the size, and more under demand or with a long backlog."""
        group = self._group
        arrived = len(group.packets)
        in_demand = self._clock() - self._wanted[0][1] < DEMAND_S
        may_wait = 0 if in_demand else min(MOST_WAITING, LONGEST_GROUP - arrived)
        if self._lock.acquire(blocking=False):  # or else another thread is catching up
            try:
                most = self._decoder.position_in(group) + _MOST_AT_ONCE
                self._decoder.advance(group, max(1, min(arrived - may_wait, most)))
            finally:
                self._lock.release()

    def _due_by_stamps(self) -> list[_Pending]:
        """Returns the frames that are due by their stamps. It holds back as many as the decoder would."""
        pending = self._in_order()
        count = max(len(pending) - self._context.reorder_depth, 0)
        due, self._pending = pending[:count], pending[count:]
        if due:
            self._last_shown = due[-1].order
        return due

    def _in_order(self) -> list[_Pending]:
        return sorted(self._pending, key=lambda each: each.order)

    def _load(self, frame: CodedFrame) -> Pixels:
        """Returns a frame's pixels, after decoding up to it, and notes the demand."""
        if frame.number != self._wanted[1][0]:
            self._wanted.append((frame.number, self._clock()))
        if not frame.decoded:
            with self._lock:
                if not self._group.is_released:  # the decoder could never return to a released group
                    self._decoder.decode(frame)
        if frame.decoded:
            return upright_pixels(frame.decoded, self._aspect or frame.aspect)
        if all(group.damaged_at == math.inf for group in frame.groups):
            self._doubted_group = self._group.number
        raise InputError("bad_frame", "the frame cannot be decoded: the video since its keyframe is damaged")
