"""The engine's own process: one thread that polls its socket, ticks, and writes one message."""

import os
import select
import socket
import threading
from contextlib import suppress
from typing import TYPE_CHECKING

from tqdm import tqdm

from engine.config import DetectorConfig, EngineConfig, LoadError
from engine.events import Result
from engine.process.arena import SharedPicture
from engine.process.messages import Cancel, Failed, Forget, Message, Submit, Tick
from engine.process.spawning import READ_BYTES, Decoder, encode
from engine.request import Request

if TYPE_CHECKING:
    from engine.detector import Detector
    from engine.engine import Engine


def main(connection: socket.socket, config: EngineConfig | DetectorConfig) -> None:
    tqdm.set_lock(threading.RLock())  # its own is a named semaphore, which a killed process would leak
    parent = _Parent(connection)
    with suppress(ConnectionError):
        try:
            engine = _load(config, parent)
        except LoadError as error:
            parent.say_last(Failed(str(error)))
        else:
            parent.send(engine.info)
            _serve(engine, parent)


def _load(config: EngineConfig | DetectorConfig, parent: "_Parent") -> "Engine | Detector":
    # Threads that spin for a core that another process holds make both several times slower.
    if isinstance(config, DetectorConfig):
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # its operations are long, so waking costs little
        from engine.detector import Detector

        return Detector(config)
    from engine.devices.choose import leave_cores_for_ingest
    from engine.engine import Engine

    leave_cores_for_ingest()
    return Engine(config, on_progress=parent.send)


def _serve(engine: "Engine | Detector", parent: "_Parent") -> None:
    received = 0
    while True:
        events = engine.tick()
        if engine.fault:  # the parent fails what is in flight, as it does after a crash
            parent.send(Tick([e for e in events if not (isinstance(e, Result) and e.error)], received))
            return parent.say_last(Failed(engine.fault))
        parent.send(Tick(events, received + engine.credits))
        for message in parent.receive(wait=not engine.busy):
            if isinstance(message, Submit):
                prefix = [part.view() if isinstance(part, SharedPicture) else part for part in message.prefix]
                engine.submit(Request(prefix, message.branches, id=message.request))
                received += 1
            elif isinstance(message, Cancel):
                engine.cancel(message.request, message.branch)
            elif isinstance(message, Forget):
                engine.forget(message.stream)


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
            data = self._socket.recv(READ_BYTES)
        except BlockingIOError:
            return []
        if not data:
            raise ConnectionResetError
        return self._decoder.feed(data)

    def _flush(self) -> None:
        with suppress(BlockingIOError):
            del self._unsent[: self._socket.send(self._unsent)]
