"""Converts decoded video frames to upright RGB pixels."""

from fractions import Fraction

import av
import numpy as np
from av.sidedata.sidedata import SideDataContainer, Type
from PIL import Image

from engine.request import Pixels
from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.sources import hdr
from stream_service.sources.frame import LocalImage
from stream_service.sources.images import check_size, to_rgb

_MOST_STRETCH = 4  # a stream that claims more is taken to have square pixels


def decoder_options(limits: Limits) -> dict[str, str]:
    """Returns the options that bound a frame's size, since a stream may claim any size at any time.

    The margin is there because FFmpeg counts its own padding too.
    """
    return {"max_pixels": str(min(limits.max_image_pixels + 2**21, 2**31 - 1))}


def stated_aspect(stream: av.VideoStream) -> Fraction | None:
    """Returns the shape of a pixel if the container overrules the codec's, as it may after a remux."""
    aspect = stream.sample_aspect_ratio
    return None if aspect == stream.codec_context.sample_aspect_ratio else aspect


def video_image(frame: av.VideoFrame, limits: Limits, aspect: Fraction | None = None) -> LocalImage:
    """Returns a decoded frame's image, not yet converted. Raises InputError if it is over the limit."""
    check_size(frame.width, frame.height, limits)
    return LocalImage(lambda: upright_pixels(frame, aspect))


def upright_pixels(frame: av.VideoFrame, aspect: Fraction | None) -> Pixels:
    """Returns the frame as a player shows it. `aspect` is a stored pixel's width over its height."""
    width = frame.width
    if aspect and aspect != 1 and 1 / _MOST_STRETCH <= aspect <= _MOST_STRETCH:
        width = max(round(width * aspect), 1)
    pixels = _pixels(frame, width)
    if frame.color_trc in hdr.TRANSFERS:
        pixels = hdr.to_standard_range(pixels, frame.color_trc)
    return _upright(pixels, frame)


def _pixels(frame: av.VideoFrame, width: int) -> Pixels:
    try:
        # One thread: many streams convert side by side, and a pool for each frame costs more than it saves.
        if frame.format.has_palette or any(component.is_alpha for component in frame.format.components):
            return to_rgb(Image.fromarray(frame.to_ndarray(width=width, format="rgba", threads=1)))
        return np.asarray(frame.to_ndarray(width=width, format="rgb24", threads=1), np.uint8)
    except av.FFmpegError as error:
        raise InputError("bad_frame", f"cannot convert the frame: {error.strerror}") from None


def _upright(pixels: Pixels, frame: av.VideoFrame) -> Pixels:
    """Turns and mirrors the pixels by the frame's display matrix, which phones store with their video."""
    # `frame.side_data` would tie the frame into a cycle, and keep its pixels until the collector runs.
    matrix = SideDataContainer(frame).get(Type.DISPLAYMATRIX)  # type: ignore[call-arg]
    if matrix is None:
        return pixels
    (x_from_x, y_from_x, _), (x_from_y, y_from_y, _), _ = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)
    across, down = x_from_x, y_from_y
    if abs(y_from_x) > abs(x_from_x):
        pixels, across, down = pixels.swapaxes(0, 1), x_from_y, y_from_x
    return np.ascontiguousarray(pixels[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1])
