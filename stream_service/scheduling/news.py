"""News: frames that differ from the last one that a query took. They are kept until it has answered them."""

from collections import deque
from typing import NamedTuple

from stream_service.sources.signature import Signature
from stream_service.streams.received import ReceivedFrame

MOST_KEPT = 3  # for one query
LONGEST_KEPT_S = 10.0
_STRIKING = 2.0  # times the usual size
_CALM_FRAMES, _SIZE_FRAMES = (
    20,
    200,
)  # in the usual size's mean: at the start, and at most
_FADING = 1.3  # a later frame replaces a kept one unless that shows this many times as much


class Look(NamedTuple):
    """A frame with its signature."""

    received: ReceivedFrame
    signature: Signature
    usual_serial: int  # of the last frame that showed the usual scene, which may be this one


class NewsQueue:
    """One query's frames with news, oldest first: one for each scene that it has yet to answer.

    A return to the usual scene is news too. So the present follows a brief event, and parts it from the next.
    """

    def __init__(self) -> None:
        self._looks: deque[Look] = deque()
        self._latest: Look | None = None
        self._taken: Signature | None = None  # of the last frame that the query took, or of the nearest one
        self._taken_serial = -1
        self._usual_size = 0.0  # of the largest unusual thing in a frame; only a busy view has one
        self._frames = _CALM_FRAMES  # in that mean
        self._is_last_minor = False  # the last kept frame only lacks something, and is still unusual

    def __bool__(self) -> bool:
        return bool(self._looks)

    @property
    def has_unusual(self) -> bool:
        """Whether more waits than a return to the usual scene."""
        return any(look.usual_serial != look.received.serial for look in self._looks)

    @property
    def has_striking(self) -> bool:
        """Whether something waits that is much larger than what this view always has, such as passers-by."""
        return any(look.signature.size >= _STRIKING * self._usual_size for look in self._looks)

    def note(self, look: Look) -> None:
        """Keeps the frame if it has news, or if it shows the last kept frame's news and is fresher."""
        looks, now, self._latest = self._looks, look.signature, look
        self._frames = min(self._frames + 1, _SIZE_FRAMES)
        self._usual_size += (now.size - self._usual_size) / self._frames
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
                del looks[min(range(MOST_KEPT), key=lambda place: looks[place].signature.size)]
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
