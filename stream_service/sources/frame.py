"""A picture that has arrived, and is decoded only if it is used."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime

from engine.request import Pixels


@dataclass(frozen=True, eq=False, kw_only=True)
class Frame:
    index: int  # from 0 at each connection, skipped and bad frames included
    load: Callable[[], Pixels]  # the upright picture; slow, so never on the event loop; raises InputError
    pts: float | None = None
    moment: float = field(default_factory=time.monotonic)  # what `max_fps` counts: arrival, or video time
    received: float = field(default_factory=time.monotonic)
    time: datetime = field(default_factory=lambda: datetime.now(UTC))
