"""Makes each MP4 in a process of its own, at a low priority.

A thread would share the interpreter's lock with the event loop, and a decoder's crash would end the service.
"""

import asyncio
import os
import pickle
import socket
import sys
from contextlib import suppress
from weakref import WeakValueDictionary

import psutil

from engine.process.spawning import spawned
from stream_service.clips.mp4 import make_mp4
from stream_service.clips.ring import Cut
from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.sources.footage import Piece
from stream_service.sources.mask import Mask

LONGEST_MAKING_S = 600.0
_AT_ONCE = max((os.cpu_count() or 1) // 4, 1)
_PIECES_A_WRITE = 16
_NICE = 5  # a quarter of a busy core. A model on the processor leaves none idle, so more would starve clips


class Maker:
    """Makes a few clips at a time. Streams take turns, so that a busy one holds up no other."""

    def __init__(self, limits: Limits) -> None:
        self._limits = Limits(max_image_pixels=limits.max_image_pixels)
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._stream_turns = WeakValueDictionary[str, asyncio.Lock]()

    async def make(self, stream_id: str, cut: Cut, rotate: int, mask: Mask) -> bytes:
        """Returns a cut's MP4, masked and then turned clockwise by `rotate`. Raises InputError."""
        try:
            async with (
                self._stream_turns.setdefault(stream_id, asyncio.Lock()),
                self._turns,
                asyncio.timeout(LONGEST_MAKING_S),
                spawned(_main, cut.start, rotate, mask, self._limits) as (child, reader, writer),
            ):
                with suppress(psutil.NoSuchProcess):
                    _lower_priority(psutil.Process(child.pid))
                made = await _exchange(cut.pieces, reader, writer)
        except TimeoutError:
            raise InputError("busy", f"it was not made within {LONGEST_MAKING_S:g} s") from None
        except OSError as error:
            raise InputError("busy", f"its process could not start: {error.strerror}") from None
        if isinstance(made, bytes):
            return made
        raise made or InputError("bad_frame", f"its process {child.ending}")


def _lower_priority(process: psutil.Process) -> None:
    if sys.platform == "win32":
        process.nice(psutil.BELOW_NORMAL_PRIORITY_CLASS)
    else:
        process.nice(min(process.nice() + _NICE, 19))


async def _exchange(
    pieces: list[Piece], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> bytes | InputError | None:
    """Sends the pieces, a few at a time. Returns the reply, or None if the process has ended without one."""
    with suppress(ConnectionError, EOFError, pickle.UnpicklingError):
        for at in range(0, len(pieces), _PIECES_A_WRITE):
            writer.write(pickle.dumps(pieces[at : at + _PIECES_A_WRITE]))
            await writer.drain()
        writer.write(pickle.dumps([]))
        made: bytes | InputError = pickle.loads(await reader.read())
        return made
    return None


def _main(connection: socket.socket, start: float, rotate: int, mask: Mask, limits: Limits) -> None:
    with connection, connection.makefile("rwb") as channel:
        pieces: list[Piece] = []
        while batch := pickle.load(channel):
            pieces += batch
        try:
            pickle.dump(make_mp4(pieces, start, rotate, mask, limits), channel)
        except InputError as error:
            pickle.dump(error, channel)
