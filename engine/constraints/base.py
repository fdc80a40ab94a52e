"""Limits on what a branch may say next."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.uint8]  # [mask_bytes(vocab)]: bit t % 8 of byte t // 8 allows token t
MAX_PROBES = 4
OVERFLOW = "the model's scores overflowed; use the dtype bfloat16 or float32"


class Reading(NamedTuple):
    """What the device reports of one sample."""

    token: float
    log_probability: float  # of the sample's probes together, under its mask
    first: float  # a coordinate, or a width
    second: float  # a height
    log_mass: float = 0.0  # of all that its mask allows, before the mask


class Constraint(ABC):
    """Sees committed tokens only. Raising ValueError fails its branch and no other."""

    complete = False
    probes: tuple[int, ...] = ()  # the tokens whose share of the probability it wants to know
    takes_shortlist = False  # the logits of the model's shortlist are all that it needs
    spatial = False  # each token stands for a value, which is fed back in its place

    @abstractmethod
    def mask(self) -> Mask: ...

    @abstractmethod
    def advance(self, token: int, reading: Reading) -> None: ...

    def fork(self) -> Self:
        return copy.deepcopy(self)

    def findings(self) -> dict[str, Any]:
        """Fields of the branch's `Result`."""
        return {}


def masks_along(constraint: Constraint, draft: Sequence[int], mask: Mask) -> Iterator[Mask]:
    """The mask after each of the draft's tokens, for as long as decoding could have gone that way."""
    ahead = constraint.fork()
    for token in draft:
        if not mask[token // 8] >> token % 8 & 1:
            return
        ahead.advance(token, Reading(token, 0.0, 0.0, 0.0))
        if ahead.complete:
            return
        yield (mask := ahead.mask())


def mask_bytes(vocab: int) -> int:
    return -(-vocab // 8)


def mask_of(tokens: Iterable[int], vocab: int) -> Mask:
    allowed = np.zeros(vocab, np.bool_)
    allowed[list(tokens)] = True
    return np.packbits(allowed, bitorder="little")


class YesNoConstraint(Constraint):
    """One token among the spellings of yes and no. All spellings of yes count toward its probability."""

    def __init__(self, yes_tokens: list[int], yes_or_no: Mask, measure: bool = False) -> None:
        self.takes_shortlist = not measure
        self._mass: float | None = None
        self.probes = tuple(yes_tokens)
        self._mask = yes_or_no
        self._probability: float | None = None

    def mask(self) -> Mask:
        return self._mask

    def advance(self, token: int, reading: Reading) -> None:
        if math.isnan(reading.log_probability):
            raise ValueError(OVERFLOW)
        self._probability = min(math.exp(reading.log_probability), 1.0)
        if not self.takes_shortlist:
            self._mass = min(math.exp(reading.log_mass), 1.0)
        self.complete = True

    def findings(self) -> dict[str, Any]:
        return {"probability": self._probability, "answer_mass": self._mass}
