"""Frames as a program gives them: encoded images, their files, Pillow images and arrays of pixels."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from engine.request import Pixels
from stream_service.errors import InputError
from stream_service.sources.images import to_rgb

GivenFrame = bytes | Path | str | Image.Image | NDArray[np.uint8]
_CHANNELS = (2, 3, 4)


def is_one_frame(given: object) -> bool:
    """Returns whether this is a frame, although Python can iterate over its bytes or its rows."""
    if isinstance(given, np.ndarray):
        return given.ndim < 3 or (given.ndim == 3 and given.shape[2] in _CHANNELS)
    return isinstance(given, bytes | bytearray | memoryview | Image.Image)


def contents(frame: object, bgr: bool) -> bytes | Pixels:
    """Returns an encoded image's bytes, or else a copy of the upright RGB pixels.

    With `bgr`, an array has OpenCV's order of colours. Raises InputError if it is no frame, or OSError.
    """
    if isinstance(frame, os.PathLike | str):
        return Path(frame).read_bytes()
    if isinstance(frame, bytes | bytearray | memoryview):
        return bytes(frame)
    if isinstance(frame, np.ndarray):
        return _from_array(frame, bgr)
    if isinstance(frame, Image.Image):
        return to_rgb(ImageOps.exif_transpose(frame))
    if frame is None:
        message = "the frame is None, which OpenCV gives when it cannot read a camera or a file"
    else:
        message = f"a frame is bytes, a path, a Pillow image or a NumPy array, not {type(frame).__name__}"
    raise InputError("bad_frame", message)


def _from_array(pixels: NDArray[Any], bgr: bool) -> Pixels:
    is_grey = pixels.ndim == 2 and pixels.dtype.name in ("bool", "uint8", "uint16", "int32")
    channels = pixels.shape[2] if pixels.ndim == 3 and pixels.dtype == np.uint8 else 0
    if not (pixels.size and (is_grey or channels in _CHANNELS)):
        message = f"a frame's pixels are uint8 [height, width, 3], not {pixels.dtype} {list(pixels.shape)}"
        raise InputError("bad_frame", message)
    if bgr and channels > 2:
        pixels = pixels[..., [2, 1, 0, 3][:channels]]
    return np.array(pixels, order="C") if channels == 3 else to_rgb(Image.fromarray(pixels))
