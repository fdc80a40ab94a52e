"""A child process on a private socket: starting it, ending it, and framing its messages."""

import asyncio
import multiprocessing
import os
import pickle
import signal
import socket
import struct
import sys
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from engine.system import end_with_parent

READ_BYTES = 1 << 18
_LENGTH = struct.Struct("<I")
_KILLED = -9  # the exit code after SIGKILL
_hiding = threading.Lock()


@dataclass
class Child:
    """A spawned process. It has an exit code once `spawned` has been left."""

    pid: int | None
    exitcode: int | None = None

    @property
    def ending(self) -> str:
        hint = " (killed, as by a system that is out of memory)" if self.exitcode == _KILLED else ""
        return f"ended with exit code {self.exitcode}{hint}"


@asynccontextmanager
async def spawned(
    main: Callable[..., None], *arguments: object
) -> AsyncIterator[tuple[Child, asyncio.StreamReader, asyncio.StreamWriter]]:
    """Runs `main(connection, *arguments)` in a new process, and kills it on leaving."""
    ours, theirs = socket.socketpair()
    if ours.family == socket.AF_INET:  # on Windows the pair is TCP, which would hold small messages back
        for end in (ours, theirs):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with theirs:
        reader, writer = await asyncio.open_connection(sock=ours)
        context = multiprocessing.get_context("spawn")
        process = context.Process(target=_run, args=(main, theirs, *arguments), daemon=True)
        with _main_hidden():
            process.start()
    child = Child(process.pid)
    try:
        yield child, reader, writer
    finally:
        writer.close()
        process.kill()
        await asyncio.to_thread(process.join)
        child.exitcode = process.exitcode
        process.close()  # or its pipes stay open until the collector runs


@contextmanager
def _main_hidden() -> Iterator[None]:
    """Keeps a new child from running the program's main script again, which may have no `__main__` guard."""
    with _hiding:
        main = sys.modules["__main__"]
        stand_in = sys.modules["__main__"] = ModuleType("__main__")  # with its names, for other threads
        vars(stand_in).update(vars(main), __spec__=None, __file__=None)
        try:
            yield
        finally:
            sys.modules["__main__"] = main


def _run(main: Callable[..., None], *arguments: object) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches every process; the parent decides
    os.dup2(2, 1)  # the parent's standard output may be a stream of JSON
    end_with_parent()  # a closed socket goes unnoticed during a download or a hang
    main(*arguments)


def encode(message: object) -> bytes:
    body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return _LENGTH.pack(len(body)) + body


class Decoder:
    """Splits a socket's bytes into the messages that `encode` made."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[Any]:
        """Returns the messages that these bytes complete."""
        self._buffer += data
        messages = []
        while len(self._buffer) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(self._buffer)[0]
            if len(self._buffer) < end:
                break
            messages.append(pickle.loads(self._buffer[_LENGTH.size : end]))
            del self._buffer[:end]
        return messages
