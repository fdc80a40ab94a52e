"""The views of a frame's image: tiles for a model, a JPEG for a viewer, motion and a signature."""

import io
import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self, cast

import cv2
from PIL import Image
from pydantic import Field, model_validator

from engine import Picture
from engine.request import Pixels
from engine.vision.tiling import Tiling
from stream_service.sources.mask import Mask
from stream_service.validation import Document, Number

_JPEG_LONGEST_SIDE = 65_500
_TURNS = {90: cv2.ROTATE_90_CLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_COUNTERCLOCKWISE}


class Crop(Document):
    """A part of the frame, in fractions of the whole upright frame from its top left."""

    x_min: Number = Field(default=0, ge=0, le=1)
    y_min: Number = Field(default=0, ge=0, le=1)
    x_max: Number = Field(default=1, ge=0, le=1)
    y_max: Number = Field(default=1, ge=0, le=1)

    @model_validator(mode="after")
    def _check_area(self) -> Self:
        if self.x_min >= self.x_max or self.y_min >= self.y_max:
            raise ValueError("x_min must be under x_max, and y_min under y_max")
        return self

    def in_frame(self, x: float, y: float) -> tuple[float, float]:
        """Converts fractions of this crop to fractions of the whole frame."""
        return self.x_min + x * (self.x_max - self.x_min), self.y_min + y * (self.y_max - self.y_min)

    def cut(self, pixels: Pixels) -> Pixels:
        height, width = pixels.shape[:2]
        return pixels[_span(self.y_min, self.y_max, height), _span(self.x_min, self.x_max, width)]

    @property
    def shorter_side(self) -> float:
        return min(self.x_max - self.x_min, self.y_max - self.y_min)


def _span(low: float, high: float, size: int) -> slice:
    """Returns the pixels between two fractions of a side, to the nearest pixel and at least one."""
    first = min(math.floor(low * size + 0.5), size - 1)
    return slice(first, max(math.floor(high * size + 0.5), first + 1))


def rotate_pixels(pixels: Pixels, degrees: int) -> Pixels:
    """Returns the pixels turned clockwise by 0, 90, 180 or 270 degrees."""
    return cast(Pixels, cv2.rotate(pixels, _TURNS[degrees])) if degrees else pixels


@dataclass(frozen=True, kw_only=True)
class _View:
    mask: Mask = ()  # over the frame as its source gave it. `LocalImage.pixels` paints it


@dataclass(frozen=True)
class TileView(_View):
    """One crop of a frame, cut into tiles for one model."""

    tiling: Tiling
    crop: Crop
    # More views of the same frame will follow, so its pixels are worth keeping.
    has_siblings: bool = field(default=False, compare=False)
    rotate: int = 0  # degrees clockwise, before the crop

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """The hash, cached because every frame looks its tiles up by their views."""
        return hash((self.tiling, self.crop, self.rotate, self.mask))

    @property
    def enough(self) -> float:
        """The length of the whole frame's side, in pixels, beyond which the tiles gain no detail."""
        return self.tiling.enough / self.crop.shorter_side

    def make(self, pixels: Pixels) -> Picture:
        return self.tiling.cut(self.crop.cut(rotate_pixels(pixels, self.rotate)))


@dataclass(frozen=True)
class JpegView(_View):
    """The whole frame as a JPEG, scaled down to `longest_side`."""

    longest_side: int = _JPEG_LONGEST_SIDE
    quality: int = 90
    rotate: int = 0  # degrees clockwise

    def make(self, pixels: Pixels) -> bytes:
        image, buffer = Image.fromarray(rotate_pixels(pixels, self.rotate)), io.BytesIO()
        image.thumbnail((self.longest_side, self.longest_side), Image.Resampling.BILINEAR)
        image.save(buffer, "JPEG", quality=self.quality)
        return buffer.getvalue()


@dataclass(frozen=True)
class MotionView(_View):
    """How the whole frame has moved since the last one that was measured."""

    rotate: int = 0  # degrees clockwise


@dataclass(frozen=True)
class SignatureView(_View):
    """What is unusual in one crop of a frame, against the earlier frames that had the same view."""

    crop: Crop
    number: int  # a new one learns anew what is usual
    rotate: int = 0  # degrees clockwise, before the crop
