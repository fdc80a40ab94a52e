"""The link to a model that a stored query names, and that the settings no longer have."""

from collections.abc import Callable

from engine import Event, Request
from engine.events import Usage
from engine.process.arena import Lease
from engine.process.parent import ModelStatus


class MissingModel:
    """A `ModelLink` that has failed for good, so its lane fails each query with `model_failed`."""

    info = None
    status = ModelStatus("engine", "failed", None)
    credits = pictures_held = 0

    def __init__(self, name: str) -> None:
        self.failure: str | None = f"the settings have no model {name!r}: add it to `models`, or use another"
        self.pid: int | None = None
        self.restarts = 0
        self.on_output: Callable[[list[Event]], None] = lambda _: None
        self.on_usage: Callable[[Usage], None] = lambda _: None

    def want(self) -> None: ...

    def give_way(self, *, is_urgent: bool) -> None: ...

    def lease(self) -> None: ...

    def submit(self, request: Request, *, lease: Lease | None = None, tokens: bool = True) -> None:
        raise RuntimeError(self.failure)

    def want_tokens(self, request: str) -> None: ...

    def cancel(self, request: str, branch: int | None = None) -> None: ...

    def forget(self, stream: str) -> None: ...
