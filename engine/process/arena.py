"""Pictures in shared memory, which the parent owns and a child reads or writes."""

from contextlib import suppress
from functools import cache
from multiprocessing.shared_memory import SharedMemory
from typing import NamedTuple

import numpy as np

from engine.request import Grid, Picture, Pixels

_SEGMENT_BYTES = 54 << 20  # less than a container's default shared memory
_MOST_SLOTS = 72  # in a segment: more than the most credits


@cache  # a mapping must outlive every array over it
def _attach(name: str) -> SharedMemory:
    memory = SharedMemory(name)
    memory.unlink()  # both have it now, and without a name it cannot outlive them, however they end
    return memory


class Slot(NamedTuple):
    memory: str
    offset: int

    def write(self, picture: Picture) -> "SharedPicture":
        """In a child."""
        _pixels(_attach(self.memory), self.offset, picture.pixels.shape)[:] = picture.pixels
        return SharedPicture(self, picture.pixels.shape, picture.grid)


class SharedPicture(NamedTuple):
    """Where a child has written a picture."""

    slot: Slot
    shape: tuple[int, ...]
    grid: Grid | None


# A picture for a child to read: its segment, offset and shape, and its key, grid, stream and `live`.
PlainPicture = tuple[str, int, tuple[int, ...], str | None, tuple[int, ...] | None, str | None, bool]


def describe(slot: Slot, picture: Picture) -> PlainPicture:
    """For a picture whose pixels the slot holds."""
    grid = picture.grid and tuple(picture.grid)
    return slot.memory, slot.offset, picture.pixels.shape, picture.key, grid, picture.stream, picture.live


def view(plain: PlainPicture) -> Picture:
    """In a child."""
    memory, offset, shape, key, grid, stream, live = plain
    return Picture(_pixels(_attach(memory), offset, shape), key, Grid(*grid) if grid else None, stream, live)


class Arena:
    """Slots of one size. It grows by a segment when all are taken, as under windows or tiles."""

    def __init__(self, slot_bytes: int) -> None:
        # A stack: slots that are never needed are never touched, and so take no memory.
        self.free: list[Slot] = []
        self._slot_bytes = slot_bytes
        self._segments: dict[str, SharedMemory] = {}
        self._slots = 0
        self._grow()

    @property
    def taken(self) -> int:
        return self._slots - len(self.free)

    def _grow(self) -> None:
        count = min(max(_SEGMENT_BYTES // self._slot_bytes, 1), _MOST_SLOTS)
        memory = SharedMemory(create=True, size=self._slot_bytes * count)
        self._segments[memory.name] = memory
        self._slots += count
        self.free += [Slot(memory.name, index * self._slot_bytes) for index in reversed(range(count))]

    def lease(self) -> "Lease":
        if not self.free:
            self._grow()
        slot = self.free.pop()
        return Lease(self, slot, self._segments[slot.memory])

    def close(self) -> None:
        """A segment is unmapped once no lease refers to it, since a thread may still be copying."""
        for memory in self._segments.values():
            with suppress(FileNotFoundError):
                memory.unlink()
        self._segments.clear()


class Lease:
    """A slot that is taken ahead of its picture, so that a thread does the copying and not the event loop."""

    def __init__(self, arena: Arena, slot: Slot, memory: SharedMemory) -> None:
        self.arena, self.slot = arena, slot
        self.source: Pixels | None = None  # the pixels of which the slot has a copy
        self._memory = memory
        self._is_held = True

    def fill(self, picture: Picture) -> None:
        """In any thread."""
        _pixels(self._memory, self.slot.offset, picture.pixels.shape)[:] = picture.pixels
        self.source = picture.pixels

    def read(self, shared: SharedPicture) -> Picture:
        """In any thread: a copy of what a child wrote into the slot."""
        return Picture(_pixels(self._memory, self.slot.offset, shared.shape).copy(), grid=shared.grid)

    def hand_over(self) -> Slot:
        """The slot becomes the caller's to free."""
        self._is_held, self.source = False, None
        return self.slot

    def release(self) -> None:
        """Frees the slot, unless it was handed over. No thread may still be using it."""
        if self._is_held:
            self._is_held = False
            self.arena.free.append(self.slot)


def _pixels(memory: SharedMemory, offset: int, shape: tuple[int, ...]) -> Pixels:
    return np.ndarray(shape, np.uint8, memory.buf, offset)
