"""Groups a request's parts into the turns of a conversation. This module imports no torch."""

from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from engine.request import Part, Picture, Pixels, Role
from engine.vision.images import to_pixels

P = TypeVar("P")


class Turn(NamedTuple, Generic[P]):
    role: str
    parts: tuple[str | P, ...]  # texts and pictures


def to_turns(prefix: Sequence[Part], convert: Callable[[Pixels], P]) -> list[Turn[P]]:
    """Returns a prefix as turns, of which the last may be empty. Raises ValueError for a bad picture.

    `convert` must copy the pixels: a request's shared memory is reused as soon as one branch has a token.
    """
    turns: list[Turn[P]] = [Turn("user", ())]
    for part in prefix:
        if isinstance(part, Role):
            turns.append(Turn(part.name, ()))
        elif isinstance(part, str):
            _append(turns, part)
        else:
            _append(turns, convert(to_pixels(part.pixels if isinstance(part, Picture) else part)))
    return turns


def with_prompt(turns: Sequence[Turn[P]], prompt: str) -> list[Turn[P]]:
    """Returns the conversation of one branch, without empty turns. Its prompt ends the last turn."""
    asked = list(turns)
    _append(asked, prompt)
    return [turn for turn in asked if turn.parts] or [Turn("user", ("",))]


def _append(turns: list[Turn[P]], part: str | P) -> None:
    if isinstance(part, str):
        part.encode()  # a lone surrogate gets a clear error here, an obscure one later
        if not part:
            return
    turns[-1] = Turn(turns[-1].role, (*turns[-1].parts, part))
