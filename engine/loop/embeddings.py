"""Which picture's embeddings are in which slot. The tensor itself is the passes'."""

from collections import OrderedDict
from collections.abc import Hashable

from engine.loop.capacity import Capacity


class EmbeddingSlots:
    """Slot 0 is scratch. The next `step_images` last for one step, and the rest keep named pictures.

    A slot may be given away while an earlier step still has to read it: the compute stream runs in order.
    """

    def __init__(self, capacity: Capacity) -> None:
        self._first_kept = 1 + capacity.step_images
        self._most = capacity.kept_images
        self._kept: OrderedDict[Hashable, int] = OrderedDict()  # the one used last comes last

    def find(self, key: Hashable) -> int | None:
        if key in self._kept:
            self._kept.move_to_end(key)
        return self._kept.get(key)

    def assign(self, key: Hashable, index_in_step: int) -> int:
        if key is None:
            return 1 + index_in_step
        is_full = len(self._kept) == self._most
        self._kept[key] = self._kept.popitem(last=False)[1] if is_full else self._first_kept + len(self._kept)
        return self._kept[key]
