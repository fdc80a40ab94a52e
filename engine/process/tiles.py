"""Pictures in shared memory, which the parent owns and a child reads or writes."""

from functools import cache
from multiprocessing.shared_memory import SharedMemory
from typing import NamedTuple

import numpy as np

from engine.request import Pixels

_TILES = 72  # more than the most credits; at 512 pixels, less than a container's default shared memory
_attach = cache(SharedMemory)  # a mapping must outlive every array over it


class SharedTile(NamedTuple):
    memory: str
    offset: int
    side: int

    def pixels(self) -> Pixels:
        return _view(_attach(self.memory), self)


class TileArena:
    def __init__(self, side: int) -> None:
        size = side * side * 3
        self._memory = SharedMemory(create=True, size=size * _TILES)
        # A stack: tiles that are never needed are never touched, and so take no memory.
        self.free = [SharedTile(self._memory.name, index * size, side) for index in reversed(range(_TILES))]

    def store(self, pixels: Pixels) -> SharedTile:
        _view(self._memory, self.free[-1])[:] = pixels
        return self.free.pop()

    def read(self, tile: SharedTile) -> Pixels:
        return _view(self._memory, tile).copy()

    def close(self) -> None:
        self._memory.close()
        self._memory.unlink()


def _view(memory: SharedMemory, tile: SharedTile) -> Pixels:
    return np.ndarray((tile.side, tile.side, 3), np.uint8, memory.buf, tile.offset)
