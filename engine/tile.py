"""Fits a picture to the square that the model sees. Free of torch, so ingest can run it."""

import cv2
import numpy as np

from engine.config import EngineInfo
from engine.request import Pixels


def to_tile(pixels: Pixels, info: EngineInfo) -> Pixels:
    """[height, width, 3] -> [tile, tile, 3]. A picture of that size is taken as it is."""
    if not isinstance(pixels, np.ndarray):
        raise ValueError(f"a picture must be a NumPy array, not {type(pixels).__name__}")
    if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or not pixels.size:
        raise ValueError(
            f"a picture must be uint8 [height, width, 3], not {pixels.dtype} {list(pixels.shape)}"
        )
    if pixels.shape[:2] == (info.tile, info.tile):
        return pixels
    if info.exact_resize_edge:
        return _resize_as_the_model_does(pixels, info.tile, info.exact_resize_edge)
    return _resize_quickly(pixels, info.tile)


def _resize_quickly(pixels: Pixels, tile: int) -> Pixels:
    height, width = pixels.shape[:2]
    # Area averaging is right only for shrinking, so a side that must grow gets a pass of its own.
    shrunk = cv2.resize(pixels, (min(width, tile), min(height, tile)), interpolation=cv2.INTER_AREA)
    return np.asarray(cv2.resize(shrunk, (tile, tile), interpolation=cv2.INTER_CUBIC), np.uint8)


def _resize_as_the_model_does(pixels: Pixels, tile: int, longest_edge: int) -> Pixels:
    """Two Lanczos passes, the first to `longest_edge` with the other side made even."""
    from PIL import Image  # only exact resizing needs Pillow

    height, width = pixels.shape[:2]
    aspect = width / height
    other = int(longest_edge / aspect if width >= height else longest_edge * aspect)
    other = max(other + other % 2, 1)
    size = (longest_edge, other) if width >= height else (other, longest_edge)
    picture = Image.fromarray(pixels).resize(size, Image.Resampling.LANCZOS)
    return np.asarray(picture.resize((tile, tile), Image.Resampling.LANCZOS))
