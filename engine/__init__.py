"""The inference engine. What this module exports is public; every other module is internal."""

import os
from typing import TYPE_CHECKING

from engine.config import EngineConfig, EngineInfo, LoadError, Progress
from engine.events import Event, Result, Timing, Token
from engine.request import Branch, Request, YesNo

if TYPE_CHECKING:
    from engine.engine import Engine

__all__ = [
    "Branch",
    "Engine",
    "EngineConfig",
    "EngineInfo",
    "Event",
    "LoadError",
    "Progress",
    "Request",
    "Result",
    "Timing",
    "Token",
    "YesNo",
]

# The hub's client reads this when it is imported, and otherwise describes this machine in its requests.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


def __getattr__(name: str) -> object:
    # Engine brings in torch, which a process that only builds requests must not pay for.
    if name == "Engine":
        from engine.engine import Engine

        return Engine
    raise AttributeError(f"module 'engine' has no attribute {name!r}")
