"""The interface through which a family turns a conversation into tokens."""

from typing import NamedTuple, Protocol

from engine.request import Branch, Grid, Role


class Layout(NamedTuple):
    """What a prompt needs to know of a picture."""

    tokens: Grid  # the image tokens of each of its tiles
    tiles: Grid = Grid()  # of its detail


Outline = tuple[str | Role | Layout, ...]  # a prefix, with each picture's layout in its place


class Prompts(Protocol):
    """A family's prompt format. A caller's text never becomes a control token."""

    image_token: int  # holds the place of one of a picture's embeddings
    answer_starts: tuple[str, ...]  # what may come before an answer's first word

    def encode(self, outline: Outline, branch: Branch) -> tuple[int, ...]:
        """Returns the prompt's tokens, up to where the answer starts. Raises ValueError."""


class RegionFormat(Protocol):
    """How a family that writes boxes and points as numbers in its answer is asked for them."""

    scale: int  # the number that stands for the picture's right or lower edge
    tokens_each: int  # the most that it writes for an object, without the object's name

    def question(self, name: str, *, boxes: bool) -> str: ...
