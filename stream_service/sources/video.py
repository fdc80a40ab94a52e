"""Decoded video frames as upright pixels."""

import av
import numpy as np
from PIL import Image

from engine.request import Pixels
from stream_service.errors import InputError
from stream_service.sources.images import to_rgb


def upright_pixels(frame: av.VideoFrame) -> Pixels:
    try:
        if frame.format.has_palette or any(component.is_alpha for component in frame.format.components):
            pixels = to_rgb(Image.fromarray(frame.to_ndarray(format="rgba")))
        else:
            pixels = np.asarray(frame.to_ndarray(format="rgb24"), np.uint8)
    except av.FFmpegError as error:
        raise InputError("bad_frame", f"cannot convert the frame: {error.strerror}") from None
    # A phone stores its sensor's picture, and the turn that shows it upright.
    return np.ascontiguousarray(np.rot90(pixels, round(frame.rotation / 90)))
