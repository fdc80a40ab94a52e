"""Decides from the measured cost of steps how much work goes into one, and how many requests to ask for."""

import math

_SMOOTHING = 0.25  # the weight of the newest measurement
_CONTENDED_REQUESTS = 3  # one in the running step, one for the next, and one on its way
_CLOCK_TICK_S = 1e-6  # a device's clock may read 0 for less


class Pacer:
    """Sizes steps for a target latency.

    Work is counted in cold tiles (tiles that are encoded whole), so a frame of which little has changed
    counts for little.
    """

    def __init__(self, target_ms: float, max_images: int) -> None:
        self.budget = 0.0  # a step's work; until measured, it takes one picture
        self._target_seconds = target_ms / 1e3
        self._max_images = max_images
        self._image_seconds = math.inf
        self._image_work = 1.0
        self._decode_seconds_owed = 0.0

    def observe(self, images: int, work: float, seconds: float) -> None:
        """Takes the measurements of a committed step."""
        if not images:
            self._decode_seconds_owed -= seconds
            return
        # A new frame waits for the running step, the launched one and its own: a third each.
        fitting = work * self._target_seconds / 3 / max(seconds, _CLOCK_TICK_S)
        # Part of a step's time is fixed, so a small step shows only that at least so much fits.
        if fitting > self.budget:
            self.budget = fitting
        elif fitting < work:
            self.budget += 2 * _SMOOTHING * (fitting - self.budget)
        # A cheaper step is believed at once, so that one slow step, such as the first, is soon forgotten.
        cost, known = seconds / images, self._image_seconds
        self._image_seconds = cost if cost < known / 2 else known + _SMOOTHING * (cost - known)
        self._image_work += _SMOOTHING * (work / images - self._image_work)
        self._decode_seconds_owed = seconds

    @property
    def images_per_step(self) -> int:
        return max(1, min(int(self.budget / self._image_work), self._max_images))

    def credits(self, unanswered_requests: int, decoding: bool, contended: bool = False) -> int:
        """Returns how many more requests would be worked on without growing old in a queue.

        `contended` says that long work would take any step for which no new request is waiting.
        """
        is_fast = self._image_seconds <= self._target_seconds
        if is_fast or contended:
            wanted = 2 * self.images_per_step if is_fast else 0
            return max(0, max(wanted, _CONTENDED_REQUESTS * contended) - unanswered_requests)
        # One frame alone misses the target, so the next is asked for only when it can start at once.
        # Running answers first get as much time as the frame took, or each token would wait for a frame.
        return 0 if unanswered_requests or (decoding and self._decode_seconds_owed > 0) else 1
