"""Where a remote model is, and what is known of it."""

import math
from dataclasses import dataclass, field
from typing import ClassVar
from urllib.parse import urlsplit

from engine.config import ModelInfo
from engine.request import Branch, Locate
from engine.vision.tiling import NoTiling, Tiling

_MOST_CALLS = 64
_EDGES = range(32, 4097)


@dataclass(frozen=True, kw_only=True)
class RemoteConfig:
    """A model on an OpenAI-compatible server."""

    runner: ClassVar[str] = "remote"
    url: str  # the base address, such as http://127.0.0.1:11434/v1
    model: str  # its name on that server
    api_key: str | None = field(default=None, repr=False)
    timeout_s: float = 60.0  # for one answer, with its waits and retries
    max_calls: int = 2  # in flight
    max_edge: int = 1024  # the longest side of a picture that is sent, in pixels

    def __post_init__(self) -> None:
        _check_url(self.url)
        if not self.model.strip():
            raise ValueError("model must be the model's name on the server")
        if self.api_key and not all("!" <= character <= "~" for character in self.api_key):
            raise ValueError("api_key must be printable ASCII, with no space or line break")
        if not 0 < self.timeout_s < math.inf:
            raise ValueError(f"timeout_s must be above 0, not {self.timeout_s}")
        if not isinstance(self.max_calls, int) or not 1 <= self.max_calls <= _MOST_CALLS:
            raise ValueError(f"max_calls must be from 1 to {_MOST_CALLS}, not {self.max_calls}")
        if self.max_edge not in _EDGES:
            raise ValueError(f"max_edge must be from {_EDGES[0]} to {_EDGES[-1]} pixels, not {self.max_edge}")


def _check_url(url: str) -> None:
    """Raises ValueError. The message never quotes the address, which may hold a secret."""
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not url.isprintable() or " " in url:
        raise ValueError("url must be an http or https address, such as http://127.0.0.1:11434/v1")
    if "@" in parts.netloc:
        raise ValueError("url must hold no login; give the server's key as api_key")


@dataclass(frozen=True, kw_only=True)
class RemoteInfo(ModelInfo):
    """What is known of a remote model. It holds neither the server's address nor its key."""

    runner = "remote"
    device = "remote"
    dtype = "unknown"
    random_weights = False
    locates = False
    has_features = False

    model: str
    tiling: Tiling = field(default_factory=NoTiling)
    fallbacks: tuple[str, ...] = ()  # a sentence for each part of the API that the server has refused
    outage: str | None = None

    def check_pictures(self, count: int) -> None:
        """Takes any number. A server that does not will fail that request alone."""

    def check_branch(self, branch: Branch) -> None:
        if isinstance(branch.constraint, Locate):
            raise ValueError(f"the remote model {self.model} gives no boxes or points; a detector does")
