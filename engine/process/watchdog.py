"""Decides whether a silent child is hung or only slow."""

import psutil

HANG_S = 10.0
_CHECKS = 10  # in `hang_s`
_PATIENCE = 12  # times `hang_s`, where silence may be honest work


class Watchdog:
    """Times a child's silence in checks and not in seconds, so that a pause of the parent does not count."""

    def __init__(self, pid: int, hang_s: float) -> None:
        self.period_s = hang_s / _CHECKS
        self._pid = pid
        self._cpu_seconds = 0.0
        self.feed()

    @property
    def silent_s(self) -> float:
        return self._silent * self.period_s

    def feed(self) -> None:
        self._silent = self._still = 0  # checks without a message; and without any computing either

    def gives_up(self, device: str | None) -> bool:
        """Counts a silent period, and returns whether the child is hung. A loading child has no device."""
        try:
            cpu_seconds = sum(psutil.Process(self._pid).cpu_times()[:2])
        except psutil.NoSuchProcess:
            return False  # its socket is about to close
        self._silent += 1
        self._still = self._still + 1 if cpu_seconds == self._cpu_seconds else 0
        self._cpu_seconds = cpu_seconds
        if device is None:
            return self._still >= _PATIENCE * _CHECKS
        # A step on a CPU may take a minute. One on a GPU never does, and a host that waits for it spins.
        return self._still >= _CHECKS or self._silent >= _CHECKS * (_PATIENCE if device == "cpu" else 1)
