"""Holds requests back while their schemas compile on another thread, so that no tick waits for one."""

from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from typing import Any

from engine.request import Request

_IDLE_WAIT_S = 0.002  # how long an engine with no other work waits in one tick


@dataclass
class HeldRequest:
    request: Request
    grammars: list[Future[Any]]  # holding these keeps them in the cache
    cancelled: set[int] = field(default_factory=set)  # the branches that have had their last event


class CompilingRequests:
    """The requests that wait for their grammars."""

    def __init__(self) -> None:
        self.held: dict[str, HeldRequest] = {}  # by the request's id

    def hold(self, request: Request, grammars: list[Future[Any]]) -> bool:
        """Holds the request unless all its grammars are compiled. Returns whether it is held."""
        if all(grammar.done() for grammar in grammars):
            return False
        self.held[request.id] = HeldRequest(request, grammars)
        return True

    def cancel(self, request: str, branch: int | None) -> list[int]:
        """Cancels one branch of a held request, or all. Returns those that were not cancelled before."""
        if (held := self.held.get(request)) is None:
            return []
        remaining = [index for index in range(len(held.request.branches)) if index not in held.cancelled]
        ending = [index for index in remaining if branch in (None, index)]
        held.cancelled.update(ending)
        if ending == remaining:
            del self.held[request]
        return ending

    def take_ready(self, *, is_idle: bool) -> list[HeldRequest]:
        """Removes and returns the requests whose grammars are compiled. An idle engine waits a moment."""
        if is_idle:
            pending = [
                grammar for held in self.held.values() for grammar in held.grammars if not grammar.done()
            ]
            wait(pending, _IDLE_WAIT_S, FIRST_COMPLETED)
        ready = [name for name, held in self.held.items() if all(grammar.done() for grammar in held.grammars)]
        return [self.held.pop(name) for name in ready]
