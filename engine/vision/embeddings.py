"""Which picture's embeddings are in which slot. The tensor itself is the passes'."""

from collections import OrderedDict
from collections.abc import Hashable, Iterable
from typing import NamedTuple


class Embeddings(NamedTuple):
    slot: int
    versions: tuple[int, ...]  # of the kept tiles that they were made from; none unless all were kept


class EmbeddingSlots:
    """Slot 0 is scratch. The next `step_images` last for one step, and the rest keep named pictures.

    A slot may be given away while an earlier step still has to read it: the compute stream runs in order.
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
        slot = self._kept.popitem(last=False)[1].slot if is_full else self._first_kept + len(self._kept)
        self._kept[key] = Embeddings(slot, tuple(versions))
        return self._kept[key]
