"""Decides which of a tick's events cross to the parent, and when a request's shared pictures are free."""

from dataclasses import dataclass

from engine.events import Event, Result


@dataclass(slots=True)
class _Open:
    branches: int  # without a result
    wants_tokens: bool
    holds_pictures: bool = True


class Outgoing:
    """Follows the child's unfinished requests."""

    def __init__(self) -> None:
        self._open: dict[str, _Open] = {}

    def add(self, request: str, branches: int, wants_tokens: bool) -> None:
        self._open[request] = _Open(branches, wants_tokens)

    def want_tokens(self, request: str) -> None:
        if request in self._open:
            self._open[request].wants_tokens = True

    def sift(self, events: list[Event]) -> tuple[list[Event], list[str]]:
        """Returns the wanted events, and the unfinished requests that are done with their pictures.

        A token shows that the pictures' step has committed, unless its branch ends in the same tick:
        that may be a free answer, beside which another branch still waits for its step.
        """
        ended = {(event.request, event.branch) for event in events if isinstance(event, Result)}
        wanted: list[Event] = []
        released = []
        for event in events:
            state = self._open[event.request]
            if isinstance(event, Result):
                wanted.append(event)
                state.branches -= 1
                if not state.branches:
                    del self._open[event.request]
                continue
            if state.wants_tokens:
                wanted.append(event)
            if state.holds_pictures and (event.request, event.branch) not in ended:
                state.holds_pictures = False
                released.append(event.request)
        return wanted, released
