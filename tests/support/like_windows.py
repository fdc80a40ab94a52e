"""Makes the product's modules see Windows: its `sys.platform`, and none of the names that only POSIX has.

Libraries still see this system, since they need it to run. A `sitecustomize` imports this in every process.
"""

import asyncio
import builtins
import mimetypes
import types

ABSENT_MODULES = {"fcntl", "grp", "pwd", "resource", "termios", "uvloop"}
ABSENT_NAMES = {
    "os": "fork geteuid getpgid getuid killpg nice posix_fallocate sched_getaffinity setsid sysconf uname "
    "O_DIRECTORY O_NONBLOCK O_NOFOLLOW",
    "select": "epoll poll",
    "signal": "SIGALRM SIGBUS SIGCHLD SIGCONT SIGHUP SIGKILL SIGPIPE SIGSTOP SIGUSR1 alarm setitimer",
    "socket": "AF_UNIX MSG_DONTWAIT SO_REUSEPORT",
}
REPLACED = {"sys": {"platform": "win32"}, "platform": {"system": lambda: "Windows"}}
real_import = builtins.__import__


def disguised(module):
    def attribute(name):
        if name in ABSENT_NAMES.get(module.__name__, "").split():
            raise AttributeError(f"Windows has no {module.__name__}.{name}")
        return getattr(module, name)

    disguise = types.ModuleType(module.__name__)
    vars(disguise).update(REPLACED.get(module.__name__, {}), __getattr__=attribute)
    return disguise


def import_like_windows(name, globals=None, locals=None, fromlist=(), level=0):
    is_ours = (globals or {}).get("__name__", "").partition(".")[0] in ("engine", "stream_service")
    if is_ours and name in ABSENT_MODULES:
        raise ModuleNotFoundError(f"Windows has no {name}")
    module = real_import(name, globals, locals, fromlist, level)
    return disguised(module) if is_ours and name in ABSENT_NAMES | REPLACED else module


builtins.__import__ = import_like_windows
del asyncio.SelectorEventLoop.add_signal_handler  # its base class raises NotImplementedError
mimetypes.add_type("text/plain", ".js")  # as some programs leave it in the registry
