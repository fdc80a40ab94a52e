"""Patch reuse: which patches of a stream's new picture to encode. The kept tensors are the passes'."""

import math
from collections import OrderedDict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from engine.changes import CELLS, patch_changes, thumbnail
from engine.loop.capacity import Capacity
from engine.models.base import VisionShape
from engine.request import Pixels

TileName = tuple[str, int]  # a stream, and the tile's number in its pictures

_CUT = 0.5  # with a larger share changed, all are encoded
# An unchanged patch's context has moved, so the oldest are encoded too: a few at every frame, and more the
# more has changed. A mean change of this many levels, as when a person comes in, refreshes all.
_LEAST_REFRESH, _LEVELS_TO_REFRESH_ALL = 1 / 32, 8
_IDLE_ROUNDS = 8


@dataclass(eq=False)
class _State:
    slot: int
    seen: Pixels  # a thumbnail of each patch as it was last encoded, so that slow change adds up
    encoded_at: NDArray[np.int64]  # [patches]
    used_at: int = 0


class Selection(NamedTuple):
    name: TileName
    thumbnail: Pixels
    patches: NDArray[np.int64]  # to encode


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

    def select(self, name: TileName, tile: Pixels) -> Selection:
        """Changes nothing, since the step may have no room."""
        seen = self._vision.side * self._vision.patch
        now, count = thumbnail(tile[:seen, :seen], self._vision.side), self._vision.patches
        if (state := self._states.get(name)) is None:
            return Selection(name, now, self._all)
        changes = patch_changes(state.seen, now)
        changed = np.flatnonzero(changes)
        if len(changed) > _CUT * count:
            return Selection(name, now, self._all)
        refreshed = math.ceil(count * (_LEAST_REFRESH + changes.mean() / _LEVELS_TO_REFRESH_ALL))
        # Row by row: scattered patches of slightly different light would look like a texture.
        others = np.flatnonzero(changes == 0)
        oldest = others[state.encoded_at[others].argsort(kind="stable")]
        return Selection(name, now, np.concatenate([changed, oldest[:refreshed]]))

    def take(self, selection: Selection) -> int | None:
        """The slot in which the selection will be encoded. None if there is none to spare."""
        name, now, patches = selection
        self._clock += 1
        if name not in self._states:
            if (slot := self._spare_slot()) is None:
                return None
            self._states[name] = _State(slot, np.empty_like(now), np.empty_like(self._all))
        state, side = self._states[name], self._vision.side
        self._states.move_to_end(name)
        state.used_at = state.encoded_at[patches] = self._clock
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
