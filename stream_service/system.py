"""What the service does differently on Windows: its event loop, its signals and its folder's lock."""

import asyncio
import os
import signal
import sys
from collections.abc import Callable, Coroutine
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

if sys.platform == "win32":
    import filelock

    # uvloop has no Windows build, and the MQTT client cannot use Windows' default loop.
    _new_event_loop = asyncio.SelectorEventLoop
else:
    import fcntl

    from uvloop import new_event_loop as _new_event_loop


def run_service(main: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine as `asyncio.run` does, on the event loop that suits a service."""
    with asyncio.Runner(loop_factory=_new_event_loop) as runner:
        return runner.run(main)


def on_stop_signal(callback: Callable[[int], None]) -> None:
    """Has the running event loop call `callback` with the signal's number, at Ctrl-C or SIGTERM."""
    loop = asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        if sys.platform == "win32":
            signal.signal(
                number, lambda caught, _: loop.is_closed() or loop.call_soon_threadsafe(callback, caught)
            )
        else:
            loop.add_signal_handler(number, callback, number)


def lock_folder(folder: Path, stack: ExitStack) -> bool:
    """Locks a folder until `stack` closes or the process ends. Returns False if it is locked already."""
    if sys.platform == "win32":  # Windows cannot lock a folder itself
        try:
            stack.enter_context(filelock.FileLock(folder / "lock", blocking=False))
        except filelock.Timeout:
            return False
    else:
        descriptor = os.open(folder, os.O_RDONLY)
        stack.callback(os.close, descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True
