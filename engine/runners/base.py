"""The interface of whatever answers requests. This module imports no torch."""

from typing import Protocol

from engine.config import ModelInfo
from engine.events import Event, Usage
from engine.request import Request


class Runner(Protocol):
    """A loaded model that one thread drives. `Engine` describes each member."""

    @property
    def info(self) -> ModelInfo: ...

    @property
    def busy(self) -> bool: ...

    @property
    def credits(self) -> int: ...

    @property
    def fault(self) -> str | None: ...

    @property
    def usage(self) -> Usage: ...

    def submit(self, request: Request) -> None: ...

    def cancel(self, request: str, branch: int | None = None) -> None: ...

    def forget(self, stream: str) -> None: ...

    def share_cores(self, is_shared: bool) -> None: ...

    def tick(self) -> list[Event]: ...
