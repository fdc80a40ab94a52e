"""Turns what a caller gives as a picture into pixels: an array, a Pillow image, or a file's path."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from engine.request import Pixels

# Pillow knows more formats, but some of them start other programs.
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "GIF", "BMP", "TIFF", "PPM")
_STRAIGHT_MODES = {"La": "LA", "RGBa": "RGBA"}  # for the modes whose colours are multiplied by their alpha


def to_pixels(picture: object) -> Pixels:
    """Returns a picture's upright RGB pixels. Raises ValueError, with the cause."""
    if isinstance(picture, Path | Image.Image):
        picture = _read(picture)
    if not isinstance(picture, np.ndarray):
        kinds = "a NumPy array, a Pillow image or a Path"
        raise ValueError(f"a picture must be {kinds}, not {type(picture).__name__}")
    if picture.dtype != np.uint8 or picture.shape[2:] != (3,) or not picture.size:
        raise ValueError(
            f"a picture must be uint8 [height, width, 3], not {picture.dtype} {list(picture.shape)}"
        )
    return picture


def _read(source: Path | Image.Image) -> Pixels:
    name = f"the picture {str(source)!r}" if isinstance(source, Path) else "the Pillow image"
    try:
        if isinstance(source, Image.Image):
            return to_rgb(ImageOps.exif_transpose(source))  # a copy, so the caller's image stays as it is
        from pillow_heif import register_heif_opener  # the engine runs without it until it is given a file

        register_heif_opener()
        with Image.open(source.expanduser(), formats=FORMATS) as image:
            return to_rgb(ImageOps.exif_transpose(image))
    except UnidentifiedImageError:
        raise ValueError(f"{name} is not in a known format ({', '.join(FORMATS)})") from None
    except Exception as error:  # each of Pillow's decoders has its own ways to fail on damaged data
        raise ValueError(f"{name} cannot be read: {getattr(error, 'strerror', None) or error}") from error


def to_rgb(image: Image.Image) -> Pixels:
    """Returns the pixels as a viewer shows them: 16 bits scaled to 8, and transparency over white."""
    if image.mode.startswith("I"):
        levels = np.asarray(image).clip(0, 0xFFFF)
        is_8_bit = image.mode == "I" and levels.max() <= 0xFF  # as `convert("I")` leaves an ordinary image
        image = Image.fromarray((levels if is_8_bit else levels >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = image.convert(_STRAIGHT_MODES.get(image.mode, "RGBA")).convert("RGBA")
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
