"""News: frames that differ from the last one that a query took. They are kept until it has answered them."""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import NamedTuple

from stream_service.sources.signature import Signature, SignatureMeter
from stream_service.sources.views import Crop, SignatureView
from stream_service.streams.received import ReceivedFrame

MOST_KEPT = 3  # for one query
LONGEST_KEPT_S = 10.0
_LOOK_S, _SLOWEST_LOOK_S = 0.1, 0.5  # between two signatures
_CORE_SHARE = 0.03  # that one crop's signatures may take, with decoding. Large frames get fewer
_LOOKING_S = 30.0  # after a query last had to wait
_FADING = 1.3  # a later frame replaces a kept one unless that shows this many times as much
_view_numbers = count()


class Look(NamedTuple):
    """A frame with its signature."""

    received: ReceivedFrame
    signature: Signature
    usual_serial: int  # of the last frame that showed the usual scene, which may be this one


class Lookout:
    """Takes signatures of one crop of a stream, but only while the model passes over its frames."""

    def __init__(self, crop: Crop, sender: object, on_look: Callable[["Lookout", Look], None]) -> None:
        self._view, self._meter = SignatureView(crop, next(_view_numbers)), SignatureMeter()
        self._sender, self._on_look = sender, on_look
        self._until = self._due_at = -math.inf
        self._cost_s = 0.0
        self._is_looking = False
        self._last_serial = self._usual_serial = -1

    def prolong(self, moment: float) -> None:
        self._until = moment + _LOOKING_S

    def is_over(self, newest: ReceivedFrame) -> bool:
        return newest.frame.moment > self._until or newest.sender is not self._sender

    def offer(self, received: ReceivedFrame) -> None:
        """Takes the signature of the stream's newest frame, if one is due."""
        moment = received.frame.moment
        if self._is_looking or moment < self._due_at or received.serial == self._last_serial:
            return
        interval = min(max(_LOOK_S, self._cost_s / _CORE_SHARE), _SLOWEST_LOOK_S)
        self._due_at = max(self._due_at, moment - interval / 2) + interval  # frames may come a little early
        self._is_looking, self._last_serial = True, received.serial
        received.keep_image()  # a newer frame may come before the signature does
        measuring = received.frame.image.signature(self._view, self._meter)
        measuring.add_done_callback(partial(self._on_signature, received))

    def _on_signature(self, received: ReceivedFrame, measuring: asyncio.Future[Signature]) -> None:
        self._is_looking = False
        if measuring.cancelled() or measuring.exception():  # a bad frame is reported if a query takes it
            return
        signature = measuring.result()
        self._cost_s += 0.1 * (signature.cost_s - self._cost_s)
        if signature.is_usual:
            self._usual_serial = received.serial
        self._on_look(self, Look(received, signature, self._usual_serial))


class NewsQueue:
    """One query's frames with news, oldest first: one for each scene that it has yet to answer.

    A return to the usual scene is news too. So the present follows a brief event, and parts it from the next.
    """

    def __init__(self) -> None:
        self._looks: deque[Look] = deque()
        self._latest: Look | None = None
        self._taken: Signature | None = None  # of the last frame that the query took, or of the nearest one
        self._taken_serial = -1
        self._is_last_minor = False  # the last kept frame only lacks something, and is still unusual

    def __bool__(self) -> bool:
        return bool(self._looks)

    @property
    def has_unusual(self) -> bool:
        """Whether more waits than a return to the usual scene."""
        return any(look.usual_serial != look.received.serial for look in self._looks)

    def note(self, look: Look) -> None:
        """Keeps the frame if it has news, or if it shows the last kept frame's news and is fresher."""
        looks, now, self._latest = self._looks, look.signature, look
        before = looks[-1].signature if looks else self._taken
        is_new = before is not None and now.adds_to(before)
        if before is None or look.received.serial <= self._taken_serial:
            look.received.has_news |= is_new
            self._taken = now
            return
        if looks and not before.adds_to(now, _FADING):
            # The first signature stays, or the news could fade away step by step.
            looks[-1] = look if is_new else look._replace(signature=before)
            self._is_last_minor &= not is_new
        elif is_new or before.adds_to(now):
            if looks and self._is_last_minor:
                looks.pop()
            elif len(looks) == MOST_KEPT:
                del looks[min(range(MOST_KEPT), key=lambda place: looks[place].signature.places.max())]
            looks.append(look)
            self._is_last_minor = not (is_new or now.is_usual)
        else:
            return
        look.received.has_news = True

    def first(self, since: float) -> ReceivedFrame | None:
        """Returns the oldest readable frame from a moment on, and drops those before it."""
        while self._looks:
            received = self._looks[0].received
            if received.frame.moment >= since and not received.is_bad:
                return received
            self._looks.popleft()
        return None

    def take(self, received: ReceivedFrame) -> bool:
        """Notes that the query has taken a frame, and returns whether that is a separate glimpse.

        It is one if it and the last taken frame are both unusual, and the usual scene came between them.
        """
        look, former, former_serial = self._latest, self._taken, self._taken_serial
        while self._looks and self._looks[0].received.serial <= received.serial:
            look = self._looks.popleft()
        self._taken_serial = received.serial
        if look is None:
            return False
        self._taken = look.signature
        are_unusual = former is not None and not (former.is_usual or look.signature.is_usual)
        return are_unusual and look.usual_serial > former_serial
