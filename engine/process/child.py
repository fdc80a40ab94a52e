"""The engine's own process: one thread that polls its socket, ticks, and writes one message."""

import gc
import logging
import os
import select
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from tqdm import tqdm

from engine.config import DetectorConfig, EngineConfig, LoadError
from engine.events import Result
from engine.process.arena import view
from engine.process.messages import (
    HEARTBEAT_S,
    Cancel,
    Failed,
    Forget,
    Message,
    Tick,
    WantTokens,
    unpickle_branch,
)
from engine.process.outgoing import Outgoing
from engine.process.spawning import READ_BYTES, Decoder, encode
from engine.request import Request

if TYPE_CHECKING:
    from engine.runners.detector import Detector
    from engine.runners.engine import Engine

_QUIET_S = 0.25  # the longest that a busy child goes without telling of a tick


def main(connection: socket.socket, config: EngineConfig | DetectorConfig, null_device: bool = False) -> None:
    tqdm.set_lock(threading.RLock())  # its own is a named semaphore, which a killed process would leak
    parent = _Parent(connection)
    with suppress(ConnectionError):
        try:
            engine = _load(config, parent, null_device)
            gc.collect()
            gc.freeze()
            _serve(engine, parent)
        except LoadError as error:
            parent.say_last(Failed(str(error)))
        except MemoryError:
            parent.say_last(Failed("the engine ran out of memory"))


def _load(config: EngineConfig | DetectorConfig, parent: "_Parent", null_device: bool) -> "Engine | Detector":
    # Threads that spin for a core that another process holds make both several times slower.
    if isinstance(config, DetectorConfig):
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # its operations are long, so waking costs little
        with _importing():
            from engine.runners.detector import Detector

        return Detector(config)
    with _importing():
        from engine.devices.choose import leave_cores_for_ingest
        from engine.runners.engine import Engine

    leave_cores_for_ingest()
    logging.getLogger("engine.runners.engine").setLevel(logging.ERROR)  # the parent logs its fallbacks
    if null_device:
        from engine.process.null_engine import null_engine

        return null_engine(config, parent.send)
    return Engine(config, on_progress=parent.send)


@contextmanager
def _importing() -> Iterator[None]:
    """Collections over torch's objects would slow the start, and later stop the loop for tens of ms each."""
    gc.disable()
    yield
    gc.freeze()
    gc.enable()


def _serve(engine: "Engine | Detector", parent: "_Parent") -> None:
    outgoing, received, told_limit, told_at = Outgoing(), 0, -1, 0.0
    info = None
    while True:
        if engine.info is not info:  # at the start, and after a later fallback
            parent.send(info := engine.info)
        events, released = outgoing.sift(engine.tick())
        usage, limit, busy, now = engine.usage, received + engine.credits, engine.busy, time.monotonic()
        if engine.fault:  # the parent fails what is in flight, as it does after a crash
            sound = [event for event in events if not (isinstance(event, Result) and event.error)]
            parent.send(Tick(sound, received, usage))
            return parent.say_last(Failed(engine.fault))
        # A tick that only launched a step has no news, and waking the parent costs both sides.
        if events or released or usage.seconds or limit != told_limit or not busy or now > told_at + _QUIET_S:
            parent.send(Tick(events, limit, usage, released))
            told_limit, told_at = limit, now
        for message in parent.receive(wait=not busy):
            if isinstance(message, tuple):
                request, parts, branches, wants_tokens = message
                prefix = [view(part) if isinstance(part, tuple) else part for part in parts]
                outgoing.add(request, len(branches), wants_tokens)
                engine.submit(Request(prefix, list(map(unpickle_branch, branches)), id=request))
                received += 1
            elif isinstance(message, WantTokens):
                outgoing.want_tokens(message.request)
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
        if wait:  # also until there is room for what is unsent, which the next tick sends
            select.select([self._socket], [self._socket] if self._unsent else [], [], HEARTBEAT_S)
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
