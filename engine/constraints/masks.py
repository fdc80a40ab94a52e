"""Masks: the tokens that a constraint allows next, one bit each."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.uint8]  # [mask_bytes(vocab)]: bit t % 8 of byte t // 8 allows token t


def mask_bytes(vocab: int) -> int:
    return -(-vocab // 8)


def mask_of(tokens: Iterable[int], vocab: int) -> Mask:
    allowed = np.zeros(vocab, np.bool_)
    allowed[list(tokens)] = True
    return np.packbits(allowed, bitorder="little")
