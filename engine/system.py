"""What differs between Linux, macOS and Windows about processes and memory. This module imports no torch."""

import ctypes
import multiprocessing
import os
import platform
import re
import shutil
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from multiprocessing.shared_memory import SharedMemory
from pathlib import Path
from typing import TypeVar

import psutil

SHARED_MEMORY_CURE = "give a container --shm-size 1g, or make /dev/shm larger"
_PR_SET_PDEATHSIG = 1
LOW_PRIORITY = 15  # as a niceness: a thirtieth of a usual thread's share of a busy core

T = TypeVar("T")


def end_with_parent() -> None:
    """Has this `multiprocessing` child end when its parent does, in whatever way."""
    parent = multiprocessing.parent_process()
    assert parent and parent.pid

    def wait_and_exit() -> None:
        parent.join()
        os._exit(1)

    if sys.platform == "linux":  # the kernel's way also ends a child that is stuck in native code
        signal_at_parents_end(parent.pid, signal.SIGKILL)
    else:
        threading.Thread(target=wait_and_exit, daemon=True).start()


def signal_at_parents_end(parent: int, number: signal.Signals) -> None:
    """Has Linux send this process a signal when its parent ends."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, number)
    if os.getppid() != parent:  # it has ended already
        os._exit(1)


def at_low_priority(work: Callable[[], T]) -> T:
    """Runs `work` so that it gives way to others on a busy core. The caller's priority stays as it is.

    Only root can lower a niceness again. On Linux each thread has its own, which its new threads take, so the
    work runs on a thread that is kept for this. On macOS it is the whole process's, and is left alone.
    """
    if sys.platform == "linux":
        return _low_priority_thread().submit(work).result()
    if sys.platform == "win32":
        process = psutil.Process()
        usual = process.nice()
        process.nice(psutil.BELOW_NORMAL_PRIORITY_CLASS)
        try:
            return work()
        finally:
            process.nice(usual)
    return work()


@cache
def _low_priority_thread() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, "low priority", lambda: os.nice(max(LOW_PRIORITY - os.nice(0), 0)))


def reserve_shared_memory(memory: SharedMemory, offset: int, size: int) -> None:
    """Makes sure that these bytes can be written. Raises OSError.

    Linux gives out more than /dev/shm holds, and kills the process that touches the excess with SIGBUS.
    """
    if sys.platform == "linux":
        os.posix_fallocate(memory._fd, offset, size)  # type: ignore[attr-defined]


def free_shared_memory() -> int:
    """Returns the bytes of shared memory that are left. Only Linux limits it apart from other memory."""
    return (
        shutil.disk_usage("/dev/shm").free if sys.platform == "linux" else psutil.virtual_memory().available
    )


def peak_memory() -> int:
    """Returns the most bytes that this process has had resident."""
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def processor_name() -> str:
    listing = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    named = re.search(r"model name\s*: (.+)", listing)
    return named[1] if named else platform.processor() or platform.machine()
