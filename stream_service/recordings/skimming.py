"""Reads a few frames of each second of a recording, and decodes as little as it can for them."""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from statistics import median
from typing import Any, NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from engine.request import Pixels
from stream_service.limits import Limits
from stream_service.sources.address import Source
from stream_service.sources.damage import Damage
from stream_service.sources.footage import MOST_GROUP_BYTES, MOST_GROUP_PACKETS
from stream_service.sources.frame import LocalImage
from stream_service.sources.images import check_size
from stream_service.sources.opening import explained, open_container
from stream_service.sources.playback import video_stream
from stream_service.sources.timeline import Timeline
from stream_service.sources.video import decoder_options, stated_aspect, video_image

_STEP_MS = 200  # between samples
_PREVIEW = (128, 72)
_AMPLE_RATE = 15  # frames a second. From here on, those that no other refers to are left out
_CALM_GROUPS, _CALM_MARGIN = 9, 1.5  # a still group's packets are at most this many times those of calm ones
_MOST_HIDDEN = 0.1  # and its largest, times its seconds, is at most this share of its keyframe


class Damaged(Exception):
    """A recording has been read to its end, but some of its frames could not be."""

    def __init__(self, file: object, damage: str) -> None:
        super().__init__(f"{file} is damaged, and frames are missing: {damage}")
        self.damage = damage


class Sample(NamedTuple):
    time: float
    image: LocalImage
    preview: Pixels  # small, of one shape, and as stored: not upright


class _Group(NamedTuple):
    """The packets from a keyframe to the next, in decoding order. Each one's `pts` is its time in ms."""

    packets: list["av.Packet[Any]"]
    start_ms: int
    end_ms: int
    stands_alone: bool  # it starts at a keyframe, and so does the next
    is_last: bool

    @property
    def largest_change(self) -> int:
        return max((packet.size for packet in self.packets[1:]), default=0)

    def needed_for(self, due_ms: int) -> int:
        """Returns how many packets to decode to reach a time: all or none.

        One group more than seems needed is decoded, since some keyframes rest on the group before.
        """
        return 0 if self.stands_alone and 2 * self.end_ms - self.start_ms <= due_ms else len(self.packets)

    def is_still(self, calm_change: float) -> bool:
        """Returns whether the packets after the keyframe are too small to hold anything new."""
        change, seconds = self.largest_change, max((self.end_ms - self.start_ms) / 1e3, 1)
        most = min(_CALM_MARGIN * calm_change, _MOST_HIDDEN * self.packets[0].size / seconds)
        return self.stands_alone and change <= most


@contextmanager
def skim(source: Source, limits: Limits, stop: threading.Event) -> Iterator["Skimmer"]:
    """Opens a video. One thread must open, read and close it. Raises InputError."""
    with explained(source), open_container(source, limits) as container:
        yield Skimmer(container, source, limits, stop)


class Skimmer:
    """One pass over a video. It never seeks, since joined recordings have several clocks.

    Packets that are not wanted are read but not decoded, which takes a small part of the time.
    """

    def __init__(
        self, container: InputContainer, source: Source, limits: Limits, stop: threading.Event
    ) -> None:
        self.duration = (container.duration or 0) / av.time_base  # as the file states it
        self.position = 0.0  # how far it has been read
        self.decoding_fault: str | None = None  # the first. A later pass that decodes less may not meet it
        self._container, self._source, self._limits, self._stop = container, source, limits, stop
        self._stream = stream = video_stream(container, source, limits)
        self._aspect, self._timeline = stated_aspect(stream), Timeline(stream)
        self._damage, self._reformatter = Damage(container.format.name), VideoReformatter()
        self._has_group_before = False
        stream.codec_context.options = decoder_options(limits)
        stream.thread_type = "AUTO"
        if 1 / self._timeline.interval >= _AMPLE_RATE:
            stream.codec_context.skip_frame = "NONREF"

    def samples(self, since: float, is_calm: Callable[[], bool]) -> Iterator[Sample]:
        """Yields up to five frames a second. `is_calm()` says whether the last showed the usual scene.

        While it is calm, a still group gives only its keyframe.
        """
        calm_changes: deque[int] = deque(maxlen=_CALM_GROUPS)
        due_ms, was_calm = round(since * 1e3), False
        for group in self._groups():
            count = group.needed_for(due_ms)
            if count and was_calm and group.is_still(median(calm_changes)):
                count = 1
            was_calm = True
            for frame in self._decode(group, count):
                if (frame.pts or 0) >= due_ms:
                    due_ms = ((frame.pts or 0) // _STEP_MS + 1) * _STEP_MS
                    yield self._sample(frame)
                    was_calm &= is_calm()
            was_calm &= due_ms > group.start_ms and count > 0
            if was_calm and count == len(group.packets):
                calm_changes.append(group.largest_change)

    def images_at(self, times: Iterable[float]) -> Iterator[tuple[float, LocalImage]]:
        """Yields each of these times of samples, in order, with its image."""
        wanted = deque(sorted(times))
        for group in self._groups():
            if not wanted:
                return
            for frame in self._decode(group, group.needed_for(round(wanted[0] * 1e3))):
                while wanted and (frame.pts or 0) >= round(wanted[0] * 1e3):
                    yield wanted.popleft(), self._sample(frame).image

    def check_end(self) -> None:
        """Raises Damaged if what was read lacked frames."""
        if fault := self.decoding_fault or self._damage.fault:
            raise Damaged(self._source.shown, fault)

    def _groups(self) -> Iterator[_Group]:
        packets: list[av.Packet[Any]] = []
        size, latest = 0, -math.inf
        try:
            for packet in self._container.demux(self._stream):
                if self._stop.is_set():
                    return
                if not packet.size:
                    continue
                self._damage.check(packet, [])
                # A very long group is split at a packet that is shown after all before it.
                stamp = math.inf if packet.pts is None else packet.pts
                is_full = (len(packets) >= MOST_GROUP_PACKETS or size > MOST_GROUP_BYTES) and stamp >= latest
                if packets and (packet.is_keyframe or is_full):
                    yield self._timed(packets, packet)
                    packets, size, latest = [], 0, -math.inf
                packets.append(packet)
                size, latest = size + packet.size, max(latest, packet.pts or 0)
        except av.FFmpegError as error:
            self._damage.add(str(error.strerror))
        if packets:
            yield self._timed(packets, None)

    def _timed(self, packets: list["av.Packet[Any]"], following: "av.Packet[Any] | None") -> _Group:
        is_stamped = all(packet.pts is not None for packet in packets)
        start = seconds = self.position
        for packet in sorted(packets, key=lambda packet: packet.pts or 0) if is_stamped else packets:
            if not packet.is_discard:  # an edit list hides it
                seconds = self._timeline.seconds(
                    None if packet.pts is None else packet.pts * packet.time_base
                )
                self.position = seconds + self._timeline.interval
            packet.pts, packet.dts = round(seconds * 1e3), None
        stands_alone = packets[0].is_keyframe and (following is None or following.is_keyframe)
        return _Group(
            packets, round(start * 1e3), round(self.position * 1e3), stands_alone, following is None
        )

    def _decode(self, group: _Group, count: int) -> Iterator[av.VideoFrame]:
        """Yields what comes of a group's first `count` packets. If any are left out, the decoder is reset."""
        context, first = self._stream.codec_context, group.packets[0]
        packets: list[av.Packet[Any] | None] = [
            packet  # those that are shown before the keyframe need the group before
            for packet in group.packets[:count]
            if self._has_group_before or not first.is_keyframe or (packet.pts or 0) >= (first.pts or 0)
        ]
        resets = (count < len(group.packets) or group.is_last) and bool(count or self._has_group_before)
        for packet in packets + [None] * resets:
            try:
                yield from context.decode(packet)
            except av.FFmpegError as error:
                check_size(context.width, context.height, self._limits)
                self.decoding_fault = self.decoding_fault or str(error.strerror)
        if resets:
            context.flush_buffers()
        self._has_group_before = count == len(group.packets)

    def _sample(self, frame: av.VideoFrame) -> Sample:
        context = self._stream.codec_context
        image = video_image(frame, self._limits, self._aspect or context.sample_aspect_ratio)
        preview = self._reformatter.reformat(frame, *_PREVIEW, "rgb24", interpolation="AREA", threads=1)
        return Sample((frame.pts or 0) / 1e3, image, np.asarray(preview.to_ndarray(), np.uint8))
