"""Shared memory for pictures. The parent owns it, and a child reads or writes it."""

from contextlib import suppress
from functools import cache
from multiprocessing.shared_memory import SharedMemory
from typing import NamedTuple

import numpy as np

from engine.request import Grid, Picture, Pixels

_SEGMENT_BYTES = 54 << 20  # less than a container's default shared memory
_MOST_BUFFERS = 72  # in a segment: more than the most credits


@cache  # a mapping must outlive every array over it
def _attach(name: str) -> SharedMemory:
    memory = SharedMemory(name)
    memory.unlink()  # both have it now, and without a name it cannot outlive them, however they end
    return memory


class Buffer(NamedTuple):
    """The place of one picture: a segment's name, and an offset in it."""

    memory: str
    offset: int

    def write(self, picture: Picture) -> "SharedPicture":
        """Copies a picture into the buffer. A child calls this."""
        _pixels(_attach(self.memory), self.offset, picture.pixels.shape)[:] = picture.pixels
        return SharedPicture(self, picture.pixels.shape, picture.grid)


class SharedPicture(NamedTuple):
    """Where a child has written a picture."""

    buffer: Buffer
    shape: tuple[int, ...]
    grid: Grid | None


# A picture for a child to read: its segment, offset and shape, and its key, grid, stream and `live`.
PlainPicture = tuple[str, int, tuple[int, ...], str | None, tuple[int, ...] | None, str | None, bool]


def describe(buffer: Buffer, picture: Picture) -> PlainPicture:
    """Returns what a child needs to read a picture whose pixels are in `buffer`."""
    grid = picture.grid and tuple(picture.grid)
    return buffer.memory, buffer.offset, picture.pixels.shape, picture.key, grid, picture.stream, picture.live


def view(plain: PlainPicture) -> Picture:
    """Returns the picture that `describe` described, without copying it. A child calls this."""
    memory, offset, shape, key, grid, stream, live = plain
    return Picture(_pixels(_attach(memory), offset, shape), key, Grid(*grid) if grid else None, stream, live)


class Arena:
    """A pool of buffers of one size. It grows by a segment when all are taken, as under windows or tiles."""

    def __init__(self, buffer_bytes: int) -> None:
        # A stack: buffers that are never needed are never touched, and so take no memory.
        self.free: list[Buffer] = []
        self._buffer_bytes = buffer_bytes
        self._segments: dict[str, SharedMemory] = {}
        self._buffers = 0
        self._grow()

    @property
    def taken(self) -> int:
        return self._buffers - len(self.free)

    def _grow(self) -> None:
        count = min(max(_SEGMENT_BYTES // self._buffer_bytes, 1), _MOST_BUFFERS)
        memory = SharedMemory(create=True, size=self._buffer_bytes * count)
        self._segments[memory.name] = memory
        self._buffers += count
        self.free += [Buffer(memory.name, index * self._buffer_bytes) for index in reversed(range(count))]

    def lease(self) -> "Lease":
        if not self.free:
            self._grow()
        buffer = self.free.pop()
        return Lease(self, buffer, self._segments[buffer.memory])

    def close(self) -> None:
        """Lets go of the segments. One stays mapped while a lease refers to it: a thread may be copying."""
        for memory in self._segments.values():
            with suppress(FileNotFoundError):
                memory.unlink()
        self._segments.clear()


class Lease:
    """A buffer that is taken before its picture exists, so that a thread can fill it off the event loop."""

    def __init__(self, arena: Arena, buffer: Buffer, memory: SharedMemory) -> None:
        self.arena, self.buffer = arena, buffer
        self.source: Pixels | None = None  # the pixels of which the buffer has a copy
        self._memory = memory
        self._is_held = True

    def fill(self, picture: Picture) -> None:
        """Copies a picture into the buffer. Any thread may call this."""
        _pixels(self._memory, self.buffer.offset, picture.pixels.shape)[:] = picture.pixels
        self.source = picture.pixels

    def read(self, shared: SharedPicture) -> Picture:
        """Returns a copy of the picture that a child wrote into the buffer. Any thread may call this."""
        return Picture(_pixels(self._memory, self.buffer.offset, shared.shape).copy(), grid=shared.grid)

    def hand_over(self) -> Buffer:
        """Returns the buffer, which the caller must then free."""
        self._is_held, self.source = False, None
        return self.buffer

    def release(self) -> None:
        """Frees the buffer, unless it was handed over. No thread may still be using it."""
        if self._is_held:
            self._is_held = False
            self.arena.free.append(self.buffer)


def _pixels(memory: SharedMemory, offset: int, shape: tuple[int, ...]) -> Pixels:
    return np.ndarray(shape, np.uint8, memory.buf, offset)
