"""Records which stream's tile is in which entry of the device's tile cache, and what is up to date there."""

from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from engine.events import Result
from engine.request import Pixels
from engine.vision.changes import thumbnail
from engine.vision.refresh import History, Refresh, encode_whole, plan_refresh, token_sums

TileName = tuple[str, int]  # a stream, and the tile's number in its pictures

_IDLE_ROUNDS = 8


@dataclass(eq=False)
class KeptTile:
    """The host's record of one cache entry, which holds a tile's patches and the KV of its image tokens."""

    entry: int
    history: History | None = None
    version: int = 0  # a new number whenever a patch is encoded, never the same for two tiles
    used_at: int = 0
    key: Hashable = None  # of its last picture, if that had one
    lead: tuple[int, ...] | None = None  # the tokens before the picture, when its KV was last saved
    stale_tokens: NDArray[np.bool_] | None = None  # [image tokens]: encoded again since then. None is all
    answers: dict[Hashable, Result] = field(default_factory=dict)  # given at this version


class Selection(NamedTuple):
    """What to encode of a new tile. It holds only while `base` is its stream's history."""

    name: TileName
    base: History | None
    refresh: Refresh
    key: Hashable


class PatchTracker:
    """Gives each stream's tile an entry of the tile cache, as far as there are any. Entry 0 is scratch."""

    def __init__(self, *, entries: int, step_tiles: int, patch: int, merge: int) -> None:
        """`patch` is a patch's side in pixels, and `merge` an image token's side in patches."""
        self._patch, self._merge = patch, merge
        # More than a step holds, so that no entry serves two streams in one step.
        self._idle_tiles = _IDLE_ROUNDS * entries + step_tiles
        self._free = list(range(entries, 0, -1))
        self._tiles: OrderedDict[TileName, KeptTile] = OrderedDict()  # the one used last comes last
        self._clock = 0  # counts tiles
        self._versions = count(1)

    def find(self, name: TileName) -> KeptTile | None:
        return self._tiles.get(name)

    def select(
        self, name: TileName, tile: Pixels, key: Hashable = None, earlier: Selection | None = None
    ) -> Selection:
        """Returns the patches to encode. It changes no state, because the step may have no room for them.

        `earlier` is a selection for the same pixels, whose work is used again as far as it still holds.
        """
        base = kept.history if (kept := self._tiles.get(name)) else None
        if earlier and earlier.base is base:
            return earlier
        if kept and base and key is not None and key == kept.key:  # another request brings the same frame
            return Selection(name, base, Refresh(np.zeros(base.debt.shape, np.bool_), None, base), key)
        if earlier:
            now = earlier.refresh.history.last
        else:
            rows, columns = (side // self._patch for side in tile.shape[:2])
            now = thumbnail(tile[: rows * self._patch, : columns * self._patch], rows, columns)
        return Selection(name, base, plan_refresh(base, now, self._merge), key)

    def take(self, selection: Selection) -> tuple[KeptTile, Refresh] | None:
        """Records that a selection will be encoded, and returns where and what, or None if no entry is free.

        The state that the selection was made against may have been evicted since, even by a tile of the
        same picture. An entry then holds another stream's patches, so the tile is encoded whole.
        """
        name, base, refresh, key = selection
        self._clock += 1
        if (kept := self._tiles.get(name)) is None:
            if (entry := self._spare_entry()) is None:
                return None
            kept = self._tiles[name] = KeptTile(entry)
        if kept.history is not base:
            refresh = encode_whole(refresh.history.last)
        self._tiles.move_to_end(name)
        kept.history, kept.key, kept.used_at = refresh.history, key, self._clock
        if refresh.encoded.any():
            kept.version, kept.answers = next(self._versions), {}
            if refresh.encoded.all() or kept.stale_tokens is None:
                kept.stale_tokens = None
            else:
                kept.stale_tokens |= token_sums(refresh.encoded, self._merge).ravel() > 0
        return kept, refresh

    def forget(self, stream: str) -> None:
        self._free += [self._tiles.pop(name).entry for name in list(self._tiles) if name[0] == stream]

    def _spare_entry(self) -> int | None:
        """Returns a free entry, or an idle stream's. If busy streams took turns with one, none would gain."""
        if self._free:
            return self._free.pop()
        oldest = next(iter(self._tiles.values()))
        is_idle = self._clock - oldest.used_at > self._idle_tiles
        return self._tiles.popitem(last=False)[1].entry if is_idle else None
