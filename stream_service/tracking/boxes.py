"""Arithmetic on arrays of boxes. A box is x_min, y_min, x_max and y_max in fractions of the frame."""

import numpy as np
from numpy.typing import NDArray

from stream_service.sources.motion import Floats

_PART = 0.8  # the share of a box that must be inside another


def areas(boxes: Floats) -> Floats:
    sides: Floats = np.maximum(boxes[..., 2:] - boxes[..., :2], 0)
    return sides[..., 0] * sides[..., 1]


def shared_areas(some: Floats, others: Floats) -> Floats:
    """Returns the area that each pair has in common: [some, others]."""
    starts, ends = np.maximum(some[:, None, :2], others[:, :2]), np.minimum(some[:, None, 2:], others[:, 2:])
    return areas(np.concatenate([starts, ends], -1))


def overlaps(some: Floats, others: Floats) -> Floats:
    """Returns the intersection over union of each pair: [some, others]."""
    shared = shared_areas(some, others)
    return np.asarray(shared / (areas(some)[:, None] + areas(others) - shared + 1e-12), np.float32)


def are_parts(some: Floats, others: Floats) -> NDArray[np.bool_]:
    """Returns whether each box lies inside each of the others, or nearly: [some, others]."""
    return shared_areas(some, others) > _PART * areas(some)[:, None]


def grown(boxes: Floats, share: float | Floats) -> Floats:
    """Returns the boxes with a margin on each side, which is this share of their width and height."""
    margins = (boxes[:, 2:] - boxes[:, :2]) * share
    return np.concatenate([boxes[:, :2] - margins, boxes[:, 2:] + margins], 1, dtype=np.float32)


def best_pairs(scores: NDArray[np.floating], least: float) -> list[tuple[int, int]]:
    """Returns rows with their columns, the best score first. None is used twice, or scores under `least`."""
    pairs, scores = [], scores.copy()
    while scores.size and scores.max() >= least:
        row, column = divmod(int(scores.argmax()), scores.shape[1])
        pairs.append((row, column))
        scores[row], scores[:, column] = -np.inf, -np.inf
    return pairs
