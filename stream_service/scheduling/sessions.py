"""Sessions: what one caller's calls with one prompt have in common, so that they reuse as a stream does."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import count

from engine import Picture, Result, Role
from engine.request import GUEST

MOST_SESSIONS = 256  # of one model
IDLE_S = 120.0  # after its last call, a session is forgotten
_MOST_IMAGES = 4  # of a call, whose patches are kept

_numbers = count()


@dataclass(eq=False)
class Session:
    """One caller's calls with one prompt, to one model."""

    number: int = field(default_factory=lambda: next(_numbers))
    draft: tuple[int, ...] = ()  # its last answer's tokens
    streams: set[str] = field(default_factory=set)  # the names under which the model keeps its patches
    calls: int = 0
    open_calls: int = 0
    expiry: asyncio.TimerHandle | None = None

    def named(self, prefix: Sequence[str | Role | Picture]) -> list[str | Role | Picture]:
        """Returns the prefix with its last few images as streams.

        Each place in the prompt is a stream of its own, since a call's images may be of different cameras.
        """
        parts = list(prefix)
        images = [(place, part) for place, part in enumerate(parts) if isinstance(part, Picture)]
        for place, image in images[-_MOST_IMAGES:]:
            self.streams.add(name := f"{GUEST}{self.number} {place}")
            parts[place] = replace(image, stream=name, live=True)
        return parts

    def note_answer(self, result: Result) -> None:
        if result.finish in ("stop", "length"):
            self.draft = result.tokens


class Sessions:
    """One model's sessions, by key. `forget` has the model drop what it keeps of a stream."""

    def __init__(self, forget: Callable[[str], None]) -> None:
        self._forget = forget
        self._sessions: dict[str, Session] = {}  # the one used last comes last

    @contextmanager
    def using(self, key: str | None) -> Iterator[Session | None]:
        """Yields a call's session, or None if it has no key or there is no room.

        A session never ends while it is in use, or the model would keep its call's patches for no one.
        """
        if key is None or not (key in self._sessions or self._make_room()):
            yield None
            return
        session = self._sessions[key] = self._sessions.pop(key, Session())
        session.calls += 1
        session.open_calls += 1
        if session.expiry:
            session.expiry.cancel()
        try:
            yield session
        finally:
            session.open_calls -= 1
            if not session.open_calls:
                session.expiry = asyncio.get_running_loop().call_later(IDLE_S, self._end, key)

    def _make_room(self) -> bool:
        """Returns whether one more fits. Those that called only once go first, to spare steady callers."""
        if len(self._sessions) >= MOST_SESSIONS:
            unused = [key for key, session in self._sessions.items() if not session.open_calls]
            if not unused:
                return False
            self._end(min(unused, key=lambda key: self._sessions[key].calls > 1))
        return True

    def _end(self, key: str) -> None:
        session = self._sessions.pop(key)
        if session.expiry:
            session.expiry.cancel()
        for stream in session.streams:
            self._forget(stream)
