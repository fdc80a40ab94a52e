"""Has signatures taken of a stream's frames, but only while the model passes over them."""

import asyncio
import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count

from stream_service.scheduling.news import Look, NewsQueue
from stream_service.scheduling.standing import StandingQuery
from stream_service.sources.signature import Signature, SignatureMeter
from stream_service.sources.views import Crop, SignatureView
from stream_service.streams.received import ReceivedFrame

_LOOK_S, _SLOWEST_LOOK_S = 0.1, 0.5  # between two signatures
_CORE_SHARE = 0.03  # that one crop's signatures may take, with decoding. Large frames get fewer
_LOOKING_S = 30.0  # after a query last had to wait
_view_numbers = count()


def new_view(crop: Crop) -> SignatureView:
    """Returns a view for which an ingest worker learns anew what is usual."""
    return SignatureView(crop, next(_view_numbers))


class Lookouts:
    """Fills the `news` of one dispatcher's queries, and then calls `on_look`. Each crop has one lookout."""

    def __init__(self, on_look: Callable[[], None]) -> None:
        self._on_look = on_look
        self._standing: Sequence[StandingQuery] = ()
        self._lookouts: dict[Crop, _Lookout] = {}

    def set_queries(self, standing: Sequence[StandingQuery]) -> None:
        self._standing = standing
        for crop in self._lookouts.keys() - {each.crop for each in standing}:
            self._end(crop)

    def offer(self, newest: ReceivedFrame) -> None:
        for crop in [crop for crop, lookout in self._lookouts.items() if lookout.is_over(newest)]:
            self._end(crop)
        for standing in self._standing:
            if not standing.looks_for_news:
                continue
            if standing.has_waited_long(newest):
                if (crop := standing.crop) not in self._lookouts:
                    self._lookouts[crop] = _Lookout(crop, newest.sender, partial(self._note, crop))
                self._lookouts[crop].prolong(newest.frame.moment)
            if self._lookouts and (lookout := self._lookouts.get(standing.crop)):
                if standing.news is None:
                    standing.news = NewsQueue()
                lookout.offer(newest)

    def clear(self) -> None:
        for crop in list(self._lookouts):
            self._end(crop)

    def _end(self, crop: Crop) -> None:
        self._lookouts.pop(crop).has_ended = True
        for standing in self._standing:
            if standing.crop == crop:
                standing.news = None

    def _note(self, crop: Crop, look: Look) -> None:
        for standing in self._standing:
            if standing.news is not None and standing.crop == crop:
                standing.news.note(look)
        self._on_look()


class _Lookout:
    """Takes signatures of one crop of a stream."""

    def __init__(self, crop: Crop, sender: object, on_look: Callable[[Look], None]) -> None:
        self._view, self._meter = new_view(crop), SignatureMeter()
        self._sender, self._on_look = sender, on_look
        self._until = self._due_at = -math.inf
        self._cost_s = 0.0
        self._is_looking = self.has_ended = False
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
        # A bad frame is reported if a query takes it.
        if measuring.cancelled() or measuring.exception() or self.has_ended:
            return
        signature = measuring.result()
        self._cost_s += 0.1 * (signature.cost_s - self._cost_s)
        if signature.is_usual:
            self._usual_serial = received.serial
        self._on_look(Look(received, signature, self._usual_serial))
