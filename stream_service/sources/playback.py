"""Turns an open container's video into frames: all of a recording, or the present of a live source."""

import threading
import time
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import av
from av.container import InputContainer

from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.sources.address import Source
from stream_service.sources.damage import Damage
from stream_service.sources.frame import Frame, FrameImage, Status
from stream_service.sources.images import check_size, encoded_image
from stream_service.sources.lag import Lag
from stream_service.sources.on_demand import OnDemandDecoder
from stream_service.sources.timeline import Timeline
from stream_service.sources.video import decoder_options, stated_aspect, video_image


class Playback:
    """Iterates over one container. Without `live`, a recording is read on request and nothing is dropped."""

    def __init__(
        self, container: InputContainer, source: Source, limits: Limits, stop: threading.Event, *, live: bool
    ) -> None:
        name = container.format.name
        stream = container.streams.best("video")
        if name == "tty":  # FFmpeg would draw a text file as a film
            raise InputError("bad_source", f"{source.shown} is not a video or an image")
        if not isinstance(stream, av.VideoStream):
            raise InputError("bad_source", f"{source.shown} has no video track")
        if stream.codec_context is None:
            raise InputError("bad_source", f"{source.shown} has video in a codec that cannot be decoded")
        check_size(stream.width, stream.height, limits)
        stream.codec_context.options = decoder_options(limits)
        stream.thread_type = "SLICE"  # frame threads would each hold a frame back
        stream.codec_context.thread_count = 1 if live else 0

        self.is_images = source.is_network and (name == "image2" or name.endswith("_pipe"))
        over_http = source.scheme.startswith("http") and bool(container.duration) and not self.is_images
        self.is_recording = source.scheme == "file" or over_http
        self.damage = Damage(name)
        self.count = 0  # of frames, dropped ones too
        self._container, self._stream, self._limits, self._stop = container, stream, limits, stop
        self._can_wait = self.is_recording and not live
        # Whole images are decoded only if they are used, so their reader never falls behind.
        self._has_whole_images = self.is_images or (stream.name == "mjpeg" and not self.is_recording)
        self._lag = Lag(paced=self.is_recording or name == "hls")
        self._aspect, self._timeline = stated_aspect(stream), Timeline(stream)
        # A recording is decoded whole, so that its damage is found and reported.
        self._camera = (
            None if self.is_recording else OnDemandDecoder(stream.codec_context, limits, aspect=self._aspect)
        )

    def __iter__(self) -> Iterator[Frame | Status]:
        if self._has_whole_images:
            return self._images()
        return self._recorded() if self._can_wait else self._live()

    def _packets(self) -> Iterator["av.Packet[Any]"]:
        """Yields the video's packets. Raises InputError when other tracks go on without them."""
        silent_since = None
        for packet in self._container.demux():
            if self._stop.is_set():
                return
            if packet.stream.index == self._stream.index:
                silent_since = None
                yield packet
            elif not self.is_recording:
                silent_since = silent_since or time.monotonic()
                if time.monotonic() - silent_since > self._limits.stall_s:
                    raise InputError("bad_source", "it sends sound or data, but no video: restart the camera")

    def _images(self) -> Iterator[Frame]:
        for packet in self._packets():
            if packet.size:
                try:
                    yield self._frame(encoded_image(bytes(packet), self._limits), None)
                except InputError as error:
                    if error.code == "limit_exceeded" or not self.count:
                        raise
                    self.count += 1

    def _recorded(self) -> Iterator[Frame]:
        for packet in self._packets():
            yield from self._decode(packet) or []

    def _live(self) -> Iterator[Frame | Status]:
        dropping, is_whole = False, False  # whole: the decoder has all that the next packet builds on
        for number, packet in enumerate(self._packets()):
            if packet.size and self._is_late(packet, number):
                if not dropping:
                    reason = f"it fell {self._lag.seconds:.1f} s behind, and skips to a keyframe"
                    yield Status("live", reason, self._lag.seconds * 1e3)
                dropping, is_whole = True, False
            elif packet.size and not (is_whole or packet.is_keyframe):
                if not number:
                    yield Status("connecting", "it waits for a keyframe; the camera's settings say how long")
            else:
                if dropping:
                    self._discard_held_frames()
                frames = self._defer(self._camera, packet) if self._camera else self._decode(packet)
                dropping, is_whole = False, frames is not None
                yield from frames or []
                continue
            self.count += 1

    def _discard_held_frames(self) -> None:
        """Drops the frames that the decoder holds back, which are from before a skip."""
        self._timeline.skip()
        if self._camera:
            self.count += self._camera.discard()
        else:
            self.count += len(self._stream.decode(None))
            self._stream.codec_context.flush_buffers()

    def _is_late(self, packet: "av.Packet[Any]", number: int) -> bool:
        """Returns whether to drop the packet in order to catch up. It waits for a packet that is early."""
        ticks = packet.pts if packet.dts is None else packet.dts
        if ticks is None and not self.is_recording:
            return False
        stamp = float(number * self._timeline.interval if ticks is None else ticks * packet.time_base)
        self._lag.observe(stamp, time.monotonic())
        if self._lag.seconds < 0:
            self._stop.wait(-self._lag.seconds)
        return self._lag.drops(stamp, packet.is_keyframe)

    def _decode(self, packet: "av.Packet[Any]") -> list[Frame] | None:
        """Returns the frames that a packet completes, or None if it cannot be decoded."""
        self._timeline.add(packet)
        try:
            decoded = self._stream.decode(packet)
        except av.FFmpegError as error:
            check_size(self._stream.width, self._stream.height, self._limits)
            self.damage.add(str(error.strerror))
            return None
        self.damage.check(packet, decoded)
        aspect = self._aspect or self._stream.codec_context.sample_aspect_ratio
        return [
            self._frame(video_image(each, self._limits, aspect), self._timeline.seconds(_stamp(each)))
            for each in decoded
        ]

    def _defer(self, camera: OnDemandDecoder, packet: "av.Packet[Any]") -> list[Frame] | None:
        """Returns frames as `_decode` does, but each may be decoded only when its image is used."""
        self._timeline.add(packet)
        due = camera.push(packet) if packet.size else []
        if due is None:
            self._discard_held_frames()
            return None
        frames = []
        for image, stamp in due:
            if image:
                frames.append(self._frame(image, self._timeline.seconds(stamp)))
            else:
                self.count += 1
        return frames

    def _frame(self, image: FrameImage, pts: float | None) -> Frame:
        self.count += 1
        lag_ms = max(self._lag.seconds, 0.0) * 1e3
        return Frame(index=self.count - 1, image=image, pts=pts, lag_ms=lag_ms, can_wait=self._can_wait)


def _stamp(frame: av.VideoFrame) -> Fraction | None:
    return None if frame.pts is None or frame.time_base is None else frame.pts * frame.time_base
