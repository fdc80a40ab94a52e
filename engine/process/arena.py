"""Shared memory for pictures. The parent owns it, a model reads it, and an ingest worker may write it."""

import logging
from collections.abc import Callable
from functools import cache
from mmap import mmap
from multiprocessing.shared_memory import SharedMemory
from typing import NamedTuple

import numpy as np

from engine.process.segments import Segment
from engine.request import Grid, Picture, Pixels
from engine.system import SHARED_MEMORY_CURE, reserve_shared_memory

log = logging.getLogger(__name__)

_SEGMENT_BYTES = 54 << 20  # less than a container's default shared memory
_MOST_BUFFERS = 72  # in a segment: more than the most credits


@cache  # a mapping must outlive every array over it
def attach(name: str) -> SharedMemory:
    """Maps a segment in a child, and removes its name."""
    memory = SharedMemory(name)
    memory.unlink()  # both have it now, and without a name it cannot outlive them, however they end
    return memory


class Buffer(NamedTuple):
    """The place of one picture: a segment's name, and an offset in it."""

    memory: str
    offset: int

    def write(self, mapping: mmap, picture: Picture) -> "SharedPicture":
        """Copies a picture into the buffer. A child calls this, with its mapping of the segment."""
        _pixels(mapping, self.offset, picture.pixels.shape)[:] = picture.pixels
        return SharedPicture(picture.pixels.shape, picture.grid)


class SharedPicture(NamedTuple):
    """The form of a picture that a child has written into a buffer."""

    shape: tuple[int, ...]
    grid: Grid | None


# A picture for a child to read: its segment, offset and shape, and its key, grid, stream, `live` and moment.
PlainPicture = tuple[
    str, int, tuple[int, ...], str | None, tuple[int, ...] | None, str | None, bool, float | None
]


def describe(buffer: Buffer, picture: Picture) -> PlainPicture:
    """Returns what a child needs to read a picture whose pixels are in `buffer`."""
    place, grid = (buffer.memory, buffer.offset, picture.pixels.shape), picture.grid and tuple(picture.grid)
    return *place, picture.key, grid, picture.stream, picture.live, picture.moment


def view(plain: PlainPicture) -> Picture:
    """Returns the picture that `describe` described, without copying it. A child calls this."""
    memory, offset, shape, key, grid, stream, live, moment = plain
    pixels = _pixels(attach(memory).buf, offset, shape)
    return Picture(pixels, key, Grid(*grid) if grid else None, stream, live, moment)


class Arena:
    """A pool of buffers of one size, which grows as they are needed.

    `on_segment` gets each new segment, and must remove its name or have a child `attach` it at once.
    """

    def __init__(self, buffer_bytes: int, on_segment: Callable[[Segment], None] = lambda _: None) -> None:
        self.free: list[Buffer] = []
        self._buffer_bytes, self._on_segment = buffer_bytes, on_segment
        self._segments: dict[str, Segment] = {}
        self._unreserved: list[Buffer] = []  # the rest of the newest segment, which takes no memory yet
        self._reserved = 0
        self._has_warned = False

    @property
    def taken(self) -> int:
        return self._reserved - len(self.free)

    def lease(self) -> "Lease | None":
        """Returns a buffer, or None if the system has no shared memory left."""
        try:
            buffer = self.free.pop() if self.free else self._reserve()
        except OSError as error:
            if not self._has_warned:
                message = "shared memory is full (%s), so pictures go by a slower way; %s"
                log.warning(message, error.strerror, SHARED_MEMORY_CURE)
            self._has_warned = True
            return None
        return Lease(self, buffer, self._segments[buffer.memory])

    def _reserve(self) -> Buffer:
        size = self._buffer_bytes
        if not self._unreserved:
            count = min(max(_SEGMENT_BYTES // size, 1), _MOST_BUFFERS)
            segment = Segment(size * count)
            self._segments[segment.name] = segment
            self._unreserved = [Buffer(segment.name, index * size) for index in reversed(range(count))]
            self._on_segment(segment)
        name, offset = self._unreserved[-1]
        reserve_shared_memory(self._segments[name].memory, offset, size)
        self._reserved += 1
        return self._unreserved.pop()

    def close(self) -> None:
        """Lets go of the segments. One stays mapped while a lease refers to it: a thread may be copying."""
        for segment in self._segments.values():
            segment.close()
        self._segments.clear()


class Lease:
    """A buffer that is taken before its picture exists, so that a thread or a child can fill it."""

    def __init__(self, arena: Arena, buffer: Buffer, segment: Segment) -> None:
        self.arena, self.buffer, self.segment = arena, buffer, segment
        self.source: Pixels | None = None  # the pixels that the buffer has
        self.has_only_copy = False  # its picture comes from `view`, so no one may keep that
        self._is_held = True

    def fill(self, picture: Picture) -> None:
        """Copies a picture into the buffer. Any thread may call this."""
        self.buffer.write(self.segment.mapping, picture)
        self.source = picture.pixels

    def view(self, shared: SharedPicture) -> Picture:
        """Returns the picture that a child wrote, without copying it. It is valid until the lease ends."""
        self.source = _pixels(self.segment.mapping, self.buffer.offset, shared.shape)
        return Picture(self.source, grid=shared.grid)

    def read(self, shared: SharedPicture) -> Picture:
        """Returns a copy of the picture that a child wrote. Any thread may call this."""
        return Picture(self.view(shared).pixels.copy(), grid=shared.grid)

    def hand_over(self) -> Buffer:
        """Returns the buffer, which the caller must then free."""
        self._is_held, self.source = False, None
        return self.buffer

    def release(self) -> None:
        """Frees the buffer, unless it was handed over. No thread or child may still be using it."""
        if self._is_held:
            self._is_held = False
            self.arena.free.append(self.buffer)


def _pixels(memory: mmap | memoryview | None, offset: int, shape: tuple[int, ...]) -> Pixels:
    return np.ndarray(shape, np.uint8, memory, offset)
