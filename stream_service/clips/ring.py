"""A stream's recent video, and the cuts that are taken from it."""

import asyncio
import math
from collections import deque
from dataclasses import dataclass, field

from stream_service.sources.footage import Piece

MOST_RING_BYTES = 64 * 2**20
MOST_CUT_BYTES = 2 * MOST_RING_BYTES  # so that what came before an alert leaves room for what comes after


@dataclass(eq=False)
class Cut:
    """The pieces of one clip, from the last keyframe before `start` until `end`. Times are moments."""

    start: float
    end: float
    pieces: list[Piece] = field(default_factory=list)
    size: int = 0
    complete: asyncio.Event = field(default_factory=asyncio.Event)

    def add(self, piece: Piece) -> None:
        if piece.moment > self.end or self.size + len(piece.data) > MOST_CUT_BYTES:
            self.complete.set()
        if not self.complete.is_set():
            self.pieces.append(piece)
            self.size += len(piece.data)


@dataclass
class _Group:
    """A keyframe or a JPEG, and the packets that build on it."""

    pieces: list[Piece]
    size: int = 0


class Ring:
    """Keeps the last `seconds` of video, back to a keyframe, or what fits into `MOST_RING_BYTES`."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.size = 0
        self._groups: deque[_Group] = deque()
        self._cuts: list[Cut] = []  # those that wait for more
        self._since = -math.inf  # the moment before which nothing is kept

    def add(self, pieces: list[Piece]) -> None:
        groups = self._groups
        for piece in pieces:
            if piece.is_key and piece.moment >= self._since:
                groups.append(_Group([]))
            elif not (groups and groups[-1].pieces[0].run == piece.run):  # its keyframe came before this ring
                continue
            groups[-1].pieces.append(piece)
            groups[-1].size += len(piece.data)
            self.size += len(piece.data)
            for cut in self._cuts:
                cut.add(piece)
        self._cuts = [cut for cut in self._cuts if not cut.complete.is_set()]
        oldest = pieces[-1].moment - self.seconds
        while len(groups) > 1 and (groups[0].pieces[-1].moment < oldest or self.size > MOST_RING_BYTES):
            self.size -= groups.popleft().size

    def restart(self, moment: float) -> None:
        """Drops the video from before this moment, with any that is still on its way. Open cuts end."""
        self.end_cuts()
        self._groups.clear()
        self.size, self._since = 0, moment

    def cut(self, start: float, end: float) -> Cut:
        """Returns a cut, which gets what is here now and goes on growing until it is complete."""
        cut = Cut(start, end)
        for group in self._groups:
            is_open = group is self._groups[-1] and group.pieces[0].run  # packets to come will build on it
            if is_open or group.pieces[-1].moment >= start:
                for piece in group.pieces:
                    cut.add(piece)
        self._cuts.append(cut)
        return cut

    @property
    def is_cutting(self) -> bool:
        return any(not cut.complete.is_set() for cut in self._cuts)

    def end_cuts(self) -> None:
        for cut in self._cuts:
            cut.complete.set()
