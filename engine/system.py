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
from contextlib import suppress
from multiprocessing.shared_memory import SharedMemory
from pathlib import Path

import psutil

SHARED_MEMORY_CURE = "give a container --shm-size 1g, or make /dev/shm larger"
_PR_SET_PDEATHSIG = 1
LOW_PRIORITY = 15  # as a niceness: a thirtieth of a usual thread's share of a busy core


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


def lower_priority(pid: int) -> None:
    """Has a process give way to others on a busy core. Only root could undo that."""
    with suppress(psutil.Error, OSError):  # it has ended, or is lower already
        process = psutil.Process(pid)
        if sys.platform == "win32":
            process.nice(psutil.BELOW_NORMAL_PRIORITY_CLASS)
        elif sys.platform == "linux":  # each thread has a niceness of its own, which its new threads take
            for thread in process.threads():
                with suppress(ProcessLookupError):
                    os.setpriority(os.PRIO_PROCESS, thread.id, LOW_PRIORITY)
        else:
            process.nice(LOW_PRIORITY)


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
