"""Converts a caller's text to tokens, and an answer's tokens back to text."""

from collections.abc import Callable
from functools import lru_cache

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream


class Vocabulary:
    """A tokenizer that never reads a caller's text as a control token."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        tokenizer.encode_special_tokens = True  # `<image>` in a caller's text stays text
        tokenizer.no_truncation()
        tokenizer.no_padding()
        self.tokenizer = tokenizer
        self.encode = lru_cache(maxsize=4096)(self._encode)  # a query's text comes with every frame

    def _encode(self, text: str) -> tuple[int, ...]:
        text.encode()  # a lone surrogate gets a clear error here, an obscure one from the tokenizer
        return tuple(self.tokenizer.encode(text, add_special_tokens=False).ids)

    def spellings(self, word: str) -> list[int]:
        """Returns the single tokens that spell `word` at the start of an answer."""
        forms = [space + form for space in (" ", "") for form in (word.capitalize(), word.lower())]
        return [tokens[0] for tokens in map(self.encode, forms) if len(tokens) == 1]

    def yes_and_no(self) -> tuple[int, ...]:
        """Returns the spellings of both words, in rising order."""
        return tuple(sorted({*self.spellings("yes"), *self.spellings("no")}))

    def text_stream(self) -> Callable[[int], str]:
        """Returns a function that takes an answer's next token, and gives the characters it completes."""
        stream = DecodeStream(skip_special_tokens=True)
        begun = False

        def push(token: int) -> str:
            nonlocal begun
            text: str = stream.step(self.tokenizer, token) or ""
            if not begun:
                text = text.lstrip()  # the space after the template's "Assistant:"
                begun = bool(text)
            return text

        return push
