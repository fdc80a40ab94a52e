"""Detects that a scene has come to rest, so that one whole encoding can end all approximation."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

Flags = NDArray[np.bool_]  # [rows, columns] of patches

MINOR_SHARE = 1 / 32  # of the patches. A change of no more than this is minor
# The pictures without a change that make a scene still. After a minor change it takes longer than a second
# of a camera's frames, in case that was the first tick of a clock.
_STILL_AFTER_MAJOR, _STILL_AFTER_MINOR = 8, 32
_LONGEST_TICK = 64  # pictures
_TICKS = 3  # changes of a patch in a row, each within _LONGEST_TICK of the last, that make it a clock
_NEAR = np.ones((7, 7), np.uint8)  # the patches around a clock, where its slower digits are


class Stillness(NamedTuple):
    """What has changed since a tile was last encoded whole. Time is counted in the tile's pictures.

    A small place that changes again and again, such as a clock, does not keep a scene from being still.
    """

    changed_at: NDArray[np.int64]  # [rows, columns], as are the next three
    streak: NDArray[np.int64]  # changes in a row
    next_by: NDArray[np.int64]  # when its next change is overdue
    unsettled: Flags  # it has changed since the last whole encoding
    clock: Flags
    now: int = 0
    quiet: int = 0  # pictures since the last change outside a clock

    @classmethod
    def new(cls, shape: tuple[int, ...]) -> "Stillness":
        never, none = np.full(shape, -_LONGEST_TICK), np.zeros(shape, np.bool_)
        return cls(never, np.zeros(shape, np.int64), never, none, none)

    def after(self, changed: Flags) -> "Stillness":
        """Returns the state after one more picture, in which these patches changed."""
        now = self.now + 1
        gap = now - self.changed_at
        streak = np.where(changed, self.streak * (gap <= _LONGEST_TICK) + 1, self.streak)
        next_by = np.where(changed, now + 2 * gap, self.next_by)
        clock = (streak >= _TICKS) & (next_by >= now)
        if 0 < np.count_nonzero(clock) <= MINOR_SHARE * clock.size:
            clock = cv2.dilate(clock.view(np.uint8), _NEAR).astype(np.bool_)
        else:
            clock = np.zeros_like(clock)
        quiet = 0 if (changed & ~clock).any() or not is_minor(changed) else self.quiet + 1
        changed_at = np.where(changed, now, self.changed_at)
        return Stillness(changed_at, streak, next_by, self.unsettled | changed, clock, now, quiet)

    def settled(self) -> "Stillness":
        """Returns the state after a whole encoding."""
        return self._replace(unsettled=np.zeros_like(self.unsettled))

    @property
    def is_settled(self) -> bool:
        """Whether nothing but a clock has changed since the last whole encoding."""
        return is_minor(self.unsettled) and not (self.unsettled & ~self.clock).any()

    @property
    def is_still(self) -> bool:
        return self.quiet >= (_STILL_AFTER_MINOR if is_minor(self.unsettled) else _STILL_AFTER_MAJOR)


def is_minor(changed: Flags) -> bool:
    return bool(np.count_nonzero(changed) <= MINOR_SHARE * changed.size)
