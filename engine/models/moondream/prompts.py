"""Turns a question or a task into Moondream's tokens."""

from engine.models.prompts import Layout, Outline
from engine.models.vocabulary import Vocabulary
from engine.request import Boxes, Branch, Locate


class MoondreamPrompts:
    """Puts each task's fixed tokens after the picture. Moondream has no chat template."""

    END, ANSWER, CONTROL_TOKENS = 0, 3, 10
    image_token = 8  # a control token that has no other use
    answer_starts: tuple[str, ...] = ("", " ")
    _QUERY, _DETECT, _POINT, _CAPTION = (1, 15381, 2), (1, 7235, 476, 2), (1, 2581, 2), (1, 32708, 2)
    _LENGTHS = (("short", 12492), ("normal", 6382), ("long", 4059))

    def __init__(self, vocabulary: Vocabulary, image_tokens: int) -> None:
        self._encode = vocabulary.encode
        self._picture = (self.image_token,) * image_tokens

    def encode(self, outline: Outline, branch: Branch) -> tuple[int, ...]:
        start = (
            (self.END, *self._picture) if any(isinstance(part, Layout) for part in outline) else (self.END,)
        )
        if isinstance(branch.constraint, Locate):
            task = self._DETECT if isinstance(branch.constraint, Boxes) else self._POINT
            return (*start, *task, *self._encode(f" {branch.prompt}"), self.ANSWER)
        if branch.caption:
            return (*start, *self._CAPTION, dict(self._LENGTHS)[branch.caption], self.ANSWER)
        # It knows one question, so earlier turns become that question's first lines.
        lines = [part for part in (*outline, branch.prompt) if isinstance(part, str) and part]
        return (*start, *self._QUERY, *self._encode("\n".join(lines)), self.ANSWER, self.ANSWER)
