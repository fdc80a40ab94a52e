"""Decides whether a recording has lost frames."""

from typing import Any

import av

_CUT_SHORT = "a packet is cut short"
_PACKETS_BEFORE_JOIN = 2  # FFmpeg flags a packet this far before the join itself


class Damage:
    """Keeps the first fault of a recording.

    FFmpeg flags a packet of MPEG-TS wherever the transport's counter jumps, which it also does where two
    recordings are joined. That is no loss if a keyframe follows, and the frames before it decode cleanly.
    """

    def __init__(self, format_name: str) -> None:
        self._may_be_joined = format_name in ("mpegts", "hls")
        self._fault: str | None = None
        self._since_flag: int | None = None  # packets since a flagged one, until a keyframe comes
        self._was_flagged = False

    @property
    def fault(self) -> str | None:
        return self._fault or (None if self._since_flag is None else _CUT_SHORT)

    def add(self, fault: str) -> None:
        self._fault = self._fault or fault

    def check(self, packet: "av.Packet[Any]", frames: list[av.VideoFrame]) -> None:
        """Looks at a packet, and at the frames that came out of the decoder for it."""
        if self._since_flag is not None:
            self._since_flag = None if packet.is_keyframe else self._since_flag + 1
        if packet.is_corrupt:
            self._since_flag, self._was_flagged = self._since_flag or 0, True
        is_unexplained = (self._since_flag or 0) >= _PACKETS_BEFORE_JOIN or not self._may_be_joined
        if self._was_flagged and (is_unexplained or any(frame.is_corrupt for frame in frames)):
            self.add(_CUT_SHORT)
