"""A conversation as tokens, in each family's own way. Control tokens never come from a caller's text."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, Protocol

from engine.models.vocabulary import Vocabulary
from engine.request import Boxes, Branch, Grid, Locate, Role

Outline = tuple[str | Role | Grid, ...]  # a prefix, with each picture's grid in its place

_TEXT_MARK = "\0"  # stands for a caller's text while the template is rendered


class Prompts(Protocol):
    image_token: int  # holds the place of one of a picture's embeddings
    answer_starts: tuple[str, ...]  # what may come before an answer's first word

    def encode(self, outline: Outline, branch: Branch) -> tuple[int, ...]:
        """Up to where the answer starts. Raises ValueError."""


class SmolPrompts:
    answer_starts: tuple[str, ...] = (" ",)

    def __init__(self, tokenizer: Any, template: str | None, image_tokens: int) -> None:
        self.vocabulary = Vocabulary(tokenizer.backend_tokenizer)
        self._tokenizer = tokenizer
        self._template = template
        self._control_ids = {token.content: i for i, token in tokenizer.added_tokens_decoder.items()}
        self.image_token: int = self._control_ids["<image>"]
        self._embeddings = "<image>" * image_tokens
        longest_first = sorted(self._control_ids, key=len, reverse=True)
        self._control_token = re.compile(f"({'|'.join(map(re.escape, longest_first))})")
        self._encode_turn = lru_cache(maxsize=4096)(self._encode)

    def encode(self, outline: Outline, branch: Branch) -> tuple[int, ...]:
        # A standing query asks the same of every frame, and a conversation is long and comes once.
        is_conversation = any(isinstance(part, Role) for part in outline)
        return (self._encode if is_conversation else self._encode_turn)((*outline, branch.prompt))

    def _encode(self, parts: Outline) -> tuple[int, ...]:
        turns: list[dict[str, Any]] = []
        for part in parts if isinstance(parts[0], Role) else (Role("user"), *parts):
            if isinstance(part, Role):
                turns.append({"role": part.name, "content": []})
            else:
                kind = "text" if isinstance(part, str) else "image"
                turns[-1]["content"].append({"type": kind, "text": _TEXT_MARK})
        rendered = self._tokenizer.apply_chat_template(
            [turn for turn in turns if turn["content"]],
            chat_template=self._template,
            add_generation_prompt=True,
            tokenize=False,
        )
        grids = (part for part in parts if isinstance(part, Grid))
        texts = (part for part in parts if isinstance(part, str))
        marked_up = re.sub("<image>", lambda _: "".join(self._markup(next(grids))), rendered)
        tokens = []
        for piece in self._control_token.split(marked_up):
            if piece in self._control_ids:
                tokens.append(self._control_ids[piece])
            elif piece:
                tokens += self.vocabulary.encode(re.sub(_TEXT_MARK, lambda _: next(texts), piece))
        return tuple(tokens)

    def _markup(self, grid: Grid) -> Iterator[str]:
        for row in range(1, grid.rows + 1):
            for column in range(1, grid.columns + 1):
                yield f"<fake_token_around_image><row_{row}_col_{column}>{self._embeddings}"
            yield "\n" if row < grid.rows else "\n\n"
        yield f"<fake_token_around_image><global-img>{self._embeddings}<fake_token_around_image>"


class MoondreamPrompts:
    """Fixed ids for each task, after the picture. There is no chat template."""

    END, ANSWER, CONTROL_TOKENS = 0, 3, 10
    image_token = 8  # a control token that has no other use
    answer_starts: tuple[str, ...] = ("", " ")
    _QUERY, _DETECT, _POINT, _CAPTION = (1, 15381, 2), (1, 7235, 476, 2), (1, 2581, 2), (1, 32708, 2)
    _LENGTHS = (("short", 12492), ("normal", 6382), ("long", 4059))

    def __init__(self, vocabulary: Vocabulary, image_tokens: int) -> None:
        self._encode = vocabulary.encode
        self._picture = (self.image_token,) * image_tokens

    def encode(self, outline: Outline, branch: Branch) -> tuple[int, ...]:
        start = (self.END, *self._picture) if any(isinstance(part, Grid) for part in outline) else (self.END,)
        if isinstance(branch.constraint, Locate):
            task = self._DETECT if isinstance(branch.constraint, Boxes) else self._POINT
            return (*start, *task, *self._encode(f" {branch.prompt}"), self.ANSWER)
        if branch.caption:
            return (*start, *self._CAPTION, dict(self._LENGTHS)[branch.caption], self.ANSWER)
        # It knows one question, so earlier turns become that question's first lines.
        lines = [part for part in (*outline, branch.prompt) if isinstance(part, str) and part]
        return (*start, *self._QUERY, *self._encode("\n".join(lines)), self.ANSWER, self.ANSWER)
