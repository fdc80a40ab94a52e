"""Constrains an answer to JSON that is valid under a schema. llguidance computes each step's mask."""

import time
from collections.abc import Collection, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from typing import Any, Self
from weakref import WeakValueDictionary

import numpy as np
from llguidance import LLMatcher, LLTokenizer
from tokenizers import Tokenizer

from engine.constraints.base import Constraint, SampleOutput
from engine.constraints.masks import Mask, mask_bytes
from engine.constraints.schema import grammar_of, schema_text, unusable_schema

# Masks are computed on the engine's loop, and llguidance does not bound the cost of all of them. So those of
# one schema may take this much processor time each on average, and this much more in a burst.
MASK_S, MASK_BURST_S = 0.025, 0.25
_TOO_SLOW = "following it takes too long, as it does where it forces a very long text"


class Grammar:
    """A compiled schema. Once its masks have overrun their time, it refuses every answer."""

    def __init__(self, tokenizer: LLTokenizer, text: str) -> None:
        self.matcher = LLMatcher(tokenizer, grammar_of(text), log_level=0)
        self.matcher.compute_bitmask()  # the first is the costliest, and copies of the matcher reuse its work
        self._mask_length = mask_bytes(tokenizer.vocab_size)
        self._spare_s = MASK_BURST_S

    def mask(self, matcher: LLMatcher) -> Mask:
        """Returns the next mask of a copy of the matcher. Raises ValueError."""
        if self._spare_s < 0:
            raise unusable_schema(_TOO_SLOW)
        started = time.thread_time()
        bits = matcher.compute_bitmask()
        self._spare_s = min(self._spare_s + MASK_S - (time.thread_time() - started), MASK_BURST_S)
        return np.frombuffer(bits, np.uint8, self._mask_length)


class Grammars:
    """Compiles schemas for one tokenizer on a thread of its own, and keeps the most recently used."""

    def __init__(self, tokenizer: Tokenizer, vocab: int, end_tokens: Collection[int]) -> None:
        self._tokenizer = LLTokenizer(
            tokenizer.to_str(), n_vocab=vocab, eos_token=sorted(end_tokens), slices=LLTokenizer.json_slices()
        )
        self._compiler = ThreadPoolExecutor(1, "grammars")  # llguidance releases the GIL
        self._in_use: WeakValueDictionary[str, Future[Grammar]] = WeakValueDictionary()
        self._recent = lru_cache(maxsize=64)(self._find_or_compile)  # a query's schema comes with each frame

    def compile(self, schema: Mapping[str, Any]) -> Future[Grammar]:
        """Starts to compile a schema, unless that is done. Raises ValueError if it is not JSON."""
        return self._recent(schema_text(schema))

    def constraint(self, schema: Mapping[str, Any]) -> Constraint:
        """Returns a new constraint for one answer, once the schema is compiled. Raises ValueError."""
        grammar = self.compile(schema).result()
        return _JsonConstraint(grammar, grammar.matcher.deep_copy())

    def _find_or_compile(self, text: str) -> Future[Grammar]:
        if (grammar := self._in_use.get(text)) is None:
            grammar = self._in_use[text] = self._compiler.submit(Grammar, self._tokenizer, text)
        return grammar


class _JsonConstraint(Constraint):
    def __init__(self, grammar: Grammar, matcher: LLMatcher) -> None:
        self._grammar, self._matcher = grammar, matcher
        self._check()

    def mask(self) -> Mask:
        mask = self._grammar.mask(self._matcher)
        self._check()
        return mask

    def advance(self, token: int, sampled: SampleOutput) -> None:
        self._matcher.consume_token(token)
        self._check()
        self.complete = self._matcher.is_stopped()

    def fork(self) -> Self:
        return type(self)(self._grammar, self._matcher.deep_copy())

    def _check(self) -> None:
        if self._matcher.is_error():
            raise unusable_schema(self._matcher.get_error())
