"""The time that retention goes by. A system clock that jumps ahead must not make all history look old."""

import logging
import threading
import time

from stream_service.storage.sqlite_file import SqliteFile

log = logging.getLogger(__name__)

_HOUR_S, _DAY_S = 3600.0, 86400.0
CONFIRM_S = _DAY_S  # of running time, after which a clock that has jumped ahead is believed


class TrustedClock:
    """Follows the system's clock, but after a large jump it counts only the time that the service runs.

    A machine that was off for weeks looks the same as a wrong clock, so there deletion is a day late.
    It is stored in the table `clock`. A file without one starts at `written_at`. Any thread may read it.
    """

    def __init__(self, file: SqliteFile, written_at: float, retention_s: float) -> None:
        self.retention_s = retention_s
        stored = file.execute("SELECT * FROM clock").fetchone()
        self._time: float = stored[0] if stored else written_at
        self._doubted_s = stored[1] if stored else 0.0  # for how long the system's clock has been far ahead
        self._is_doubting = False
        self._largest_jump_s = min(max(retention_s / 10, _HOUR_S), _DAY_S)
        self._file, self._read_at, self._lock = file, time.monotonic(), threading.Lock()
        if not stored:
            self.save()

    def now(self) -> float:
        with self._lock:
            system, passed = time.time(), -self._read_at + (read_at := time.monotonic())
            self._read_at, self._time = read_at, self._time + passed
            ahead = system - self._time
            is_ahead = ahead > self._largest_jump_s
            self._doubted_s = self._doubted_s + passed * self._is_doubting if is_ahead else 0.0
            is_doubting = abs(ahead) > self._largest_jump_s and self._doubted_s < CONFIRM_S
            if is_doubting and not self._is_doubting:
                log.warning("the clock has moved by %+.1f days, so nothing ages by that yet", ahead / _DAY_S)
            if not is_doubting:
                self._time, self._doubted_s = system, 0.0
            self._is_doubting = is_doubting
            return self._time

    def trusted(self, system_time: float) -> float:
        """Returns the time from which something ages that the system's clock has just dated."""
        now = self.now()
        return now if self._is_doubting else min(system_time, now)

    def oldest_kept(self) -> float:
        return self.now() - self.retention_s

    def save(self) -> None:
        statement = "INSERT OR REPLACE INTO clock (rowid, trusted_time, doubted_s) VALUES (1, ?, ?)"
        self._file.commit((statement, self.now(), self._doubted_s))
