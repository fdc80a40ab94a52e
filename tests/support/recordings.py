"""Made-up recordings of a room, in which coloured figures stand."""

import threading

import numpy as np

from stream_service.limits import Limits
from stream_service.recordings.moments import scan
from tests.support.pictures import write_clip

RED, GREEN, BLUE = (230, 20, 20), (20, 230, 20), (20, 20, 230)


def room(*figures, seed=0):
    """Returns a grey room with a figure for each colour and x. Another seed is another room."""
    pixels = np.random.default_rng(seed).integers(40, 220, (18, 32, 1), np.uint8).repeat(4, 0).repeat(4, 1)
    pixels = pixels.repeat(3, 2)
    for colour, x in figures:
        pixels[20:64, x : x + 20] = colour
    return pixels


def record(path, *scenes, rate=10, **options):
    """Writes each scene, given as its seconds and its pixels."""
    pictures = [pixels for seconds, pixels in scenes for _ in range(round(seconds * rate))]
    return write_clip(path, pictures, rate, **options)


def moments_of(file, since=0.0):
    return list(
        {moment.start: moment for moment, _ in scan(file, Limits(), threading.Event(), since)}.values()
    )
