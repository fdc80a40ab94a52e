"""Chooses the patches of a stream's new picture to encode: those that changed, and some to refresh.

A patch that has not changed still needs refreshing, because its features depend on the patches around it.
A picture with no time for a whole encoding is *in a hurry*, and leaves most refreshing to the next ones.
Otherwise a slow answer would skip frames, and so make the next answer slower still.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from engine.request import Pixels
from engine.vision.changes import CELLS, CODEC_NOISE, by_cell, differs_beyond_shade, patch_changes
from engine.vision.colours import NO_CHANGE, ColourChange, colour_change, new_share
from engine.vision.exposure import corrected, exposure_table
from engine.vision.stillness import Flags, Stillness, is_minor

_CUT = 0.5  # with a larger share of the patches changed, all are encoded
_SHADE_LEVELS = 12  # in a hurry, a patch that is only this much lighter or darker may wait
_NEARLY_ALL = 0.75  # with a larger share chosen, all are encoded
_MOST_IN_A_HURRY = 1 / 3  # of the patches, unless there is time for more or more cannot wait
_MOST_FOR_NOVELTY = 0.5  # likewise, while something comes or goes
_MOST_NOVELTY = 0.04  # the share of the picture with new colours, since an image token was encoded
_JUMP = 1 / 256  # of the patches. In video, fewer change far from those that changed a frame earlier
_JUMP_WEIGHT, _MOST_JUMPINESS = 1 / 8, 0.3  # pictures that often jump are no video, whatever one looks like
_LEAST_SETTLING = 1 / 8  # of the patches, at each picture until a scene at rest is all encoded again
_CLEAR_LEVELS = 6  # a patch that changes by less disturbs neither its neighbours nor a still scene
_RING = np.ones((3, 3), np.uint8)  # the neighbours that are encoded with a patch that has clearly changed
_SURROUNDINGS, _SURROUNDINGS_WEIGHT = (7, 7), 0.2  # their mean change adds to a debt, as the picture's does
# These add up to the share of the patches that is refreshed, as far as there is time.
_LEAST_REFRESH = 1 / 32  # at each picture, until the scene has settled
_LEVELS_TO_REFRESH_ALL = 2.6  # of mean change, as between frames that lie a second apart
_STEEPNESS = 8  # the power by which less change counts less
_NEW_TO_REFRESH_ALL = 0.08  # the share of the picture whose colours are new
_REPEATS = 8  # of the very same picture, after which its noise is no longer passed over
_LEAST_GAP = 24  # pictures between two whole encodings that no change forces


class History(NamedTuple):
    """What is known of a tile's earlier pictures. It is never changed in place."""

    seen: Pixels  # a thumbnail of each patch as it was last encoded, so that slow change adds up
    last: Pixels  # the thumbnail of the last picture
    debt: NDArray[np.float32]  # [rows, columns]: how much has changed around a patch since it was encoded
    stillness: Stillness
    age: int = 0  # pictures since the last whole encoding, or the end of one that was spread out
    repeats: int = 0  # how often the last picture has come again
    is_exact: bool = True  # the kept features are those of the last picture, encoded whole
    # A repeated picture has been made exact since the last major change. Once is enough: a codec repeats
    # pictures between any two keyframes.
    is_confirmed: bool = False
    jumpiness: float = 0.0  # the share of the recent pictures that did not follow on from the one before
    novelty: ColourChange = NO_CHANGE  # what has come and gone since each image token was encoded
    unswept: Flags | None = None  # the patches still to come, while a scene at rest is encoded part by part

    @property
    def has_caught_up(self) -> bool:
        """Whether no refresh is owed, so that an answer stands until something changes."""
        is_current = self.is_exact or self.is_confirmed or not self.repeats
        return self.stillness.is_settled and is_current and self.unswept is None


class Refresh(NamedTuple):
    encoded: Flags
    exposure: Pixels | None  # the table that brings the picture to the exposure of the kept patches
    history: History  # once those patches are encoded


def encode_whole(now: Pixels, stillness: Stillness | None = None, repeats: int = 0) -> Refresh:
    """Returns the plan that encodes every patch of the picture with this thumbnail."""
    shape = (len(now) // CELLS, now.shape[1] // CELLS)
    stillness = stillness.settled() if stillness else Stillness.new(shape)
    history = History(
        now, now, np.zeros(shape, np.float32), stillness, repeats=repeats, is_confirmed=repeats > 0
    )
    return Refresh(np.ones(shape, np.bool_), None, history)


def plan_refresh(
    history: History | None, now: Pixels, merge: int, allowance: float = math.inf, *, may_jump: bool = False
) -> Refresh:
    """Returns what to encode of the picture with this thumbnail.

    An image token is `merge` patches a side. `allowance` is the share of the patches that there is time for.
    With `may_jump`, that holds only if the picture looks like the next frame of a video.
    """
    if history is None or history.last.shape != now.shape:
        return encode_whole(now)
    exposure, changes = _compare(history.seen, now)
    has_jumped = may_jump and _has_jumped(history.stillness, changes)
    jumpiness = history.jumpiness + _JUMP_WEIGHT * (has_jumped - history.jumpiness)
    if has_jumped or (may_jump and jumpiness > _MOST_JUMPINESS):
        allowance = math.inf
    refresh = _plan(history, now, merge, allowance, exposure, changes)
    return refresh._replace(history=refresh.history._replace(jumpiness=jumpiness))


def _plan(
    history: History,
    now: Pixels,
    merge: int,
    allowance: float,
    exposure: Pixels | None,
    changes: NDArray[np.float32],
) -> Refresh:
    changed, has_time = changes > 0, allowance > _NEARLY_ALL
    matched, urgent = corrected(now, exposure), changed
    if not has_time and _share(changed) > _CUT / 4:  # fewer are not worth a second comparison
        urgent = changed & ((changes > _SHADE_LEVELS) | differs_beyond_shade(history.seen, matched))
    if _share(urgent) > _CUT:
        return encode_whole(now)
    after = _one_picture_later(history, now, changes)
    stillness, repeats = after.stillness, after.repeats
    is_due = repeats >= _REPEATS if stillness.is_settled else stillness.is_still
    if is_due and not after.has_caught_up and after.age >= _LEAST_GAP and after.unswept is None:
        after = after._replace(unswept=np.ones_like(changed))
    if after.unswept is not None and has_time:
        return encode_whole(now, stillness, repeats)

    encoded, debt, novelty = changed, history.debt, history.novelty
    if after.unswept is not None:
        part = _most_indebted((1 + debt) * after.unswept, max(allowance, _LEAST_SETTLING), merge)
        encoded = changed | (part & after.unswept)
        after = _swept(after, after.unswept & ~encoded)
    elif not is_minor(stillness.unsettled):
        mean, new = float(changes.mean()), float(new_share(colour_change(history.seen, matched, changed)))
        if new >= _NEW_TO_REFRESH_ALL:  # even in a hurry, as after a cut: the rest would tell of what is gone
            return encode_whole(now, stillness, repeats)
        most = 1.0 if has_time else max(allowance, _MOST_IN_A_HURRY)
        encoded = urgent | _changed_and_neighbours(changes, urgent, most)
        if not has_time:
            novelty = novelty + colour_change(history.seen, matched, changes > _SHADE_LEVELS)
            room = max(allowance, _MOST_FOR_NOVELTY) - _share(encoded)
            encoded |= _out_of_context(_cleared(novelty, encoded, merge), room, merge)
        debt = (debt + mean + _SURROUNDINGS_WEIGHT * cv2.blur(changes, _SURROUNDINGS)) * ~encoded
        share = (mean / _LEVELS_TO_REFRESH_ALL) ** _STEEPNESS + new / _NEW_TO_REFRESH_ALL
        spare = 1.0 if has_time else max(allowance - _share(encoded), 0)
        encoded |= _most_indebted(debt, _LEAST_REFRESH + min(share, spare), merge)
    if _share(encoded) > _NEARLY_ALL and has_time:
        return encode_whole(now, stillness, repeats)
    seen = history.seen
    if encoded.any():
        seen = np.asarray(cv2.copyTo(matched, by_cell(encoded), seen.copy()), np.uint8)
        novelty = novelty if novelty is NO_CHANGE else _cleared(novelty, encoded, merge)
    return Refresh(encoded, exposure, after._replace(seen=seen, debt=debt * ~encoded, novelty=novelty))


def _has_jumped(stillness: Stillness, changes: NDArray[np.float32]) -> bool:
    """Returns whether something has changed strongly, and not beside what changed in the last picture."""
    near = cv2.dilate((stillness.changed_at == stillness.now).view(np.uint8), _RING) > 0
    return _share((changes > _SHADE_LEVELS) & ~near) > _JUMP


def _one_picture_later(history: History, now: Pixels, changes: NDArray[np.float32]) -> History:
    """Returns the history with a new picture counted, before any of it is encoded."""
    is_major = not is_minor(changes > 0)
    repeats = history.repeats + 1 if np.array_equal(now, history.last) else 0
    return history._replace(
        last=now,
        stillness=history.stillness.after(changes > (0 if is_major else _CLEAR_LEVELS)),
        age=history.age + 1,
        repeats=repeats,
        is_exact=history.is_exact and repeats > 0,
        is_confirmed=(history.is_confirmed or (history.is_exact and repeats > 0)) and not is_major,
        unswept=None if is_major else history.unswept,
    )


def _swept(history: History, unswept: Flags) -> History:
    """Returns the history with these patches left of a spread encoding. With none, the scene has settled."""
    if unswept.any():
        return history._replace(unswept=unswept)
    stillness = history.stillness.settled()
    return history._replace(unswept=None, stillness=stillness, age=0, is_confirmed=history.repeats > 0)


def _changed_and_neighbours(changes: NDArray[np.float32], urgent: Flags, most: float) -> Flags:
    """Returns the changed patches and their neighbours, up to the share `most`, the urgent first."""
    wanted: Flags = (changes > 0) | (cv2.dilate((changes > _CLEAR_LEVELS).view(np.uint8), _RING) > 0)
    if _share(wanted) <= most:
        return wanted
    return _largest(np.where(urgent, np.inf, (changes + cv2.blur(changes, _RING.shape)) * wanted), most)


def _compare(seen: Pixels, now: Pixels) -> tuple[Pixels | None, NDArray[np.float32]]:
    """Returns an exposure table, if one explains much of the difference, and the changes that are left."""
    changes = patch_changes(seen, now, CODEC_NOISE)
    if not is_minor(changes > 0) and (table := exposure_table(seen, now)) is not None:
        left = patch_changes(seen, corrected(now, table), CODEC_NOISE)
        if np.count_nonzero(left) < 0.9 * np.count_nonzero(changes):
            return table, left
    return None, changes


def _cleared(novelty: ColourChange, encoded: Flags, merge: int) -> ColourChange:
    """Returns each image token's novelty, with none for those whose patches are all encoded."""
    return novelty * (token_sums(encoded, merge) < merge**2)[..., None]


def _out_of_context(novelty: ColourChange, most: float, merge: int) -> Flags:
    """Returns up to the share `most` of the image tokens that were encoded before something came or went.

    They can turn an answer, as when they still tell of someone who has left, so they do not wait for time.
    """
    new = new_share(novelty)
    return (_largest(new, most) & (new > _MOST_NOVELTY)).repeat(merge, 0).repeat(merge, 1)


def _most_indebted(debt: NDArray[np.float32], share: float, merge: int) -> Flags:
    """Returns that share of the patches, in whole image tokens, so that few tokens are prefilled again."""
    return _largest(token_sums(debt, merge), share).repeat(merge, 0).repeat(merge, 1)


def _largest(values: NDArray[np.float32], share: float) -> Flags:
    """Returns the places of that share of the values, and at least one."""
    chosen = np.zeros(values.size, np.bool_)
    chosen[(-values).argsort(None, kind="stable")[: max(round(share * chosen.size), 1)]] = True
    return chosen.reshape(values.shape)


def _share(patches: Flags) -> float:
    return int(np.count_nonzero(patches)) / patches.size


def token_sums(by_patch: NDArray[np.float32] | Flags, merge: int) -> NDArray[np.float32]:
    """Adds up each image token's patches: [rows, columns] -> [rows / merge, columns / merge]"""
    rows, columns = by_patch.shape
    sums: NDArray[np.float32] = by_patch.reshape(rows // merge, merge, columns // merge, merge).sum(
        (1, 3), np.float32
    )
    return sums
