"""Scores choices in the prefill, with no decoding.

After the question, the row holds one run of tokens for each spelling of each choice. A run starts with the
question's last token, sees the question and itself, and has the positions that it would have alone. Each of
its tokens gives the probability of the next, and the last that of an ending. So "red" gains nothing from
"red car".
"""

import math
import random
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from engine.constraints.base import MAX_PROBES, OVERFLOW


class Spelling(NamedTuple):
    """One way in which the model may write a choice, and the tokens that may end it."""

    choice: str
    tokens: tuple[int, ...]
    endings: tuple[int, ...]


def spell(
    choices: Sequence[str],
    encode: Callable[[str], tuple[int, ...]],
    starts: Sequence[str],
    end_tokens: Collection[int],
) -> list[Spelling]:
    """Returns each choice as typed and with a capital, after each text with which an answer may start.

    A full stop may end a choice, unless that makes it another one.
    """
    ends, spellings = tuple(sorted(end_tokens))[: MAX_PROBES - 1], []
    full_stop = encode("a.")[-1]  # alone, some tokenizers would give it a space
    for choice in choices:
        capitalised = choice[0].upper() + choice[1:]
        for form in [choice] if capitalised in choices else [choice, capitalised]:
            endings = ends if f"{form}." in choices else (*ends, full_stop)
            spellings += [Spelling(choice, encode(start + form), endings) for start in starts]
    return spellings


class ChoiceScorer:
    """Holds the runs of tokens for one question's choices, and collects their log probabilities."""

    def __init__(self, spellings: Sequence[Spelling], last_prompt_token: int) -> None:
        self.tokens: list[int] = []
        self.probes: list[tuple[int, ...]] = []  # by token, as are the next two
        self.run_starts: list[int] = []
        self.log_probabilities: list[float] = []  # those committed
        self._spellings = spellings
        for _, tokens, endings in spellings:
            self.run_starts += [len(self.tokens)] * (1 + len(tokens))
            self.tokens += [last_prompt_token, *tokens]
            self.probes += [*((token,) for token in tokens), endings]

    @property
    def complete(self) -> bool:
        return len(self.log_probabilities) == len(self.tokens)

    def probabilities(self) -> dict[str, float]:
        """Returns each choice's probability, given that the answer is one of them. Raises ValueError."""
        scores = np.add.reduceat(self.log_probabilities, sorted(set(self.run_starts)))  # [spellings]
        if not math.isfinite(scores.max()):
            raise ValueError(OVERFLOW)
        weights = np.exp(scores - scores.max())
        shares = dict.fromkeys((spelling.choice for spelling in self._spellings), 0.0)
        for spelling, share in zip(self._spellings, (weights / weights.sum()).tolist(), strict=True):
            shares[spelling.choice] = min(shares[spelling.choice] + share, 1.0)
        return shares


def pick(shares: dict[str, float], temperature: float, top_p: float, rng: random.Random | None) -> str:
    """Returns the best choice, or with `rng` draws one in the way that a token is drawn."""
    ranked = sorted(shares, key=shares.__getitem__, reverse=True)
    if rng is None:
        return ranked[0]
    weights = np.array([shares[choice] / shares[ranked[0]] for choice in ranked]) ** (1 / temperature)
    in_nucleus = weights.cumsum() - weights < top_p * weights.sum()
    return rng.choices(ranked, weights * in_nucleus)[0]
