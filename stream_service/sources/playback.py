"""Turns an open container's video into frames: all of a recording's, or a live source's newest."""

import threading
import time
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

import av
from av.container import InputContainer

from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.sources import intra_refresh
from stream_service.sources.address import Source
from stream_service.sources.damage import Damage
from stream_service.sources.footage import PacketKeeper
from stream_service.sources.frame import Frame, FrameImage, Status
from stream_service.sources.images import check_size
from stream_service.sources.intra_refresh import RefreshDecoder
from stream_service.sources.lag import JUMP_S, Lag
from stream_service.sources.on_demand import Due, OnDemandDecoder
from stream_service.sources.opening import STALLED
from stream_service.sources.parts import WHOLE, Part
from stream_service.sources.seeking import seek
from stream_service.sources.timeline import Timeline
from stream_service.sources.video import decoder_options, stated_aspect, video_image

_DEVICE_POLL_S = 0.005
_FIRST_KEYFRAME = "it waits for a keyframe; the camera's settings say how long"
_NO_KEYFRAME = "frames were lost, and no keyframe has come since: shorten the camera's keyframe interval"
_UNDECODABLE = "its video cannot be decoded: check the camera's codec, and that it does not encrypt it"


class Playback:
    """Iterates over one container. Without `live`, a recording is read on request and nothing is dropped.

    While `wants_packets()` is true, each frame carries its packets. Only a recording takes a `part`.
    """

    def __init__(
        self,
        container: InputContainer,
        source: Source,
        limits: Limits,
        stop: threading.Event,
        live: bool,
        wants_packets: Callable[[], bool],
        part: Part = WHOLE,
    ) -> None:
        name, stream = container.format.name, video_stream(container, source, limits)
        stream.codec_context.options = decoder_options(limits)
        stream.thread_type = "SLICE"  # frame threads would each hold a frame back
        stream.codec_context.thread_count = 1 if live else 0

        self.is_images = source.is_network and (name == "image2" or name.endswith("_pipe"))
        self.is_recording = source.scheme == "file" or (
            source.is_http and bool(container.duration) and not self.is_images
        )
        self.is_live_playlist = name == "hls" and not self.is_recording
        # Each packet is then an image file, which `images` yields without decoding it.
        self.has_whole_images = self.is_images or (stream.name == "mjpeg" and not self.is_recording)
        self.damage = Damage(name)
        self.count = 0  # of frames, dropped ones too
        self._container, self._stream, self._limits, self._stop = container, stream, limits, stop
        self._can_wait = self.is_recording and not live
        jump_s = min(limits.stall_s, JUMP_S) if self.is_live_playlist else JUMP_S
        self._lag = Lag(paced=self.is_recording or self.is_live_playlist, jump_s=jump_s)
        self._aspect, self._timeline = stated_aspect(stream), Timeline(stream)
        self._keeper = PacketKeeper(stream.codec_context, self._aspect, wants_packets)
        # A recording is decoded whole, so that its damage is found and reported.
        self._camera = (
            None if self.is_recording else OnDemandDecoder(stream.codec_context, limits, aspect=self._aspect)
        )
        self._may_refresh = stream.name in intra_refresh.CODECS  # until a keyframe comes in mid-stream
        self._refresh: RefreshDecoder | None = None
        self._is_whole = False  # the decoder has every frame that the next packet refers to
        self._is_skipping = False
        self._bad_packets = 0  # since the last frame
        self._part = part
        self._sought_s = Fraction(0)  # the time of the keyframe that it has sought
        self._is_before_part = part.start > 0

    def __iter__(self) -> Iterator[Frame | Status]:
        items = self._recorded() if self._can_wait else self._live()
        return items if self._part == WHOLE else self._within_part(items)

    def _within_part(self, items: Iterator[Frame | Status]) -> Iterator[Frame | Status]:
        for item in items:
            if isinstance(item, Status) or self._part.holds(item.pts or 0.0):
                self._is_before_part &= isinstance(item, Status)
                yield item
            elif (item.pts or 0.0) >= self._part.start:
                return

    def _sought_packets(self) -> Iterator["av.Packet[Any]"]:
        """Returns the packets from shortly before the part. Earlier frames are counted by the rate."""
        packets, self._sought_s = seek(self._container, self._stream, self._packets, self._part.start)
        self.count = round(self._sought_s / self._timeline.interval)
        return packets

    def images(self) -> Iterator[bytes]:
        """Yields the packets of a source that `has_whole_images`."""
        return (bytes(packet) for packet in self._packets() if packet.size)

    def _packets(self) -> Iterator["av.Packet[Any]"]:
        """Yields the video's packets. Raises InputError when the source goes on without them."""
        silent_since = None
        for packet in self._demux():
            if self._stop.is_set():
                return
            if packet is not None and packet.stream.index == self._stream.index:
                silent_since = None
                yield packet
            elif not self.is_recording:
                silent_since = silent_since or time.monotonic()
                if time.monotonic() - silent_since > self._limits.stall_s:
                    no_video = "it sends sound or data, but no video: restart the camera"
                    raise InputError("bad_source", STALLED if packet is None else no_video)

    def _demux(self) -> Iterator["av.Packet[Any] | None"]:
        """Yields every track's packets, and None where a device has none ready, as those of macOS may."""
        while True:
            try:
                yield from self._container.demux()
                return
            except BlockingIOError:
                self._stop.wait(_DEVICE_POLL_S)
                yield None

    def _recorded(self) -> Iterator[Frame]:
        for packet in self._sought_packets():
            yield from self._decode(packet) or []

    def _live(self) -> Iterator[Frame | Status]:
        """Yields frames, and a status whenever the reason why none comes has changed."""
        framed_at, has_framed, status = time.monotonic(), False, None
        for number, packet in enumerate(self._sought_packets()):
            if frames := self._take(packet, number):
                yield from frames
                framed_at, has_framed, status, self._bad_packets = time.monotonic(), True, None, 0
            elif packet.size:
                new = self._status(time.monotonic() - framed_at > self._limits.stall_s, has_framed)
                if new and not (status and status.state in (new.state, "offline")):
                    yield (status := new)
        if self._camera and self.is_live_playlist:
            yield from self._due_frames(self._camera.finish())

    def _status(self, is_stalled: bool, has_framed: bool) -> Status | None:
        """Returns why a packet gave no frame, if that is worth reporting. Raises InputError to reconnect."""
        if is_stalled and self._bad_packets > 1 and not self.is_recording:
            raise InputError("bad_source", _UNDECODABLE)
        if is_stalled and has_framed:
            return Status("offline", _NO_KEYFRAME)
        if self._lag.is_gaining and has_framed:
            reason = f"it fell {self._lag.peak:.1f} s behind, and skips to a keyframe"
            return Status("live", reason, self._lag.peak * 1e3)
        return None if has_framed or self._is_whole else Status("connecting", _FIRST_KEYFRAME)

    def _take(self, packet: "av.Packet[Any]", number: int) -> list[Frame]:
        """Returns the frames that a live source's packet completes, unless it has to be dropped."""
        if packet.is_keyframe and number:
            self._may_refresh = False
        if packet.size and self._is_late(packet, number):
            self._is_skipping, self._is_whole, self._refresh = True, False, None
            self.count += 1
            return []
        if self._is_skipping:
            self._is_skipping = False
            self._discard_held_frames()
        if packet.size and not (self._is_whole or packet.is_keyframe):
            return self._without_keyframe(packet)
        frames = self._defer(self._camera, packet) if self._camera else self._decode(packet)
        self._is_whole, self._refresh = frames is not None, None
        self._bad_packets += frames is None
        return frames or []

    def _without_keyframe(self, packet: "av.Packet[Any]") -> list[Frame]:
        """Returns no frames, unless the camera turns out to use intra refresh."""
        self._keeper.interrupt()
        frames = []
        if self._may_refresh:
            self._refresh = self._refresh or RefreshDecoder(self._stream.codec_context, self._limits)
            try:
                frames = self._frames(self._refresh.decode(packet), self._refresh.context)
            except av.FFmpegError:
                self._refresh = None
        self.count += not frames
        return frames

    def _discard_held_frames(self) -> None:
        """Drops the frames that the decoder holds back, which are from before a skip."""
        self._timeline.skip()
        self._keeper.interrupt()
        if self._camera:
            self.count += self._camera.discard()
        else:
            self.count += len(self._stream.decode(None))
            self._stream.codec_context.flush_buffers()

    def _is_late(self, packet: "av.Packet[Any]", number: int) -> bool:
        """Returns whether to drop the packet in order to catch up. It waits for a packet that is early."""
        ticks = packet.pts if packet.dts is None else packet.dts
        if self._is_before_part or (ticks is None and not self.is_recording):
            return False
        stamp = float(number * self._timeline.interval if ticks is None else ticks * packet.time_base)
        self._lag.observe(stamp, time.monotonic())
        if self._lag.seconds < 0:
            self._stop.wait(-self._lag.seconds)
        return self._lag.drops(packet.is_keyframe or self._may_refresh)

    def _decode(self, packet: "av.Packet[Any]") -> list[Frame] | None:
        """Returns the frames that a packet completes, or None if it cannot be decoded."""
        self._timeline.add(packet)
        self._keeper.add(packet)
        try:
            decoded = self._stream.decode(packet)
        except av.FFmpegError as error:
            check_size(self._stream.width, self._stream.height, self._limits)
            self.damage.add(str(error.strerror))
            return None
        self.damage.check(packet, decoded)
        if decoded:
            self._keeper.check(decoded[0])
        return self._frames(decoded, self._stream.codec_context)

    def _defer(self, camera: OnDemandDecoder, packet: "av.Packet[Any]") -> list[Frame] | None:
        """Returns frames as `_decode` does, but each may be decoded only when its image is used."""
        self._timeline.add(packet)
        self._keeper.add(packet)  # first, since the camera's decoder overwrites its stamp
        due = camera.push(packet) if packet.size else []
        if due is None:
            self._discard_held_frames()
            return None
        return self._due_frames(due)

    def _due_frames(self, due: list[Due]) -> list[Frame]:
        frames = []
        for image, stamp in due:
            if image:
                frames.append(self._frame(image, stamp))
            else:
                self.count += 1
        return frames

    def _frames(self, decoded: list[av.VideoFrame], context: av.VideoCodecContext) -> list[Frame]:
        aspect = self._aspect or context.sample_aspect_ratio
        return [self._frame(video_image(each, self._limits, aspect), _stamp(each)) for each in decoded]

    def _frame(self, image: FrameImage, stamp: Fraction | None) -> Frame:
        self.count += 1
        pts, lag_ms = self._timeline.seconds(stamp), max(self._lag.seconds, 0.0) * 1e3
        if self._sought_s:  # in fractions, so that it is the very float that a reading from the start gives
            pts = float(Fraction(pts).limit_denominator(10**6) + self._sought_s)
        index, packets = self.count - 1, self._keeper.take()
        return Frame(
            index=index, image=image, pts=pts, lag_ms=lag_ms, can_wait=self._can_wait, packets=packets
        )


def video_stream(container: InputContainer, source: Source, limits: Limits) -> av.VideoStream:
    """Returns the track to play. Raises InputError if there is none."""
    stream = container.streams.best("video")
    if container.format.name == "tty":  # FFmpeg would draw a text file as a film
        raise InputError("bad_source", f"{source.shown} is not a video or an image")
    if not isinstance(stream, av.VideoStream):
        raise InputError("bad_source", f"{source.shown} has no video track")
    if stream.codec_context is None:
        raise InputError("bad_source", f"{source.shown} has video in a codec that cannot be decoded")
    check_size(stream.width, stream.height, limits)
    return stream


def _stamp(frame: av.VideoFrame) -> Fraction | None:
    return None if frame.pts is None or frame.time_base is None else frame.pts * frame.time_base
