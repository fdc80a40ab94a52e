"""What parent and child say to each other, and how it is framed on their private socket."""

import pickle
import struct
from collections.abc import Sequence
from dataclasses import dataclass

from engine.config import EngineInfo, Progress
from engine.events import Event
from engine.process.tiles import SharedTile
from engine.request import Branch

_LENGTH = struct.Struct("<I")


@dataclass(frozen=True)
class Submit:
    request: str
    prefix: Sequence[str | SharedTile]
    branches: Sequence[Branch]


@dataclass(frozen=True)
class Cancel:
    request: str
    branch: int | None


@dataclass(frozen=True)
class Tick:
    events: list[Event]
    # A total since the child started, so that requests still on their way are not credited twice.
    submit_limit: int


@dataclass(frozen=True)
class Failed:
    """The child's last words."""

    reason: str


Message = Submit | Cancel | Progress | EngineInfo | Tick | Failed


def encode(message: Message) -> bytes:
    body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return _LENGTH.pack(len(body)) + body


class Decoder:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[Message]:
        """The messages that these bytes complete."""
        self._buffer += data
        messages = []
        while len(self._buffer) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(self._buffer)[0]
            if len(self._buffer) < end:
                break
            messages.append(pickle.loads(self._buffer[_LENGTH.size : end]))
            del self._buffer[:end]
        return messages
