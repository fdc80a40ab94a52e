"""What the service does differently on each system: its event loop, signals, programs and memory."""

import asyncio
import ctypes
import os
import platform
import signal
import subprocess
import sys
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, TypeVar

from engine.system import signal_at_parents_end

T = TypeVar("T")
_IS_GLIBC = sys.platform == "linux" and platform.libc_ver()[0] == "glibc"
_M_ARENA_MAX = -8

if sys.platform == "win32":
    # uvloop has no Windows build, and the MQTT client cannot use Windows' default loop.
    _new_event_loop = asyncio.SelectorEventLoop
else:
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


def background_options() -> dict[str, Any]:
    """Returns `Popen` options for a program that Ctrl-C misses. On Linux it ends with this process."""
    if sys.platform == "win32":
        options = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    elif sys.platform == "linux":
        options = {
            "process_group": 0,
            "preexec_fn": partial(signal_at_parents_end, os.getpid(), signal.SIGTERM),
        }
    else:
        options = {"process_group": 0}
    return options


def share_one_heap() -> None:
    """Has new threads use one heap. With glibc's heap for each, every one keeps a few frames' worth."""
    if _IS_GLIBC:
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def release_free_memory() -> None:
    """Returns the heap's free pages to the system."""
    if _IS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)
