"""A colourless scene with a red patch that exactly fills `MASK`. Any colour in an output is a trace of it."""

import numpy as np

from tests.support.pictures import flat

MASK = [[[0.1, 0.2], [0.4, 0.2], [0.4, 0.55], [0.1, 0.55]]]
MARKED = flat(230, 180, 320)
MARKED[36:99, 32:128] = (255, 0, 0)  # its edges are off the codecs' blocks
_LEAST_TRACE = 24  # of 255. A camera's own codec leaves faint ripples beside any edge


def as_mounted(degrees):
    """Returns what a camera gives that `rotate` turns upright."""
    return np.ascontiguousarray(np.rot90(MARKED, degrees // 90))


def has_trace(pixels):
    return bool(np.ptp(pixels, axis=-1).max() >= _LEAST_TRACE)


def is_hidden(pixels):
    """Whether a whole upright frame is grey under the mask, as it was elsewhere, and without a trace."""
    height, width = pixels.shape[:2]
    inside, outside = pixels[int(0.4 * height), width // 4], pixels[int(0.4 * height), int(0.6 * width)]
    return not has_trace(pixels) and abs(inside.mean() - 128) < 8 and abs(outside.mean() - 230) < 8
