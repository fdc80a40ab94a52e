"""Gives each frame of a video its time, whatever is wrong with the stamps of its packets."""

from collections import deque
from fractions import Fraction
from typing import Any, cast

import av
from av.format import Flags

_ASSUMED_RATE = Fraction(25)  # FFmpeg's own, for video that states none
_LONGEST_REORDERING_S = 4  # a stamp that goes back further starts another recording
_LONGEST_GAP_S = Fraction(10)  # so does one that goes further ahead, in a format whose files can be joined


class Timeline:
    """Counts seconds from the first frame. It must be given each packet before the decoder is.

    An AVI, or a bare stream that was put in another container, stamps its packets in decoding order. With
    B-frames, those stamps then come out of the decoder shuffled. So for as long as the packets' stamps only
    rise, the nth frame gets the nth stamp.

    In a format such as MPEG-TS, each of the recordings that were joined has its own clock. In the others a
    long gap is true, as where a camera records only while something moves.
    """

    def __init__(self, stream: av.VideoStream) -> None:
        self.interval = 1 / (stream.guessed_rate or _ASSUMED_RATE)
        self._context = stream.codec_context
        self._may_be_joined = bool(stream.container.format.flags & cast(int, Flags.ts_discont.value))
        self._seconds, self._last_stamp = -self.interval, Fraction(10**12)
        self._last_step = Fraction(0)  # the distance between the last two stamps
        self._rising: deque[Fraction] | None = deque()  # the stamps that no frame has taken yet
        self._last_added: Fraction | None = None

    def add(self, packet: "av.Packet[Any]") -> None:
        rising = self._rising
        if rising is None or packet.pts is None or not (depth := self._context.reorder_depth):
            return
        stamp = packet.pts * packet.time_base
        last, self._last_added = self._last_added, stamp
        if last is not None and 0 < last - stamp < _LONGEST_REORDERING_S and not packet.is_keyframe:
            self._rising = None
            return
        rising.append(stamp)
        while len(rising) > depth + 1:  # the decoder holds no more, so that packet gave no frame
            rising.popleft()

    def skip(self) -> None:
        """Forgets the packets whose frames the decoder held back, since those were discarded."""
        self._last_added = None
        if self._rising:
            self._rising.clear()

    def seconds(self, stamp: Fraction | None) -> float:
        """Returns the next frame's time. A missing stamp, or one from another clock, adds one interval."""
        if self._rising:
            stamp = self._rising.popleft()
        elif stamp is None:
            stamp = self._last_stamp + self.interval
        step = stamp - self._last_stamp
        longest = max(_LONGEST_GAP_S, 2 * self._last_step)  # a time lapse has only long steps
        is_join = step < 0 or (self._may_be_joined and step > longest)
        self._seconds += self.interval if is_join else step
        self._last_stamp, self._last_step = stamp, abs(step)
        return float(self._seconds)
