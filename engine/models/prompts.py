"""Text to tokens through the model's chat template, and tokens back to text."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from tokenizers.decoders import DecodeStream

_TEXT_MARK = "\0"  # stands for a caller's text while the template is rendered


class Prompts:
    def __init__(self, tokenizer: Any, template: str | None, image_markup: str) -> None:
        self._tokenizer = tokenizer
        self._backend = tokenizer.backend_tokenizer
        self._template = template
        self._image_markup = image_markup
        self._control_ids = {token.content: i for i, token in tokenizer.added_tokens_decoder.items()}
        longest_first = sorted(self._control_ids, key=len, reverse=True)
        self._control_token = re.compile(f"({'|'.join(map(re.escape, longest_first))})")
        # A standing query asks the same thing of every frame.
        self.encode_turn = lru_cache(maxsize=4096)(self._encode_turn)

    def _encode_turn(self, parts: tuple[str | None, ...]) -> tuple[int, ...]:
        """One user turn, up to where the answer starts. None is a picture.

        Control tokens come from the template alone: `<image>` in a caller's text stays text.
        """
        content = [{"type": "image" if part is None else "text", "text": _TEXT_MARK} for part in parts]
        rendered = self._tokenizer.apply_chat_template(
            [{"role": "user", "content": content}],
            chat_template=self._template,
            add_generation_prompt=True,
            tokenize=False,
        )
        texts = (part for part in parts if part is not None)
        tokens = []
        for piece in self._control_token.split(rendered.replace("<image>", self._image_markup)):
            if piece in self._control_ids:
                tokens.append(self._control_ids[piece])
            elif piece:
                tokens += self._encode_text(re.sub(_TEXT_MARK, lambda _: next(texts), piece))
        return tuple(tokens)

    def _encode_text(self, text: str) -> list[int]:
        text.encode()  # a lone surrogate gets a clear error here, an obscure one from the tokenizer
        encoding = self._tokenizer(text, add_special_tokens=False, split_special_tokens=True, verbose=False)
        return list(encoding["input_ids"])

    def spellings(self, word: str) -> list[int]:
        """The single tokens that spell `word` at the start of an answer."""
        forms = [space + form for space in (" ", "") for form in (word.capitalize(), word.lower())]
        return [tokens[0] for tokens in map(self._encode_text, forms) if len(tokens) == 1]

    def text_stream(self) -> Callable[[int], str]:
        """Takes an answer's tokens in turn, and gives the whole characters that each one completes."""
        stream = DecodeStream(skip_special_tokens=True)
        begun = False

        def push(token: int) -> str:
            nonlocal begun
            text: str = stream.step(self._backend, token) or ""
            if not begun:
                text = text.lstrip()  # the space after the template's "Assistant:"
                begun = bool(text)
            return text

        return push
