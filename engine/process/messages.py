"""The messages between a model's process and its parent."""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from engine.config import ModelInfo, Progress
from engine.events import Event, Usage
from engine.process.arena import PlainPicture
from engine.request import Branch, Picture, Role

HEARTBEAT_S = 0.5  # an idle child ticks this often, so that silence always means trouble
SHARING_S = 3.0
_KEPT_BRANCHES = 512


Part = str | Role | PlainPicture | Picture  # a whole picture crosses only when shared memory is full

# A request's id, its prefix, its pickled branches, its owner, and whether anyone wants its `Token` events.
# There is one for each frame, so it is all plain values, which pickle several times faster than classes.
Submit = tuple[str, list[Part], list[bytes], str | None, bool]


class BranchPickler:
    """Pickles a branch only once, since a standing query sends the same one with every frame."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[Branch, bytes]] = {}  # by id, which is unique while the branch is held

    def pickle(self, branch: Branch) -> bytes:
        if id(branch) not in self._known:
            if len(self._known) >= _KEPT_BRANCHES:
                self._known.clear()
            self._known[id(branch)] = (branch, pickle.dumps(branch, pickle.HIGHEST_PROTOCOL))
        return self._known[id(branch)][1]


unpickle_branch: Callable[[bytes], Branch] = lru_cache(_KEPT_BRANCHES)(pickle.loads)


@dataclass(frozen=True)
class Attach:
    """Has a child map a new segment of shared memory."""

    memory: str


@dataclass(frozen=True)
class WantTokens:
    """Turns on the tokens of a running request."""

    request: str


@dataclass(frozen=True)
class Cancel:
    request: str
    branch: int | None


@dataclass(frozen=True)
class Forget:
    stream: str


@dataclass(frozen=True)
class ShareCores:
    """Tells a child that other work will fill the cores for the next `SHARING_S`."""

    is_urgent: bool  # the child lowers its priority too


@dataclass(frozen=True)
class Tick:
    """What one tick produced."""

    events: list[Event]
    # A total since the child started, so that requests still on their way are not credited twice.
    submit_limit: int
    usage: Usage
    released: Sequence[str] = ()  # requests that run on, but are done with their pictures


@dataclass(frozen=True)
class Failed:
    """Why the child cannot go on. It is the child's last message."""

    reason: str


Message = Submit | Attach | WantTokens | Cancel | Forget | ShareCores | Progress | ModelInfo | Tick | Failed
