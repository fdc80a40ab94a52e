"""Turns a conversation into SmolVLM's tokens, through its chat template."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from engine.models.prompts import Layout, Outline
from engine.models.vocabulary import Vocabulary
from engine.request import Branch, Grid, Role

_TEXT_MARK = "\0"  # stands for a caller's text while the template is rendered


class SmolPrompts:
    """Renders the chat template around marks, and tokenizes the caller's text apart from control tokens."""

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
        grids = (part.tiles for part in parts if isinstance(part, Layout))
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
