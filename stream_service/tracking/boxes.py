"""Arithmetic on arrays of boxes: moving them with the picture, and pairing them.

A box is x_min, y_min, x_max and y_max in fractions of the frame. A velocity is in fractions a second.
"""

import numpy as np
from numpy.typing import NDArray

from stream_service.sources.motion import Floats, Motion

_LEAST_COVER = 0.04  # the share of a box that must move, or its object stands still
_AGREEMENT = 0.35  # shifts agree if they differ by less than this many box sizes a second
_LEAST_AGREEMENT = 0.5  # or by less than this many pixels
_TRUST = 0.15  # the share of the box that must agree with a new velocity, to replace half of the old
_ROUNDS = 6


def carry(boxes: Floats, velocities: Floats, motion: Motion, seconds: float) -> tuple[Floats, Floats]:
    """Returns the boxes [n, 4] and their velocities [n, 2] one frame later. An unknown velocity is NaN.

    A box takes the shift on which most of its points agree, of those near its own velocity. So someone who
    passes in front does not take the box along.
    """
    if not (len(boxes) and len(motion.points)):
        return boxes, np.zeros_like(velocities)
    size = np.array(motion.size, np.float32)
    centres, halves = (boxes[:, :2] + boxes[:, 2:]) * (size / 2), (boxes[:, 2:] - boxes[:, :2]) * (size / 2)
    halves = np.maximum(halves, motion.spacing)
    across, down = (
        (motion.points[:, axis] - centres[:, axis, None]) / halves[:, axis, None] for axis in (0, 1)
    )
    # [boxes, points]. The weights would sum to 1 if all of a box moved; its middle counts most.
    weights = np.maximum(1 - across**2, 0) * np.maximum(1 - down**2, 0)
    weights *= (motion.spacing**2 * 9 / 16 / halves.prod(1))[:, None]
    cover = weights.sum(1, keepdims=True)

    is_known = ~np.isnan(velocities)
    expected = np.where(is_known, velocities * size * seconds, weights @ motion.shifts / (cover + 1e-9))
    width = np.maximum(_AGREEMENT * seconds * 2 * np.sqrt(halves.prod(1, keepdims=True)), _LEAST_AGREEMENT)
    shifts = expected
    for _ in range(_ROUNDS):  # mean shift, with a kernel whose long tail lets an object turn
        apart = sum((motion.shifts[:, axis] - shifts[:, axis, None]) ** 2 for axis in (0, 1))
        votes = weights / (1 + apart / width**2) ** 2
        support = votes.sum(1, keepdims=True)
        shifts = votes @ motion.shifts / (support + 1e-9)
    trust = np.where(is_known, support / (support + _TRUST), 1)
    moving = np.minimum(cover / _LEAST_COVER, 1)
    velocities = (expected + trust * (shifts - expected)) * moving / size / seconds
    return (boxes + np.tile(velocities * seconds, 2)).astype(np.float32), velocities.astype(np.float32)


def areas(boxes: Floats) -> Floats:
    sides: Floats = np.maximum(boxes[..., 2:] - boxes[..., :2], 0)
    return sides[..., 0] * sides[..., 1]


def overlaps(some: Floats, others: Floats) -> Floats:
    """Returns the intersection over union of each pair: [some, others]."""
    starts, ends = np.maximum(some[:, None, :2], others[:, :2]), np.minimum(some[:, None, 2:], others[:, 2:])
    shared = areas(np.concatenate([starts, ends], -1))
    return np.asarray(shared / (areas(some)[:, None] + areas(others) - shared + 1e-12), np.float32)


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
