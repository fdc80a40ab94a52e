"""Joins a camera that never flags a keyframe, because it renews its image a strip at a time."""

from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from stream_service.limits import Limits
from stream_service.sources.video import decoder_options

CODECS = ("h264", "hevc")

_SPOILED_FRAMES = 4  # later frames may build on any of the last few
_MOST_DIFFERENCE = 8  # in levels, of about 128 at first; x265 lets a little of the past leak into each strip
_FILLER = 128  # the grey that a decoder puts in place of a frame that it has missed


class RefreshDecoder:
    """Decodes from any packet on, and withholds the frames until they no longer depend on what was missed.

    To find that moment, a second decoder runs beside the first, with its first frames overwritten by zeros.
    Once the two agree again, nothing from the start is left in the image. An ordinary camera's decoders never
    agree, so none of its frames is shown before a keyframe.
    """

    def __init__(self, original: av.VideoCodecContext, limits: Limits) -> None:
        self.context = _copy(original, limits)
        self._second: av.VideoCodecContext | None = _copy(original, limits)  # None once the frames are whole
        self._spoiled = 0

    def decode(self, packet: "av.Packet[Any]") -> list[av.VideoFrame]:
        """Returns the whole frames that this packet completes. Raises FFmpegError for damage."""
        if self.context.reorder_depth:  # with B-frames, a frame is referred to before it can be overwritten
            return []
        frames = self.context.decode(packet)
        if self._second is None:
            return frames
        for frame, other in zip(frames, self._second.decode(packet), strict=False):
            if self._spoiled < _SPOILED_FRAMES:
                self._spoiled += 1
                for plane in other.planes:
                    plane.update(bytes(plane.buffer_size))
            elif _is_whole(_samples(frame), _samples(other)):
                self._second = None
                return [frame]
        return []


def _copy(original: av.VideoCodecContext, limits: Limits) -> av.VideoCodecContext:
    context = av.CodecContext.create(original.name, "r")
    assert isinstance(context, av.VideoCodecContext)
    context.extradata, context.thread_count = original.extradata, 1
    context.options = decoder_options(limits) | {"flags": "+output_corrupt", "flags2": "+showall"}
    return context


def _samples(frame: av.VideoFrame) -> NDArray[np.float32]:
    """Returns a grid of the frame's pixels, as [3, height, width] of Y, U and V."""
    small = frame.to_ndarray(width=96, height=54, format="yuv444p", interpolation="POINT", threads=1)
    return small.astype(np.float32)


def _is_whole(first: NDArray[np.float32], second: NDArray[np.float32]) -> bool:
    # Both also agree on a frame that builds on the missed keyframe itself, as some "smart" codecs send.
    is_filler = (np.abs(first - _FILLER).max(axis=0) <= 1).mean() > 0.2
    return not is_filler and bool(np.abs(first[0] - second[0]).mean() < _MOST_DIFFERENCE)
