"""The service around the engine: frames, streams and people. Only these names and `client` are public."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from engine import LoadError
    from stream_service.errors import InputError
    from stream_service.watching.library import watch

__all__ = ["InputError", "LoadError", "watch"]
_HOMES = {
    "InputError": "stream_service.errors",
    "LoadError": "engine",
    "watch": "stream_service.watching.library",
}


def __getattr__(name: str) -> object:
    """Imports a name when it is first used, since every worker imports this package."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
