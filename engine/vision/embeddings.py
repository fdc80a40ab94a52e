"""Records which picture's embeddings are in which entry of the device's embedding cache."""

from collections import OrderedDict
from collections.abc import Hashable, Iterable
from typing import NamedTuple


class Embeddings(NamedTuple):
    """Where a picture's embeddings are, and what they were made from."""

    entry: int
    versions: tuple[int, ...]  # of the kept tiles that they were made from; none unless all were kept


class EmbeddingCache:
    """Assigns the cache's entries, and evicts the least recently used.

    Entry 0 is scratch. The next `step_images` last for one step, and the rest keep pictures that have a key.
    An entry may be given away while an earlier step still has to read it, because the compute stream runs in
    order.
    """

    def __init__(self, step_images: int, kept_images: int) -> None:
        self._first_kept = 1 + step_images
        self._most = kept_images
        self._kept: OrderedDict[Hashable, Embeddings] = OrderedDict()  # the one used last comes last

    def find(self, key: Hashable) -> Embeddings | None:
        if key in self._kept:
            self._kept.move_to_end(key)
        return self._kept.get(key)

    def assign(self, key: Hashable, index_in_step: int, versions: Iterable[int]) -> Embeddings:
        if key is None:
            return Embeddings(1 + index_in_step, tuple(versions))
        is_full = len(self._kept) == self._most
        entry = self._kept.popitem(last=False)[1].entry if is_full else self._first_kept + len(self._kept)
        self._kept[key] = Embeddings(entry, tuple(versions))
        return self._kept[key]
