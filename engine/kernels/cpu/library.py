"""Compiles the C kernels for this processor, keeps the result in the user's cache, and loads it."""

import ctypes
import hashlib
import os
import platform
import shlex
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

_FOLDER = Path(__file__).parent
_FLAGS = ("-O2", "-fopenmp", "-fPIC", "-shared", "-ffp-contract=fast", "-fno-math-errno")
_TYPES = {"p": ctypes.c_void_p, "i": ctypes.c_int64, "d": ctypes.c_double}
_ARGUMENTS = {
    "packed_bytes": "iii",
    "pack": "ppiiip",
    "multiply": "pppip",
    "attend": "pipipiiippiii",
    "add_norm": "pppppiid",
    "swiglu": "ppii",
    "norm_heads": "ppiiiid",
    "rotate_and_store": "ppppiiiii",
}


class CompileError(Exception):
    """The kernels cannot be built on this machine. The message names the cause."""


def cache_folder() -> Path:
    return user_cache_path("vlmstream", ensure_exists=True)


@cache
def load_library(processor: str = "native") -> ctypes.CDLL:
    """Returns the kernels for a processor, as `-march` names it. Raises CompileError."""
    if platform.system() != "Linux":  # elsewhere torch brings another OpenMP runtime than the compiler's
        raise CompileError(f"they are built only on Linux, and this is {platform.system()}")
    if platform.machine().lower() not in ("x86_64", "amd64"):
        raise CompileError(f"they are written for x86 processors, and this is {platform.machine()}")
    compiler = [*shlex.split(os.environ.get("CC") or "cc"), f"-march={processor}", *_FLAGS]
    try:
        # The compiler's macros name its version and the processor's features, so a shared cache is safe.
        digest = hashlib.sha256(_run([*compiler, "-dM", "-E", "-xc", os.devnull]))
        for source in [*sorted(_FOLDER.glob("*.[ch]")), Path(__file__)]:
            digest.update(source.read_bytes())
        file = cache_folder() / f"kernels-{digest.hexdigest()[:16]}.so"
        if not file.exists():
            with tempfile.TemporaryDirectory(dir=file.parent) as folder:  # another engine may be building too
                built = Path(folder, file.name)
                _run([*compiler, "-o", str(built), *map(str, _FOLDER.glob("*.c")), "-lm"])
                built.replace(file)
        library = ctypes.CDLL(str(file))
    except OSError as error:
        raise CompileError(str(error)) from error
    for name, letters in _ARGUMENTS.items():
        function = getattr(library, name)
        function.argtypes, function.restype = [_TYPES[letter] for letter in letters], ctypes.c_int64
    return library


def _run(command: list[str]) -> bytes:
    try:
        return subprocess.run(command, capture_output=True, check=True).stdout
    except FileNotFoundError:
        raise CompileError(f"there is no C compiler named {command[0]!r}; install gcc, or set CC") from None
    except subprocess.CalledProcessError as error:
        lines = error.stderr.decode(errors="replace").splitlines()
        cause = next((line for line in lines if "error" in line), f"exit code {error.returncode}")
        raise CompileError(f"{command[0]} failed: {cause}") from None
