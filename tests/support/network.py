"""The tests run in a network namespace of their own, where only loopback exists."""

import ctypes
import fcntl
import os
import socket
import struct
import sys
from contextlib import suppress
from pathlib import Path

import psutil

_NEW_USER, _NEW_NET = 0x10000000, 0x40000000
_SET_FLAGS, _UP = 0x8914, 0x1
_PORTS = iter(range(20_000 + 1_000 * (os.getpid() % 10), 32_768, 2))


def leave_all_but_loopback():
    """Does nothing where the system does not allow it."""
    user, group = os.geteuid(), os.getegid()
    if sys.platform != "linux":
        return
    unshare = ctypes.CDLL(None).unshare
    if unshare(_NEW_NET) != 0:
        if not _may_own_a_namespace() or unshare(_NEW_USER | _NEW_NET) != 0:
            return
        _keep_identity(user, group)
    _raise_loopback()


def _keep_identity(user, group):
    for name, text in [
        ("setgroups", "deny"),
        ("uid_map", f"{user} {user} 1"),
        ("gid_map", f"{group} {group} 1"),
    ]:
        Path("/proc/self", name).write_text(text)


def _raise_loopback():
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))


def _may_own_a_namespace():
    """Tried in a child: some systems grant the namespace and then no rights in it, with no way back."""
    user, group = os.geteuid(), os.getegid()
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    status = 1
    try:
        if ctypes.CDLL(None).unshare(_NEW_USER | _NEW_NET) == 0:
            _keep_identity(user, group)
            _raise_loopback()
            status = 0
    finally:
        os._exit(status)


def is_loopback_only():
    found = [each for addresses in psutil.net_if_addrs().values() for each in addresses]
    return all(each.address in ("127.0.0.1", "::1") for each in found if each.family != psutil.AF_LINK)


def free_port(kind=socket.SOCK_STREAM):
    """An even one, never given twice, and below those that the system hands to other sockets."""
    for port in _PORTS:
        with socket.socket(type=kind) as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise RuntimeError("no port is left")
