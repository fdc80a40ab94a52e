"""The interface through which a family turns a conversation into tokens."""

from typing import Protocol

from engine.request import Branch, Grid, Role

Outline = tuple[str | Role | Grid, ...]  # a prefix, with each picture's grid in its place


class Prompts(Protocol):
    """A family's prompt format. A caller's text never becomes a control token."""

    image_token: int  # holds the place of one of a picture's embeddings
    answer_starts: tuple[str, ...]  # what may come before an answer's first word

    def encode(self, outline: Outline, branch: Branch) -> tuple[int, ...]:
        """Returns the prompt's tokens, up to where the answer starts. Raises ValueError."""
