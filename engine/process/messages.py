"""What parent and child say to each other."""

from collections.abc import Sequence
from dataclasses import dataclass

from engine.config import DetectorInfo, EngineInfo, Progress
from engine.events import Event, Usage
from engine.process.arena import SharedPicture
from engine.request import Branch, Role

HEARTBEAT_S = 0.5  # an idle child ticks this often, so that silence always means trouble


@dataclass(frozen=True)
class Submit:
    request: str
    prefix: Sequence[str | Role | SharedPicture]
    branches: Sequence[Branch]


@dataclass(frozen=True)
class Cancel:
    request: str
    branch: int | None


@dataclass(frozen=True)
class Forget:
    stream: str


@dataclass(frozen=True)
class Tick:
    events: list[Event]
    # A total since the child started, so that requests still on their way are not credited twice.
    submit_limit: int
    usage: Usage


@dataclass(frozen=True)
class Failed:
    """The child's last words."""

    reason: str


Message = Submit | Cancel | Forget | Progress | EngineInfo | DetectorInfo | Tick | Failed
