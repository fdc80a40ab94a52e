"""Gives each frame of a video its time, whatever is wrong with the stamps of its packets."""

from collections import deque
from fractions import Fraction
from typing import Any

import av

_ASSUMED_RATE = Fraction(25)  # FFmpeg's own, for video that states none
_LONGEST_REORDERING_S = 4  # a stamp that goes back further starts another recording


class Timeline:
    """Counts seconds from the first frame. It must be given each packet before the decoder is.

    An AVI, or a bare stream that was put in another container, stamps its packets in decoding order. With
    B-frames, those stamps then come out of the decoder shuffled. So for as long as the packets' stamps only
    rise, the nth frame gets the nth stamp.
    """

    def __init__(self, stream: av.VideoStream) -> None:
        self.interval = 1 / (stream.guessed_rate or _ASSUMED_RATE)
        self._context = stream.codec_context
        self._seconds, self._last_stamp = -self.interval, Fraction(10**12)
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
        """Returns the next frame's time. A missing or earlier stamp adds one interval."""
        if self._rising:
            stamp = self._rising.popleft()
        elif stamp is None:
            stamp = self._last_stamp + self.interval
        self._seconds += stamp - self._last_stamp if stamp >= self._last_stamp else self.interval
        self._last_stamp = stamp
        return float(self._seconds)
