"""Measures how far a reader is behind its source, and picks the packets to drop so that it catches up."""

from typing import NamedTuple

MAX_LAG_S = 1.0
JUMP_S = 30.0  # a longer step between stamps is the camera's clock being set
_TRIAL_S = 0.3  # this long is enough to see whether skipping gains anything
_LEAST_GAIN_S = 0.1


class _Reading(NamedTuple):
    video_s: float  # the sum of the steps between stamps
    lag_s: float


class Lag:
    """Compares the source's stamps with our clock. All times are seconds.

    A camera whose clock runs slow looks like a reader that falls behind, until dropping packets gains
    nothing. Its stamps are then stretched to our clock, so that this happens once.
    """

    def __init__(self, *, paced: bool, jump_s: float = JUMP_S) -> None:
        self.seconds = 0.0  # negative for a paced packet that is early
        self._paced = paced  # the source comes faster than it is shown, as a file or a playlist does
        self._jump_s = jump_s
        self._stretch = 1.0  # our seconds for each of the camera's
        self._video_s = 0.0
        self._last: tuple[float, float] | None = None  # (stamp, now)
        self._caught_up_at = _Reading(0.0, 0.0)  # when there was last no lag
        self._trial_from: _Reading | None = None  # None unless packets are being dropped
        self.peak = 0.0  # the greatest lag of the present skip

    @property
    def is_gaining(self) -> bool:
        """Whether the present skip has shown that the delay is the reader's own."""
        return self._trial_from is not None and self.peak - self.seconds > _LEAST_GAIN_S

    def observe(self, stamp: float, now: float) -> None:
        """Updates the lag with a packet that has this stamp and was read at `now`."""
        last_stamp, last_now = self._last or (stamp, now)
        self._last = (stamp, now)
        step = (stamp - last_stamp) * self._stretch
        if not (step and -MAX_LAG_S < step < self._jump_s):  # the clock stands still, or was set
            step = now - last_now
        self._video_s += step
        self.seconds += (now - last_now) - step
        if self.seconds <= 0 and not self._paced:
            self._reset()

    def drops(self, is_keyframe: bool) -> bool:
        """Returns whether to drop the packet that was last observed.

        Once the reader is behind, it drops packets until a keyframe comes that is recent, or until dropping
        stops reducing the lag.
        """
        if self._trial_from is None:
            if self.seconds <= MAX_LAG_S:
                return False
            self._trial_from, self.peak = _Reading(self._video_s, self.seconds), 0.0
        self.peak = max(self.peak, self.seconds)
        if not is_keyframe:
            return True
        if self.seconds > MAX_LAG_S / 2:
            dropped_s = self._video_s - self._trial_from.video_s
            gained_s = self._trial_from.lag_s - self.seconds
            if max(dropped_s, dropped_s - gained_s) < _TRIAL_S:  # by either clock
                return True
            if gained_s > 0.1 * dropped_s:
                self._trial_from = _Reading(self._video_s, self.seconds)
                return True
            if not self._paced:  # a slow clock shows in both spans, and a sudden network delay in only one
                self._stretch *= max(
                    min(self._slowness(self._trial_from), self._slowness(self._caught_up_at)), 1
                )
            self._reset()  # dropping gains nothing, so the delay is the camera's or its clock's
        self._trial_from = None
        return False

    def _reset(self) -> None:
        self.seconds, self._caught_up_at = 0.0, _Reading(self._video_s, 0.0)

    def _slowness(self, since: _Reading) -> float:
        """Returns how many of our seconds have passed for each second of video."""
        return 1 + (self.seconds - since.lag_s) / max(self._video_s - since.video_s, 1e-6)
