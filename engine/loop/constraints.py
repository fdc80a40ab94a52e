"""Limits on what a branch may say next."""

import math
from collections.abc import Iterable
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.uint8]  # [mask_bytes(vocab)]: bit t % 8 of byte t // 8 allows token t
MAX_PROBES = 4


class Constraint(Protocol):
    """Sees committed tokens only. Raising ValueError fails its branch and no other."""

    complete: bool
    probability: float | None
    probes: list[int]  # the tokens whose share of the probability under the mask it wants to know

    def mask(self) -> Mask: ...

    def advance(self, token: int, probed: float) -> None: ...


def mask_bytes(vocab: int) -> int:
    return -(-vocab // 8)


def mask_of(tokens: Iterable[int], vocab: int) -> Mask:
    allowed = np.zeros(vocab, np.bool_)
    allowed[list(tokens)] = True
    return np.packbits(allowed, bitorder="little")


class YesNoConstraint:
    """One token among the spellings of yes and no. All spellings of yes count toward its probability."""

    def __init__(self, yes_tokens: list[int], yes_or_no: Mask) -> None:
        self.complete = False
        self.probability: float | None = None
        self.probes = yes_tokens
        self._mask = yes_or_no

    def mask(self) -> Mask:
        return self._mask

    def advance(self, token: int, probed: float) -> None:
        if math.isnan(probed):
            raise ValueError("the model's scores overflowed; use the dtype bfloat16 or float32")
        self.probability = min(probed, 1.0)
        self.complete = True
