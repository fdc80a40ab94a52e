"""Turns a conversation into Qwen3-VL's tokens, which are ChatML, and words its questions about places."""

import json
from functools import lru_cache
from itertools import groupby
from typing import Any

from engine.models.family import UnknownFamily
from engine.models.prompts import Layout, Outline
from engine.models.vocabulary import Vocabulary
from engine.request import Branch, Grid, Role

CONTROL = ("<|im_start|>", "<|im_end|>", "<|vision_start|>", "<|image_pad|>", "<|vision_end|>")


class QwenPrompts:
    """Writes ChatML itself, since the published template drops what it does not expect in a turn.

    Raises UnknownFamily if that template writes a plain question in another way.
    """

    answer_starts: tuple[str, ...] = ("",)

    def __init__(self, tokenizer: Any, template: str | None) -> None:
        ids = {token.content: number for number, token in tokenizer.added_tokens_decoder.items()}
        self._start, self._end, self._picture_start, self.image_token, self._picture_end = (
            ids[token] for token in CONTROL
        )
        turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "Why?"}]}
        rendered = tokenizer.apply_chat_template(
            [turn], chat_template=template, add_generation_prompt=True, tokenize=False
        )
        published = tuple(tokenizer.encode(rendered, add_special_tokens=False))
        backend = tokenizer.backend_tokenizer
        backend.add_special_tokens(list(ids))  # <tool_call> and <think> are not published as special
        self.vocabulary = Vocabulary(backend)
        self._default_system: tuple[int, ...] = ()
        ours = self._encode((Layout(Grid(1, 1)), "Why?"))
        if published[-len(ours) :] != ours:
            raise UnknownFamily(
                "its chat template is not an Instruct model's; the engine runs no Thinking one"
            )
        self._default_system = published[: -len(ours)]
        self._encode_turn = lru_cache(maxsize=4096)(self._encode)

    def encode(self, outline: Outline, branch: Branch) -> tuple[int, ...]:
        is_standing = not any(isinstance(part, Role) for part in outline)  # a conversation comes only once
        return (self._encode_turn if is_standing else self._encode)((*outline, branch.prompt))

    def _encode(self, parts: Outline) -> tuple[int, ...]:
        pieces: list[str | int] = [] if parts[0] == Role("system") else [*self._default_system]
        role: Role | None = Role("user")  # of the turn that the next part starts
        closing: list[str | int] = []
        for part in parts:
            if isinstance(part, Role):
                role = part
                continue
            if role:
                pieces += [*closing, self._start, f"{role.name}\n"]
                role, closing = None, [self._end, "\n"]
            if isinstance(part, Layout):
                count = part.tokens.rows * part.tokens.columns
                pieces += [self._picture_start, *[self.image_token] * count, self._picture_end]
            else:
                pieces.append(part)
        tokens: list[Any] = []
        for kind, alike in groupby([*pieces, *closing, self._start, "assistant\n"], type):
            run = list(alike)  # texts side by side are one text to the tokenizer
            tokens += run if kind is int else self.vocabulary.encode("".join(map(str, run)))
        return tuple(tokens)


class QwenRegions:
    """Its answers are JSON, such as `[{"bbox_2d": [12, 40, 310, 998], "label": "cat"}]`, or `point_2d`."""

    scale = 1000
    tokens_each = 56  # each digit is a token, and the list has a Markdown fence

    def question(self, name: str, *, boxes: bool) -> str:
        # For boxes this is the wording of its makers' own evaluation, and a change may cost accuracy.
        task = f"Locate every instance that belongs to the following categories: '{name}'."
        if boxes:
            return f"{task} Report bbox coordinates in JSON format."
        example = f'{{"point_2d": [x, y], "label": {json.dumps(name, ensure_ascii=False)}}}'
        return f"{task} Report point coordinates in JSON format like this: {example}"
