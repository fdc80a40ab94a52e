"""Patch reuse: which patches of a stream's new picture to encode. The kept tensors are the passes'."""

from collections import OrderedDict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from engine.changes import CELLS, changed_patches, thumbnail
from engine.loop.capacity import Capacity
from engine.models.base import VisionShape
from engine.request import Pixels

TileName = tuple[str, int]  # a stream, and the tile's number in its pictures

_CUT = 0.5  # with a larger share changed, all are encoded
# An unchanged patch's context may have moved, so the oldest are encoded too: a share of all at every frame,
# and more for a while after much has changed.
_REFRESH, _EXTRA_REFRESH, _OWED_PER_CHANGE = 1 / 32, 1 / 16, 2
_IDLE_ROUNDS = 8


@dataclass(eq=False)
class _State:
    slot: int
    seen: Pixels  # a thumbnail of each patch as it was last encoded, so that slow change adds up
    encoded_at: NDArray[np.int64]  # [patches]
    used_at: int = 0
    owed: int = 0  # patches to refresh


class Selection(NamedTuple):
    name: TileName
    thumbnail: Pixels
    patches: NDArray[np.int64]  # to encode
    owed: int


class PatchTracker:
    """Slot 0 is scratch. A slot is given away only to a picture that overwrites all of it."""

    def __init__(self, capacity: Capacity, vision: VisionShape) -> None:
        self._vision = vision
        # More than a step holds, so that no slot serves two streams in one step.
        self._idle_tiles = _IDLE_ROUNDS * capacity.reused_tiles + capacity.step_images
        self._free = list(range(capacity.reused_tiles, 0, -1))
        self._states: OrderedDict[TileName, _State] = OrderedDict()  # the one used last comes last
        self._clock = 0  # counts tiles
        self._all = np.arange(vision.patches)
        self._scattered = np.random.default_rng(0).permutation(vision.patches)

    def select(self, name: TileName, tile: Pixels) -> Selection:
        """Changes nothing, since the step may have no room."""
        seen = self._vision.side * self._vision.patch
        now, count = thumbnail(tile[:seen, :seen], self._vision.side), self._vision.patches
        if (state := self._states.get(name)) is None:
            return Selection(name, now, self._all, 0)
        is_changed = changed_patches(state.seen, now).ravel()
        changed = np.flatnonzero(is_changed)
        if len(changed) > _CUT * count:
            return Selection(name, now, self._all, 0)
        owed = min(state.owed + _OWED_PER_CHANGE * len(changed), count)
        extra = min(owed, int(_EXTRA_REFRESH * count))
        others = self._scattered[~is_changed[self._scattered]]
        oldest = others[state.encoded_at[others].argsort(kind="stable")]
        patches = np.concatenate([changed, oldest[: max(int(_REFRESH * count), 1) + extra]])
        return Selection(name, now, patches, owed - extra)

    def take(self, selection: Selection) -> int | None:
        """The slot in which the selection will be encoded. None if there is none to spare."""
        name, now, patches, owed = selection
        self._clock += 1
        if name not in self._states:
            if (slot := self._spare_slot()) is None:
                return None
            self._states[name] = _State(slot, np.empty_like(now), np.empty_like(self._all))
        state, side = self._states[name], self._vision.side
        self._states.move_to_end(name)
        state.used_at, state.owed, state.encoded_at[patches] = self._clock, owed, self._clock
        rows, columns = np.divmod(patches, side)
        by_patch = (side, CELLS, side, CELLS * 3)
        state.seen.reshape(by_patch)[rows, :, columns] = now.reshape(by_patch)[rows, :, columns]
        return state.slot

    def forget(self, stream: str) -> None:
        self._free += [self._states.pop(name).slot for name in list(self._states) if name[0] == stream]

    def _spare_slot(self) -> int | None:
        """Only an idle stream is evicted: with more streams than slots, taking turns would help none."""
        if self._free:
            return self._free.pop()
        oldest = next(iter(self._states.values()))
        is_idle = self._clock - oldest.used_at > self._idle_tiles
        return self._states.popitem(last=False)[1].slot if is_idle else None
