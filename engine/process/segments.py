"""Segments of shared memory, and how a child gets one whose name is gone.

A name is removed as soon as possible, since a segment that has one outlives a killed service. After that, a
segment is passed on as a file descriptor. Windows needs none of this: there a name ends with its last user.
"""

import os
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from mmap import mmap
from multiprocessing.shared_memory import SharedMemory

_NO_DESCRIPTOR = -1  # as `SharedMemory` has it on Windows


class Segment:
    """A new segment, in the process that owns it."""

    def __init__(self, size: int) -> None:
        self.memory = SharedMemory(create=True, size=size)
        self.name, self.size = self.memory.name, size
        self.descriptor: int = self.memory._fd  # type: ignore[attr-defined]
        self.mapping = _map(self.name, size, self.descriptor)
        self.is_closed = False

    def unlink(self) -> None:
        with suppress(FileNotFoundError):
            self.memory.unlink()

    def close(self) -> None:
        """Marks the segment as out of use. It stays mapped for as long as an array refers to it."""
        self.is_closed = True
        self.unlink()


def _map(name: str, size: int, descriptor: int) -> mmap:
    """Returns a mapping that arrays keep alive. That of a `SharedMemory` would be closed under them."""
    if descriptor == _NO_DESCRIPTOR:
        return mmap(descriptor, size, tagname=name)  # type: ignore[call-arg, unused-ignore]
    return mmap(descriptor, size)


@dataclass(frozen=True)
class Map:
    """Has a child map a segment."""

    name: str
    size: int
    has_descriptor: bool  # it waits in the socket for descriptors

    def open(self, descriptors: socket.socket) -> mmap:
        """Returns the mapping. The child calls this, once."""
        if not self.has_descriptor:
            return _map(self.name, self.size, _NO_DESCRIPTOR)
        _, (descriptor,), _, _ = socket.recv_fds(descriptors, 1, 1)  # type: ignore[attr-defined, unused-ignore]
        try:
            return _map(self.name, self.size, descriptor)
        finally:
            os.close(descriptor)


@dataclass(frozen=True)
class Unmap:
    name: str


class MappedSegments:
    """The segments that one child has mapped. Give it `childs_end` when it is started."""

    def __init__(self, send: Callable[[Map | Unmap], None]) -> None:
        self._descriptors, self.childs_end = socket.socketpair()
        self._descriptors.setblocking(False)
        self._send = send
        self._segments: set[Segment] = set()

    def add(self, segment: Segment) -> bool:
        """Has the child map a segment, unless it has already. Returns False if it cannot be reached."""
        if segment not in self._segments:
            if has_descriptor := segment.descriptor != _NO_DESCRIPTOR:
                try:
                    socket.send_fds(self._descriptors, [b"\0"], [segment.descriptor])  # type: ignore[attr-defined, unused-ignore]
                except OSError:
                    return False
            self._segments.add(segment)
            self._send(Map(segment.name, segment.size, has_descriptor))
        return True

    def remove_closed(self) -> None:
        """Has the child unmap the segments that are out of use, so that their memory is freed."""
        for segment in [segment for segment in self._segments if segment.is_closed]:
            self._segments.remove(segment)
            self._send(Unmap(segment.name))

    def close(self) -> None:
        self._segments.clear()
        self._descriptors.close()
        self.childs_end.close()
