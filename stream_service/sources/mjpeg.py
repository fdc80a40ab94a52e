"""Finds the JPEGs in a stream of bytes by their own markers, whatever a camera puts between them."""

import re
import time
from collections.abc import Iterable, Iterator

from stream_service.errors import InputError
from stream_service.limits import Limits

_START = b"\xff\xd8\xff"
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd8-\xfe]")  # any but a restart marker, which is part of a scan
_START_OF_IMAGE, _END_OF_IMAGE = 0xD8, 0xD9


def split_jpegs(chunks: Iterable[bytes], limits: Limits) -> Iterator[bytes]:
    """Yields each JPEG as soon as it is whole. Raises InputError if none comes within the limits."""
    buffer, position, found_at = bytearray(), 0, time.monotonic()
    for chunk in chunks:
        buffer += chunk
        while True:
            if not position:  # between two images
                start = buffer.find(_START)
                del buffer[: start if start >= 0 else 1 - len(_START)]
                if start < 0:
                    break
            position, is_whole = _scan(buffer, position or 2)
            if not is_whole:
                break
            yield bytes(buffer[:position])
            del buffer[:position]
            position, found_at = 0, time.monotonic()
        limits.enforce("max_image_bytes", len(buffer), "bytes in the image")
        if time.monotonic() - found_at > limits.stall_s:
            raise InputError("bad_source", "its images cannot be read: its parts hold no JPEG")


def _scan(buffer: bytearray, position: int) -> tuple[int, bool]:
    """Scans the JPEG at the start of the buffer. Returns how far it got, and whether that is its end."""
    while marker := _MARKER.search(buffer, position):
        start, end = marker.span()
        if buffer[end - 1] == _END_OF_IMAGE:
            return end, True
        if buffer[end - 1] == _START_OF_IMAGE:  # the next image: this one lacks its end
            return start, True
        if end + 2 > len(buffer):
            return start, False
        position = end + int.from_bytes(buffer[end : end + 2])  # past the segment, which may hold a thumbnail
    return max(position, len(buffer) - 1), False
