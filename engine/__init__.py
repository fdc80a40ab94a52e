"""The inference engine. What this module exports is public; every other module is internal."""

import os
from typing import TYPE_CHECKING

from engine.config import DetectorConfig, DetectorInfo, EngineConfig, EngineInfo, LoadError, Progress
from engine.events import Box, Cause, Event, Point, Result, Reuse, Timing, Token
from engine.request import Boxes, Branch, Choice, Json, Picture, Points, Request, Role, YesNo

if TYPE_CHECKING:
    from engine.runners.detector import Detector
    from engine.runners.engine import Engine

__all__ = [
    "Box",
    "Boxes",
    "Branch",
    "Cause",
    "Choice",
    "Detector",
    "DetectorConfig",
    "DetectorInfo",
    "Engine",
    "EngineConfig",
    "EngineInfo",
    "Event",
    "Json",
    "LoadError",
    "Picture",
    "Point",
    "Points",
    "Progress",
    "Request",
    "Result",
    "Reuse",
    "Role",
    "Timing",
    "Token",
    "YesNo",
]

# The hub's client reads this when it is imported, and otherwise describes this machine in its requests.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


def __getattr__(name: str) -> object:
    # These two bring in torch, which a process that only builds requests must not pay for.
    if name == "Engine":
        from engine.runners.engine import Engine

        return Engine
    if name == "Detector":
        from engine.runners.detector import Detector

        return Detector
    raise AttributeError(f"module 'engine' has no attribute {name!r}")
