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
        return _write(_attach(self.memory), self, picture)


class SharedPicture(NamedTuple):
    slot: Slot
    shape: tuple[int, ...]
    key: str | None
    grid: Grid | None
    stream: str | None
    live: bool = False

    def view(self) -> Picture:
        """In a child."""
        return Picture(_pixels(_attach(self.slot.memory), self), self.key, self.grid, self.stream, self.live)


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

    def take(self) -> Slot:
        if not self.free:
            self._grow()
        return self.free.pop()

    def store(self, picture: Picture) -> SharedPicture:
        slot = self.take()
        return _write(self._segments[slot.memory], slot, picture)

    def read(self, shared: SharedPicture) -> Picture:
        return Picture(_pixels(self._segments[shared.slot.memory], shared).copy(), grid=shared.grid)

    def close(self) -> None:
        for memory in self._segments.values():
            memory.close()
            with suppress(FileNotFoundError):
                memory.unlink()


def _write(memory: SharedMemory, slot: Slot, picture: Picture) -> SharedPicture:
    shared = SharedPicture(
        slot, picture.pixels.shape, picture.key, picture.grid, picture.stream, picture.live
    )
    _pixels(memory, shared)[:] = picture.pixels
    return shared


def _pixels(memory: SharedMemory, shared: SharedPicture) -> Pixels:
    return np.ndarray(shared.shape, np.uint8, memory.buf, shared.slot.offset)
