"""Constrains an answer to JSON that is valid under a schema. llguidance computes each step's mask."""

from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any, Self

import numpy as np
from llguidance import LLMatcher, LLTokenizer
from tokenizers import Tokenizer

from engine.constraints.base import Constraint, Mask, Reading, mask_bytes
from engine.constraints.schema import grammar_of, unusable_schema


class Grammars:
    """Compiles schemas for one tokenizer, and keeps the most recently used."""

    def __init__(self, tokenizer: Tokenizer, vocab: int, end_tokens: Collection[int]) -> None:
        self._tokenizer = LLTokenizer(
            tokenizer.to_str(), n_vocab=vocab, eos_token=sorted(end_tokens), slices=LLTokenizer.json_slices()
        )
        # A standing query brings the same schema with every frame.
        self._compile = lru_cache(maxsize=64)(lambda text: LLMatcher(self._tokenizer, text, log_level=0))

    def constraint(self, schema: Mapping[str, Any]) -> Constraint:
        """Returns a new constraint for one answer. Raises ValueError."""
        matcher = self._compile(grammar_of(schema)).deep_copy()
        return _JsonConstraint(matcher, mask_bytes(self._tokenizer.vocab_size))


class _JsonConstraint(Constraint):
    def __init__(self, matcher: LLMatcher, mask_length: int) -> None:
        self._matcher = matcher
        self._mask_length = mask_length
        self._check()

    def mask(self) -> Mask:
        bits = self._matcher.compute_bitmask()
        self._check()
        return np.frombuffer(bits, np.uint8, self._mask_length)

    def advance(self, token: int, reading: Reading) -> None:
        self._matcher.consume_token(token)
        self._check()
        self.complete = self._matcher.is_stopped()

    def fork(self) -> Self:
        return type(self)(self._matcher.deep_copy(), self._mask_length)

    def _check(self) -> None:
        if self._matcher.is_error():
            raise unusable_schema(self._matcher.get_error())
