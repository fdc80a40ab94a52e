"""A model's own process: one thread that polls its socket, ticks, and writes one message for each tick."""

import gc
import select
import socket
import threading
import time
from contextlib import suppress
from functools import partial

from tqdm import tqdm

from engine.config import LoadError, ModelConfig
from engine.events import Result
from engine.process.arena import attach, view
from engine.process.messages import (
    HEARTBEAT_S,
    SHARING_S,
    Attach,
    Cancel,
    Failed,
    Forget,
    Message,
    ShareCores,
    Tick,
    WantTokens,
    unpickle_branch,
)
from engine.process.outgoing import Outgoing
from engine.process.spawning import READ_BYTES, Decoder, encode
from engine.request import Request
from engine.runners.base import Runner
from engine.runners.registry import StartRunner
from engine.system import at_low_priority

_QUIET_S = 0.25  # the longest that a busy child goes without sending a tick


def main(connection: socket.socket, config: ModelConfig, start: StartRunner) -> None:
    tqdm.set_lock(threading.RLock())  # its own is a named semaphore, which a killed process would leak
    parent = _Parent(connection)
    with suppress(ConnectionError):
        try:
            runner = start(config, parent.send)
            gc.collect()
            gc.freeze()
            _serve(runner, parent)
        except LoadError as error:
            parent.send_last(Failed(str(error)))
        except MemoryError:
            parent.send_last(Failed(f"the {config.runner} ran out of memory"))


def _serve(runner: Runner, parent: "_Parent") -> None:
    outgoing, received, sent_limit, sent_at = Outgoing(), 0, -1, 0.0
    info, is_shared, is_low, shared_until, low_until = None, False, False, 0.0, 0.0
    while True:
        if runner.info is not info:  # at the start, and after a fallback or an outage
            parent.send(info := runner.info)
        now = time.monotonic()
        if (is_shared, is_low) != (now < shared_until, now < low_until):
            is_shared, is_low = now < shared_until, now < low_until
            share = partial(runner.share_cores, is_shared)
            at_low_priority(share) if is_low else share()  # each thread has its own count in torch
        events, released = outgoing.sift(at_low_priority(runner.tick) if is_low else runner.tick())
        usage, limit, busy, now = runner.usage, received + runner.credits, runner.busy, time.monotonic()
        if runner.fault:  # the parent fails what is in flight, as it does after a crash
            good = [event for event in events if not (isinstance(event, Result) and event.error)]
            parent.send(Tick(good, received, usage))
            return parent.send_last(Failed(runner.fault))
        # A tick that only launched a step has no output, and waking the parent costs both sides.
        if events or released or usage.seconds or limit != sent_limit or not busy or now > sent_at + _QUIET_S:
            parent.send(Tick(events, limit, usage, released))
            sent_limit, sent_at = limit, now
        for message in parent.receive(wait=not busy):
            if isinstance(message, tuple):
                request, parts, branches, owner, wants_tokens = message
                prefix = [view(part) if isinstance(part, tuple) else part for part in parts]
                outgoing.add(request, len(branches), wants_tokens)
                runner.submit(Request(prefix, list(map(unpickle_branch, branches)), id=request, owner=owner))
                received += 1
            elif isinstance(message, WantTokens):
                outgoing.want_tokens(message.request)
            elif isinstance(message, Cancel):
                runner.cancel(message.request, message.branch)
            elif isinstance(message, Forget):
                runner.forget(message.stream)
            elif isinstance(message, ShareCores):
                shared_until = time.monotonic() + SHARING_S
                low_until = shared_until if message.is_urgent else low_until
            elif isinstance(message, Attach):
                attach(message.memory)


class _Parent:
    """The child's end of the socket. No write blocks. It raises ConnectionError once the parent is gone."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self._socket = connection
        self._unsent = bytearray()
        self._decoder = Decoder()

    def send(self, message: Message) -> None:
        self._unsent += encode(message)
        self._flush()

    def send_last(self, message: Message) -> None:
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
