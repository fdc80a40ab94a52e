"""The engine's own process: one thread that polls its socket, ticks, and writes one message."""

import ctypes
import os
import select
import signal
import socket
import sys
import threading
from contextlib import suppress
from typing import TYPE_CHECKING

from tqdm import tqdm

from engine.config import EngineConfig, LoadError
from engine.events import Result
from engine.process.messages import Cancel, Decoder, Failed, Message, Submit, Tick, encode
from engine.request import Request

if TYPE_CHECKING:
    from engine.engine import Engine

_PR_SET_PDEATHSIG = 1


def main(config: EngineConfig, connection: socket.socket) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches both processes; the parent decides
    os.dup2(2, 1)  # the parent's standard output may be a stream of JSON
    if sys.platform == "linux":  # a closed socket goes unnoticed during a download or a hang
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    tqdm.set_lock(threading.RLock())  # its own is a named semaphore, which a killed process would leak
    from engine.engine import Engine

    parent = _Parent(connection)
    with suppress(ConnectionError):
        try:
            engine = Engine(config, on_progress=parent.send)
        except LoadError as error:
            parent.say_last(Failed(str(error)))
        else:
            parent.send(engine.info)
            _serve(engine, parent)


def _serve(engine: "Engine", parent: "_Parent") -> None:
    received = 0
    while True:
        events = engine.tick()
        if engine.fault:  # the parent fails what is in flight, as it does after a crash
            parent.send(Tick([e for e in events if not (isinstance(e, Result) and e.error)], received))
            return parent.say_last(Failed(engine.fault))
        parent.send(Tick(events, received + engine.credits))
        for message in parent.receive(wait=not engine.busy):
            if isinstance(message, Submit):
                prefix = [part if isinstance(part, str) else part.pixels() for part in message.prefix]
                engine.submit(Request(prefix, message.branches, id=message.request))
                received += 1
            elif isinstance(message, Cancel):
                engine.cancel(message.request, message.branch)


class _Parent:
    """Never blocks on a write. Raises ConnectionError once the parent is gone."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self._socket = connection
        self._unsent = bytearray()
        self._decoder = Decoder()

    def send(self, message: Message) -> None:
        self._unsent += encode(message)
        self._flush()

    def say_last(self, message: Message) -> None:
        self._socket.setblocking(True)
        self._socket.sendall(self._unsent + encode(message))

    def receive(self, *, wait: bool) -> list[Message]:
        while wait and not select.select([self._socket], [self._socket] if self._unsent else [], [])[0]:
            self._flush()
        try:
            data = self._socket.recv(1 << 18)
        except BlockingIOError:
            return []
        if not data:
            raise ConnectionResetError
        return self._decoder.feed(data)

    def _flush(self) -> None:
        with suppress(BlockingIOError):
            del self._unsent[: self._socket.send(self._unsent)]
