"""A part of a recording, and its times as people write them."""

import math
import re
from datetime import timedelta
from typing import NamedTuple

SLACK_S = 1e-6  # as floats, ten tenths are under one
_CLOCK = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(?:(\d+):(?=[0-5]?\d(?:\.|$)))?(\d+\.?\d*|\.\d+) ?s?")


class Part(NamedTuple):
    """The frames from `start` up to `end`, in seconds from a recording's first. One at `end` is left out."""

    start: float = 0.0
    end: float = math.inf

    def holds(self, seconds: float) -> bool:
        return self.start <= seconds + SLACK_S < self.end


WHOLE = Part()


def parse_time(written: object) -> float:
    """Returns the seconds of a time such as 90, 1:30 or 0:01:30.5. Raises ValueError."""
    value = written.total_seconds() if isinstance(written, timedelta) else written
    text = f"{value:.6f}" if isinstance(value, float) else str(value).strip()
    if len(text) > 40 or not (found := _CLOCK.fullmatch(text)):
        raise ValueError(f"{str(written)[:40]!r} is not a time such as 90, 1:30 or 0:01:30.5")
    hours, minutes, seconds = (float(field or 0) for field in found.groups())
    return 3600 * hours + 60 * minutes + seconds
