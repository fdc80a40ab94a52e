"""Accepts a sampled token, by the same rules for the engine and for transformers' `generate`."""

from collections.abc import Callable
from typing import Protocol

from engine.constraints.base import Constraint, SampleOutput
from engine.events import Finish


class Decoding(Protocol):
    """An answer that is written a token at a time."""

    output: list[int]
    max_tokens: int
    end_tokens: frozenset[int]
    constraint: Constraint | None

    @property
    def to_text(self) -> Callable[[int], str]: ...


def accept(answer: Decoding, sampled: SampleOutput, write: Callable[[str], bool]) -> Finish | None:
    """Accepts the last token of `answer.output`, and returns how it finishes the answer, if it does.

    `write` takes the token's text, and returns whether a stop string is reached. Raises ValueError.
    """
    token, constraint = answer.output[-1], answer.constraint
    if token in answer.end_tokens:
        return "stop"
    if constraint:
        constraint.advance(token, sampled)
    if write(answer.to_text(token)) or (constraint and constraint.complete):
        return "stop"
    return "length" if len(answer.output) == answer.max_tokens else None
