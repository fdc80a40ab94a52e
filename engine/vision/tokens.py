"""Token reuse: chooses the columns of a prefix whose KV is taken from the stream's last picture."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from engine.vision.tracker import KeptTile

LEAD_TOKENS = 16  # before the picture, such as a chat template's start, whose KV is kept as well


class TokenReuse(NamedTuple):
    """The columns of a prefix, from `first` to its picture's end, whose KV a tile's cache entry keeps."""

    first: int
    restored: NDArray[np.int64]  # the columns that are copied from the entry, and not prefilled
    saved: NDArray[np.int64]  # the other columns, which are copied to the entry after their prefill


def reuse_tokens(kept: KeptTile, lead: tuple[int, ...], image_tokens: int, columns: range) -> TokenReuse:
    """Returns what to restore and save, and records the entry as up to date.

    `lead` is all that comes before the picture. `columns` are those of the prefix that this step takes, and
    cover the picture. The last is always prefilled, so that the step holds the prefix's row.
    """
    first, end = max(len(lead) - LEAD_TOKENS, 0), len(lead) + image_tokens
    is_restored = np.zeros(end, np.bool_)
    if kept.lead == lead:
        is_restored[max(first, columns.start) : len(lead)] = True
        if kept.stale_tokens is not None:
            is_restored[len(lead) :] = ~kept.stale_tokens
        is_restored[columns.stop - 1 :] = False
    kept.lead, kept.stale_tokens = lead, np.zeros(image_tokens, np.bool_)
    return TokenReuse(first, np.flatnonzero(is_restored), first + np.flatnonzero(~is_restored[first:]))
