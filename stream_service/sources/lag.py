"""Measures how far a reader is behind its source, and picks the packets to drop so that it catches up."""

MAX_LAG_S = 1.0
_JUMP_S = 30.0  # a longer step between stamps is the camera's clock being set
_TRIAL_S = 0.3  # this much video is enough to see whether skipping gains anything


class Lag:
    """Compares the source's stamps with our clock. All times are seconds."""

    def __init__(self, *, paced: bool) -> None:
        self.seconds = 0.0  # negative for a paced packet that is early
        self._paced = paced  # the source comes faster than it is shown, as a file or a playlist does
        self._last: tuple[float, float] | None = None  # (stamp, now)
        self._skipping_since: tuple[float, float] | None = None  # (stamp, lag)

    def observe(self, stamp: float, now: float) -> None:
        """Updates the lag with a packet that has this stamp and was read at `now`."""
        last_stamp, last_now = self._last or (stamp, now)
        self._last = (stamp, now)
        step = stamp - last_stamp
        if -MAX_LAG_S < step < _JUMP_S:
            self.seconds += (now - last_now) - step
        elif self._skipping_since:
            self._skipping_since = (stamp, self.seconds)
        if not self._paced:
            self.seconds = max(self.seconds, 0.0)

    def drops(self, stamp: float, is_keyframe: bool) -> bool:
        """Returns whether to drop the packet that was last observed.

        Once the reader is behind, it drops everything up to a keyframe that is as fresh as any will be.
        """
        if self._skipping_since is None:
            if self.seconds <= MAX_LAG_S:
                return False
            self._skipping_since = (stamp, self.seconds)
        if not is_keyframe:
            return True
        if self.seconds > MAX_LAG_S / 2:
            first_stamp, first_lag = self._skipping_since
            if stamp - first_stamp < _TRIAL_S:
                return True
            if first_lag - self.seconds > 0.1 * (stamp - first_stamp):
                self._skipping_since = (stamp, self.seconds)
                return True
            self.seconds = 0.0  # dropping gains nothing, so the delay is the camera's or its clock's
        self._skipping_since = None
        return False
