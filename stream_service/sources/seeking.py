"""Finds a keyframe shortly before a time of a recording, without decoding what lies before that."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import chain, dropwhile
from typing import Any, NamedTuple, TypeAlias, cast

import av
from av.container import InputContainer
from av.format import Flags

from stream_service.sources.footage import MOST_GROUP_BYTES
from stream_service.sources.timeline import Timeline

Packets: TypeAlias = Iterator["av.Packet[Any]"]

_MOST_REORDERED = 16  # frames. Seeking goes by decoding order, in which a keyframe comes early
_NO_ONE_CLOCK = cast(int, Flags.ts_discont.value) | cast(int, Flags.no_timestamps.value)


class Landing(NamedTuple):
    """The packets from a keyframe on, and that frame's time from the recording's first."""

    packets: Packets
    seconds: Fraction = Fraction(0)


def seek(
    container: InputContainer, stream: av.VideoStream, read: Callable[[], Packets], start: float
) -> Landing:
    """`read()` yields the video's packets from the container's present position."""
    target = Fraction(start) - _MOST_REORDERED * Timeline(stream).interval
    if target <= 0:
        return Landing(read())
    if container.format.flags & _NO_ONE_CLOCK or not container.duration:
        return _pass_over(stream, read(), target)
    return _jump(container, stream, read, target, start)


def _jump(
    container: InputContainer,
    stream: av.VideoStream,
    read: Callable[[], Packets],
    target: Fraction,
    start: float,
) -> Landing:
    """Uses the container's index. The first frame is decoded, since an edit list may hide earlier packets."""
    frames = (frame for packet in read() for frame in _decoded(stream, packet))
    origin, tick = next((frame.pts or 0 for frame in frames), 0), stream.time_base or Fraction(1)
    with suppress(av.FFmpegError, OverflowError):
        container.seek(origin + int(target / tick), stream=stream)
        packets = dropwhile(lambda packet: not packet.is_keyframe, read())
        key = next(packets, None)
        if key is not None and (seconds := ((key.pts or key.dts or 0) - origin) * tick) <= start:
            return Landing(_from_keyframe(key, packets), max(seconds, Fraction(0)))
    container.seek(origin, stream=stream)  # it has no index, or a wrong one
    return Landing(read())


def _decoded(stream: av.VideoStream, packet: "av.Packet[Any]") -> list[av.VideoFrame]:
    with suppress(av.FFmpegError):
        return stream.decode(packet)
    return []


def _pass_over(stream: av.VideoStream, packets: Packets, target: Fraction) -> Landing:
    """Reads the packets, for a format such as MPEG-TS, in which each joined recording has its own clock."""
    timeline, group, size = Timeline(stream), list["av.Packet[Any]"](), 0
    seconds, first_delay = Fraction(0), Fraction(0)
    for packet in dropwhile(lambda packet: not packet.is_keyframe, packets):
        stamp = None if packet.dts is None else packet.dts * packet.time_base
        delay = Fraction(0) if stamp is None or packet.pts is None else packet.pts * packet.time_base - stamp
        first_delay = first_delay if group else delay
        reached = Fraction(timeline.seconds(stamp)).limit_denominator(10**6)
        if packet.is_keyframe:
            group, size, seconds = [], 0, reached + delay - first_delay
        group.append(packet)
        if reached >= target or (size := size + packet.size) > MOST_GROUP_BYTES:
            break
    return Landing(_from_keyframe(group[0], chain(group[1:], packets)) if group else packets, seconds)


def _from_keyframe(key: "av.Packet[Any]", rest: Packets) -> Packets:
    """Leaves out the frames that are shown before the keyframe, which refer to earlier ones."""
    return chain([key], dropwhile(lambda each: None not in (each.pts, key.pts) and each.pts < key.pts, rest))  # type: ignore[operator]
