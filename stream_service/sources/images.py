"""Reads encoded images: the header when one arrives, and its upright pixels when they are needed."""

import io
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from pillow_heif import register_heif_opener

from engine.request import Pixels
from engine.vision.images import FORMATS
from engine.vision.images import to_rgb as to_rgb
from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.sources.frame import LocalImage
from stream_service.sources.mask import Mask
from stream_service.sources.views import Crop

Image.MAX_IMAGE_PIXELS = None  # `max_image_pixels` replaces Pillow's own limit
register_heif_opener()

_SEGMENT = struct.Struct(">HHBHHB")  # of a JPEG: its marker and length, and the fields of a frame header
_FRAME_HEADERS, _START_OF_SCAN = (0xFFC0, 0xFFC1, 0xFFC2), 0xFFDA
# Huffman and quantisation tables, the restart interval, a comment, and applications' data such as EXIF.
_OTHER_SEGMENTS = frozenset([0xFFC4, 0xFFDB, 0xFFDD, 0xFFFE, *range(0xFFE0, 0xFFF0)])
_MOST_SEGMENTS = 32
START_OF_JPEG, _END_OF_JPEG = b"\xff\xd8", b"\xff\xd9"
_READ_AHEAD = 16  # bytes past its data that a JPEG decoder may ask for


def encoded_image(data: bytes, limits: Limits) -> LocalImage:
    """Returns the image in these bytes, not yet decoded. Raises InputError if its header is wrong."""
    limits.enforce("max_image_bytes", len(data), "bytes in the image")
    if not (size := _plain_jpeg_size(data)):
        with _opened(data) as image:
            size = image.size
    check_size(*size, limits)
    return LocalImage(partial(_decode, data), data, min(size))


def stored_image(jpeg: bytes, mask: Mask, crop: Crop | None = None) -> LocalImage:
    """Returns a stored frame, or a part of it, as a model may see it. Raises InputError.

    `mask` is its stream's present one, since the frame may be older than that.
    """
    whole = encoded_image(jpeg, Limits())  # the user's limits are for what is sent to the service
    return LocalImage(partial(_part, whole, mask, crop or Crop())) if mask or crop else whole


def _part(whole: LocalImage, mask: Mask, crop: Crop) -> Pixels:
    return crop.cut(whole.pixels(mask=mask))


def read_image(path: Path, limits: Limits) -> LocalImage:
    """Returns the image in a file, whose size is checked before it is read. Raises InputError or OSError."""
    limits.enforce("max_image_bytes", path.stat().st_size, f"bytes in {path.name}")
    return encoded_image(path.read_bytes(), limits)


def _plain_jpeg_size(data: bytes) -> tuple[int, int] | None:
    """Returns the width and height of an ordinary JPEG, or None if Pillow has to read the header.

    This runs on the event loop for each pushed frame, and takes a tenth of Pillow's time. It accepts only the
    usual segments, with no gaps and one size, so Pillow cannot find another size in the same header.
    """
    at, size = 2, None
    if not data.startswith(START_OF_JPEG):
        return None
    for _ in range(_MOST_SEGMENTS):
        if at + _SEGMENT.size > len(data):
            break
        marker, length, bits, height, width, channels = _SEGMENT.unpack_from(data, at)
        at += 2 + length
        if length < 2 or at > len(data):
            break
        if marker == _START_OF_SCAN:
            return size
        if marker in _FRAME_HEADERS and not size and bits == 8 and channels in (1, 3) and width and height:
            size = (width, height)
        elif marker not in _OTHER_SEGMENTS:
            break
    return None


def is_still(path: Path) -> bool:
    """Returns whether the file is one image, whatever its name."""
    with path.open("rb") as file:
        if path.suffix.lower() in (".mjpeg", ".mjpg"):
            return False
        try:
            with Image.open(file, formats=FORMATS) as image:
                # A camera's JPEG may hold a second image, such as a depth map, and a TIFF further pages.
                return image.format not in ("GIF", "PNG") or not getattr(image, "is_animated", False)
        except (OSError, ValueError, SyntaxError):
            return False


def check_size(width: int, height: int, limits: Limits) -> None:
    limits.enforce("max_image_pixels", width * height, f"pixels in the {width}x{height} image")
    limits.enforce("max_image_side", max(width, height), f"pixels along the {width}x{height} image")


@contextmanager
def _opened(data: bytes) -> Iterator[Image.Image]:
    """Opens the image with Pillow, and turns each failure in the block into an InputError."""
    try:
        with Image.open(io.BytesIO(data), formats=FORMATS) as image:
            yield image
    except UnidentifiedImageError:
        message = f"these {len(data):,} bytes are not an image in a known format ({', '.join(FORMATS)})"
        raise InputError("bad_frame", message) from None
    except Exception as error:  # each of Pillow's decoders has its own ways to fail on damaged data
        raise InputError("bad_frame", f"the image is damaged: {error}") from error


def _decode(data: bytes, enough: float = math.inf) -> Pixels:
    try:
        return _pixels(data, enough)
    except InputError:
        if data.startswith(START_OF_JPEG) and (pixels := _unended_jpeg(data, enough)) is not None:
            return pixels
        raise


def _unended_jpeg(data: bytes, enough: float) -> Pixels | None:
    """Returns the pixels of a JPEG that lacks only its end marker, or None if more is missing.

    Pillow and OpenCV cannot tell the two cases apart. So it is decoded with two different paddings, which
    give the same pixels only if no pixel's data is missing.
    """
    try:
        with _opened(data) as image:  # given the marker, a decoder would fill any missing rows with grey
            end = _END_OF_JPEG if image.info.get("progressive") else b""
        first, second = (
            _pixels(data.rstrip(b"\xff") + padding * _READ_AHEAD + end, enough)
            for padding in (b"\0", b"\xa5")
        )
    except InputError:
        return None
    return first if np.array_equal(first, second) else None


def _pixels(data: bytes, enough: float) -> Pixels:
    with _opened(data) as image:
        # A JPEG can be decoded at a half, a quarter or an eighth. A HEIF's draft would be its thumbnail.
        if 2 * enough <= min(image.size) and image.format != "HEIF":
            image.draft(None, (math.ceil(enough),) * 2)
        ImageOps.exif_transpose(image, in_place=True)
        return to_rgb(image)
