"""Decides by measured times whether reuse is worth what it costs the host."""

import math

_SMOOTHING = 0.1  # the weight of the newest measurement
_SAVED_SHARE = 0.75  # of a cold tile's time on the device, as on a fixed camera
_PROBE_EVERY = 256  # pictures, while reuse stands aside, so that the host's cost is still measured


class ReuseCost:
    """Compares the host's time to find what changed with the device's time to encode a whole tile.

    On a fast GPU the two are about equal, and reuse then gains nothing.
    """

    def __init__(self) -> None:
        self._host_seconds = 0.0  # for a tile, as is the next
        self._device_seconds = math.inf
        self._declined = 0

    def observe_host(self, tiles: int, seconds: float) -> None:
        self._host_seconds += _SMOOTHING * (seconds / tiles - self._host_seconds)

    def observe_device(self, cold_tiles: float, seconds: float) -> None:
        cost, known = seconds / cold_tiles, self._device_seconds
        self._device_seconds = cost if known == math.inf else known + _SMOOTHING * (cost - known)

    def admits(self) -> bool:
        """Returns whether to look for what changed in the next live picture."""
        if self._host_seconds <= _SAVED_SHARE * self._device_seconds:
            return True
        self._declined += 1
        return self._declined % _PROBE_EVERY == 0
