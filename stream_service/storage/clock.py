"""The time that retention goes by. A system clock that jumps ahead must not make all history look old."""

import logging
import time

log = logging.getLogger(__name__)

_HOUR_S, _DAY_S = 3600.0, 86400.0
CONFIRM_S = _DAY_S  # of running time, after which a clock that has jumped ahead is believed


class TrustedClock:
    """Follows the system's clock, but after a large jump it counts only the time that the service runs.

    A machine that was off for weeks looks the same as a wrong clock, so there deletion is a day late.
    `trusted_time` and `doubted_s` are as a former run left them.
    """

    def __init__(self, trusted_time: float, doubted_s: float, retention_s: float) -> None:
        self.trusted_time = trusted_time
        self.doubted_s = doubted_s  # for how long the system's clock has been too far ahead
        self.is_doubting = False
        self._largest_jump_s = min(max(retention_s / 10, _HOUR_S), _DAY_S)
        self._read_at = time.monotonic()

    def now(self) -> float:
        system, passed = time.time(), -self._read_at + (read_at := time.monotonic())
        self._read_at, self.trusted_time = read_at, self.trusted_time + passed
        ahead = system - self.trusted_time
        self.doubted_s = self.doubted_s + passed * self.is_doubting if ahead > self._largest_jump_s else 0.0
        is_doubting = abs(ahead) > self._largest_jump_s and self.doubted_s < CONFIRM_S
        if is_doubting and not self.is_doubting:
            log.warning("the clock has moved by %+.1f days, so alerts do not age by that yet", ahead / _DAY_S)
        if not is_doubting:
            self.trusted_time, self.doubted_s = system, 0.0
        self.is_doubting = is_doubting
        return self.trusted_time
